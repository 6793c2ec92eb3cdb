"""Taking in new calls comes before a busy party's requests.

gRPC hands over new calls in the order of their arrival, and at most one in two turns of the event loop. Were
the loop kept full with one party's work, that party's calls would pile up inside gRPC, ahead of everyone
else's. So its work pauses until all have been taken in. They then wait in lines where parties take turns.
Only a party's own calls pause it. Otherwise a steady caller would hold up everyone else's work.
"""

import asyncio
import time
from collections import OrderedDict

from batchgate_server.background import SingleFlight
from batchgate_server.fairness.parties import GATEWAY, Party

# Real seconds, since they are the processor's.
_RECENT = 0.05
_GAP = 0.002
_LONGEST_PAUSE = 0.5
_ALONE_AFTER = 600.0
_NEVER = float("-inf")
_TURNS = 3  # In so many, gRPC hands over a call if it has one.


class Arrivals:
    def __init__(self) -> None:
        self._last_at: OrderedDict[Party, float] = OrderedDict()  # Of recent callers, the latest last.
        self._last_party = GATEWAY
        self._shared_until = _NEVER
        self._lulls = SingleFlight[None]()

    def note(self, party: Party) -> None:
        self._last_at[party] = now = time.monotonic()
        if party != self._last_party:
            if self._last_party != GATEWAY:
                self._shared_until = now + _ALONE_AFTER
            self._last_party = party
            self._last_at.move_to_end(party)
            while next(iter(self._last_at.values())) < now - _LONGEST_PAUSE:
                self._last_at.popitem(last=False)

    async def give_way(self, party: Party) -> None:
        """Returns once none of its calls seems to be waiting. One that is alone has nobody to give way to."""
        if time.monotonic() < min(self._last_at.get(party, _NEVER) + _RECENT, self._shared_until):
            await self._lulls.run(lambda: self._until_lull(party), party)

    async def _until_lull(self, party: Party) -> None:
        give_up_at, seen = time.monotonic() + _LONGEST_PAUSE, None
        while seen != (last_at := self._last_at.get(party, _NEVER)) and last_at < give_up_at:
            seen = last_at
            await asyncio.sleep(_GAP)
            for _ in range(_TURNS):
                await asyncio.sleep(0)
