"""What the scans of one account share: its lanes, and what they have learnt of ranges."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

import structlog

from batchgate_server.batch.budget import Budget
from batchgate_server.clock import Clock
from batchgate_server.fairness import Party

log = structlog.get_logger()

_PLAIN_SECONDS = 600.0


class ScanLanes:
    """A lane is one request under way. Parties get equal numbers, and so do the scans of one party.

    The shares add up to less than the budget's places for polls, so that other polls do not wait behind them.
    A scan comes down to a smaller share as its pages arrive.
    """

    def __init__(self, alias: str, budget: Budget, clock: Clock) -> None:
        self._alias = alias
        self._budget = budget
        self._clock = clock
        self._in_use: dict[Party, Counter[object]] = {}  # By scan. One that waits for its reader has none.
        self._plain_until = -inf

    @property
    def may_use_ranges(self) -> bool:
        return self._clock.monotonic() >= self._plain_until

    def avoid_ranges(self, reason: str) -> None:
        if self.may_use_ranges:
            log.warning("jobs are listed without id ranges for a while", account=self._alias, reason=reason)
        self._plain_until = self._clock.monotonic() + _PLAIN_SECONDS

    def share(self, party: Party, scan: object) -> int:
        own = self._in_use.get(party, ())
        parties, scans = len(self._in_use) + (not own), len(own) + (scan not in own)
        return max(1, self._budget.places_for_scans // parties // scans)

    @contextmanager
    def using_one(self, party: Party, scan: object) -> Iterator[None]:
        own = self._in_use.setdefault(party, Counter())
        own[scan] += 1
        try:
            yield
        finally:
            own[scan] -= 1
            if not own[scan]:
                del own[scan]
            if not own:
                del self._in_use[party]
