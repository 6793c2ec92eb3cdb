"""The tasks of one job by state, kept up with a poller's ledger at the cost of what changed."""

from collections import Counter
from collections.abc import Collection, Iterator
from enum import Enum

from batchgate.v1 import task_pb2
from batchgate.v1.sample_pb2 import TaskSample
from batchgate_server.watch.ledger import Ledger
from batchgate_server.watch.tasks import TASKS


class Stage(Enum):
    """The values are the fields of TaskTally."""

    ACTIVE = "active"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


def stage_of(sample: TaskSample) -> Stage:
    match sample.state:
        case task_pb2.TASK_STATE_COMPLETED:  # Exit code 0 can be a failure, and a failure may have no code.
            succeeded = sample.execution_info.result == task_pb2.TASK_EXECUTION_RESULT_SUCCESS
            return Stage.SUCCEEDED if succeeded else Stage.FAILED
        case task_pb2.TASK_STATE_RUNNING | task_pb2.TASK_STATE_PREPARING:
            return Stage.RUNNING
    return Stage.ACTIVE


def never_started(run: task_pb2.TaskExecutionInformation) -> bool:
    """Whether a completed task failed to start its command. A killed one has no exit code either."""
    return not run.HasField("exit_code") and run.failure_info.code != "TaskEnded"


class Tally:
    """`stages` covers the followed keys; `counts` only the awaited ones. No keys means all."""

    def __init__(self, awaited: Collection[str], followed: Collection[str]) -> None:
        self._awaited = frozenset(awaited)
        self._followed = followed
        self._cursor = 0
        self.revision = 0  # Moves when a stage does.
        self.stages: dict[str, Stage] = {}
        self.counts: Counter[Stage] = Counter()
        self.failures: dict[str, TaskSample] = {}
        self.newly_queued: dict[str, int] = {}  # With their creation times, until `Queue` has read them.

    def awaits(self, key: str) -> bool:
        return not self._awaited or key in self._awaited

    def keys_at(self, stage: Stage) -> Iterator[str]:
        return (key for key, its in self.stages.items() if its is stage and self.awaits(key))

    def failed_keys(self) -> Iterator[str]:
        return filter(self.awaits, self.failures)

    def catch_up(self, ledger: Ledger) -> None:
        if self._cursor < ledger.horizon:
            self.stages, self.counts, self.failures, self.newly_queued = {}, Counter(), {}, {}
            self.revision += 1
            entries = ledger.walk(self._followed)
        else:
            entries = iter(ledger.since(self._cursor, self._followed))
        self._cursor = ledger.version
        for entry in entries:
            change = TASKS.response_type.FromString(entry)
            if change.updated:
                self._move(change.updated[0].id.lower(), change.updated[0])
            else:
                self._move(change.removed_ids[0].lower(), None)

    def _move(self, key: str, sample: TaskSample | None) -> None:
        old, new = self.stages.pop(key, None), None if sample is None else stage_of(sample)
        self.failures.pop(key, None)
        self.newly_queued.pop(key, None)
        if sample and new:
            self.stages[key] = new
            if new is Stage.FAILED:
                self.failures[key] = sample
            elif new is Stage.ACTIVE:
                self.newly_queued[key] = sample.creation_time.seconds
        if old is not new or new is not Stage.RUNNING:
            self.revision += 1
        if self.awaits(key):
            if old:
                self.counts[old] -= 1
            if new:
                self.counts[new] += 1
