"""One limit, and how much of it each party holds.

A party may take more while it holds less than three times what is free. So one party can get three quarters,
two can get three sevenths each, and there is room left for one who holds little. No count of the
parties is needed. This is Choudhury and Hahne's dynamic threshold, from shared packet buffers.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

from batchgate_server.clock import Clock
from batchgate_server.errors import LimitError
from batchgate_server.fairness.line import Line, Ticket
from batchgate_server.fairness.parties import Party

_HELD_TO_FREE = 3
_LARGEST_PART = 4  # Nothing waits for more than a quarter of a limit, since more may never be free at once.


def is_within_share(held: int, size: int, free: int) -> bool:
    """Whether a party that holds so much may take `size` more."""
    return size <= free and held < _HELD_TO_FREE * free


def fits_alone(held: int, size: int, limit: int) -> bool:
    """Whether a party that holds so much could take `size` more, if nobody else held any."""
    return is_within_share(held, size, limit - held)


class Use(NamedTuple):
    """A limit's present use, for metrics."""

    setting: str
    limit: int
    used: int
    held: Mapping[Party, int]
    waiting: Mapping[Party, int]
    account: str = ""


class Shares:
    def __init__(self, setting: str, limit: int, clock: Clock) -> None:
        self.setting = setting
        self.limit = limit
        self.free = limit
        self.largest = max(1, limit // _LARGEST_PART)
        self._held: dict[Party, int] = {}
        self._excess: dict[Party, int] = {}  # Held beyond the party's share. To the others it is free.
        self._line = Line(clock)

    def use(self) -> Use:
        return Use(self.setting, self.limit, sum(self._held.values()), self._held, self._line.lengths())

    def held_by(self, party: Party) -> int:
        return self._held.get(party, 0)

    def free_for(self, party: Party) -> int:
        return self.free - self._excess.get(party, 0)

    def has_room(self, party: Party, size: int) -> bool:
        return is_within_share(self._held.get(party, 0), size, self.free - self._excess.get(party, 0))

    def take(self, party: Party, size: int) -> bool:
        """Counts it if there is room for it now, and nothing of the party's is waiting."""
        held = self._held.get(party, 0)
        if party in self._line.by_party or not is_within_share(
            held, size, self.free - self._excess.get(party, 0)
        ):
            return False
        if size:
            self.free -= size
            self._held[party] = held + size
        return True

    def rest_of_share(self, party: Party) -> int:
        """The least that would fill the party's share."""
        rest = _HELD_TO_FREE * (self.free - self._excess.get(party, 0)) - self._held.get(party, 0)
        return (rest + _HELD_TO_FREE) // (_HELD_TO_FREE + 1) if rest > 0 else 0

    def has_plenty(self, party: Party, size: int) -> bool:
        """For what may be held for long: it stops at half, so that the party's other work still has room."""
        return self._held.get(party, 0) + size <= self.free_for(party) - size

    def could_have_plenty(self, size: int) -> bool:
        """Whether there would be plenty of room for so much, if nothing else were held."""
        return size <= self.limit - size

    def add(self, party: Party, size: int, excess: int = 0) -> None:
        """Counts it whether or not there is room. A negative size gives back."""
        if excess:
            self.free += excess
            if total := self._excess.pop(party, 0) + excess:
                self._excess[party] = total
        self._count(party, size)
        if size < 0 and self._line.by_party:
            self._admit()

    async def exchange(
        self, party: Party, held: int, size: int, deadline: float, *, goes_first: bool
    ) -> None:
        """Gives back `held`, and waits for `size`. Raises LimitError at the deadline.

        Those who wait hold nothing, so they never wait for each other.
        """
        if not held and self.take(party, size):
            return
        self._line.add(ticket := Ticket(party, deadline, size), goes_first=goes_first)
        self._count(party, -held)
        self._admit()
        try:
            await self._line.wait(ticket)
        except BaseException:
            if ticket.is_admitted:
                self.add(party, -size)
            raise
        finally:
            if not ticket.is_admitted:  # A smaller one may have stood behind it.
                self._admit()
        if not ticket.is_admitted:
            raise self.refusal(size)

    def refusal(self, size: int) -> LimitError:
        return LimitError(self.setting, self.limit, is_share=size <= self.free)

    def _count(self, party: Party, size: int) -> None:
        self.free -= size
        if held := self._held.get(party, 0) + size:
            self._held[party] = held
        else:
            self._held.pop(party, None)

    def _admit(self) -> None:
        while self.free > 0 and (
            ticket := self._line.next(lambda each: self.has_room(each.party, each.size))
        ):
            self._line.admit(ticket)
            self._count(ticket.party, ticket.size)


class Hold:
    """What one piece of work holds of a limit. Leaving its block gives that back."""

    __slots__ = ("_excess", "_party", "_shares", "size")

    def __init__(self, shares: Shares, party: Party) -> None:
        self._shares = shares
        self._party = party
        self.size = 0
        self._excess = 0  # The part of the size that is beyond the party's share.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self, *_: object) -> None:
        if self.size:
            size, excess, self.size, self._excess = self.size, self._excess, 0, 0
            self._shares.add(self._party, -size, -excess)

    def take(self, size: int) -> bool:
        """Whether it now holds so much, without a wait. Only one that held nothing can."""
        if self.size or size > self._shares.largest or not self._shares.take(self._party, size):
            return False
        self.size = size
        return True

    def set(self, size: int) -> None:
        """For what is in memory already, and cannot be turned away.

        What is beyond the party's share holds back that party, but takes none of the others' room.
        """
        more = size - self.size + self._excess
        self._resize(size, max(0, more - self._shares.rest_of_share(self._party)) if more > 0 else 0)

    def grow_to(self, size: int) -> None:
        """Raises LimitError if there is no room for it. Its own holding does not count against it."""
        if self.take(size):
            return
        shares, own = self._shares, self.size
        others, free = shares.held_by(self._party) - own, shares.free_for(self._party) + own
        if (needed := min(size, shares.largest)) > own:
            if not is_within_share(others, needed, free):
                raise shares.refusal(needed - own)
            self._resize(needed)
        if size > self.size:
            self.set(size)

    def keep(self, size: int) -> None:
        """Adds what may be held for long. Raises LimitError unless there is plenty of room."""
        if not self._shares.has_plenty(self._party, size):
            raise self._shares.refusal(size)
        self._resize(self.size + size, self._excess)

    def has_plenty(self, size: int) -> bool:
        return self._shares.has_plenty(self._party, size)

    async def wait_for(self, size: int, deadline: float, *, goes_first: bool = False) -> None:
        """In place of what it holds now. Raises LimitError at the deadline."""
        self._resize(self.size - self._excess)
        held, self.size, size = self.size, 0, min(size, self._shares.largest)
        await self._shares.exchange(self._party, held, size, deadline, goes_first=goes_first)
        self.size = size

    def _resize(self, size: int, excess: int = 0) -> None:
        if (size, excess) != (self.size, self._excess):
            more, more_excess = size - self.size, excess - self._excess
            self.size, self._excess = size, excess
            self._shares.add(self._party, more, more_excess)
