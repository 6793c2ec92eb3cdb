"""Waiting for room. Parties take turns, and each party's own tickets go in order."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator

from batchgate_server.clock import Clock, new_alarm, ring
from batchgate_server.fairness.parties import Party


class Ticket:
    __slots__ = ("alarm", "deadline", "is_admitted", "party", "size")

    def __init__(self, party: Party, deadline: float, size: int = 1) -> None:
        self.party = party
        self.deadline = deadline
        self.size = size
        self.alarm = new_alarm()
        self.is_admitted = False


class Line:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.by_party: OrderedDict[Party, OrderedDict[Ticket, None]] = OrderedDict()

    def __iter__(self) -> Iterator[Ticket]:
        return (ticket for tickets in self.by_party.values() for ticket in tickets)

    def lengths(self) -> Counter[Party]:
        return Counter({party: len(tickets) for party, tickets in self.by_party.items()})

    def add(self, ticket: Ticket, *, goes_first: bool = False) -> None:
        tickets = self.by_party.setdefault(ticket.party, OrderedDict())
        tickets[ticket] = None
        tickets.move_to_end(ticket, last=not goes_first)

    def next(self, may_go: Callable[[Ticket], bool]) -> Ticket | None:
        """The first ticket of the party whose last turn is longest ago, among those that may go."""
        return next(filter(may_go, (next(iter(tickets)) for tickets in self.by_party.values())), None)

    def admit(self, ticket: Ticket) -> None:
        self.by_party.move_to_end(ticket.party)
        self._remove(ticket)
        ticket.is_admitted = True
        ring(ticket.alarm)

    async def wait(self, ticket: Ticket) -> None:
        """Until the ticket is admitted, its alarm is rung or its deadline comes. It has then left."""
        try:
            if not ticket.is_admitted:
                await self._clock.wait(ticket.alarm, ticket.deadline)
        finally:
            if not ticket.is_admitted:
                self._remove(ticket)

    def _remove(self, ticket: Ticket) -> None:
        tickets = self.by_party[ticket.party]
        del tickets[ticket]
        if not tickets:
            del self.by_party[ticket.party]
