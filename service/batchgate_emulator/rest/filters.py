"""The OData subset of `$filter`.

filter     = all {"or" all}
all        = term {"and" term}
term       = "(" filter ")" | "startswith(" property "," literal ")" | property operator literal
"""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from whenever import Instant

from ..errors import BatchError, bad_parameter
from ..specs.base import Choice
from ..ticks import from_instant

EQ = ("eq",)
EQUALITY = ("eq", "ne")
ORDER = ("eq", "ne", "ge", "gt", "le", "lt")
PREFIX = (*ORDER, "startswith")

_MAX_DEPTH = 50
_TOKEN = re.compile(r"\w*'(?:[^']|'')*'|[\w/.-]+|\S")
_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    **{name: getattr(operator, name) for name in ORDER},
    "startswith": str.startswith,
}


def text(literal: str) -> str:
    """In lower case, since values match in any."""
    if not (len(literal) > 1 and literal[0] == literal[-1] == "'"):
        raise ValueError("expected text in single quotes")
    return literal[1:-1].replace("''", "'").lower()


def time(literal: str) -> int:
    if match := re.fullmatch(r"datetime'(.+)'", literal, re.IGNORECASE):
        return from_instant(
            Instant.parse_rfc2822(match[1]) if " " in match[1] else Instant.parse_iso(match[1])
        )
    raise ValueError("expected a time such as DateTime'2026-01-01T00:00:00Z'")


def integer(literal: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,19}", literal):
        raise ValueError("expected a whole number")
    return int(literal)


def boolean(literal: str) -> bool:
    if literal.lower() not in ("true", "false"):
        raise ValueError("expected true or false")
    return literal.lower() == "true"


def one_of(kind: type[Choice]) -> Callable[[str], Choice]:
    def read(literal: str) -> Choice:
        value = text(literal)
        try:
            return kind(value)
        except ValueError:
            raise ValueError(f"expected one of {', '.join(kind)}") from None

    return read


@dataclass(frozen=True, slots=True)
class Property:
    """Something to filter on. `get` gives None where a resource lacks it, and text in lower case."""

    read_literal: Callable[[str], object]
    operators: tuple[str, ...]
    get: Callable[[Any], object]


@dataclass(frozen=True, slots=True)
class Comparison:
    name: str
    operator: str
    value: Any
    get: Callable[[Any], object]

    def matches(self, item: object) -> bool:
        actual = self.get(item)
        return self.operator == "ne" if actual is None else _OPERATORS[self.operator](actual, self.value)


@dataclass(frozen=True, slots=True)
class AllOf:
    parts: tuple["Filter", ...]

    def matches(self, item: object) -> bool:
        return all(part.matches(item) for part in self.parts)


@dataclass(frozen=True, slots=True)
class AnyOf:
    parts: tuple["Filter", ...]

    def matches(self, item: object) -> bool:
        return any(part.matches(item) for part in self.parts)


Filter = Comparison | AllOf | AnyOf


def parse_filter(source: str, properties: Mapping[str, Property]) -> Filter:
    parser = _Parser(source, properties)
    result = parser.any_of(0)
    parser.expect("")
    return result


class _Parser:
    def __init__(self, source: str, properties: Mapping[str, Property]) -> None:
        self._source = source
        self._properties = properties
        self._tokens: list[str] = _TOKEN.findall(source)[::-1]

    def any_of(self, depth: int) -> Filter:
        parts = [self._all_of(depth)]
        while self._accept("or"):
            parts.append(self._all_of(depth))
        return AnyOf(tuple(parts)) if len(parts) > 1 else parts[0]

    def expect(self, token: str) -> None:
        """The empty token is the end."""
        if (found := self._take()) != token:
            raise self._fault(f"expected {_describe(token)}, found {_describe(found)}")

    def _all_of(self, depth: int) -> Filter:
        parts = [self._term(depth)]
        while self._accept("and"):
            parts.append(self._term(depth))
        return AllOf(tuple(parts)) if len(parts) > 1 else parts[0]

    def _term(self, depth: int) -> Filter:
        if depth > _MAX_DEPTH:
            raise self._fault(f"parentheses nest more than {_MAX_DEPTH} deep")
        if self._accept("("):
            term = self.any_of(depth + 1)
        elif self._accept("startswith"):
            self.expect("(")
            name = self._property()
            self.expect(",")
            term = self._comparison(name, "startswith")
        else:
            name = self._property()
            if (token := self._take()) not in ORDER:
                raise self._fault(f"expected one of {', '.join(ORDER)}, found {_describe(token)}")
            return self._comparison(name, token)
        self.expect(")")
        return term

    def _property(self) -> str:
        if (name := self._take()) not in self._properties:
            raise self._fault(f"expected one of {', '.join(self._properties)}, found {_describe(name)}")
        return name

    def _comparison(self, name: str, operator: str) -> Comparison:
        known = self._properties[name]
        if operator not in known.operators:
            raise self._fault(f"{name} takes only {', '.join(known.operators)}")
        literal = self._take()
        try:
            return Comparison(name, operator, known.read_literal(literal), known.get)
        except ValueError as error:
            raise self._fault(f"{name} cannot be compared with {_describe(literal)}: {error}") from None

    def _accept(self, token: str) -> bool:
        found = self._tokens[-1:] == [token]
        if found:
            self._tokens.pop()
        return found

    def _take(self) -> str:
        return self._tokens.pop() if self._tokens else ""

    def _fault(self, reason: str) -> BatchError:
        return bad_parameter("$filter", self._source, reason)


def _describe(token: str) -> str:
    return repr(token) if token else "the end"
