"""Turns a job's task samples, which may repeat, regress and vanish, into totals that only grow."""

import struct
from collections import Counter
from typing import NamedTuple

from batchgate.v1 import task_pb2
from batchgate.v1.sample_pb2 import TaskSample
from batchgate_server.background import in_turns
from batchgate_server.exporter.durations import Durations
from batchgate_server.watch.cursor import Cursor
from batchgate_server.watch.ledger import Position

_RESULTS = {
    task_pb2.TASK_EXECUTION_RESULT_SUCCESS: "success",
    task_pb2.TASK_EXECUTION_RESULT_FAILURE: "failure",
}
_UNKNOWN = -1


class Totals:
    def __init__(self) -> None:
        self.completions = Counter(dict.fromkeys(_RESULTS.values(), 0))
        self.cpu_microseconds = Counter(user=0, kernel=0)


class _Mark(NamedTuple):
    """How much of one task has been accounted for. Times are in microseconds."""

    created: int
    completed: int = -1
    measured_until: int = 0
    user: int = 0
    kernel: int = 0
    queued: int = _UNKNOWN  # When it last joined the queue.
    started: int = 0  # When it was seen to start since then.
    is_history: bool = False  # Its last completion came before counting began.


_PACKED = struct.Struct("7q?")  # A mark is kept packed: a job may hold a million tasks.


class TaskCounter:
    """Adds each completion and each CPU second to all of its totals, and its times to its pool's, once."""

    def __init__(self, durations: Durations, *totals: Totals) -> None:
        self._durations = durations
        self._totals = totals
        self._marks: dict[str, bytes] = {}
        self._position: Position | None = None
        self._history_until = -1  # The latest transition in the history.

    async def catch_up(self, cursor: Cursor[TaskSample], *, as_history: bool = False) -> None:
        """History is noted but not counted."""
        changes = cursor.changes(self._position)
        async for key, task in changes:
            if task:
                self._see(key, task, as_history)
            else:
                self._marks.pop(key, None)
        async for key in in_turns(list(self._marks) if changes.is_whole else ()):
            if key not in changes:
                del self._marks[key]
        self._position = changes.position

    def _see(self, key: str, task: TaskSample, as_history: bool) -> None:
        created = task.creation_time.ToMicroseconds()
        packed = self._marks.get(key)
        mark = _Mark(*_PACKED.unpack(packed)) if packed else _Mark(created)
        if created < mark.created:
            return

        changed = task.state_transition_time.ToMicroseconds()
        if as_history:
            self._history_until = max(self._history_until, changed)
        as_history |= not packed and changed < self._history_until  # Paging had skipped it.
        if created > mark.created or not packed:  # A task of the history may have run before.
            mark = _Mark(created, queued=_UNKNOWN if as_history else created)
        mark = _follow_queue(mark, task, changed)
        if task.state == task_pb2.TASK_STATE_COMPLETED and changed > mark.completed:
            if not as_history:
                self._count_completion(task, mark.queued)
            mark = mark._replace(completed=changed, queued=_UNKNOWN, is_history=as_history)

        if task.HasField("stats"):
            mark, user, kernel = _measure(mark, task.stats)
            if not (as_history or (mark.is_history and changed <= mark.completed)):
                for totals in self._totals:
                    totals.cpu_microseconds.update(user=user, kernel=kernel)
        self._marks[key] = _PACKED.pack(*mark)

    def _count_completion(self, task: TaskSample, queued: int) -> None:
        run = task.execution_info
        for totals in self._totals:
            totals.completions[_RESULTS.get(run.result, "unknown")] += 1
        if not (task.node_info.pool_id and run.HasField("start_time") and run.HasField("end_time")):
            return
        started, pool = run.start_time.ToMicroseconds(), self._durations.of(task.node_info.pool_id.lower())
        if not (run.retry_count and started < queued):  # Or it was ended while it waited for a retry.
            pool.run.observe(run.end_time.ToMicroseconds() - started)
        if queued != _UNKNOWN and not run.retry_count:
            pool.queue.observe(started - max(queued, run.last_requeue_time.ToMicroseconds()))


def _follow_queue(mark: _Mark, task: TaskSample, changed: int) -> _Mark:
    """Batch keeps no time of a reactivation or a pre-emption, except while the task waits after it."""
    if task.state == task_pb2.TASK_STATE_ACTIVE:
        is_stale = changed < max(mark.completed, mark.started, mark.queued)
        return mark if is_stale else mark._replace(queued=changed, started=0)
    started = task.execution_info.start_time.ToMicroseconds()
    if started <= mark.started or started < mark.queued:
        return mark
    return mark._replace(queued=_UNKNOWN if mark.started else mark.queued, started=started)


def _measure(mark: _Mark, stats: task_pb2.TaskStatistics) -> tuple[_Mark, int, int]:
    """The new mark, and the user and kernel time that the old one lacked."""
    until = stats.last_update_time.ToMicroseconds()
    if until < mark.measured_until:
        return mark, 0, 0
    if until > stats.start_time.ToMicroseconds() >= mark.measured_until:  # A period of its own.
        mark = mark._replace(user=0, kernel=0)
    user = max(mark.user, stats.user_cpu_time.ToMicroseconds())
    kernel = max(mark.kernel, stats.kernel_cpu_time.ToMicroseconds())
    return (
        mark._replace(measured_until=until, user=user, kernel=kernel),
        user - mark.user,
        kernel - mark.kernel,
    )
