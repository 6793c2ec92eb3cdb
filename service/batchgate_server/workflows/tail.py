"""TailTaskFile: asks for the file's size after each look at the task, and then for the bytes that are new."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from google.protobuf.timestamp_pb2 import Timestamp

from batchgate.v1 import task_pb2
from batchgate.v1.file_pb2 import NodeFile
from batchgate.v1.file_service_pb2 import DownloadTaskFileRequest, GetTaskFilePropertiesRequest
from batchgate.v1.node_pb2 import ComputeNode
from batchgate.v1.node_service_pb2 import GetNodeRequest
from batchgate.v1.sample_pb2 import TaskSample
from batchgate.v1.task_service_pb2 import GetTaskRequest
from batchgate.v1.workflow_service_pb2 import TailTaskFileRequest, TailTaskFileResponse
from batchgate_server.batch.account import Account
from batchgate_server.batch.errors import BatchError, RefusedError
from batchgate_server.batch.files import chunks, read_file_headers
from batchgate_server.batch.routes import request_for
from batchgate_server.clock import Clock
from batchgate_server.codec import InvalidFieldError, MalformedJsonError
from batchgate_server.watch.details import make_safe
from batchgate_server.watch.subscription import HEARTBEAT_SECONDS
from batchgate_server.watch.survey import mask_for
from batchgate_server.watch.tasks import TASKS
from batchgate_server.watch.watches import Watches
from batchgate_server.workflows.errors import GoneError
from batchgate_server.workflows.polls import QUIET_SECONDS, Follower

DEFAULT_INTERVAL = 2.0
_PATIENCE = 60.0
_SAMPLE = mask_for(TaskSample, task_pb2.CloudTask)


class Tail:
    def __init__(
        self, watches: Watches, account: Account, clock: Clock, request: TailTaskFileRequest
    ) -> None:
        self._watches = watches
        self._account = account
        self._clock = clock
        self._request = request
        self._reader = watches.reader(account)
        job_id, task_id, path = request.job_id, request.task_id, request.file_path or "stdout.txt"
        self._head = request_for(GetTaskFilePropertiesRequest(job_id=job_id, task_id=task_id, file_path=path))
        self._download = DownloadTaskFileRequest(job_id=job_id, task_id=task_id, file_path=path)
        self._offset = request.offset
        self._last_bytes = request.last_bytes  # Applies only to what the file holds at the first look.
        self._run: Timestamp | None = None  # The start of the run that the offset belongs to.

    async def run(self, interval: float | None) -> AsyncGenerator[TailTaskFileResponse, None]:
        request = self._request
        get = GetTaskRequest(job_id=request.job_id, task_id=request.task_id, read_mask=_SAMPLE)
        task = await self._reader.get(get, TaskSample)
        make_safe(task.execution_info)
        if request.follow and task.state != task_pb2.TASK_STATE_COMPLETED:
            steps = self._follow(task, DEFAULT_INTERVAL if interval is None else interval)
        else:
            steps = self._read(task, is_last=True)
        async with aclosing(steps):
            async for response in steps:
                response.heartbeat_interval.seconds = HEARTBEAT_SECONDS
                yield response

    async def _follow(self, first: TaskSample, interval: float) -> AsyncGenerator[TailTaskFileResponse, None]:
        key, clock, task = first.id.lower(), self._clock, first
        with self._watches.tasks(self._account, self._request.job_id, interval, (key,)) as poller:
            follower, is_new = Follower(poller), True
            told, heartbeat_at = None, clock.monotonic() + QUIET_SECONDS
            while True:
                if is_new:
                    is_last = task.state == task_pb2.TASK_STATE_COMPLETED
                    try:
                        async with aclosing(self._read(task, is_last=is_last)) as pieces:
                            async for response in pieces:
                                heartbeat_at = clock.monotonic() + QUIET_SECONDS
                                yield response
                        if is_last:
                            return
                        follower.note(None)
                    except (BatchError, MalformedJsonError) as error:
                        if _is_refusal(error):
                            raise
                        follower.note(error)
                if (failure := follower.failure()) != told or clock.monotonic() >= heartbeat_at:
                    told, heartbeat_at = failure, clock.monotonic() + QUIET_SECONDS
                    yield TailTaskFileResponse(offset=self._offset, poll_failure=failure)
                if is_new := await follower.step(heartbeat_at):
                    entry = poller.ledger.entries.get(key)
                    if not entry or (task := TASKS.sample(entry)).creation_time != first.creation_time:
                        raise GoneError("TASK_DELETED", f"Task {first.id} was deleted.")

    async def _read(self, task: TaskSample, *, is_last: bool) -> AsyncGenerator[TailTaskFileResponse, None]:
        """The task is from before the file is looked at, so a completed one's file is whole."""
        run = task.execution_info
        has_file = run.HasField("start_time") and task.state != task_pb2.TASK_STATE_ACTIVE
        size = await self._size(task) if has_file else None
        if size is not None:
            if self._last_bytes:
                self._offset = max(0, size - self._last_bytes)
            if self._offset and (size < self._offset or (self._run and self._run != run.start_time)):
                self._offset = 0
                yield TailTaskFileResponse(restarted=True)
            self._run = run.start_time
        self._last_bytes = 0
        if size and size > self._offset:
            self._download.offset, self._download.length = self._offset, size - self._offset
            try:
                reply = await self._account.open(
                    request_for(self._download), self._clock.monotonic() + _PATIENCE
                )
            except RefusedError as error:
                if is_last or error.status not in (404, 409, 416):  # Or the run has just been cut short.
                    raise
                return
            async with reply, aclosing(chunks(reply)) as body:
                async for chunk in body:
                    self._offset += len(chunk)
                    yield TailTaskFileResponse(data=chunk, offset=self._offset - len(chunk))
        if is_last:
            yield TailTaskFileResponse(offset=self._offset, task=task)

    async def _size(self, task: TaskSample) -> int | None:
        """None if there is no file, and that is no surprise."""
        try:
            reply = await self._account.poll(self._head)
        except RefusedError as error:
            if error.status not in (404, 409):
                raise
            if task.state == task_pb2.TASK_STATE_COMPLETED:
                await self._explain_absence(task)
            return None
        read_file_headers(reply, self._download.file_path, file := NodeFile())
        if file.is_directory:
            raise InvalidFieldError("file_path", "is a directory")
        return file.properties.content_length

    async def _explain_absence(self, task: TaskSample) -> None:
        """A HEAD's refusal gives no reason. Raises one, unless the task's command never ran."""
        place = task.node_info
        if place.node_id:
            get = GetNodeRequest(pool_id=place.pool_id, node_id=place.node_id)
            if not await self._reader.find(get, ComputeNode, "NodeNotFound", "PoolNotFound"):
                raise GoneError("NODE_GONE", f"The task's files went with node {place.node_id}.")
        if task.execution_info.HasField("exit_code"):
            request = replace(self._head, method="GET")
            (await self._account.open(request, self._clock.monotonic() + _PATIENCE)).release()
            raise BatchError(
                "FILE_CHANGED", "The file came back while it was being read.", maybe_applied=False
            )


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, RefusedError) and not (error.transient or error.throttled)
