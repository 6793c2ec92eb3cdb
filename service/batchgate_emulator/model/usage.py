"""The sums behind statistics. Each change costs O(1), and nothing runs between changes."""

from copy import copy
from dataclasses import dataclass
from typing import Generic, TypeVar

from . import timings
from .timeline import Timeline


@dataclass(slots=True)
class PoolUsage:
    """Each `_time` is the level before it, summed over ticks."""

    nodes: int = 0
    node_time: int = 0
    dedicated_nodes: int = 0
    dedicated_time: int = 0
    busy_slots: int = 0
    busy_time: int = 0
    peak_node_slots: int = 0

    def accrue(self, ticks: int) -> None:
        self.node_time += self.nodes * ticks
        self.dedicated_time += self.dedicated_nodes * ticks
        self.busy_time += self.busy_slots * ticks


@dataclass(slots=True)
class JobUsage:
    """`load` is in percent of one core, so `work` is CPU time in hundredths of a tick."""

    running: int = 0
    wall_time: int = 0
    load: int = 0
    work: int = 0
    wait_time: int = 0
    succeeded: int = 0
    failed: int = 0
    retries: int = 0

    def accrue(self, ticks: int) -> None:
        self.wall_time += self.running * ticks
        self.work += self.load * ticks


Usage = TypeVar("Usage", PoolUsage, JobUsage)


class Meter(Generic[Usage]):
    """Running sums that, like Batch's, are published only by a periodic roll-up."""

    def __init__(self, timeline: Timeline, usage: Usage) -> None:
        self._timeline = timeline
        self._usage: Usage = usage
        self._accrued = self._rolled = timeline.now
        self._published: tuple[int, Usage] | None = None

    def current(self) -> Usage:
        """The sums up to now, for the caller to change."""
        now = self._timeline.now
        if periods := (now - self._rolled) // timings.ROLL_UP:
            self._rolled += periods * timings.ROLL_UP
            self._accrue(self._rolled)
            self._published = self._rolled, copy(self._usage)
        self._accrue(now)
        return self._usage

    def published(self) -> tuple[int, Usage] | None:
        """The time and the sums of the latest roll-up, if there has been one."""
        self.current()
        return self._published

    def _accrue(self, time: int) -> None:
        self._usage.accrue(time - self._accrued)
        self._accrued = time
