"""Holds that are given back after a set time. They share a timer: one each would add to every call's cost."""

import asyncio

from batchgate_server.fairness.shares import Hold


class Lapses:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()
        self._due: dict[Hold, float] = {}  # The earliest first.
        self._timer: asyncio.TimerHandle | None = None

    def start(self, hold: Hold) -> None:
        self._due[hold] = due = self._loop.time() + self._seconds
        self._timer = self._timer or self._loop.call_at(due, self._release_due)

    def cancel(self, hold: Hold) -> None:
        self._due.pop(hold, None)

    def _release_due(self) -> None:
        self._timer, now = None, self._loop.time()
        for hold, due in list(self._due.items()):
            if due > now:
                self._timer = self._loop.call_at(due, self._release_due)
                return
            del self._due[hold]
            hold.release()
