"""The source of job samples. Each job's counts cost a request, so it counts only the jobs that are due."""

from collections.abc import Set
from functools import partial

from batchgate.v1 import job_pb2
from batchgate.v1.job_pb2 import CloudJob
from batchgate.v1.job_service_pb2 import (
    GetJobRequest,
    GetJobTaskCountsRequest,
    GetJobTaskCountsResponse,
    ListJobsRequest,
)
from batchgate.v1.sample_pb2 import JobSample
from batchgate.v1.statistics_service_pb2 import WatchJobStatisticsResponse
from batchgate_server.batch.reader import Reader, side_by_side
from batchgate_server.clock import Clock
from batchgate_server.watch.details import keep_safe
from batchgate_server.watch.entries import Kind
from batchgate_server.watch.ledger import Delta, Ledger
from batchgate_server.watch.sources import count_schedule
from batchgate_server.watch.sources.count_schedule import CountSchedule
from batchgate_server.watch.sources.diff import (
    Diff,
    Lookups,
    copy_shared,
    drop_absent,
    key_of,
    mask_for,
    newest_of_each,
)
from batchgate_server.watch.sources.members import MemberReads

JOBS = Kind[JobSample](WatchJobStatisticsResponse)

_TASKS_COMPLETED = ("", "AllTasksComplete", "AllTasksCompleted")  # Batch documents one and sends the other.
_MASK = mask_for(JobSample, CloudJob, "execution_info", *count_schedule.FIELDS)
_LOOKUPS = Lookups(
    CloudJob,
    lambda mask: ListJobsRequest(read_mask=mask),
    lambda key, mask: GetJobRequest(job_id=key, read_mask=mask),
    "JobNotFound",
)


class JobSource:
    kind = JOBS
    gone_code: str | None = None

    def __init__(self, reader: Reader, clock: Clock, schedule: CountSchedule) -> None:
        self._reader = reader
        self._clock = clock
        self._schedule = schedule
        self._reads = MemberReads(clock)

    @property
    def advanced_at(self) -> float:
        return self._reader.replied_at

    async def poll(self, held: Ledger[JobSample], wanted: Set[str] | None) -> Delta:
        reader, diff = self._reader, Diff(JOBS, held, self._reads)
        if wanted is None:
            jobs = await newest_of_each(
                reader, _LOOKUPS.listing(_MASK), CloudJob, twice=not held.version, diff=diff
            )
        else:
            jobs = [job for job in await side_by_side(partial(self._find, diff), wanted) if job]
        asked_at, batch_time = self._clock.monotonic(), reader.batch_time or 0
        due = self._schedule.due(jobs, asked_at, are_named=wanted is not None)

        async def sample_of(job: CloudJob) -> JobSample:
            sample = _uncounted_sample(job)
            counts = None if key_of(job) in due else diff.earlier(job)
            counts = counts or await diff.read_figures(key_of(job), partial(self._count, job))
            for name in ("task_counts", "task_slot_counts"):
                if counts and counts.HasField(name):
                    getattr(sample, name).CopyFrom(getattr(counts, name))
            counted = diff.earlier(job) if key_of(job) in diff.delta.incomplete else None
            if counted and counted.state == job.state:  # It was judged by the counts that are missing now.
                sample.ended_early = counted.ended_early
            else:
                sample.ended_early = ended_early(job) and not _all_tasks_succeeded(sample)
            return sample

        samples = await side_by_side(sample_of, jobs)
        unseen = diff.held.keys() - {diff.see(sample) for sample in samples}
        if wanted is None:
            await drop_absent(diff, unseen, reader, _LOOKUPS)
        else:
            diff.drop(unseen - diff.delta.stale.keys())
        for job, sample in zip(jobs, samples, strict=True):
            if key_of(job) in due:
                self._schedule.counted(job, sample, asked_at, batch_time)
        return diff.delta

    async def _find(self, diff: Diff, key: str) -> CloudJob | None:
        request = _LOOKUPS.member(key, _MASK)
        job = await diff.read_member(key, lambda: self._reader.find(request, CloudJob, "JobNotFound"))
        return job if isinstance(job, CloudJob) else None

    async def _count(self, job: CloudJob) -> GetJobTaskCountsResponse | None:
        request = GetJobTaskCountsRequest(job_id=job.id)
        return await self._reader.find(request, GetJobTaskCountsResponse, "JobNotFound", "JobBeingDeleted")


def ended_early(job: CloudJob) -> bool:
    """Whether the job has completed, and not because its tasks had."""
    info = job.execution_info
    return job.state == job_pb2.JOB_STATE_COMPLETED and (
        info.terminate_reason not in _TASKS_COMPLETED or info.HasField("scheduling_error")
    )


def _uncounted_sample(job: CloudJob) -> JobSample:
    sample: JobSample = copy_shared(job, JobSample)
    sample.MergeFrom(copy_shared(job.execution_info, JobSample))
    keep_safe(sample.scheduling_error.details)
    return sample


def _all_tasks_succeeded(job: JobSample) -> bool:
    """Failed tasks prove nothing: the job's end may be what failed them."""
    counts = job.task_counts
    return counts.succeeded > 0 and not (counts.active or counts.running or counts.failed)
