"""GetUsage: sums over the statistics of tasks."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection
from typing import Self, TypeVar

from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message

from batchgate.v1 import task_pb2
from batchgate.v1.job_pb2 import CloudJob
from batchgate.v1.job_service_pb2 import GetJobRequest, ListJobsRequest
from batchgate.v1.task_pb2 import CloudTask
from batchgate.v1.task_service_pb2 import ListTasksRequest
from batchgate.v1.workflow_pb2 import Usage
from batchgate.v1.workflow_service_pb2 import GetUsageResponse
from batchgate_server.batch.errors import RefusedError
from batchgate_server.watch.reader import Reader, side_by_side

M = TypeVar("M", CloudJob, CloudTask)

_JOB = FieldMask(paths=["execution_info"])
_TASK = FieldMask(paths=["state", "execution_info", "node_info", "stats"])
_TIMES = ("user_cpu_time", "kernel_cpu_time", "wall_clock_time", "wait_time")
_AMOUNTS = ("read_iops", "write_iops", "read_io_gib", "write_io_gib")


class _Sum:
    def __init__(self, group_id: str = "") -> None:
        self._id = group_id
        self._totals: Counter[str] = Counter()  # By field of Usage; times in nanoseconds.
        self._newest: int | None = None
        self._oldest_unfinished: int | None = None

    def add(self, task: CloudTask) -> None:
        totals, stats, run = self._totals, task.stats, task.execution_info
        unfinished = task.state != task_pb2.TASK_STATE_COMPLETED
        totals["task_count"] += 1
        totals["unfinished_task_count"] += unfinished
        totals["retried_task_count"] += bool(run.retry_count or run.requeue_count)
        totals["unmeasured_task_count"] += not task.HasField("stats")
        for field, value in stats.ListFields():
            if field.name in _TIMES:
                totals[field.name] += value.ToNanoseconds()
            elif field.name in _AMOUNTS:
                totals[field.name] += value
            elif field.name == "last_update_time":
                measured = value.ToNanoseconds()
                self._note_times(measured, measured if unfinished else None)

    def merge(self, other: Self) -> None:
        self._totals.update(other._totals)
        self._note_times(other._newest, other._oldest_unfinished)

    def _note_times(self, newest: int | None, oldest_unfinished: int | None) -> None:
        if newest:
            self._newest = max(newest, self._newest or newest)
        if oldest_unfinished:
            self._oldest_unfinished = min(oldest_unfinished, self._oldest_unfinished or oldest_unfinished)

    def usage(self) -> Usage:
        usage = Usage(id=self._id)
        for name, total in self._totals.items():
            if name in _TIMES:
                getattr(usage, name).FromNanoseconds(total)
            else:
                setattr(usage, name, total)
        if as_of := self._oldest_unfinished or self._newest:
            usage.as_of.FromNanoseconds(as_of)
        return usage


async def _each_once(reader: Reader, request: Message, model: type[M]) -> AsyncIterator[M]:
    """Batch does not promise that two pages hold nothing in common."""
    seen = set[str]()
    async for item in reader.each(request, model):
        if (key := item.id.lower()) not in seen:
            seen.add(key)
            yield item


async def get_usage(
    reader: Reader, job_keys: Collection[str], pool_keys: Collection[str], *, by_pool: bool
) -> GetUsageResponse:
    total, groups = _Sum(), dict[str, _Sum]()

    async def add(job: CloudJob) -> None:
        """The job's sums join the others only once all its tasks are read."""
        parts = defaultdict[str, _Sum](_Sum)
        if not by_pool and not pool_keys:
            parts[job.id] = _Sum()  # An empty job has a row too.
        try:
            async for task in _each_once(reader, ListTasksRequest(job_id=job.id, read_mask=_TASK), CloudTask):
                pool_id = task.node_info.pool_id or job.execution_info.pool_id
                if not pool_keys or pool_id.lower() in pool_keys:
                    parts[pool_id if by_pool else job.id].add(task)
        except RefusedError as error:
            if job_keys or error.code not in ("JobNotFound", "JobBeingDeleted"):
                raise
            return
        for group_id, part in parts.items():
            total.merge(part)
            groups.setdefault(group_id.lower(), _Sum(group_id)).merge(part)

    if job_keys:
        jobs = await side_by_side(
            lambda key: reader.get(GetJobRequest(job_id=key, read_mask=_JOB), CloudJob), job_keys
        )
    else:
        jobs = [job async for job in _each_once(reader, ListJobsRequest(read_mask=_JOB), CloudJob)]
    await side_by_side(add, jobs)
    return GetUsageResponse(groups=[groups[key].usage() for key in sorted(groups)], total=total.usage())
