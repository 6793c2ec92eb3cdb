"""python -m benchmarks.paced.lister WAY ADDRESS JOB: lists a job with statistics, and says what it got."""

import hashlib
import sys
from collections.abc import AsyncIterable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from time import perf_counter
from typing import Literal, cast

import msgspec
import uvloop

import batchgate
from batchgate.v1.task_pb2 import TASK_STATE_COMPLETED
from batchgate.v1.task_service_pb2 import ListTasksRequest
from batchgate.v1.workflow_service_pb2 import ScanTasksRequest
from benchmarks.paced.ids import ids_of
from benchmarks.paced.standin.account import NewJob
from benchmarks.peers.sdk import sdk_client
from benchmarks.process import start_process

Way = Literal["scan", "plain list", "SDK"]

WARM_UP = NewJob("warm-up", 10)  # Each way lists it before the clock starts.


@dataclass(frozen=True)
class Listing:
    seconds: float
    ids: str  # A digest of those of the completed tasks.
    cpu_seconds: float  # The sum of the tasks' user CPU times.

    def is_of(self, job: NewJob) -> bool:
        """Whether it has each task once."""
        return self.ids == digest_of(ids_of(job.family, job.tasks))

    def agrees(self, cpu_seconds: float, tasks: int) -> bool:
        """Each task's time may have been rounded to a microsecond."""
        return abs(self.cpu_seconds - cpu_seconds) <= tasks * 1e-6


def digest_of(ids: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(sorted(ids)).encode()).hexdigest()


async def list_apart(way: Way, address: str, job_id: str) -> Listing:
    """In a process of its own."""
    async with start_process("benchmarks.paced.lister", way, address, job_id) as lister:
        return msgspec.json.decode(lister.greeting, type=Listing)


async def list_here(way: Way, address: str, job_id: str) -> Listing:
    """The SDK's address is Batch's, and the others' is the gateway's."""
    if way == "SDK":
        async with sdk_client(address) as sdk:
            for each in WARM_UP.id, job_id:
                listing = await _timed(
                    way,
                    (
                        (task.id, task.state == "completed", stats.user_cpu_time)
                        async for task in sdk.list_tasks(each, expand=["stats"])
                        if (stats := task.task_statistics)
                    ),
                )
        return listing
    async with batchgate.connect(address) as client:
        for each in WARM_UP.id, job_id:
            tasks = (
                client.scan_tasks(ScanTasksRequest(job_id=each, include_stats=True))
                if way == "scan"
                else client.list_tasks(ListTasksRequest(job_id=each, include_stats=True))
            )
            listing = await _timed(
                way,
                (
                    (task.id, task.state == TASK_STATE_COMPLETED, task.stats.user_cpu_time.ToTimedelta())
                    async for task in tasks
                ),
            )
    return listing


async def _timed(way: Way, tasks: AsyncIterable[tuple[str, bool, timedelta]]) -> Listing:
    """The scan's peers run side by side, so a wait for a core does not count against them."""
    began, waited = perf_counter(), _seconds_without_a_core()
    read = [task async for task in tasks]
    seconds = perf_counter() - began - (0 if way == "scan" else _seconds_without_a_core() - waited)
    ids = digest_of(task_id for task_id, is_completed, _ in read if is_completed)
    return Listing(seconds, ids, sum((cpu for *_, cpu in read), timedelta()).total_seconds())


def _seconds_without_a_core() -> float:
    return int(Path("/proc/self/schedstat").read_text().split()[1]) / 1e9


if __name__ == "__main__":
    listed = uvloop.run(list_here(cast("Way", sys.argv[1]), *sys.argv[2:]))
    print(msgspec.json.encode(listed).decode(), flush=True)
