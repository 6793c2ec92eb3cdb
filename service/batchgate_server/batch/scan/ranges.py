"""Ranges of ids, which rest on no one collation. Batch does not say how `_` and `-` compare.

Ranges that share their cut points, and leave the outer ends open, miss no id under any collation. They hold
no id twice if the collation orders the points as we do. So the points are ones that all likely ones order
alike. Ids here are keys: in lower case.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from batchgate_codec.ids import NEW_ID

_COLLATIONS: tuple[Callable[[str], str], ...] = (
    str,  # By code point, in lower case: `-`, digits, `_`, letters.
    str.upper,  # In upper case: `-`, digits, letters, `_`.
    lambda key: key.replace("_", "!"),  # Unicode's: `_`, `-`, digits, letters.
    lambda key: key.replace("_", "!").replace("-", ""),  # Windows', which passes over hyphens.
    lambda key: key.replace("_", "").replace("-", ""),  # Many of Unix's, which pass over both.
)


def is_before(one: str, other: str) -> bool:
    """Under every likely collation. Of some pairs, neither is before the other."""
    return all(order(one) < order(other) for order in _COLLATIONS)


def may_be_in_order(keys: Sequence[str]) -> bool:
    return not any(later < earlier and is_before(later, earlier) for earlier, later in pairwise(keys))


class IdRange(NamedTuple):
    """From `start`, up to but without `end`. An empty one is open."""

    start: str = ""
    end: str = ""

    def filter(self, beside: str) -> str:
        terms = [f"({beside})"] if beside else []
        terms += [f"id {word} '{point}'" for word, point in (("ge", self.start), ("lt", self.end)) if point]
        return " and ".join(terms)

    def may_hold(self, key: str) -> bool:
        start, end = self
        if key < start:
            return not is_before(key, start)
        return not end or key < end or not (key == end or is_before(end, key))

    def can_be_cut_at(self, point: str) -> bool:
        is_inside = is_before(self.start, point) and (not self.end or is_before(point, self.end))
        return is_inside and bool(NEW_ID.fullmatch(point))  # So it needs no escape in a filter.

    def cut(self, points: Iterable[str]) -> "list[IdRange]":
        """At those of the points, in ascending order, at which it can be cut."""
        parts, rest = [], self
        for point in points:
            if rest.can_be_cut_at(point):
                parts.append(IdRange(rest.start, point))
                rest = IdRange(point, self.end)
        return [*parts, rest]
