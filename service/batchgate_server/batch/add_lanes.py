"""How many bulk adds the submits of one account may have under way, and whose goes next."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from typing import NamedTuple

from batchgate_server.clock import Clock, Timer
from batchgate_server.fairness import Party

FEW_LANES = 8
MOST_LANES = 90  # Microsoft advises fewer than 100.
_OPENING_SECONDS = 0.01  # All are open before a full add is answered, yet few open before a refusal is back.
_KEPT_WHEN_THROTTLED = 0.75
_ADDS_FOR_A_LANE = 4
_ADDS_FOR_A_DOUBTFUL_LANE = 25
_ROUNDS_FOR_A_DOUBTFUL_LANE = 3  # With few lanes, so many adds would take too long.
_REMEMBERED_SECONDS = 300.0


class Adder(NamedTuple):
    """One submit."""

    party: Party
    wake: Callable[[], object]


class _Ceiling:
    """The most lanes that Batch seems to take. It rises slowly up to where Batch refused, and then faster."""

    def __init__(self, clock: Clock, most: int) -> None:
        self._clock = clock
        self._most = self._lanes = self._refused = most
        self._lowered_at = -inf
        self._adds = 0  # Since it last moved.
        self._is_tested = True  # Batch has taken an add since it was lowered.

    @property
    def is_lowered(self) -> bool:
        return self._lanes < self._most and self._clock.monotonic() < self._lowered_at + _REMEMBERED_SECONDS

    @property
    def lanes(self) -> int:
        return self._lanes if self.is_lowered else self._most

    def lower(self, in_use: int, sent_at: float) -> None:
        """Refusals in a row count once: a Batch that takes nothing says nothing about lanes."""
        if sent_at >= self._lowered_at and (self._is_tested or not self.is_lowered):
            self._refused = min(self.lanes, max(in_use, FEW_LANES))
            self._lanes = max(1, int(self._refused * _KEPT_WHEN_THROTTLED))
            self._lowered_at, self._adds, self._is_tested = self._clock.monotonic(), 0, False

    def note_success(self, in_use: int) -> None:
        self._is_tested = True
        if self.is_lowered and 2 * in_use > self._lanes:
            self._adds += 1
            if_doubtful = min(_ADDS_FOR_A_DOUBTFUL_LANE, _ROUNDS_FOR_A_DOUBTFUL_LANE * self._lanes)
            if self._adds >= (if_doubtful if self._lanes <= self._refused else _ADDS_FOR_A_LANE):
                self._lanes, self._adds = self._lanes + 1, 0


class AddLanes:
    """A lane is one add under way. They open one by one, and a free one goes to whoever has the fewest.

    So that none is frozen out, a submit may always have one, and a party a few unless Batch is throttling.
    """

    def __init__(self, max_in_flight: int, clock: Clock) -> None:
        self._clock = clock
        # A place or two stay free, for the submit's own reads and for another caller's first call.
        self._ceiling = _Ceiling(clock, min(MOST_LANES, max_in_flight - max_in_flight // 32))
        self._open = FEW_LANES
        self._next_opens_at = -inf
        self._timer: Timer | None = None
        self._in_use = 0
        self._by_party: Counter[Party] = Counter()
        self._by_adder: Counter[Adder] = Counter()
        self._waiting: list[Adder] = []
        self.sending = asyncio.Semaphore(MOST_LANES)  # It bounds those lanes too, and retries.

    def held_by(self, adder: Adder) -> int:
        return self._by_adder[adder]

    def has_one_for(self, adder: Adder) -> bool:
        held = self._held(adder)
        if not self._by_adder[adder] or (
            self._by_party[adder.party] < FEW_LANES and not self._ceiling.is_lowered
        ):
            return True
        return self._has_one_free() and all(held <= self._held(other) for other in self._waiting)

    @contextmanager
    def waiting(self, adder: Adder) -> Iterator[None]:
        """While the block runs, it is woken when there may be a lane for it."""
        self._waiting.append(adder)
        self._wake_when_one_opens()
        try:
            yield
        finally:
            self._waiting.remove(adder)

    @contextmanager
    def using_one(self, adder: Adder) -> Iterator[None]:
        self._count(adder, 1)
        if self._in_use >= self._open:
            self._open, self._next_opens_at = self._in_use, self._clock.monotonic() + _OPENING_SECONDS
        try:
            yield
        finally:
            self._count(adder, -1)
            if not self._in_use:
                self._open = FEW_LANES

    def succeeded(self) -> None:
        self._ceiling.note_success(self._in_use)

    def throttled(self, sent_at: float) -> None:
        """For any request of the account. A few adds beside it are not the cause."""
        if self._in_use >= (1 if self._ceiling.is_lowered else FEW_LANES):
            self._ceiling.lower(self._in_use, sent_at)
            self._open = min(self._open, self._ceiling.lanes)

    def _held(self, adder: Adder) -> tuple[int, int]:
        return self._by_party[adder.party], self._by_adder[adder]

    def _has_one_free(self) -> bool:
        is_open = self._in_use < self._open or self._clock.monotonic() >= self._next_opens_at
        return is_open and self._in_use < self._ceiling.lanes

    def _count(self, adder: Adder, lanes: int) -> None:
        self._in_use += lanes
        self._by_party[adder.party] += lanes
        self._by_adder[adder] += lanes
        if not self._by_adder[adder]:
            del self._by_adder[adder]
        if not self._by_party[adder.party]:
            del self._by_party[adder.party]
        adder.wake()
        self._wake_next()

    def _wake_next(self) -> None:
        if self._waiting and self._in_use < self._ceiling.lanes:
            min(self._waiting, key=self._held).wake()

    def _wake_when_one_opens(self) -> None:
        if not self._timer and self._open <= self._in_use < self._ceiling.lanes:
            self._timer = self._clock.call_at(self._next_opens_at, self._one_has_opened)

    def _one_has_opened(self) -> None:
        self._timer = None
        self._wake_next()
