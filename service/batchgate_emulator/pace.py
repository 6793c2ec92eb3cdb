"""A model of how long Batch takes, fitted to the one run that Microsoft has published."""

import asyncio
from contextlib import suppress

from .clock import Clock
from .ticks import SECOND, from_seconds

REQUEST_SECONDS = 0.05


def list_seconds(items: int, reply_bytes: int) -> float:
    return REQUEST_SECONDS + 0.8e-3 * items + 1.4e-6 * reply_bytes


def bulk_add_seconds(tasks: int) -> float:
    return REQUEST_SECONDS + 9e-3 * tasks


class Pacer:
    """While it is on, it holds each reply until the emulator's clock says that it is due."""

    def __init__(self, clock: Clock) -> None:
        self.is_on = False
        self._clock = clock
        self._held = set[asyncio.Event]()

    def now(self) -> int:
        return self._clock.now()

    async def hold(self, arrived: int, seconds: float) -> None:
        while self.is_on and (left := arrived + from_seconds(seconds) - self.now()) > 0:
            speed = self._clock.speed
            self._held.add(woken := asyncio.Event())
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(left / SECOND / speed if speed else None):
                        await woken.wait()
            finally:
                self._held.remove(woken)

    def wake(self) -> None:
        """Call it when the clock has jumped or changed its speed, and when `is_on` has changed."""
        for woken in self._held:
            woken.set()
