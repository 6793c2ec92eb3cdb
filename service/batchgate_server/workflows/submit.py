"""SubmitTasks: reads tasks only as fast as they are stored, and stores chunks side by side."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine
from contextlib import aclosing

import msgspec

from batchgate.v1 import workflow_pb2
from batchgate.v1.job_pb2 import JOB_STATE_DELETING, CloudJob
from batchgate.v1.workflow_pb2 import SubmitOutcome, SubmitResult
from batchgate.v1.workflow_service_pb2 import SubmitTasksRequest, SubmitTasksResponse
from batchgate_codec import InvalidFieldError, encode, has_unknown_fields, refuse_unknown_fields
from batchgate_codec.ids import check_new_id
from batchgate_server.background import all_of, in_background
from batchgate_server.fairness import Hold
from batchgate_server.workflows.errors import GoneError
from batchgate_server.workflows.storing import Item, Store, error_body

CHUNK_TASKS = 100
CHUNK_BYTES = 1_000_000 - 200  # Batch's "1 MB" may be 10^6 or 2^20. The rest is for the brackets and commas.
SIDE_BY_SIDE = 8
_MAX_RESPONSE_BYTES = 2**20
_COPIES = 2  # Of a task's JSON: alone, and in its chunk's request.


class _Backlog:
    """Tasks that have been read and not yet sent. A chunk is whatever waits when a sender comes free."""

    def __init__(self, memory: Hold) -> None:
        self._memory = memory  # Counts the tasks until they are settled.
        self._unsettled_bytes = 0
        self._items: deque[Item] = deque()
        self._bytes = 0
        # A repeated id waits its turn: Batch answers by id, and the first in the input must win.
        self._under_way: set[str] = set()
        self._closed = False
        self._has_room, self._has_news = asyncio.Event(), asyncio.Event()

    def put(self, item: Item) -> bool:
        """Returns whether there is room for another."""
        self._items.append(item)
        self._bytes += len(item.json)
        self._count(len(item.json))
        self._has_news.set()
        return not self._is_full()

    async def until_room(self) -> None:
        while self._is_full():
            self._has_room.clear()
            await self._has_room.wait()

    def _is_full(self) -> bool:
        """Where memory is short, it holds about one chunk, sent or not."""
        if len(self._items) >= 4 * CHUNK_TASKS or self._bytes >= 4 * CHUNK_BYTES:
            return True
        return self._unsettled_bytes >= CHUNK_BYTES and not self._memory.has_plenty(0)

    def close(self) -> None:
        self._closed = True
        self._has_news.set()

    async def take(self) -> list[Item]:
        """The next chunk, or none at the end."""
        while not (chunk := self._cut()) and (self._items or not self._closed):
            self._has_news.clear()
            await self._has_news.wait()
        self._has_room.set()
        return chunk

    def settle(self, chunk: list[Item]) -> None:
        self._under_way.difference_update(item.key for item in chunk)
        self._count(-sum(len(item.json) for item in chunk))
        self._has_news.set()
        self._has_room.set()

    def _count(self, size: int) -> None:
        self._unsettled_bytes += size
        self._memory.set(_COPIES * self._unsettled_bytes)

    def _cut(self) -> list[Item]:
        chunk: list[Item] = []
        size = 0
        while self._items and len(chunk) < CHUNK_TASKS:
            item = self._items[0]
            if item.key in self._under_way or (chunk and size + len(item.json) > CHUNK_BYTES):
                break
            self._under_way.add(item.key)
            chunk.append(self._items.popleft())
            size += len(item.json)
        self._bytes -= size
        return chunk


class Submission:
    def __init__(self, store: Store, memory: Hold) -> None:
        self._store = store
        self._backlog = _Backlog(memory)
        self._responses: asyncio.Queue[SubmitTasksResponse] = asyncio.Queue(SIDE_BY_SIDE)
        self._stirred = asyncio.Event()
        self._counts: Counter[SubmitOutcome.ValueType] = Counter()
        self._job = CloudJob()  # As it is once every task has a result.
        self._terminate = False
        self._outage = store.outage
        self._outage.on_report = self._stirred.set

    async def run(
        self, requests: AsyncIterator[SubmitTasksRequest]
    ) -> AsyncGenerator[SubmitTasksResponse, None]:
        async with aclosing(self._during(self._store_all(requests))) as responses:
            async for response in responses:
                yield response

        job, last = self._job, SubmitTasksResponse()
        last.summary.job_creation_time.CopyFrom(job.creation_time)
        for outcome, count in self._counts.items():
            setattr(last.summary, SubmitOutcome.Name(outcome).removeprefix("SUBMIT_OUTCOME_").lower(), count)
        stored = last.summary.created + last.summary.already_submitted
        if job.state == JOB_STATE_DELETING and stored:
            raise GoneError(
                "JOB_DELETED", f"Job {job.id} is being deleted, with the tasks that it was given."
            )
        if self._terminate and stored == self._counts.total():
            # To a gRPC handler, a cancelled input looks like a closed one. Only a write fails for it.
            yield SubmitTasksResponse()
            async with aclosing(self._during(self._end_job())) as responses:
                async for response in responses:
                    yield response
            last.summary.terminate_job_when_done = True
        yield last

    async def _during(self, work: Coroutine[None, None, None]) -> AsyncGenerator[SubmitTasksResponse, None]:
        """Does the work, and gives the results and pauses that come of it."""
        async with in_background([work], self._stirred.set) as helper:
            told = None
            while not (self._responses.empty() and helper.finished()):
                pause = self._outage.pause
                if not self._responses.empty():
                    response = self._responses.get_nowait()
                elif pause and pause is not told:
                    self._outage.check()
                    response, told = SubmitTasksResponse(), pause
                else:
                    self._stirred.clear()
                    await self._stirred.wait()
                    continue
                if pause:
                    response.pause.CopyFrom(pause)
                if response.ByteSize() <= _MAX_RESPONSE_BYTES:
                    yield response
                else:  # Batch's errors can quote a task at length.
                    for result in response.results:
                        yield SubmitTasksResponse(results=[result], pause=pause)

    async def _store_all(self, requests: AsyncIterator[SubmitTasksRequest]) -> None:
        await all_of([self._read(requests), *(self._send() for _ in range(SIDE_BY_SIDE))])
        with self._outage.waiting():
            self._job = await self._store.job.check()

    async def _end_job(self) -> None:
        with self._outage.waiting():
            await self._store.job.terminate_when_done(self._job)

    async def _read(self, requests: AsyncIterator[SubmitTasksRequest]) -> None:
        index = 0
        async for request in requests:
            if self._terminate:
                raise InvalidFieldError(
                    "terminate_job_when_done", "marks the last message, but another followed"
                )
            self._terminate = request.terminate_job_when_done
            is_suspect = has_unknown_fields(request)
            for task in request.tasks[:]:
                item = Item(index, task_id := task.id, task_id.lower())
                try:
                    if is_suspect:
                        refuse_unknown_fields(task)
                    item.json = msgspec.json.encode(encode(task))
                    check_new_id("id", task_id)
                except InvalidFieldError as error:
                    body = error_body("INVALID_FIELD", f"{error.under('task')}.")
                    await self._report([item.result(workflow_pb2.SUBMIT_OUTCOME_REJECTED, body)])
                else:
                    if not self._backlog.put(item):
                        await self._backlog.until_room()
                index += 1
        self._backlog.close()

    async def _send(self) -> None:
        while chunk := await self._backlog.take():
            with self._outage.waiting():
                results = await self._store.store(chunk)
            await self._report(results)
            self._backlog.settle(chunk)

    async def _report(self, results: list[SubmitResult]) -> None:
        self._counts.update(result.outcome for result in results)
        await self._responses.put(SubmitTasksResponse(results=results))
        self._stirred.set()
