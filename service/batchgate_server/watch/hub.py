"""The pollers that are running: one for each account and collection."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from batchgate_server.clock import Clock, Timer
from batchgate_server.watch.errors import ShuttingDownError
from batchgate_server.watch.poller import Poller, Source

DEFAULT_INTERVAL = 5.0
LONGEST_INTERVAL = 600.0
LINGER = 60.0  # An idle poller sends nothing, but keeps its view this long for those who reconnect.


class Hub:
    def __init__(self, clock: Clock, min_interval: float) -> None:
        self._clock = clock
        self._min_interval = min_interval
        self._pollers: dict[str, Poller] = {}
        self._expiries: dict[str, Timer] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = False

    @contextmanager
    def join(self, name: str, source: Callable[[], Source], wish: float | None = None) -> Iterator[Poller]:
        """The poller of the named collection, started if need be, and polling while the block runs."""
        if self._closed:
            raise ShuttingDownError
        interval = max(self._min_interval, min(DEFAULT_INTERVAL if wish is None else wish, LONGEST_INTERVAL))
        poller = self._pollers.get(name) or self._start(name, source())
        if expiry := self._expiries.pop(name, None):
            expiry.cancel()
        poller.join(interval)
        try:
            yield poller
        finally:
            poller.leave(interval)
            if poller.is_idle and not poller.stopped:
                linger = 0 if poller.failure and poller.failure.is_gone else LINGER
                self._expiries[name] = self._clock.call_at(
                    self._clock.monotonic() + linger, lambda: self._stop(name)
                )

    async def close(self) -> None:
        """Ends every watch with ShuttingDownError."""
        self._closed = True
        for name in list(self._pollers):
            self._stop(name)
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _start(self, name: str, source: Source) -> Poller:
        poller = self._pollers[name] = Poller(name, source, self._clock)
        self._tasks.add(poller.task)
        poller.task.add_done_callback(self._tasks.discard)
        return poller

    def _stop(self, name: str) -> None:
        self._pollers.pop(name).stop()
        if expiry := self._expiries.pop(name, None):
            expiry.cancel()
