"""The source of one job's task samples, whose polls cost what changed and not what exists.

After one full list, a poll lists the tasks that changed state lately or are running. That rests on Batch's
timestamps, which can show late, so each poll is checked:

- A task that was running, and that the list omits, is read by itself.
- If Batch counts more tasks in a state than are held, the list reaches further back.
- If Batch's total differs, as after a deletion, the job is listed in full. So it is now and then anyway.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Set
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from google.protobuf.field_mask_pb2 import FieldMask
from whenever import Instant

from batchgate.v1 import task_pb2
from batchgate.v1.job_pb2 import CloudJob
from batchgate.v1.job_service_pb2 import GetJobRequest, GetJobTaskCountsRequest, GetJobTaskCountsResponse
from batchgate.v1.sample_pb2 import TaskSample
from batchgate.v1.task_service_pb2 import GetTaskRequest, ListTasksRequest
from batchgate_server.batch.errors import BatchError, NoRoomError, RefusedError
from batchgate_server.batch.reader import Reader, side_by_side
from batchgate_server.clock import Clock
from batchgate_server.errors import LimitError
from batchgate_server.watch.ledger import Delta, Ledger
from batchgate_server.watch.sources.diff import Lookups, drop_absent, mask_for
from batchgate_server.watch.sources.members import MemberReads
from batchgate_server.watch.sources.task_diff import TASKS, Counts, HeldTasks, TaskDiff

OVERLAP = 30  # Seconds: a change may become visible some time after its own timestamp.
LOOK_BACK = 600  # How far to reach for a change that the overlap has missed, and for how long to try.
STATS_PATIENCE = 300  # How long after its end a task is read again for its statistics...
STATS_INTERVAL = 30  # ...and how often.
_READ_SINGLY = 8  # So few tasks are not worth a list.
_CHECK_ROOM_EVERY = 100  # Listed tasks.
_MOST_READ_AGAIN = 100  # In one poll.
TASKS_PER_SECOND = 1000  # Counts that keep differing cost no more than this in full lists, or in look-backs.

_MASK = mask_for(TaskSample, task_pb2.CloudTask)
JOB_MASK = FieldMask(paths=["creation_time", "state", "execution_info", "on_all_tasks_complete"])


@dataclass
class _Progress:
    """What the polls so far have covered. A poll changes a copy, which is kept only if the poll succeeds."""

    # By Batch's clock.
    changes_until: float
    stats_read_at: float = 0
    stats_missing_from: float | None = None  # The end of the oldest task whose statistics are still awaited.
    overlap: float = OVERLAP  # It widens to cover a change that came later than that.
    # By our monotonic clock.
    listed_at: float = 0  # When the last full list began.
    look_back_at: float = 0  # No look-back begins before this.
    widened_at: float = 0
    gap_since: float = 0
    # Batch's last counts, how they differ from ours, and a difference in total that a full list left.
    counted: Counts = field(default_factory=Counter)
    gap: tuple[Counts, ...] = ()
    known_excess: int = 0


def needs_list(keys: Collection[str]) -> bool:
    """Whether a watcher of these tasks, or of all, has its job listed even if it is the only one."""
    return not 0 < len(keys) <= _READ_SINGLY


class TaskSource:
    kind = TASKS
    gone_code: str | None = "JobNotFound"

    def __init__(
        self,
        reader: Reader,
        job_id: str,
        clock: Clock,
        full_list_interval: float,
        hold: Callable[[int, bool], None],
    ) -> None:
        """`hold` is told how many tasks are held and whether they are new to it, and may refuse them."""
        self._reader = reader
        self._job_id = job_id
        self._clock = clock
        self._full_list_interval = full_list_interval
        self._hold = hold
        self._lookups = Lookups(
            TaskSample,
            lambda mask: ListTasksRequest(job_id=job_id, read_mask=mask),
            lambda key, mask: GetTaskRequest(job_id=job_id, task_id=key, read_mask=mask),
            "TaskNotFound",
        )
        self._progress: _Progress | None = None
        self._summary = HeldTasks()
        self._reads = MemberReads(clock)
        self._stale: dict[str, BatchError] = {}  # No later list need show these, so each poll reads them.
        self._is_admitted = False  # A list of the job has been held.
        self._to_confirm: list[Collection[str]] = []
        self.job: CloudJob | None = None  # As it was just before the tasks of the last good poll were read.

    @property
    def advanced_at(self) -> float:
        return self._reader.replied_at

    @property
    def maybe_missed(self) -> str:
        """A filter for every change that the last good poll may have missed."""
        progress = self._progress
        return _changed_since(progress.changes_until - progress.overlap if progress else 0)

    def confirm(self, keys: Collection[str]) -> None:
        """Makes the next poll check that these held tasks, or all, still exist. Counts show that late."""
        self._to_confirm.append(keys)

    async def poll(self, held: Ledger[TaskSample], wanted: Set[str] | None) -> Delta:
        to_confirm = list(self._to_confirm)
        job = await self._reader.get(GetJobRequest(job_id=self._job_id, read_mask=JOB_MASK), CloudJob)
        now = self._reader.batch_time or 0
        is_same_job = self.job is not None and self.job.creation_time == job.creation_time
        diff = TaskDiff(held, self._reads, self._summary if is_same_job else None)
        progress = replace(self._progress) if is_same_job and self._progress else None
        if not progress and wanted is not None and len(wanted) <= _READ_SINGLY:
            diff.drop(diff.held.keys() - wanted)
            await self._read_singly(diff, wanted)
        else:
            try:
                progress = await self._poll_by_lists(diff, progress, now, to_confirm)
            except BaseException:
                self._hold(self._summary.counts.total() if self._is_admitted else 0, False)
                raise
            self._hold(diff.summary.counts.total(), False)
            self._is_admitted = True
        self.job, self._progress, self._summary = job, progress, diff.summary
        self._stale, self._to_confirm = diff.delta.stale, self._to_confirm[len(to_confirm) :]
        return diff.delta

    async def _poll_by_lists(
        self, diff: TaskDiff, progress: _Progress | None, now: float, to_confirm: list[Collection[str]]
    ) -> _Progress:
        stale = self._stale if progress else {}
        diff.delta.stale.update(stale)
        if not (progress and now):
            progress = await self._list_first(diff, now)
        elif self._clock.monotonic() < progress.listed_at + self._full_list_interval:
            suspects = diff.held.keys() & (chain(*to_confirm) if all(to_confirm) else diff.held)
            await drop_absent(diff, suspects, self._reader, self._lookups)
            await self._follow_changes(diff, progress, now)
        else:  # The next poll goes over the latest changes again, in case paging skips one.
            await self._list_all(diff, progress, now, progress.known_excess)
        still_stale = stale.keys() & diff.delta.stale.keys()
        await self._read_singly(diff, islice(still_stale | diff.doubted, _MOST_READ_AGAIN))
        if "$filter" in self._reader.queries.left_out("ListTasks"):  # Each list is a full one.
            diff.delta.pause = diff.summary.counts.total() // TASKS_PER_SECOND
        return progress

    async def _list_first(self, diff: TaskDiff, now: float) -> _Progress:
        counted = await self._count()
        progress = _Progress(changes_until=now, counted=counted or Counter())
        if not self._is_admitted:
            self._hold(progress.counted.total(), True)
        await self._list_all(diff, progress, now, 0)
        excess = progress.counted.total() - diff.summary.counts.total()
        if excess > 0 or counted is None:  # Paging may have skipped some.
            await self._list_all(diff, progress, now, excess)
        return progress

    async def _list_all(self, diff: TaskDiff, progress: _Progress, now: float, excess: int) -> None:
        """`excess` is Batch's total less ours. If the same is left afterwards, it is put down to Batch's."""
        progress.listed_at, progress.stats_read_at = self._clock.monotonic(), now
        progress.stats_missing_from, progress.known_excess = None, 0
        unseen = {*diff.held, *diff.delta.updated}
        await self._list(diff, progress, "", now, unseen)
        await drop_absent(diff, unseen, self._reader, self._lookups)
        counted = await self._count() if excess else None
        if counted is not None and counted.total() - diff.summary.counts.total() == excess:
            progress.known_excess = excess

    async def _follow_changes(self, diff: TaskDiff, progress: _Progress, now: float) -> None:
        if self._clock.monotonic() >= progress.widened_at + self._full_list_interval:
            progress.overlap = OVERLAP
        covered = min(progress.changes_until, now)
        since, omitted = covered - progress.overlap, set(diff.summary.running)
        if progress.stats_missing_from and now >= progress.stats_read_at + STATS_INTERVAL:
            since = min(since, progress.stats_missing_from)
            progress.stats_read_at, progress.stats_missing_from = now, None
        await self._list(diff, progress, _changed_or_running(since), now, omitted)
        if len(omitted) > _READ_SINGLY:
            await self._look_back(diff, progress, now, omitted)
        await self._read_singly(diff, islice(omitted, _MOST_READ_AGAIN))
        await self._check_counts(diff, progress, now)
        if diff.oldest_news < covered - progress.overlap:
            progress.overlap, progress.widened_at = (
                covered - diff.oldest_news + OVERLAP,
                self._clock.monotonic(),
            )
        progress.changes_until = now

    async def _check_counts(self, diff: TaskDiff, progress: _Progress, now: float) -> None:
        earlier, theirs, ours = progress.counted, await self._count(), diff.summary.counts
        if theirs is None:
            return
        moment, gap = self._clock.monotonic(), (theirs - ours, ours - theirs)
        if gap != progress.gap:
            progress.gap, progress.gap_since = gap, moment
        progress.counted = theirs

        if (excess := theirs.total() - ours.total()) in (0, progress.known_excess):
            progress.known_excess = excess
        elif moment >= progress.listed_at + ours.total() // TASKS_PER_SECOND:
            await self._list_all(diff, progress, now, excess)
            return
        # Batch's counts also differ by being older or newer than the list. That does not explain a completion
        # that it counted a whole poll ago; nor, in a quiet job, a new task or a failure that is queued again.
        ahead = (earlier & theirs) - ours
        is_requeued = ours == diff.before.counts and (excess > 0 or theirs["failed"] < ours["failed"])
        is_behind = ahead["succeeded"] or ahead["failed"] or (ahead["active"] and is_requeued)
        if is_behind and moment < progress.gap_since + LOOK_BACK:
            await self._look_back(diff, progress, now, set())

    async def _look_back(self, diff: TaskDiff, progress: _Progress, now: float, unseen: set[str]) -> None:
        """It counts from the tasks' own latest time, since the `Date` of replies may run ahead."""
        if (began := self._clock.monotonic()) >= progress.look_back_at:
            since = min(progress.changes_until, diff.before.newest) - LOOK_BACK
            listed = await self._list(diff, progress, _changed_or_running(since), now, unseen)
            ended = self._clock.monotonic()
            progress.look_back_at = ended + max(ended - began, listed // TASKS_PER_SECOND)

    async def _list(
        self, diff: TaskDiff, progress: _Progress, odata_filter: str, now: float, unseen: set[str]
    ) -> int:
        """Returns how many tasks were listed, and takes them out of `unseen`."""
        count, stats_due_from = 0, now - (progress.overlap - OVERLAP) - STATS_PATIENCE
        request = ListTasksRequest(job_id=self._job_id, filter=odata_filter, read_mask=_MASK)
        async for sample in self._reader.each(request, TaskSample, skip=diff.skip):
            count += 1
            if count % _CHECK_ROOM_EVERY == 0:
                await self._check_room(max(count, diff.summary.counts.total()), progress)
            unseen.discard(diff.see(sample))
            ended = sample.state_transition_time.seconds
            if ended > stats_due_from and _lacks_final_stats(sample):
                progress.stats_missing_from = min(ended, progress.stats_missing_from or ended)
        return count

    async def _check_room(self, size: int, progress: _Progress) -> None:
        """A list can be longer than Batch's count. A watched job may outgrow the limit, if the count does."""
        if size <= progress.counted.total():
            return
        try:
            self._hold(size, True)
        except LimitError as error:
            if not self._is_admitted:
                raise
            self._hold(size, False)
            progress.counted = await self._count() or Counter()
            if size > progress.counted.total():
                message = f"Batch lists more tasks than it counts. {error}"
                raise NoRoomError(error.setting, message) from None

    async def _read_singly(self, diff: TaskDiff, keys: Iterable[str]) -> None:
        async def read(key: str) -> None:
            request = self._lookups.member(key, _MASK)
            task = await diff.read_member(key, lambda: self._reader.find(request, TaskSample, "TaskNotFound"))
            if task is None:
                diff.drop([key])
            elif isinstance(task, TaskSample):
                diff.see(task, is_listed=False)

        await side_by_side(read, keys)

    async def _count(self) -> Counts | None:
        return await count_tasks(self._reader, self._job_id)


async def count_tasks(reader: Reader, job_id: str) -> Counts | None:
    """None if Batch will not count them. They can still be listed."""
    try:
        reply = await reader.get(GetJobTaskCountsRequest(job_id=job_id), GetJobTaskCountsResponse)
    except RefusedError as error:
        if error.status != 409 or error.code == "JobBeingDeleted":
            raise
        return None
    counts = reply.task_counts
    succeeded = counts.completed - counts.failed
    return Counter(active=counts.active, running=counts.running, succeeded=succeeded, failed=counts.failed)


def _changed_since(time: float) -> str:
    return f"stateTransitionTime ge DateTime'{Instant.from_timestamp(max(0, int(time))).format_iso()}'"


def _changed_or_running(since: float) -> str:
    return f"{_changed_since(since)} or state eq 'running' or state eq 'preparing'"


def _lacks_final_stats(sample: TaskSample) -> bool:
    run = sample.execution_info
    return (
        sample.state == task_pb2.TASK_STATE_COMPLETED
        and run.HasField("start_time")
        and sample.stats.last_update_time.seconds < run.end_time.seconds
    )
