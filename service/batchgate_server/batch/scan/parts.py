"""One range of a scan, as far as it has been listed."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field

from batchgate_codec.ids import NEW_ID
from batchgate_server.batch.chain import Chain
from batchgate_server.batch.scan.cuts import cut_points
from batchgate_server.batch.scan.ranges import IdRange, may_be_in_order

_MOST_REMEMBERED = 4000
_CHECKED_AT_ONCE = 500
_SMALLEST_SAMPLE = 100


@dataclass(eq=False)
class Part:
    """To be cut, it must remember which tasks it has given: its pieces are listed from their starts."""

    ids: IdRange
    chain: Chain
    given_before: Set[str] = frozenset()  # By the part that it was cut from.
    is_check: bool = False  # It seems to have been given whole. A list of its ids is to show that.
    may_be_cut: bool = True
    given: dict[str, None] = field(
        default_factory=dict
    )  # In order. Only the last page, if it is not to be cut.
    seconds: float = 0  # That Batch took for its pages.

    @property
    def is_long(self) -> bool:
        return len(self.given) >= _MOST_REMEMBERED

    def has_given(self, key: str) -> bool:
        return key in self.given or key in self.given_before

    def give(self, keys: Sequence[str]) -> list[bool]:
        """Whether each item of a page is new. One without a key is, so that its reader finds the fault."""
        are_new = []
        for key in keys:
            are_new.append(not self.has_given(key))
            if key:
                self.given[key] = None
        if keys and not self.may_be_cut:
            self.given = dict.fromkeys(filter(None, keys))
        return are_new

    def pieces(self, page_size: int) -> tuple[list[IdRange], list[IdRange]]:
        """The ranges up to the last task that it gave, and those from there on. None, if it cannot be cut."""
        keys = list(self.given)
        sample = keys[-max(page_size, _SMALLEST_SAMPLE) :]
        if not (len(keys) > 1 and NEW_ID.fullmatch(last := keys[-1]) and may_be_in_order(sample)):
            return [], []
        behind, ahead = IdRange(self.ids.start, last), IdRange(last, self.ids.end)  # Batch has put it inside.
        return (
            behind.cut(keys[_CHECKED_AT_ONCE:-1:_CHECKED_AT_ONCE]),
            ahead.cut(cut_points(sample, ahead, page_size)),
        )
