"""The source of one job's task samples, whose polls cost what changed and not what exists.

After one full list, a poll lists the tasks that changed state lately or are running. That shows no
deletion, so the job is listed in full again now and then, and sooner when Batch's count differs from ours.
"""

from collections.abc import Callable, Set
from dataclasses import dataclass, replace

from google.protobuf.field_mask_pb2 import FieldMask
from whenever import Instant

from batchgate.v1 import task_pb2
from batchgate.v1.job_pb2 import CloudJob
from batchgate.v1.job_service_pb2 import GetJobRequest, GetJobTaskCountsRequest, GetJobTaskCountsResponse
from batchgate.v1.sample_pb2 import TaskSample
from batchgate.v1.statistics_service_pb2 import WatchTaskStatisticsResponse
from batchgate.v1.task_service_pb2 import GetTaskRequest, ListTasksRequest
from batchgate_server.clock import Clock
from batchgate_server.watch.details import make_safe
from batchgate_server.watch.entries import Kind
from batchgate_server.watch.ledger import Findings, Ledger
from batchgate_server.watch.reader import Reader, side_by_side
from batchgate_server.watch.survey import Lookups, Survey, mask_for

TASKS = Kind(WatchTaskStatisticsResponse)

OVERLAP = 30  # Seconds: a change may become visible some time after its own timestamp.
STATS_PATIENCE = 300  # How long after its end a task is read again for its statistics...
STATS_INTERVAL = 30  # ...and how often.
_READ_SINGLY = 8  # So few named tasks are not worth listing the job for.
_TASKS_PER_SECOND = 1000  # Counts that keep differing cost no more than this in full lists.

_MASK = mask_for(TaskSample, task_pb2.CloudTask)
JOB_MASK = FieldMask(paths=["creation_time", "state", "execution_info"])


@dataclass(frozen=True)
class _Progress:
    """What the polls so far have covered. It is replaced only when a whole poll has succeeded."""

    listed_at: float  # When the last full list began, by our monotonic clock.
    known_gap: int  # Batch's count less ours, if a full list did not close it: counts can be wrong for long.
    # The rest are by Batch's clock.
    changes_until: float
    stats_read_at: float
    stats_missing_from: float | None  # The end of the oldest task whose statistics are still awaited.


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
        self._is_admitted = False
        self.job: CloudJob | None = None  # As it was just before the tasks of the last good poll were read.

    @property
    def maybe_missed(self) -> str:
        """A filter for every change that the last good poll may have missed."""
        return _changed_since(self._progress.changes_until - OVERLAP if self._progress else 0)

    async def poll(self, held: Ledger, wanted: Set[str] | None) -> Findings:
        job = await self._reader.get(GetJobRequest(job_id=self._job_id, read_mask=JOB_MASK), CloudJob)
        now = self._reader.batch_time
        afresh = not self.job or self.job.creation_time != job.creation_time
        survey, progress = Survey(TASKS, held, afresh=afresh), None if afresh else self._progress
        if not progress and wanted is not None and len(wanted) <= _READ_SINGLY:
            await self._read_singly(survey, wanted)
        else:
            if not self._is_admitted:
                self._hold(await self._count(), True)
                self._is_admitted = True
            if not (progress and now):
                progress = await self._list_all(survey, now or 0, gap=0)
            elif self._clock.monotonic() < progress.listed_at + self._full_list_interval:
                progress = await self._list_changes(survey, progress, now)
            else:
                # The next poll goes over these changes again, in case paging skipped one.
                listed = await self._list_all(survey, now, progress.known_gap)
                progress = replace(listed, changes_until=progress.changes_until)
            self._hold(len(survey), False)
        self.job, self._progress = job, progress
        return survey.findings

    async def _read_singly(self, survey: Survey, keys: Set[str]) -> None:
        async def find(key: str) -> TaskSample | None:
            return await self._reader.find(self._lookups.member(key, _MASK), TaskSample, "TaskNotFound")

        seen = {_see(survey, sample) for sample in await side_by_side(find, keys) if sample}
        survey.drop(survey.held.keys() - seen)

    async def _list_all(self, survey: Survey, now: float, gap: int) -> _Progress:
        """`gap` is the one seen before. Another after the list may be a change that the list just missed."""
        began, unseen = self._clock.monotonic(), {*survey.held, *survey.findings.updated}
        missing_from = await self._list(survey, "", now, unseen)
        await survey.drop_if_absent(unseen, self._reader, self._lookups)
        is_known = gap and await self._count() - len(survey) == gap
        return _Progress(began, gap if is_known else 0, now, now, missing_from)

    async def _list_changes(self, survey: Survey, progress: _Progress, now: float) -> _Progress:
        since, missing_from = min(progress.changes_until, now) - OVERLAP, progress.stats_missing_from
        if missing_from and now >= progress.stats_read_at + STATS_INTERVAL:
            since, missing_from = min(since, missing_from), None
            progress = replace(progress, stats_read_at=now)
        changes = f"{_changed_since(since)} or state eq 'running' or state eq 'preparing'"
        newly_missing_from = await self._list(survey, changes, now, set())

        size = len(survey)
        if self._clock.monotonic() >= progress.listed_at + size // _TASKS_PER_SECOND:
            if (gap := await self._count() - size) not in (0, progress.known_gap):
                return await self._list_all(survey, now, gap)
            progress = replace(progress, known_gap=gap)
        return replace(
            progress, changes_until=now, stats_missing_from=_earlier(missing_from, newly_missing_from)
        )

    async def _list(self, survey: Survey, odata_filter: str, now: float, unseen: set[str]) -> float | None:
        """Returns the end of the oldest task whose statistics are worth waiting for."""
        missing_from = None
        request = ListTasksRequest(job_id=self._job_id, filter=odata_filter, read_mask=_MASK)
        async for sample in self._reader.each(request, TaskSample):
            unseen.discard(_see(survey, sample))
            ended = sample.state_transition_time.seconds
            if ended > now - STATS_PATIENCE and _lacks_final_stats(sample):
                missing_from = _earlier(missing_from, ended)
        return missing_from

    async def _count(self) -> int:
        request = GetJobTaskCountsRequest(job_id=self._job_id)
        counts = (await self._reader.get(request, GetJobTaskCountsResponse)).task_counts
        return counts.active + counts.running + counts.completed


def _changed_since(time: float) -> str:
    return f"stateTransitionTime ge DateTime'{Instant.from_timestamp(max(0, int(time))).format_iso()}'"


def _see(survey: Survey, sample: TaskSample) -> str:
    make_safe(sample.execution_info)
    return survey.see(sample)


def _lacks_final_stats(sample: TaskSample) -> bool:
    run = sample.execution_info
    return (
        sample.state == task_pb2.TASK_STATE_COMPLETED
        and run.HasField("start_time")
        and sample.stats.last_update_time.seconds < run.end_time.seconds
    )


def _earlier(one: float | None, other: float | None) -> float | None:
    return min(one, other) if one and other else one or other
