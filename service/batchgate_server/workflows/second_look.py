"""Checks a poll against Batch before a wait ends on it.

A poll is not one instant: a task can arrive and even end behind it, paging can skip one, and a deletion
shows late.
"""

from collections.abc import Iterable
from itertools import islice

from google.protobuf.field_mask_pb2 import FieldMask

from batchgate.v1.sample_pb2 import TaskSample
from batchgate.v1.task_service_pb2 import GetTaskRequest, ListTasksRequest
from batchgate_server.watch.reader import Reader, side_by_side
from batchgate_server.workflows.tally import Tally, stage_of

_STAGE = FieldMask(paths=["state", "execution_info"])
_READ_SINGLY = 8


async def confirms(
    reader: Reader, job_id: str, tally: Tally, witnesses: Iterable[str], maybe_missed: str | None = None
) -> bool:
    """Whether all that is read again is as the tally has it.

    `witnesses` are the keys that the outcome rests on, weightiest first. One that stands bears out a bad
    outcome, so only a few are read. With the filter `maybe_missed`, the job is searched for others too.
    """

    async def is_unchanged(key: str) -> bool:
        request = GetTaskRequest(job_id=job_id, task_id=key, read_mask=_STAGE)
        task = await reader.find(request, TaskSample, "TaskNotFound")
        return tally.stages.get(key) is (task and stage_of(task))

    unread = dict.fromkeys(witnesses)
    if maybe_missed:
        suspects = f"state ne 'completed' or executionInfo/result eq 'failure' or {maybe_missed}"
        request = ListTasksRequest(job_id=job_id, filter=suspects, read_mask=_STAGE)
        async for task in reader.each(request, TaskSample):
            if tally.stages.get(task.id.lower()) is not stage_of(task):
                return False
            unread.pop(task.id.lower(), None)
    return all(await side_by_side(is_unchanged, islice(unread, _READ_SINGLY)))
