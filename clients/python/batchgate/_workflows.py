"""Submit, wait and tail: each stream of WorkflowService as one call."""

import asyncio
import copy
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import aclosing
from datetime import UTC
from typing import Any

from grpc import StatusCode, aio

from batchgate._errors import Error
from batchgate._watch import OnTrouble, Trouble, Troubles, may_pass, reconnecting
from batchgate.v1 import workflow_pb2
from batchgate.v1.task_pb2 import CloudTask
from batchgate.v1.workflow_pb2 import SubmitResult, SubmitSummary, WaitProgress
from batchgate.v1.workflow_service_pb2 import (
    SubmitTasksRequest,
    TailTaskFileRequest,
    TailTaskFileResponse,
    WaitForTasksRequest,
    WaitForTasksResponse,
)

Tasks = Iterable[CloudTask] | AsyncIterable[CloudTask]

_BATCH_TASKS = 500
_BATCH_BYTES = 2**20
_KEPT_RESULTS = 100
_STORED = workflow_pb2.SUBMIT_OUTCOME_CREATED, workflow_pb2.SUBMIT_OUTCOME_ALREADY_SUBMITTED


class SubmitError(Exception):
    """A submit finished, and the job may lack some of its tasks. `results` has the first 100 of those."""

    def __init__(self, summary: SubmitSummary, results: list[SubmitResult]) -> None:
        super().__init__(summary, results)
        self.summary = summary
        self.results = results

    def __str__(self) -> str:
        summary = self.summary
        counts = f"{summary.rejected} rejected, {summary.conflict} in conflict, {summary.unknown} unknown"
        return counts + "".join(
            f"; first {each.task_id!r}: {each.error.code}, {each.error.message.value!r}"
            for each in self.results[:1]
        )


class WaitError(Exception):
    """A wait finished, and not every task succeeded."""

    def __init__(self, response: WaitForTasksResponse) -> None:
        super().__init__(response)
        self.outcome = response.result.outcome
        self.failures = response.result.failures
        self.obstacles = response.obstacles
        self.ended_jobs = response.result.ended_jobs
        self.progress = response.progress

    def __str__(self) -> str:
        total = self.progress.total
        left = total.missing + total.active + total.running + total.vanished
        counts = f"{total.failed} failed, {total.succeeded} succeeded, {left} not completed"
        return counts + "".join(f". {each.message.rstrip('.')}" for each in self.obstacles[:1])


class _TaskBuffer:
    """A batch is whatever tasks have come when the call can take one, so a slow source delays none."""

    def __init__(self, job_id: str) -> None:
        self.count = 0
        self._job_id = job_id
        self._batch, self._bytes = SubmitTasksRequest(job_id=job_id), 0
        self._closed = False
        self._has_room, self._has_news = asyncio.Event(), asyncio.Event()

    async def fill(self, tasks: Tasks, terminate_job_when_done: bool) -> None:
        if isinstance(tasks, AsyncIterable):
            async for task in tasks:
                await self._put(task)
        else:
            for task in tasks:
                await self._put(task)
        self._batch.terminate_job_when_done = terminate_job_when_done
        self.close()

    def close(self) -> None:
        self._closed = True
        self._has_news.set()

    async def batches(self) -> AsyncIterator[SubmitTasksRequest]:
        is_last = False
        while not is_last:
            await self._has_news.wait()
            self._has_news.clear()
            batch, is_last = self._batch, self._closed
            self._batch, self._bytes = SubmitTasksRequest(job_id=self._job_id), 0
            self._has_room.set()
            yield batch

    async def _put(self, task: CloudTask) -> None:
        size, waiting = task.ByteSize(), len(self._batch.tasks)
        if waiting >= _BATCH_TASKS or (waiting and self._bytes + size > _BATCH_BYTES):
            self._has_room.clear()
            await self._has_room.wait()
        self._batch.tasks.append(task)
        self._bytes += size
        self.count += 1
        self._has_news.set()


