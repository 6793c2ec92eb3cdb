"""Taking in new calls comes before a busy party's requests.

gRPC hands over new calls in the order of their arrival, and at most one in two turns of the event loop. Were
the loop kept full with one party's work, that party's calls would pile up inside gRPC, ahead of everyone
else's. So its work pauses until all have been taken in. They then wait in lines where parties take turns.
"""

import asyncio
import time

from batchgate_server.background import SingleFlight
from batchgate_server.fairness.parties import GATEWAY, Party

# Real seconds, since they are the processor's.
_RECENT = 0.05
_GAP = 0.002
_LONGEST_PAUSE = 0.5
_ALONE_AFTER = 600.0
_TURNS = 3  # In so many, gRPC hands over a call if it has one.


class Arrivals:
    def __init__(self) -> None:
        self._last_at = float("-inf")
        self._last_party = GATEWAY
        self._shared_until = float("-inf")
        self._lull = SingleFlight[None]()

    def note(self, party: Party) -> None:
        self._last_at = time.monotonic()
        if party != self._last_party:
            if self._last_party != GATEWAY:
                self._shared_until = self._last_at + _ALONE_AFTER
            self._last_party = party

    async def give_way(self) -> None:
        """Returns once no new call seems to be waiting. A party that is alone has nobody to give way to."""
        if time.monotonic() < min(self._last_at + _RECENT, self._shared_until):
            await self._lull.run(self._until_lull)

    async def _until_lull(self) -> None:
        give_up_at, seen = time.monotonic() + _LONGEST_PAUSE, None
        while seen != self._last_at and self._last_at < give_up_at:
            seen = self._last_at
            await asyncio.sleep(_GAP)
            for _ in range(_TURNS):
                await asyncio.sleep(0)
