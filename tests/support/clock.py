"""A clock that moves only when a test moves it."""

import asyncio
import heapq
import itertools
import time
from contextlib import asynccontextmanager
from unittest.mock import patch

from batchgate_server.clock import Clock
from batchgate_server.watch import poller


class _Timer:
    def __init__(self, callback):
        self.callback = callback

    def cancel(self):
        self.callback = None


class ManualClock(Clock):
    def __init__(self):
        self.elapsed = 0.0
        self._epoch = time.time()
        self._timers = []
        self._order = itertools.count()

    def now(self):
        return self._epoch + self.elapsed

    def monotonic(self):
        return self.elapsed

    def call_at(self, deadline, callback):
        timer = _Timer(callback)
        heapq.heappush(self._timers, (deadline, next(self._order), timer))
        if deadline <= self.elapsed:
            asyncio.get_running_loop().call_soon(self.advance, 0)
        return timer

    def advance(self, seconds):
        self._move_to(self.elapsed + seconds)

    def set_back(self, seconds):
        """Only the wall clock can go back."""
        self._epoch -= seconds

    def next_deadline(self):
        while self._timers and self._timers[0][2].callback is None:
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers else None

    @asynccontextmanager
    async def skipping_waits(self, longest=60):
        """While the block runs, any wait of up to `longest` seconds is over at once.

        Minutes then pass during any request, so no poll counts as late.
        """

        async def skip():
            while True:
                await asyncio.sleep(0.001)
                if (deadline := self.next_deadline()) is not None and deadline <= self.elapsed + longest:
                    self._move_to(max(deadline, self.elapsed))

        task = asyncio.create_task(skip())
        try:
            with patch.object(poller, "LATE_SECONDS", float("inf")):
                yield
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    def _move_to(self, elapsed):
        self.elapsed = elapsed
        while (deadline := self.next_deadline()) is not None and deadline <= elapsed:
            heapq.heappop(self._timers)[2].callback()


async def until(condition):
    """Lets the event loop run until real sockets have made the condition true."""
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110 - there is no event to wait on
            await asyncio.sleep(0.001)
