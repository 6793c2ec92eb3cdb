"""The garbage collector runs seldom, so a call that has ended must free its request without it."""

import asyncio
import gc
from types import FrameType

import pytest

from batchgate.v1.workflow_service_pb2 import SubmitTasksRequest
from batchgate_server.batch.http import Request
from batchgate_server.rpc.calls import Call
from tests.support.api import failure
from tests.support.clock import until
from tests.support.stub import drop_connection, plain, refusal
from tests.support.workload import task

BIG = 100_000


@pytest.fixture
def in_cycles():
    """Gives the parts of requests that only a collection would free."""

    def collect():
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        frames = [each for each in gc.garbage if type(each) is FrameType]
        ours = [each for each in frames if "batchgate_server" in each.f_code.co_filename]
        return [type(each) for each in gc.garbage if type(each) in (Call, Request)] + [
            (frame.f_code.co_name, name)
            for frame in ours
            for name, value in frame.f_locals.items()
            if isinstance(value, bytes) and len(value) > BIG
        ]

    gc.collect()
    gc.disable()
    yield collect
    gc.set_debug(0)
    gc.garbage.clear()
    gc.enable()


def create(api, **fields):
    return api.CreateTask(**{"job_id": "j", "task": task("t", "x" * BIG), **fields})


@pytest.mark.parametrize(
    "answer",
    [refusal(404, "JobNotFound"), refusal(429, "TooManyRequests"), plain(body=b"<html>"), drop_connection],
    ids=["refused", "throttled", "garbled", "lost"],
)
async def test_a_failed_write_leaves_no_request_in_a_cycle(stub_api, stub, in_cycles, answer):
    stub.answer = answer
    await failure(create(stub_api))
    await failure(create(stub_api, job_id=""))
    await stub_api.GetGatewayInfo()
    assert in_cycles() == []


async def test_a_cancelled_write_leaves_no_request_in_a_cycle(stub_api, stub, in_cycles):
    stub.answer = lambda _: asyncio.Event().wait()
    call = create(stub_api)
    await until(lambda: stub.requests)
    call.cancel()
    await until(lambda: stub_api.metric("batchgate_calls_total", method="CreateTask", status="CANCELLED"))
    await stub_api.GetGatewayInfo()
    assert in_cycles() == []


async def test_a_write_that_times_out_leaves_no_request_in_a_cycle(stub_api, stub, in_cycles):
    stub.answer = lambda _: asyncio.Event().wait()
    await failure(create(stub_api, timeout=0.2))
    await stub_api.GetGatewayInfo()
    assert in_cycles() == []


async def test_a_failed_submit_leaves_no_request_in_a_cycle(stub_api, stub, in_cycles):
    stub.answer = refusal(404, "JobNotFound")
    tasks = [task(f"t{number}", "x" * BIG) for number in range(30)]
    await failure(stub_api.SubmitTasks([SubmitTasksRequest(job_id="j", tasks=tasks)]))
    await stub_api.GetGatewayInfo()
    assert in_cycles() == []
