"""The tie between real time and the simulation's."""

import math
import time

from .model.timeline import Timeline
from .ticks import DAY, from_seconds

_END_OF_TIME = 2_900_000 * DAY  # Shortly before the year 10000, which no date format can hold.


class Clock:
    """It starts at the real time, and its timeline `history` ticks before that."""

    def __init__(self, speed: float, history: int) -> None:
        self.speed = 0.0
        self._origin = time.time_ns() // 100
        self._began = time.monotonic()
        self.timeline = Timeline(self._origin - history)
        self.set_speed(speed)

    def catch_up(self) -> None:
        self.timeline.run_until(self.now())

    def advance(self, seconds: float) -> None:
        if not (seconds >= 0 and self.timeline.now + from_seconds(seconds) < _END_OF_TIME):
            raise ValueError(f"the clock cannot move by {seconds} seconds")
        self._origin += from_seconds(seconds)
        self.catch_up()

    def set_speed(self, speed: float) -> None:
        if not 0 <= speed < math.inf:
            raise ValueError(f"the speed must be zero or more, not {speed}")
        self._origin, self._began, self.speed = self.now(), time.monotonic(), speed

    def now(self) -> int:
        return min(self._origin + from_seconds((time.monotonic() - self._began) * self.speed), _END_OF_TIME)
