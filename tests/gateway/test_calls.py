"""Calls through the gateway to the emulator."""

import aiohttp
import pytest
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from structlog.testing import capture_logs

from batchgate.v1 import node_pb2, pool_pb2, task_pb2
from batchgate_server import __version__
from tests.support.api import failure, serve
from tests.support.workload import NODES_READY, job, pool, ready_job, task


async def test_a_pool_is_created_resized_counted_and_deleted(api, emulator):
    created = await api.CreatePool(pool=pool(nodes=2))
    assert created.etag == (await api.GetPool(pool_id="P")).pool.etag
    emulator.advance(NODES_READY)
    await api.ResizePool(pool_id="p", target_dedicated_nodes=3)
    assert (await api.GetPool(pool_id="p")).pool.allocation_state == pool_pb2.ALLOCATION_STATE_RESIZING
    emulator.advance(NODES_READY)
    (counts,) = (await api.ListPoolNodeCounts()).pool_node_counts
    assert (counts.pool_id, counts.dedicated.idle) == ("p", 3)
    stats = (await api.GetPool(pool_id="p", include_stats=True)).pool.stats
    assert stats.usage_stats.dedicated_core_time.seconds > 0
    await api.DeletePool(pool_id="p")
    emulator.advance(NODES_READY)
    assert not (await api.ListPools()).pools


async def test_a_task_runs_and_has_no_exit_code_until_it_ends(api, emulator):
    await ready_job(api, emulator)
    await api.CreateTask(job_id="j", task=task())
    emulator.advance(10)
    running = (await api.GetTask(job_id="j", task_id="t")).task
    assert running.state == task_pb2.TASK_STATE_RUNNING
    assert not running.execution_info.HasField("exit_code")
    node = (await api.GetNode(pool_id="p", node_id=running.node_info.node_id)).node
    assert node.running_tasks_count == 1
    emulator.advance(60)
    (done,) = (await api.ListTasks(job_id="j", include_stats=True)).tasks
    assert done.execution_info.HasField("exit_code")
    assert (done.execution_info.exit_code, done.stats.wall_clock_time.seconds) == (0, 60)


@pytest.mark.parametrize(
    ("option", "state"),
    [
        ("REQUEUE", "ACTIVE"),
        ("TERMINATE", "COMPLETED"),
        ("TASK_COMPLETION", "RUNNING"),
        ("RETAINED_DATA", "RUNNING"),
    ],
)
async def test_a_reimage_treats_the_running_task_as_its_option_says(api, emulator, option, state):
    await ready_job(api, emulator)
    await api.CreateTask(job_id="j", task=task())
    (node,) = (await api.ListNodes(pool_id="p")).nodes
    await api.ReimageNode(
        pool_id="p", node_id=node.id, node_reimage_option=f"COMPUTE_NODE_REIMAGE_OPTION_{option}"
    )
    assert (await api.GetTask(job_id="j", task_id="t")).task.state == task_pb2.TaskState.Value(
        f"TASK_STATE_{state}"
    )
    assert (await api.GetNode(pool_id="p", node_id=node.id)).node.state != node_pb2.COMPUTE_NODE_STATE_IDLE


async def test_what_was_read_can_be_created_again(api):
    await api.CreateJob(job=job(priority=0, metadata=[{"name": "k", "value": "ü"}]))
    read = (await api.GetJob(job_id="j")).job
    read.id = "copy"
    await api.CreateJob(job=read)
    copy = (await api.GetJob(job_id="copy")).job
    assert (copy.metadata, copy.constraints) == (read.metadata, read.constraints)


async def test_a_read_mask_keeps_the_id_and_a_filter_is_passed_on(api):
    for name in ("a-1", "a-2", "b-1"):
        await api.CreateJob(job=job(name))
    jobs = (await api.ListJobs(filter="startswith(id,'a-')", read_mask={"paths": ["state"]})).jobs
    assert [(each.id, [field.name for field, _ in each.ListFields()]) for each in jobs] == [
        ("a-1", ["id", "state"]),
        ("a-2", ["id", "state"]),
    ]


async def test_page_tokens_walk_a_list_and_work_on_another_gateway(api, emulator):
    names = [f"job-{number}" for number in range(5)]
    for name in names:
        await api.CreateJob(job=job(name))
    first = await api.ListJobs(page_size=2)
    async with serve(emulator) as other:
        rest = await other.ListJobs(account="default", page_token=first.next_page_token)
    assert [each.id for each in (*first.jobs, *rest.jobs)] == names
    assert not rest.next_page_token


async def test_a_wrong_key_is_the_gateways_problem_not_the_callers(emulator, stub):
    stub.url, stub.account = emulator.url, emulator.account
    async with serve(stub) as api:
        error = await failure(api.ListPools())
    assert (error.code, error.reason) == (StatusCode.FAILED_PRECONDITION, "AuthenticationFailed")
    assert "gateway's credentials" in error.message


async def test_the_gateway_describes_itself(api, emulator):
    info = await api.GetGatewayInfo()
    assert (info.version, info.api_version, info.emulator) == (__version__, "2025-06-01", False)
    assert [(each.alias, each.endpoint, each.is_default) for each in info.accounts] == [
        ("default", emulator.url, True)
    ]
    assert not emulator.requests


@pytest.mark.parametrize("service", ["", "batchgate.v1.PoolService"])
async def test_health_is_serving(api, service):
    reply = await health_pb2_grpc.HealthStub(api.channel).Check(
        health_pb2.HealthCheckRequest(service=service)
    )
    assert reply.status == health_pb2.HealthCheckResponse.SERVING


async def test_each_call_is_one_log_line(stub_api):
    with capture_logs() as lines:
        await stub_api.CreateTask(
            job_id="j", task=task(command_line="secret"), metadata=[("x-request-id", "mine")]
        )
        await failure(stub_api.GetPool())
    assert [line.pop("duration_ms") >= 0 for line in lines] == [True, True]
    assert lines[0].pop("peer").startswith("ipv4:127.0.0.1:")
    assert (lines[0].pop("audit"), lines[0].pop("target")) == (True, {"job_id": "j", "task_id": "t"})
    common = {"event": "call", "log_level": "info", "account": "default"}
    assert lines == [
        common
        | {"method": "CreateTask", "status": "OK", "batch_request_id": "stub-request", "request_id": "mine"},
        common
        | {
            "method": "GetPool",
            "status": "INVALID_ARGUMENT",
            "batch_request_id": None,
            "reason": "INVALID_FIELD",
        },
    ]


async def test_metrics_count_calls_and_batch_requests(emulator):
    async with serve(emulator, metrics_listen="0") as api, aiohttp.ClientSession() as http:
        await api.ListPools()
        await failure(api.GetPool(pool_id="missing"))
        base = f"http://{api.gateway.metrics_address}"
        text = await (await http.get(f"{base}/metrics")).text()
        assert [(await http.get(base + path)).status for path in ("/healthz", "/readyz")] == [200, 200]
    assert 'batchgate_calls_total{method="GetPool",status="NOT_FOUND"} 1.0' in text
    assert 'batchgate_call_duration_seconds_count{method="ListPools"} 1.0' in text
    assert 'batchgate_batch_requests_total{account="default",operation="GetPool",status="404"} 1.0' in text
