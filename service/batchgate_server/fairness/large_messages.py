"""A party's large messages are converted one at a time, and the event loop runs a while after each.

Converting one takes some milliseconds in one piece, and dozens can be ready at once. Another party's call
needs a dozen turns of the loop, so it would wait for all of them.
"""

import asyncio
import time
from weakref import WeakValueDictionary

from batchgate_server.fairness.parties import Party

_LARGE = 64 * 2**10
_TURNS_BETWEEN = 8
_LONGEST_PAUSE = 0.02  # Real seconds. Turns that others fill must not starve the party.


class LargeMessages:
    def __init__(self) -> None:
        self._locks: WeakValueDictionary[Party, asyncio.Lock] = WeakValueDictionary()

    async def wait_turn(self, party: Party, size: int) -> None:
        """The message is to be converted as soon as this returns."""
        if size >= _LARGE:
            lock = self._locks.setdefault(party, asyncio.Lock())
            await lock.acquire()
            asyncio.get_running_loop().call_soon(_begin_pause, lock)


def _begin_pause(lock: asyncio.Lock) -> None:
    _pause(lock, _TURNS_BETWEEN, time.monotonic() + _LONGEST_PAUSE)


def _pause(lock: asyncio.Lock, turns: int, ends_at: float) -> None:
    if turns and time.monotonic() < ends_at:
        asyncio.get_running_loop().call_soon(_pause, lock, turns - 1, ends_at)
    else:
        lock.release()
