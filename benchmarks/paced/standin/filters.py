"""`$filter`: comparisons joined by `and` and `or`, with brackets."""

import re
from collections import deque
from typing import NamedTuple

_TOKEN = re.compile(r"[\w/]+ (?:eq|ne|ge|gt|le|lt) (?:DateTime)?'[^']*'|[()]|[^\s()]+", re.IGNORECASE)
_COMPARISON = re.compile(r"(\S+) (\w+) (DateTime)?'(.*)'", re.IGNORECASE)


class Comparison(NamedTuple):
    name: str
    operator: str
    value: str  # It compares as text: in lower case, or a time with seven digits of fraction.


class Junction(NamedTuple):
    word: str
    terms: "tuple[Filter, ...]"


Filter = Comparison | Junction


def parse(text: str) -> tuple[list[Comparison], tuple[Filter, ...]]:
    """What must all hold: the bounds of a range of ids, and the rest. Raises ValueError."""
    tokens = deque(_TOKEN.findall(text))
    terms = _conjuncts(_junction(tokens, "or")) if tokens else []
    if tokens:
        raise ValueError(f"{tokens[0]} is out of place")
    bounds = [
        term
        for term in terms
        if isinstance(term, Comparison) and term.name == "id" and term.operator not in ("eq", "ne")
    ]
    return bounds, tuple(term for term in terms if term not in bounds)


def _conjuncts(term: Filter) -> list[Filter]:
    if isinstance(term, Junction) and term.word == "and":
        return [each for part in term.terms for each in _conjuncts(part)]
    return [term]


def _junction(tokens: deque[str], word: str) -> Filter:
    terms: list[Filter] = []
    while not terms or _take(tokens, word):
        terms.append(_junction(tokens, "and") if word == "or" else _term(tokens))
    return Junction(word, tuple(terms)) if len(terms) > 1 else terms[0]


def _term(tokens: deque[str]) -> Filter:
    if _take(tokens, "("):
        term = _junction(tokens, "or")
        if _take(tokens, ")"):
            return term
    elif tokens and (parts := _COMPARISON.fullmatch(tokens.popleft())):
        name, operator, is_time, value = parts.groups()
        seconds, _, fraction = value.removesuffix("Z").partition(".")
        return Comparison(name, operator.lower(), f"{seconds}.{fraction:0<7}Z" if is_time else value.lower())
    raise ValueError("a comparison or a bracket is missing")


def _take(tokens: deque[str], token: str) -> bool:
    if is_next := bool(tokens) and tokens[0] == token:
        tokens.popleft()
    return is_next
