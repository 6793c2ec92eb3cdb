"""A party's large requests begin one at a time, and the event loop runs a while after each.

Encoding one takes some milliseconds in one piece, and dozens can get their memory at once. Another party's
call needs a dozen turns of the loop, so it would wait for all of them. Large replies get no such turns: they
would fill the party's memory while they waited, and its other replies would be dropped and read again.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

from batchgate_server.fairness.parties import Party

LARGE_REQUEST = 64 * 2**10
_TURNS_BETWEEN = 8
_LONGEST_PAUSE_PER_MIB = 0.03  # Real seconds. Turns that others fill must not starve the party.


class LargeRequests:
    def __init__(self, give_way: Callable[[Party], Awaitable[None]]) -> None:
        self._give_way = give_way
        self._locks: WeakValueDictionary[Party, asyncio.Lock] = WeakValueDictionary()

    async def wait_turn(self, party: Party, size: int) -> None:
        """The request is to be encoded as soon as this returns."""
        lock = self._locks.setdefault(party, asyncio.Lock())
        await lock.acquire()
        try:
            await self._give_way(party)
        finally:
            asyncio.get_running_loop().call_soon(_begin_pause, lock, size)


def _begin_pause(lock: asyncio.Lock, size: int) -> None:
    _pause(lock, _TURNS_BETWEEN, time.monotonic() + _LONGEST_PAUSE_PER_MIB * size / 2**20)


def _pause(lock: asyncio.Lock, turns: int, ends_at: float) -> None:
    if turns and time.monotonic() < ends_at:
        asyncio.get_running_loop().call_soon(_pause, lock, turns - 1, ends_at)
    else:
        lock.release()