async def submit(
    stub: Any,
    job_id: str,
    tasks: Tasks,
    terminate_job_when_done: bool,
    on_result: Callable[[SubmitResult], object] | None,
    on_trouble: OnTrouble | None,
) -> SubmitSummary:
    buffer = _TaskBuffer(job_id)
    # In a task of its own, since gRPC would swallow what the caller's iterable raises.
    filling = asyncio.create_task(buffer.fill(tasks, terminate_job_when_done))
    filling.add_done_callback(lambda _: buffer.close())
    call = stub.SubmitTasks(buffer.batches())
    summary: SubmitSummary | None = None
    lacking: list[SubmitResult] = []
    troubles = Troubles(on_trouble, "a submit is paused")
    try:
        async for response in call:
            if response.HasField("pause"):
                pause = response.pause
                troubles.note(
                    Trouble(pause.reason, pause.message, pause.since.ToDatetime(UTC), connected=True)
                )
            else:
                troubles.end()
            for result in response.results:
                if result.outcome not in _STORED and len(lacking) < _KEPT_RESULTS:
                    lacking.append(copy.deepcopy(result))
                if on_result:
                    on_result(result)
            summary = response.summary if response.HasField("summary") else None
    finally:
        call.cancel()
        filling.cancel()
        (ending,) = await asyncio.gather(filling, return_exceptions=True)
    if isinstance(ending, Exception):
        raise ending
    if summary is None or ending is not None:
        raise Error(
            StatusCode.UNKNOWN, aio.Metadata(), aio.Metadata(), "The submit ended before its tasks did."
        )
    if summary.created + summary.already_submitted != buffer.count:
        raise SubmitError(summary, lacking)
    return summary


async def wait(
    stub: Any,
    request: WaitForTasksRequest,
    on_progress: Callable[[WaitForTasksResponse], object] | None,
    on_trouble: OnTrouble | None,
) -> WaitProgress:
    response = WaitForTasksResponse()
    async with aclosing(_responses(stub.WaitForTasks, request, on_trouble, "a wait")) as responses:
        while not response.HasField("result"):
            response = await anext(responses)
            request.resume_token = response.resume_token or request.resume_token
            if on_progress:
                on_progress(response)
    if response.result.outcome != workflow_pb2.WAIT_OUTCOME_SUCCEEDED:
        raise WaitError(response)
    return response.progress


async def tail(
    stub: Any, request: TailTaskFileRequest, on_trouble: OnTrouble | None
) -> AsyncGenerator[TailTaskFileResponse, None]:
    async with aclosing(_responses(stub.TailTaskFile, request, on_trouble, "a tail")) as responses:
        async for response in responses:
            is_last = response.HasField("task")
            if response.HasField("offset"):
                request.offset = response.offset + len(response.data)
                request.ClearField("last_bytes")
            for name in ("task_creation_time", "run_start_time"):
                if response.HasField(name):
                    getattr(request, name).CopyFrom(getattr(response, name))
            if response.data or response.restarted or is_last:
                yield response
            if is_last:
                return


async def _responses(
    method: Callable[[Any], Any], request: Any, on_trouble: OnTrouble | None, subject: str
) -> AsyncGenerator[Any, None]:
    """They never end. Each new call sends the request as it is by then."""
    troubles = Troubles(on_trouble, f"{subject} has no news")
    events = reconnecting(lambda: method(request), is_headway=_is_fresh, may_pass=_may_pass)
    async with aclosing(events):
        async for event in events:
            if isinstance(event, Trouble):
                troubles.note(event)
                continue
            if _is_fresh(event):
                troubles.end()
            yield event


def _is_fresh(response: Any) -> bool:
    return not response.HasField("poll_failure")


def _may_pass(error: Error) -> bool:
    """The gateway's own INTERNAL would come again."""
    is_busy_or_down = error.status in (StatusCode.RESOURCE_EXHAUSTED, StatusCode.UNAVAILABLE)
    return may_pass(error) and (is_busy_or_down or error.reason is None)
