"""Reading one job's tasks into a diff, within the limit on watched tasks."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice

from batchgate.v1.job_service_pb2 import GetJobTaskCountsRequest, GetJobTaskCountsResponse
from batchgate.v1.sample_pb2 import TaskSample
from batchgate.v1.task_pb2 import CloudTask
from batchgate.v1.task_service_pb2 import GetTaskRequest, ListTasksRequest
from batchgate_server.batch.errors import NoRoomError, RefusedError
from batchgate_server.batch.reader import Reader, side_by_side
from batchgate_server.errors import LimitError
from batchgate_server.watch.sources.diff import Lookups, mask_for
from batchgate_server.watch.sources.task_diff import Counts, TaskDiff
from batchgate_server.watch.sources.task_progress import Progress

SAMPLE_MASK = mask_for(TaskSample, CloudTask)
CHECK_ROOM_EVERY = 100  # Listed tasks.
MOST_READ_SINGLY = 100  # At one step of a poll.
_CHANGES_LISTED_PLAINLY = 3000  # Ranges would multiply the requests of a usual poll, and save little.


class TaskReads:
    def __init__(self, reader: Reader, job_id: str, hold: Callable[[int, bool], None]) -> None:
        """`hold` is told how many tasks are held and whether they are new to it, and may refuse them."""
        self.reader = reader
        self.job_id = job_id
        self.hold = hold
        self.is_admitted = False  # A list of the job has been held.
        self.lookups = Lookups(
            TaskSample,
            lambda mask: ListTasksRequest(job_id=job_id, read_mask=mask),
            lambda key, mask: GetTaskRequest(job_id=job_id, task_id=key, read_mask=mask),
            "TaskNotFound",
        )

    async def count(self) -> Counts | None:
        return await count_tasks(self.reader, self.job_id)

    async def list(self, diff: TaskDiff, progress: Progress, odata_filter: str, unseen: set[str]) -> int:
        """Returns how many tasks were listed, and takes them out of `unseen`."""
        request = ListTasksRequest(job_id=self.job_id, filter=odata_filter, read_mask=SAMPLE_MASK)
        count, plain = 0, _CHANGES_LISTED_PLAINLY if odata_filter else 0
        async with self.reader.scan(request, TaskSample, skip=diff.skip, plain=plain) as samples:
            async for sample in samples:
                if (count := count + 1) % CHECK_ROOM_EVERY == 0:
                    await self.check_room(max(count, diff.summary.counts.total()), progress)
                progress.note(sample)
                unseen.discard(diff.see(sample))
        return count

    async def read_singly(self, diff: TaskDiff, keys: Iterable[str]) -> None:
        """No more than `MOST_READ_SINGLY` of them."""

        async def read(key: str) -> None:
            request = self.lookups.member(key, SAMPLE_MASK)
            task = await diff.read_member(key, lambda: self.reader.find(request, TaskSample, "TaskNotFound"))
            if task is None:
                diff.drop([key])
            elif isinstance(task, TaskSample):
                diff.see(task, is_listed=False)

        await side_by_side(read, islice(keys, MOST_READ_SINGLY))

    async def check_room(self, size: int, progress: Progress) -> None:
        """A list can be longer than Batch's count. A watched job may outgrow the limit, if the count does."""
        if size <= progress.counted.total():
            return
        try:
            self.hold(size, True)
        except LimitError as error:
            if not self.is_admitted:
                raise
            self.hold(size, False)
            progress.counted = await self.count() or Counter()
            if size > progress.counted.total():
                message = f"Batch lists more tasks than it counts. {error}"
                raise NoRoomError(error.setting, message) from None

    async def note_excess(self, diff: TaskDiff, progress: Progress, excess: int) -> None:
        """`excess` was Batch's total less ours, before a list. If it still is, it is put down to Batch's."""
        counted = await self.count() if excess else None
        if counted is not None and counted.total() - diff.summary.counts.total() == excess:
            progress.known_excess = excess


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
