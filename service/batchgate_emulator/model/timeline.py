"""Simulated time: a heap of events, run in order when someone asks what time it is."""

import heapq
import itertools
from collections.abc import Callable


class Timer:
    """At most one pending action: setting it again drops the one before."""

    __slots__ = ("_timeline", "action", "serial")

    def __init__(self, timeline: "Timeline") -> None:
        self._timeline = timeline
        self.action: Callable[[], None] | None = None
        self.serial = 0

    def at(self, time: int, action: Callable[[], None]) -> None:
        self.action = action
        self.serial = self._timeline.push(time, self)

    def after(self, delay: int, action: Callable[[], None]) -> None:
        self.at(self._timeline.now + delay, action)

    def cancel(self) -> None:
        self.action = None


class Timeline:
    """While an event runs, `now` is the time it fell due. Simultaneous events run as they were set."""

    def __init__(self, now: int) -> None:
        self.now = now
        self._events: list[tuple[int, int, Timer]] = []
        self._serials = itertools.count(1)
        self._revision = 0

    def push(self, time: int, timer: Timer) -> int:
        serial = next(self._serials)
        heapq.heappush(self._events, (max(time, self.now), serial, timer))
        return serial

    def run_until(self, time: int) -> None:
        while self._events and self._events[0][0] <= time:
            self.now, serial, timer = heapq.heappop(self._events)
            if timer.serial == serial and (action := timer.action):
                timer.action = None
                action()
        self.now = max(self.now, time)

    def revision(self) -> int:
        """The time, nudged forward so that it never repeats, even on a frozen clock."""
        self._revision = max(self._revision + 1, self.now)
        return self._revision
