"""python -m benchmarks.lister ADDRESS JOB: counts a job's tasks, then waits for its memory to be read."""

import asyncio
import sys

import batchgate
from batchgate.v1.task_service_pb2 import ListTasksRequest


async def _count(address: str, job_id: str) -> int:
    count = 0
    async with batchgate.connect(address) as client:
        async for task in client.list_tasks(ListTasksRequest(job_id=job_id, include_stats=True)):
            count += task.HasField("stats")
    return count


print(asyncio.run(_count(*sys.argv[1:])), flush=True)
input()
