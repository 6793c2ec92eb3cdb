"""Tasks whose ids are taken are gathered, and compared with one list of the job instead of a read each.

The list begins after Batch has refused them, so it is as fresh as a read would be. It only ever confirms
that a task is the same. What it lacks or shows otherwise is left to be read singly.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf

import msgspec

from batchgate.v1.task_pb2 import CloudTask
from batchgate.v1.task_service_pb2 import ListTasksRequest
from batchgate_server.batch.errors import BatchError
from batchgate_server.batch.reader import Reader
from batchgate_server.batch.scan.ranges import IdRange
from batchgate_server.clock import Clock, new_alarm, ring
from batchgate_server.watch.sources.task_reads import count_tasks
from batchgate_server.workflows.errors import is_final
from batchgate_server.workflows.outage import Outage
from batchgate_server.workflows.sameness import as_stored, expired_url, first_difference
from batchgate_server.workflows.submit_job import SubmitJob

_FEWEST_OF_A_CHUNK = 4
_FEWEST_FOR_A_LIST = 16
_LISTED_FOR_A_READ = 20  # Batch lists about so many tasks in the time of one read.
_LOOSE_FIT = 2  # A list with up to so many tasks for each that is wanted fits them well.
_SECONDS_FOR_A_READ = 0.005  # With several side by side.
_SHORTEST_QUIET, _LONGEST_QUIET = 0.1, 2.0
_LONGEST_GATHERING = 30.0
_TRIES = 3
_LISTED_FOR_HEADWAY = 100


@dataclass
class _Round:
    began: float
    wanted: dict[str, bytes] = field(default_factory=dict)  # The JSON that was sent, by key, until listed.
    same: set[str] = field(default_factory=set)
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Repeats:
    def __init__(self, job_id: str, reader: Reader, job: SubmitJob, outage: Outage, clock: Clock) -> None:
        self._job_id = job_id
        self._reader = reader
        self._job = job
        self._outage = outage
        self._clock = clock
        self._gathering: _Round | None = None
        self._alarm = new_alarm()
        self._adds = 0  # Under way.
        self._last_add_at = -inf
        self._expects_more = True
        self._are_scattered = False  # Among the tasks of a large job.
        self.waiting_chunks = 0

    @contextmanager
    def expecting_more(self) -> Iterator[None]:
        """Around each add."""
        self._adds += 1
        try:
            yield
        finally:
            self._adds, self._last_add_at = self._adds - 1, self._clock.monotonic()
            if self._gathering:
                ring(self._alarm)

    def expect_no_more(self) -> None:
        """Than the adds under way."""
        self._expects_more = False
        ring(self._alarm)

    async def listed_alike(self, sent: dict[str, bytes], on_wait: Callable[[], object]) -> set[str]:
        """The keys of those that a list shows to be the same. It may wait for the rest of the input."""
        if len(sent) < _FEWEST_OF_A_CHUNK:
            return set()
        joined = self._gathering = self._gathering or _Round(self._clock.monotonic())
        joined.wanted |= sent
        self._outage.note_headway()
        self.waiting_chunks += 1
        ring(self._alarm)
        on_wait()
        try:
            await joined.over.wait()
        finally:
            self.waiting_chunks -= 1
        return joined.same.intersection(sent)

    async def run(self) -> None:
        """Until it is cancelled."""
        while True:
            self._alarm = new_alarm()
            if not (gathered := self._gathering):
                await self._alarm
            elif self._clock.monotonic() < (due := self._due(gathered)):
                await self._clock.wait(self._alarm, due)
            else:
                self._gathering = None
                await self._compare(gathered)
                gathered.over.set()

    def _due(self, gathered: _Round) -> float:
        """A pause in the input is waited out for about as long as single reads would take."""
        quiet = min(max(_SHORTEST_QUIET, _SECONDS_FOR_A_READ * len(gathered.wanted)), _LONGEST_QUIET)
        quiet_at = inf if self._adds else self._last_add_at + (quiet if self._expects_more else 0)
        return min(quiet_at, gathered.began + _LONGEST_GATHERING)

    async def _compare(self, gathered: _Round) -> None:
        for _ in range(_TRIES):
            if len(gathered.wanted) < _FEWEST_FOR_A_LIST:
                return
            try:
                await self._list_if_cheaper(gathered)
                return
            except BatchError as error:
                if is_final(error):  # The single reads find out what that means.
                    return
            await self._job.until_readable()

    async def _list_if_cheaper(self, gathered: _Round) -> None:
        counts = await count_tasks(self._reader, self._job_id)
        wanted, in_job = len(gathered.wanted), counts.total() if counts else 0
        around = IdRange(min(gathered.wanted), f"{max(gathered.wanted)}0").filter("")
        if in_job <= _LISTED_FOR_A_READ * wanted:
            query = around if in_job > _LOOSE_FIT * wanted else ""
            await self._list(gathered, query, most=2 * _LISTED_FOR_A_READ * wanted)  # Counts can lag.
        elif not self._are_scattered:
            await self._list(gathered, around, most=_LOOSE_FIT * wanted)
            self._are_scattered = _LOOSE_FIT * len(gathered.wanted) > wanted

    async def _list(self, gathered: _Round, query: str, most: int) -> None:
        request, listed = ListTasksRequest(job_id=self._job_id, filter=query), 0
        async with self._reader.scan(request, CloudTask, skip=lambda *_: None) as tasks:
            async for stored in tasks:
                sent = gathered.wanted.pop(key := stored.id.lower(), None)
                if sent and self._is_same(sent, stored):
                    gathered.same.add(key)
                if (listed := listed + 1) >= most or not gathered.wanted:
                    return
                if listed % _LISTED_FOR_HEADWAY == 0:
                    self._outage.note_headway()

    def _is_same(self, json: bytes, stored: CloudTask) -> bool:
        sent, held = msgspec.json.decode(json), as_stored(stored)
        differs = first_difference(sent, held, self._job.retry_count)
        now = self._reader.batch_time or self._clock.now()
        return not (differs or expired_url(sent, held, stored.state, now))
