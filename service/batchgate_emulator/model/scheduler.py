"""Puts waiting tasks on free slots."""

from __future__ import annotations

from bisect import insort
from collections import OrderedDict
from typing import TYPE_CHECKING

from .timeline import Timeline, Timer

if TYPE_CHECKING:
    from .job import Job
    from .node import Node


class Scheduler:
    """Serves one pool id. It stands apart from the pool, since a job may name one that does not exist yet.

    Jobs go by priority, then age. Placing a task does not depend on the number of tasks or nodes.
    """

    def __init__(self, timeline: Timeline) -> None:
        self.pack = False
        self._timer = Timer(timeline)
        self._jobs: list[Job] = []
        self._free: dict[Node, int] = {}
        self._by_free: dict[int, OrderedDict[Node, None]] = {}  # Has no empty group, and none for zero.

    def offer(self, node: Node, slots: int) -> None:
        """Record how many slots of a node can take new tasks."""
        if before := self._free.pop(node, 0):
            del self._by_free[before][node]
            if not self._by_free[before]:
                del self._by_free[before]
        if slots:
            self._free[node] = slots
            self._by_free.setdefault(slots, OrderedDict())[node] = None
        if slots > before:
            self.wake()

    def enlist(self, job: Job) -> None:
        """Note that a job has tasks waiting."""
        if job not in self._jobs:
            insort(self._jobs, job, key=lambda job: (-job.spec.priority, job.created))
        self.wake()

    def dismiss(self, job: Job) -> None:
        if job in self._jobs:
            self._jobs.remove(job)

    def wake(self) -> None:
        if self._jobs and self._free and not self._timer.action:
            self._timer.after(0, self._dispatch)

    def _dispatch(self) -> None:
        for job in self._jobs.copy():
            while self._free and (task := job.take_task(max(self._by_free))):
                task.start(self._choose(task.spec.required_slots))
            if not job.has_waiting:
                self._jobs.remove(job)
            if not self._free:
                break

    def _choose(self, slots: int) -> Node:
        fitting = (free for free in self._by_free if free >= slots)
        return next(iter(self._by_free[min(fitting) if self.pack else max(fitting)]))
