"""How fast one account's requests may go."""

import asyncio
import random
from collections import deque

from batchgate_server.batch.errors import ThrottledError
from batchgate_server.clock import Clock, Timer, new_alarm, ring

_FIRST_COOL_DOWN = 0.5
_LONGEST_COOL_DOWN = 30.0
_LONGEST_RETRY_AFTER = 300.0


class Budget:
    """A cap on requests in flight, an optional rate, and one cool-down for all when Batch throttles.

    Each cool-down halves the cap and each success wins one place back. Calls go before polls, and polls
    take at most half the places. But unless Batch is throttling, a poll goes next whenever none is running
    and a call went last, so that neither can freeze out the other.
    """

    def __init__(self, clock: Clock, max_in_flight: int, max_per_second: float | None = None) -> None:
        self._clock = clock
        self._cap = self._places = max_in_flight
        self._spacing = 1 / max_per_second if max_per_second else 0.0
        self._calls = _Lane()
        self._polls = _Lane()
        self._opens_at = 0.0  # No request starts before this time.
        self._cooled_at = float("-inf")  # When the last cool-down ends.
        self._strikes = 0  # Cool-downs since the last success.
        self._last: _Lane | None = None
        self._timer: Timer | None = None

    async def acquire(self, deadline: float, *, is_poll: bool) -> None:
        """Takes a place, to be given back with `release`."""
        lane = self._polls if is_poll else self._calls
        if not (is_poll or self._spacing) and self._is_clear():
            lane.in_flight += 1
            self._last = lane
            return
        if self._opens_at <= deadline:
            ticket = _Ticket(deadline)
            lane.waiting.append(ticket)
            self._admit()
            try:
                if not ticket.admitted:
                    await self._clock.wait(ticket.alarm, deadline)
            except asyncio.CancelledError:
                if ticket.admitted:
                    self.release(is_poll=is_poll)
                raise
            finally:
                if not ticket.admitted:
                    lane.waiting.remove(ticket)
            if ticket.admitted:
                return
        raise ThrottledError(max(self._opens_at - self._clock.monotonic(), _FIRST_COOL_DOWN))

    def release(self, *, is_poll: bool) -> None:
        (self._polls if is_poll else self._calls).in_flight -= 1
        if self._calls.waiting or self._polls.waiting:
            self._admit()

    def succeeded(self, sent_at: float) -> None:
        if sent_at >= self._cooled_at:
            self._strikes = 0
            self._places = min(self._cap, self._places + 1)

    def throttled(self, sent_at: float, retry_after: float | None) -> None:
        """Requests that were already under way when a cool-down began do not start another."""
        pause = min(retry_after or 0.0, _LONGEST_RETRY_AFTER)
        if sent_at >= self._cooled_at:
            ceiling = min(_LONGEST_COOL_DOWN, _FIRST_COOL_DOWN * 2 ** min(self._strikes, 10))
            pause = pause or random.uniform(ceiling / 2, ceiling)
            self._strikes += 1
            self._places = max(1, self._places // 2)
        self._cooled_at = max(self._cooled_at, self._clock.monotonic() + pause)
        self._opens_at = max(self._opens_at, self._cooled_at)
        for ticket in (*self._calls.waiting, *self._polls.waiting):
            if ticket.deadline < self._opens_at:
                ring(ticket.alarm)

    def _is_clear(self) -> bool:
        """Whether there is a free place, nobody in line for it and no cool-down."""
        calls, polls = self._calls, self._polls
        has_room = calls.in_flight + polls.in_flight < self._places
        return has_room and not (calls.waiting or polls.waiting) and self._opens_at <= self._clock.monotonic()

    def _admit(self) -> None:
        while lane := self._next_lane():
            now = self._clock.monotonic()
            if now < self._opens_at:
                self._timer = self._timer or self._clock.call_at(self._opens_at, self._reopen)
                return
            self._opens_at = now + self._spacing
            self._last = lane
            lane.admit()

    def _reopen(self) -> None:
        self._timer = None
        self._admit()

    def _next_lane(self) -> "_Lane | None":
        calls, polls = self._calls, self._polls
        if calls.in_flight + polls.in_flight >= self._places:
            return None
        if polls.waiting and not polls.in_flight and self._last is calls and self._places == self._cap > 1:
            return polls
        if calls.waiting:
            return calls
        if polls.waiting and polls.in_flight < max(1, self._places // 2):
            return polls
        return None


class _Ticket:
    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.alarm = new_alarm()
        self.admitted = False


class _Lane:
    def __init__(self) -> None:
        self.waiting: deque[_Ticket] = deque()
        self.in_flight = 0

    def admit(self) -> None:
        ticket = self.waiting.popleft()
        ticket.admitted = True
        self.in_flight += 1
        ring(ticket.alarm)
