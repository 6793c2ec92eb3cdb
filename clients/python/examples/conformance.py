"""The scenario of clients/conformance, in Python."""

import asyncio
import os
import sys
from collections.abc import Awaitable
from contextlib import AbstractAsyncContextManager

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

import batchgate
from batchgate.v1 import node_pb2, task_pb2
from batchgate.v1.job_service_pb2 import CreateJobRequest
from batchgate.v1.node_service_pb2 import ReimageNodeRequest
from batchgate.v1.pool_service_pb2 import (
    CreatePoolRequest,
    DeletePoolRequest,
    GetPoolRequest,
    ListPoolsRequest,
)
from batchgate.v1.task_service_pb2 import CreateTaskRequest, GetTaskRequest, ListTasksRequest


def connect(token: str) -> AbstractAsyncContextManager[batchgate.Client]:
    return batchgate.connect(
        os.environ["BATCHGATE_ADDRESS"], ca_file=os.environ["BATCHGATE_CA_FILE"], token=token
    )


def say(name: str, *values: object) -> None:
    words = (str(value).lower() if isinstance(value, bool) else str(value) for value in values)
    print(f"{name}={' '.join(words)}", flush=True)


def exactly(time: Timestamp | Duration) -> str:
    return f"{time.seconds}.{time.nanos:09}"


async def failure(call: Awaitable[object]) -> batchgate.Error:
    try:
        await call
    except batchgate.Error as error:
        return error
    raise AssertionError("the call succeeded")


async def create(client: batchgate.Client) -> None:
    pool = CreatePoolRequest()
    pool.pool.id, pool.pool.vm_size, pool.pool.target_dedicated_nodes = "p", "standard_d4s_v5", 1
    machine = pool.pool.virtual_machine_configuration
    machine.image_reference.publisher, machine.node_agent_sku_id = "canonical", "batch.node.ubuntu 24.04"
    await client.pools.CreatePool(pool)
    job = CreateJobRequest()
    job.job.id, job.job.pool_info.pool_id = "j", "p"
    await client.jobs.CreateJob(job)
    for number in range(1, 6):
        task = task_pb2.CloudTask(id=f"t{number}", command_line="sleep 1")
        await client.tasks.CreateTask(CreateTaskRequest(job_id="j", task=task))


async def watch(client: batchgate.Client) -> None:
    announced = saw_trouble = False
    async for snapshot in client.watch_tasks("j", poll_interval=1):
        saw_trouble |= snapshot.stale
        done = sorted(
            id_ for id_, task in snapshot.samples.items() if task.state == task_pb2.TASK_STATE_COMPLETED
        )
        if len(done) == 5 and not announced:
            announced = True
            say("completed", ",".join(done))
        if "t6" in done:
            say("watched", ",".join(sorted(snapshot.samples)))
            say("saw_trouble", saw_trouble)
            break
    say("left", "watch")
    await asyncio.to_thread(sys.stdin.readline)


async def main() -> None:
    async with connect(os.environ["BATCHGATE_TOKEN"]) as client:
        await create(client)
        say(
            "listed",
            ",".join(
                [task.id async for task in client.list_tasks(ListTasksRequest(job_id="j", page_size=2))]
            ),
        )
        await watch(client)

        node = (await client.tasks.GetTask(GetTaskRequest(job_id="j", task_id="t1"))).task.node_info
        option = node_pb2.COMPUTE_NODE_REIMAGE_OPTION_TASK_COMPLETION
        await client.nodes.ReimageNode(
            ReimageNodeRequest(pool_id=node.pool_id, node_id=node.node_id, node_reimage_option=option)
        )
        say("reimaged_in", node.pool_id)

        request = GetTaskRequest(account="exact", job_id="j", task_id="t", include_stats=True)
        task = (await client.tasks.GetTask(request)).task
        say("read_iops", task.stats.read_iops)
        say("start_time", exactly(task.stats.start_time))
        say("user_cpu_time", exactly(task.stats.user_cpu_time))
        say("max_wall_clock_time", exactly(task.constraints.max_wall_clock_time))
        say("node_id", task.node_info.node_id)
        say("has_exit_code", task.execution_info.HasField("exit_code"))

        error = await failure(client.pools.GetPool(GetPoolRequest(pool_id="missing")))
        say("missing", error.status.name, error.batch_code, bool(error.request_id))
        error = await failure(client.pools.DeletePool(DeletePoolRequest(account="exact", pool_id="lost")))
        say("lost_write", error.status.name, error.safe_to_repeat)

    async with connect("wrong") as client:
        say("wrong_token", (await failure(client.pools.ListPools(ListPoolsRequest()))).status.name)


asyncio.run(main())
