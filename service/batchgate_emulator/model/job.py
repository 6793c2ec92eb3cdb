"""A job: its tasks, their queue and their counts."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from itertools import takewhile

from msgspec import UNSET
from msgspec.structs import replace

from ..errors import BatchError
from ..specs.base import Choice
from ..specs.job import JobSpec
from ..specs.task import TaskSpec
from .index import Index, fold
from .resource import Resource
from .scheduler import Scheduler
from .script import Script
from .task import Task, TaskState
from .timeline import Timeline
from .usage import JobUsage, Meter

Scripts = Mapping[tuple[str, str], Script]  # By the keys of the job and the task.


class JobState(Choice):
    ACTIVE = "active"
    DISABLING = "disabling"
    DISABLED = "disabled"
    ENABLING = "enabling"
    TERMINATING = "terminating"
    COMPLETED = "completed"
    DELETING = "deleting"


class Job(Resource[JobState]):
    def __init__(self, timeline: Timeline, spec: JobSpec, scheduler: Scheduler, scripts: Scripts) -> None:
        super().__init__(timeline, spec.id, JobState.ACTIVE)
        self.spec = spec
        self.tasks = Index[Task]("task")
        self.running: dict[Task, None] = {}
        self.task_counts = Counter[str]()  # By state, and completed tasks by result too.
        self.slot_counts = Counter[str]()
        self.meter = Meter(timeline, JobUsage())
        self._scheduler = scheduler
        self._scripts = scripts
        self._by_change: dict[Task, None] = {}  # Every task, in the order of their last changes of state.
        self._queues: dict[int, deque[Task]] = {}  # By slots needed. Deleted tasks drop out at the head.

    @property
    def has_waiting(self) -> bool:
        return self.task_counts[TaskState.ACTIVE] > 0

    def add_task(self, spec: TaskSpec) -> Task:
        self.require_active()
        if self.tasks.get(spec.id):
            raise BatchError("TaskExists", f"Job {self.id!r} already has a task {spec.id!r}.")
        if spec.constraints.max_task_retry_count is UNSET:
            retries = self.spec.constraints.max_task_retry_count
            spec = replace(spec, constraints=replace(spec.constraints, max_task_retry_count=retries))
        task = Task(self, spec)
        self.tasks.add(task.id, task)
        self.track(task)
        return task

    def delete_task(self, task: Task) -> None:
        self.require_active()
        task.discard()
        self.untrack(task)
        self.tasks.remove(task.id)

    def begin_deletion(self) -> None:
        self.require_active()
        self._enter(JobState.DELETING)
        self._scheduler.dismiss(self)
        for task in list(self.running):
            task.terminate()

    def require_active(self) -> None:
        if self.state is JobState.DELETING:
            raise BatchError("JobBeingDeleted", f"Job {self.id!r} is being deleted.")

    def script_for(self, task: Task) -> Script | None:
        return self._scripts.get((fold(self.id), fold(task.id)))

    def changed_since(self, time: int) -> Iterator[Task]:
        """The tasks whose state changed at that time or later, at the cost of those alone."""
        return takewhile(lambda task: task.since >= time, reversed(self._by_change))

    def take_task(self, slots: int) -> Task | None:
        """Take from the queue the longest-waiting task that fits in so many slots, if one may start."""
        if 0 < self.spec.max_parallel_tasks <= len(self.running):
            return None
        for queue in self._queues.values():
            while queue and queue[0] not in self._by_change:
                queue.popleft()
        fitting = [queue for needed, queue in self._queues.items() if queue and needed <= slots]
        return min(fitting, key=lambda queue: queue[0].since).popleft() if fitting else None

    def track(self, task: Task) -> None:
        """Enter a task in the books under its present state."""
        self._count(task, 1)
        self._by_change[task] = None
        if task.state is TaskState.RUNNING:
            self.running[task] = None
        elif task.state is TaskState.ACTIVE:
            self._queues.setdefault(task.spec.required_slots, deque()).append(task)
            self._scheduler.enlist(self)

    def untrack(self, task: Task) -> None:
        self._count(task, -1)
        del self._by_change[task]
        if task.state is TaskState.RUNNING:
            del self.running[task]
            self._scheduler.wake()

    def _count(self, task: Task, change: int) -> None:
        result = task.attempts.result if task.state is TaskState.COMPLETED else None
        for name in (task.state, result) if result else (task.state,):
            self.task_counts[name] += change
            self.slot_counts[name] += change * task.spec.required_slots
