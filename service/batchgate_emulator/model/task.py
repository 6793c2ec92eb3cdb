"""A task's life: waiting, running on a node, retrying, completing."""

from __future__ import annotations

import zlib
from functools import partial
from typing import TYPE_CHECKING

from ..specs.base import Choice
from ..specs.task import TaskSpec
from .resource import Resource
from .script import Attempts, Failure
from .timeline import Timer

if TYPE_CHECKING:
    from .job import Job
    from .node import Node


class TaskState(Choice):
    ACTIVE = "active"
    PREPARING = "preparing"
    RUNNING = "running"
    COMPLETED = "completed"


class Task(Resource[TaskState]):
    """It has a `node` while running or completed, and a timer only while running."""

    __slots__ = ("_timer", "_wall_time", "attempts", "job", "last_requeue", "node", "requeues", "spec")

    def __init__(self, job: Job, spec: TaskSpec) -> None:
        super().__init__(job.timeline, spec.id, TaskState.ACTIVE)
        self.job = job
        self.spec = spec
        self.node: Node | None = None
        self.attempts = Attempts()
        self.requeues = 0
        self.last_requeue: int | None = None
        self._timer: Timer | None = None
        self._wall_time = 0

    @property
    def load(self) -> int:
        """The percentage of a core that it pretends to use."""
        return (50 + zlib.crc32(self.id.encode()) % 46) * self.spec.required_slots

    @property
    def wall_time(self) -> int:
        """Ticks spent running, over all tries."""
        return self._wall_time + (self.timeline.now - self.since if self._timer else 0)

    def start(self, node: Node) -> None:
        usage = self.job.meter.current()
        usage.running += 1
        usage.load += self.load
        usage.wait_time += self.timeline.now - self.since
        self.node = node
        self._timer = Timer(self.timeline)
        self._enter(TaskState.RUNNING)
        node.take(self)
        self._try(node)

    def plan(self) -> None:
        """Work out when and how the current try ends, if there is one."""
        if not self._timer:
            return
        end, exit_code = self.attempts.outcome(self.spec.command_line, self.job.script_for(self))
        deadline = self.since + self.spec.constraints.max_wall_clock_time.ticks
        if deadline < end:
            self._timer.at(deadline, partial(self._complete, None, Failure.TIMED_OUT))
        else:
            self._timer.at(end, partial(self._exit, exit_code))

    def requeue(self) -> None:
        self.requeues += 1
        self.last_requeue = self.timeline.now
        self._wait_again()

    def terminate(self) -> None:
        self._complete(None, Failure.TERMINATED)

    def discard(self) -> None:
        """Give back its slots and its data on the node."""
        self._stop()
        if self.node:
            self.node.forget(self)

    def _try(self, node: Node) -> None:
        self.attempts.started = self.timeline.now
        node.tasks_run += 1
        self.plan()

    def _exit(self, exit_code: int) -> None:
        assert self.node
        limit = self.spec.constraints.max_task_retry_count or 0
        if not (exit_code and self.attempts.retry(self.timeline.now, limit)):
            self._complete(exit_code)
            return
        self.job.meter.current().retries += 1
        if self.node.schedulable:
            self._try(self.node)
        else:
            self._wait_again()

    def _complete(self, exit_code: int | None, failure: Failure | None = None) -> None:
        self._stop()
        self.attempts.end(self.timeline.now, exit_code, failure)
        self._enter(TaskState.COMPLETED)
        usage = self.job.meter.current()
        if self.attempts.failure:
            usage.failed += 1
        else:
            usage.succeeded += 1
        if self.node:
            self.node.retain(self)

    def _wait_again(self) -> None:
        self._stop()
        self.node = self.attempts.started = None
        self._enter(TaskState.ACTIVE)

    def _stop(self) -> None:
        if not (self._timer and self.node):
            return
        self._wall_time = self.wall_time
        self._timer.cancel()
        self._timer = None
        usage = self.job.meter.current()
        usage.running -= 1
        usage.load -= self.load
        self.node.release(self)

    def _enter(self, state: TaskState) -> None:
        self.job.untrack(self)
        super()._enter(state)
        self.job.track(self)
