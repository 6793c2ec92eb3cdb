"""How fast one account's requests may go, and whose turn it is."""

import random
from collections import Counter

from batchgate_server.batch.errors import ThrottledError
from batchgate_server.clock import Clock, Timer, ring
from batchgate_server.fairness import GATEWAY, Line, Party, Ticket, Use

_FIRST_COOL_DOWN = 0.5
_LONGEST_COOL_DOWN = 30.0
_LONGEST_RETRY_AFTER = 300.0
_HELD_TO_FREE = 7  # Beside other parties, one may hold seven eighths of the places: its requests may be slow.
_ALONE_AFTER = 60.0


class Budget:
    """A cap on requests in flight, an optional rate, and one cool-down for all when Batch throttles.

    Each cool-down halves the cap and each success wins one place back. Parties take turns. Calls go before
    polls, and polls take at most half the places. But unless Batch is throttling, a poll goes next whenever
    its party has none running and a call went last, so that neither can freeze out the other.
    """

    def __init__(self, clock: Clock, max_in_flight: int, max_per_second: float | None = None) -> None:
        self._clock = clock
        self._cap = self._places = max_in_flight
        self._spacing = 1 / max_per_second if max_per_second else 0.0
        self._calls = _Lane(clock)
        self._polls = _Lane(clock)
        self._opens_at = 0.0  # No request starts before this time.
        self._cooled_at = float("-inf")  # When the last cool-down ends.
        self._strikes = 0  # Cool-downs since the last success.
        self._last: _Lane | None = None
        self._timer: Timer | None = None
        self._last_party = GATEWAY
        self._shared_until = float("-inf")  # After this, one party has been alone for a while.

    def use(self, account: str) -> Use:
        calls, polls = self._calls, self._polls
        held, waiting = Counter(calls.held) + Counter(polls.held), calls.line.lengths() + polls.line.lengths()
        return Use("max_requests_in_flight", self._places, held.total(), held, waiting, account)

    @property
    def cap(self) -> int:
        return self._cap

    @property
    def places_for_scans(self) -> int:
        """As many as one party's polls may hold beside another's."""
        return self._places // 2 * _HELD_TO_FREE // (_HELD_TO_FREE + 1)

    def held_by(self, party: Party) -> int:
        return self._calls.held.get(party, 0) + self._polls.held.get(party, 0)

    async def acquire(self, party: Party, deadline: float, *, is_poll: bool) -> None:
        """Takes a place, to be given back with `release`."""
        if party != self._last_party and party != GATEWAY:
            self._note_another(party)
        lane = self._polls if is_poll else self._calls
        if not (is_poll or self._spacing) and self._is_clear(party):
            lane.enter(party)
            self._last = lane
            return
        if self._opens_at <= deadline:
            lane.line.add(ticket := Ticket(party, deadline))
            self._admit()
            try:
                await lane.line.wait(ticket)
            except BaseException:
                if ticket.is_admitted:
                    self.release(party, is_poll=is_poll)
                raise
            if ticket.is_admitted:
                return
        raise ThrottledError(max(self._opens_at - self._clock.monotonic(), _FIRST_COOL_DOWN))

    def release(self, party: Party, *, is_poll: bool) -> None:
        (self._polls if is_poll else self._calls).leave(party)
        if self._calls.line.by_party or self._polls.line.by_party:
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
        for ticket in (*self._calls.line, *self._polls.line):
            if ticket.deadline < self._opens_at:
                ring(ticket.alarm)

    def was_throttled_since(self, time: float) -> bool:
        return self._cooled_at >= time

    def _note_another(self, party: Party) -> None:
        if self._last_party != GATEWAY:
            self._shared_until = self._clock.monotonic() + _ALONE_AFTER
        self._last_party = party

    def _is_clear(self, party: Party) -> bool:
        """Whether the party may have a place, with nobody in line for it and no cool-down."""
        is_empty = not (self._calls.line.by_party or self._polls.line.by_party)
        return is_empty and self._has_place(party) and self._opens_at <= self._clock.monotonic()

    def _has_place(self, party: Party) -> bool:
        calls, polls = self._calls, self._polls
        return self._is_within_share(self.held_by(party), self._places - calls.in_flight - polls.in_flight)

    def _has_place_for_poll(self, party: Party) -> bool:
        free = max(1, self._places // 2) - self._polls.in_flight
        return self._has_place(party) and self._is_within_share(self._polls.held.get(party, 0), free)

    def _is_within_share(self, held: int, free: int) -> bool:
        return held < _HELD_TO_FREE * free or (free > 0 and self._clock.monotonic() >= self._shared_until)

    def _admit(self) -> None:
        while turn := self._next_turn():
            now = self._clock.monotonic()
            if now < self._opens_at:
                self._timer = self._timer or self._clock.call_at(self._opens_at, self._reopen)
                return
            self._opens_at = now + self._spacing
            self._last, ticket = turn
            self._last.line.admit(ticket)
            self._last.enter(ticket.party)

    def _reopen(self) -> None:
        self._timer = None
        self._admit()

    def _next_turn(self) -> "tuple[_Lane, Ticket] | None":
        calls, polls = self._calls, self._polls
        if calls.in_flight + polls.in_flight >= self._places:
            return None
        has_room_for_polls = polls.in_flight < max(1, self._places // 2)
        if has_room_for_polls and self._last is calls and self._places == self._cap > 1:
            ticket = polls.line.next(lambda each: each.party not in polls.held)
            if ticket:
                return polls, ticket
        if ticket := calls.line.next(lambda each: self._has_place(each.party)):
            return calls, ticket
        if has_room_for_polls and (
            ticket := polls.line.next(lambda each: self._has_place_for_poll(each.party))
        ):
            return polls, ticket
        return None


class _Lane:
    def __init__(self, clock: Clock) -> None:
        self.line = Line(clock)
        self.held: dict[Party, int] = {}
        self.in_flight = 0

    def enter(self, party: Party) -> None:
        self.in_flight += 1
        self.held[party] = self.held.get(party, 0) + 1

    def leave(self, party: Party) -> None:
        self.in_flight -= 1
        if held := self.held.pop(party) - 1:
            self.held[party] = held
