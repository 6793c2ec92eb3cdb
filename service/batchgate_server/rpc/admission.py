"""The limits on calls and streams in flight, overall and for each caller."""

import asyncio

from batchgate_server.errors import LimitError
from batchgate_server.fairness import Shares
from batchgate_server.rpc.calls import Call


class InFlight:
    """The open calls of one kind: unary calls, or streams."""

    def __init__(self, shares: Shares, max_each: int) -> None:
        self._shares = shares
        self._max_each = max_each
        self.calls: set[Call] = set()
        self.is_empty = asyncio.Event()
        self.is_empty.set()

    def enter(self, call: Call) -> None:
        shares, party = self._shares, call.party
        if not party.connection and shares.held_by(party) >= self._max_each:
            raise LimitError(f"{shares.setting}_per_caller", self._max_each)
        if not shares.take(party, 1):
            raise shares.refusal(1)
        self.calls.add(call)
        self.is_empty.clear()

    def leave(self, call: Call) -> None:
        if call in self.calls:
            self.calls.remove(call)
            self._shares.add(call.party, -1)
            if not self.calls:
                self.is_empty.set()
