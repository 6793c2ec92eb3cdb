"""Time, behind one seam so that tests can move it."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """The real clock. Deadlines are on the `monotonic` scale."""

    def now(self) -> float:
        """Seconds since 1970."""
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def call_at(self, deadline: float, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(deadline - self.monotonic(), callback)

    async def wait(self, alarm: asyncio.Future[None], until: float) -> None:
        """Returns when someone rings the alarm, or at the deadline."""
        timer = self.call_at(until, lambda: ring(alarm))
        try:
            await alarm
        finally:
            timer.cancel()

    async def sleep(self, seconds: float) -> None:
        await self.wait(new_alarm(), self.monotonic() + seconds)


def new_alarm() -> asyncio.Future[None]:
    return asyncio.get_running_loop().create_future()


def ring(alarm: asyncio.Future[None]) -> None:
    if not alarm.done():
        alarm.set_result(None)
