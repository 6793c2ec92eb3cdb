"""A diff of tasks, which keeps the figures that a poll is checked by."""

from collections import Counter
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field

from batchgate.v1 import task_pb2
from batchgate.v1.sample_pb2 import TaskSample
from batchgate.v1.statistics_service_pb2 import WatchTaskStatisticsResponse
from batchgate_server.watch.details import make_safe
from batchgate_server.watch.entries import Kind
from batchgate_server.watch.ledger import Ledger
from batchgate_server.watch.sources.diff import Diff, key_of
from batchgate_server.watch.sources.members import MemberReads

TASKS = Kind[TaskSample](WatchTaskStatisticsResponse)

Counts = Counter[str]
"""Tasks that are active, running, succeeded and failed."""


@dataclass
class HeldTasks:
    """Of the tasks that are held."""

    counts: Counts = field(default_factory=Counter)
    running: set[str] = field(default_factory=set)
    newest: int = 0  # The latest transition, in seconds by Batch's clock.

    def add(self, key: str, task: TaskSample, step: int) -> None:
        match task.state:
            case task_pb2.TASK_STATE_COMPLETED:
                has_failed = task.execution_info.result == task_pb2.TASK_EXECUTION_RESULT_FAILURE
                self.counts["failed" if has_failed else "succeeded"] += step
            case task_pb2.TASK_STATE_RUNNING | task_pb2.TASK_STATE_PREPARING:
                self.counts["running"] += step
                (self.running.add if step > 0 else self.running.discard)(key)
            case _:
                self.counts["active"] += step
        self.newest = max(self.newest, task.state_transition_time.seconds)


class TaskDiff(Diff):
    def __init__(self, ledger: Ledger[TaskSample], reads: MemberReads, before: HeldTasks | None) -> None:
        """Without a summary of the held tasks, what is held no longer counts."""
        super().__init__(TASKS, ledger, reads, afresh=before is None)
        self.before = before = before or HeldTasks()
        self.summary = HeldTasks(copy(before.counts), copy(before.running), before.newest)
        self.doubted: set[str] = set()  # A list showed these as they were before what is held.
        self.oldest_news = float("inf")  # The oldest transition that earlier polls should have brought.

    def see(self, sample: TaskSample, *, is_listed: bool = True) -> str:
        """A list can trail a task's own read, so only that read may take the task back in time."""
        make_safe(sample.execution_info)
        key, entry = key_of(sample), TASKS.entry(sample)
        self.delta.stale.pop(key, None)
        if (current := self.current(key)) == entry:
            return key
        old = TASKS.sample(current) if current else None
        if old and is_listed and _version(sample) < _version(old):
            self.doubted.add(key)
            return key
        changed = sample.state_transition_time.seconds
        if _version(sample) > _version(old) if old else changed > self.before.newest:
            self.oldest_news = min(self.oldest_news, changed)
        if old:
            self.summary.add(key, old, -1)
        self.summary.add(key, sample, +1)
        self._put(key, entry)
        return key

    def drop(self, keys: Iterable[str]) -> None:
        for key in keys:
            if entry := self.current(key):
                self.summary.add(key, TASKS.sample(entry), -1)
            super().drop([key])


def _version(task: TaskSample) -> tuple[int, int]:
    return task.creation_time.ToNanoseconds(), task.state_transition_time.ToNanoseconds()
