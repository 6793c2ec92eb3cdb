"""Guesses where to cut the rest of a range, from the ids just listed. A poor guess costs only time.

Think of ids as a tree, with one level for each character. The listed ids spread over some branches of one
level, so the later branches of that level are likely to be as full. Of higher levels nothing is known, and
one cut in each finds out whether it has more. The highest may hold the most, so it gets several.
"""

import math
from collections.abc import Sequence
from os.path import commonprefix
from string import ascii_lowercase, digits

from batchgate_server.batch.scan.ranges import IdRange

_MOST_BRANCHES = 9  # Ids seldom begin with every letter, and each empty range costs a request.
_SAMPLED_LEVELS = 8


def cut_points(listed: Sequence[str], rest: IdRange, size: int) -> list[str]:
    """In ascending order, for ranges of about `size` ids or more. `rest` starts at the last listed id."""
    last = listed[-1]
    lowest = min(len(commonprefix([listed[0], last])), len(last) - 1)  # noqa: RUF071 - these are not paths
    mixed = _mixed_alphabet(listed, lowest)
    branches = len({key[lowest : lowest + 1] for key in listed})
    stride = max(1, round(size * branches / len(listed)))
    points = _later_branches(rest, lowest, mixed)[stride - 1 :: stride]
    levels = (level for level in range(lowest) if not _is_inside_a_word(last, level, mixed))
    if higher := [later for level in levels if (later := _later_branches(rest, level, mixed))]:
        highest, *between = higher
        points += highest[:: math.ceil(len(highest) / _MOST_BRANCHES)] + [later[0] for later in between]
    return sorted(points)


def _later_branches(rest: IdRange, level: int, mixed: str) -> list[str]:
    stem, letter = rest.start[:level], rest.start[level]
    alphabet = mixed if letter in mixed else digits if letter.isdigit() else ascii_lowercase
    later = (stem + each for each in alphabet if letter.isalnum() and each > letter)
    return [point for point in later if rest.can_be_cut_at(point)]


def _mixed_alphabet(listed: Sequence[str], level: int) -> str:
    """The characters of the levels that have both digits and letters, as those of GUIDs do."""
    found: set[str] = set()
    for column in range(level, level + _SAMPLED_LEVELS):
        seen = {key[column] for key in listed if len(key) > column}
        if not (seen.isdisjoint(digits) or seen.isdisjoint(ascii_lowercase)):
            found |= seen
    return "".join(sorted(filter(str.isalnum, found)))


def _is_inside_a_word(key: str, level: int, mixed: str) -> bool:
    return level > 0 and key[level - 1 : level + 1].isalpha() and key[level] not in mixed
