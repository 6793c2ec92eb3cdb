"""A monitoring agent: prints each change to the pools, and to the tasks of one job.

python monitor.py JOB [HOST:PORT]
"""

import argparse
import asyncio
import os
import sys
from contextlib import suppress

import batchgate
from batchgate.v1.sample_pb2 import PoolSample, TaskSample
from batchgate.v1.task_pb2 import TaskState


def describe_pool(pool: PoolSample) -> str:
    slots = pool.usable_slots if pool.HasField("usable_slots") else "unknown"
    busy = pool.load.busy_slots if pool.load.HasField("busy_slots") else "unknown"
    queued = pool.load.queued_tasks if pool.load.HasField("queued_tasks") else "unknown"
    conditions = [each.message for each in pool.conditions]
    return f"pool {pool.id}: slots={slots} busy={busy} queued={queued} conditions={conditions}"


def describe_task(task: TaskSample) -> str:
    cpu = task.stats.user_cpu_time.ToTimedelta() if task.stats.HasField("user_cpu_time") else "unknown"
    node = task.node_info.node_id or "none"
    return f"task {task.id}: {TaskState.Name(task.state)} node={node} user_cpu={cpu}"


def warn(trouble: batchgate.Trouble) -> None:
    print(f"stale since {trouble.since:%X} UTC: {trouble}", file=sys.stderr)


async def print_pools(client: batchgate.Client) -> None:
    async for snapshot in client.watch_pools(include_load=True, on_trouble=warn):
        for pool_id in sorted(snapshot.updated_ids):
            print(describe_pool(snapshot.samples[pool_id]), flush=True)
        for pool_id in sorted(snapshot.removed_ids):
            print(f"pool {pool_id}: deleted", flush=True)


async def print_tasks(client: batchgate.Client, job_id: str) -> None:
    async for snapshot in client.watch_tasks(job_id, on_trouble=warn):
        for task_id in sorted(snapshot.updated_ids):
            print(describe_task(snapshot.samples[task_id]), flush=True)
        for task_id in sorted(snapshot.removed_ids):
            print(f"task {task_id}: deleted", flush=True)


async def main(job_id: str, address: str) -> None:
    async with batchgate.connect(address, token=os.environ.get("BATCHGATE_TOKEN") or None) as client:
        await asyncio.gather(print_pools(client), print_tasks(client, job_id))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Prints pool and task statistics as they change.")
    parser.add_argument("job")
    parser.add_argument("address", nargs="?", default="127.0.0.1:50051")
    arguments = parser.parse_args()
    try:
        with suppress(KeyboardInterrupt, BrokenPipeError):
            asyncio.run(main(arguments.job, arguments.address))
    except (batchgate.Error, ValueError) as error:
        sys.exit(str(error))
