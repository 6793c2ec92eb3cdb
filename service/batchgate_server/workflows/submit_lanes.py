"""One submit's lanes: its part of the account's, and fewer if more only make Batch slower."""

import asyncio
from contextlib import AbstractContextManager
from statistics import median

from batchgate_server.batch.add_lanes import FEW_LANES, MOST_LANES, Adder, AddLanes
from batchgate_server.fairness import current_party

_JUDGED_AT_ONCE = 8  # Replies. One that is slow or quick by chance changes nothing.
_TOLERATED_SLOWING = 2
_LONGEST_SECONDS = 10.0  # Even the first replies may have been slowed by the lanes beside them.


class SubmitLanes:
    def __init__(self, account: AddLanes) -> None:
        self._account = account
        self._news = asyncio.Event()
        self.wake = self._news.set
        self._adder = Adder(current_party.get(), self.wake)
        self._replies: list[tuple[float, int]] = []
        self._quickest = _LONGEST_SECONDS
        self.most = MOST_LANES

    @property
    def in_use(self) -> int:
        return self._account.held_by(self._adder)

    @property
    def has_one_free(self) -> bool:
        return self._account.has_one_for(self._adder)

    def using_one(self) -> AbstractContextManager[None]:
        return self._account.using_one(self._adder)

    async def until_woken(self) -> None:
        self._news.clear()
        await self._news.wait()

    async def until_one_may_be_free(self) -> None:
        with self._account.waiting(self._adder):
            await self.until_woken()

    def note_reply(self, seconds: float, lanes: int, *, is_large: bool) -> None:
        """`lanes` were in use when the add was sent. Only large adds can be compared by their time."""
        self._account.succeeded()
        if is_large and seconds > 0:
            self._replies.append((seconds, lanes))
        if len(self._replies) == _JUDGED_AT_ONCE:
            self._judge(median(each[0] for each in self._replies), median(each[1] for each in self._replies))
            self._replies.clear()

    def _judge(self, seconds: float, lanes: float) -> None:
        """Finds how many lanes would give the tolerated time, if time goes in step with lanes."""
        # What is slow with few lanes is slow for another reason, and sets a new standard.
        self._quickest = seconds if lanes <= FEW_LANES else min(self._quickest, seconds)
        tolerated = min(_TOLERATED_SLOWING * self._quickest, _LONGEST_SECONDS)
        fitting = min(MOST_LANES, max(FEW_LANES, int(lanes * tolerated / seconds)))
        self.most = fitting if seconds > tolerated else max(self.most, fitting)
