"""A node's life: booting, running tasks, being reimaged, leaving its pool."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import partial
from ipaddress import IPv4Address
from itertools import islice
from typing import TYPE_CHECKING

from ..errors import BatchError
from ..specs.base import Choice
from ..specs.pool import StartTask, VacateOption
from . import timings
from .script import Attempts
from .task import Task
from .timeline import Timer

if TYPE_CHECKING:
    from .pool import Pool

_RECENT_TASKS = 5


class NodeState(Choice):
    CREATING = "creating"
    STARTING = "starting"
    WAITING_FOR_START_TASK = "waitingforstarttask"
    START_TASK_FAILED = "starttaskfailed"
    IDLE = "idle"
    RUNNING = "running"
    REBOOTING = "rebooting"
    REIMAGING = "reimaging"
    LEAVING_POOL = "leavingpool"
    OFFLINE = "offline"
    PREEMPTED = "preempted"
    UNKNOWN = "unknown"
    UNUSABLE = "unusable"
    UPGRADING_OS = "upgradingos"
    DEALLOCATING = "deallocating"
    DEALLOCATED = "deallocated"


_BUSY_CODES = {
    NodeState.CREATING: "NodeBeingCreated",
    NodeState.STARTING: "NodeBeingStarted",
    NodeState.WAITING_FOR_START_TASK: "NodeBeingStarted",
    NodeState.REIMAGING: "NodeBeingReimaged",
}


class Node:
    def __init__(self, pool: Pool, number: int, *, dedicated: bool) -> None:
        self.pool = pool
        self._timeline = pool.timeline
        digest = hashlib.sha256(f"{pool.id}/{pool.created}/{number}".encode()).hexdigest()
        self.id = f"tvmps_{digest}_{'d' if dedicated else 'p'}"
        self.address = str(IPv4Address("10.0.0.4") + number % 2**23)
        self.dedicated = dedicated
        self.state = NodeState.CREATING
        self.allocated = self.since = self._timeline.now
        self.booted: int | None = None
        self.start_task: Attempts | None = None
        self.running: dict[Task, None] = {}
        self.busy_slots = 0
        self.tasks_run = 0
        self.tasks_succeeded = 0
        self._retained: dict[Task, None] = {}  # Completed tasks whose data is on its disk, oldest first.
        self._vacating: Callable[[], None] | None = None  # Looks again at whether it is empty enough.
        self._timer = Timer(self._timeline)
        self._start_timer = Timer(self._timeline)
        self._timer.after(timings.CREATING, self._start)

    @property
    def schedulable(self) -> bool:
        return self.state in (NodeState.IDLE, NodeState.RUNNING)

    @property
    def recent_tasks(self) -> list[Task]:
        return [*list(islice(reversed(self._retained), _RECENT_TASKS))[::-1], *self.running]

    def reimage(self, option: VacateOption) -> None:
        self.pool.require_active()
        if not self.schedulable:
            code = _BUSY_CODES.get(self.state, "OperationNotValidOnNode")
            raise BatchError(code, f"The node is {self.state}; it must be idle or running to be reimaged.")
        self._enter(NodeState.REIMAGING)
        self._vacate(option, timings.REIMAGING, self._start)

    def leave(self, option: VacateOption) -> None:
        self._enter(NodeState.LEAVING_POOL)
        self._vacate(option, timings.LEAVING, partial(self.pool.remove_node, self))

    def take(self, task: Task) -> None:
        self.running[task] = None
        self._occupy(task.spec.required_slots)

    def release(self, task: Task) -> None:
        del self.running[task]
        self._occupy(-task.spec.required_slots)
        self._look_again()

    def retain(self, task: Task) -> None:
        self._retained[task] = None
        self.tasks_succeeded += not task.attempts.failure

    def forget(self, task: Task) -> None:
        self._retained.pop(task, None)
        self._look_again()

    def _occupy(self, slots: int) -> None:
        self.busy_slots += slots
        usage = self.pool.meter.current()
        usage.busy_slots += slots
        usage.peak_node_slots = max(usage.peak_node_slots, self.busy_slots)
        if self.schedulable:
            self._enter(NodeState.RUNNING if self.running else NodeState.IDLE)

    def _enter(self, state: NodeState) -> None:
        if state is not self.state:
            counts = self.pool.node_counts[self.dedicated]
            counts[self.state] -= 1
            counts[state] += 1
            self.state, self.since = state, self._timeline.now
        free = self.pool.spec.task_slots_per_node - self.busy_slots
        self.pool.scheduler.offer(self, free if self.schedulable else 0)

    def _start(self) -> None:
        self.start_task = None
        self._enter(NodeState.STARTING)
        self._timer.after(timings.STARTING, self._boot)
        self.pool.settle()

    def _boot(self) -> None:
        self.booted = self._timeline.now
        spec = self.pool.spec.start_task
        self._enter(NodeState.WAITING_FOR_START_TASK if spec and spec.wait_for_success else NodeState.IDLE)
        if spec:
            self.start_task = Attempts()
            self._try_start_task(spec, self.start_task)

    def _try_start_task(self, spec: StartTask, attempts: Attempts) -> None:
        attempts.started = self._timeline.now
        end, exit_code = attempts.outcome(spec.command_line)
        self._start_timer.at(end, partial(self._exit_start_task, spec, attempts, exit_code))

    def _exit_start_task(self, spec: StartTask, attempts: Attempts, exit_code: int) -> None:
        if exit_code and attempts.retry(self._timeline.now, spec.max_task_retry_count):
            self._try_start_task(spec, attempts)
            return
        attempts.end(self._timeline.now, exit_code)
        if self.state is NodeState.WAITING_FOR_START_TASK:
            self._enter(NodeState.START_TASK_FAILED if exit_code else NodeState.IDLE)

    def _vacate(self, option: VacateOption, delay: int, then: Callable[[], None]) -> None:
        """Treat the tasks as the option says; once they are out of the way, wait `delay` and go on."""
        self._timer.cancel()
        self._vacating = partial(self._await_empty, option, delay, then)
        for task in list(self.running):
            if option is VacateOption.REQUEUE:
                task.requeue()
            elif option is VacateOption.TERMINATE:
                task.terminate()
        self._look_again()

    def _look_again(self) -> None:
        if self._vacating and not self.running:
            self._timer.after(0, self._vacating)

    def _await_empty(self, option: VacateOption, delay: int, then: Callable[[], None]) -> None:
        if option is VacateOption.RETAINED_DATA and (expiry := self._data_expiry()) > self._timeline.now:
            self._timer.at(expiry, self._look_again)
            return
        self._vacating = None
        self._retained.clear()
        self._start_timer.cancel()
        self._timer.after(delay, then)

    def _data_expiry(self) -> int:
        return max(
            (task.since + task.spec.constraints.retention_time.ticks for task in self._retained), default=0
        )
