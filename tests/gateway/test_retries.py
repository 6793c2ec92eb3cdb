"""Retries, throttling and the request budget."""

import asyncio
import socket

import pytest
from grpc import StatusCode

from batchgate_server.batch.budget import Budget
from batchgate_server.batch.errors import ThrottledError
from batchgate_server.fairness import GATEWAY
from tests.support.api import account_of, failure, serve
from tests.support.clock import until
from tests.support.stub import drop_connection, refusal
from tests.support.workload import job, task

TOO_MANY = refusal(429, "TooManyRequests")


async def test_a_read_is_tried_again_until_it_works(stub, stub_api):
    stub.answer_in_turn(
        refusal(500, "InternalError"), drop_connection, refusal(503, "ServerBusy"), {"id": "p"}
    )
    assert (await stub_api.GetPool(pool_id="p")).pool.id == "p"
    assert len(stub.requests) == 4


@pytest.mark.parametrize("answer", [TOO_MANY, refusal(503, "ServerBusy")])
async def test_a_write_that_was_turned_away_is_sent_again(stub, stub_api, answer):
    stub.answer_in_turn(answer, {})
    await stub_api.CreateJob(job=job())
    assert stub.requests[0].body == stub.requests[1].body


@pytest.mark.parametrize(
    ("rpc", "request_"),
    [
        ("CreateTask", {"job_id": "j", "task": task()}),
        ("DeleteJob", {"job_id": "j"}),
        ("ReplaceTask", {"job_id": "j", "task_id": "t", "task": {}}),
        ("UpdateJob", {"job_id": "j", "job": {"priority": 1}}),
    ],
)
async def test_a_write_whose_reply_is_lost_is_never_sent_again(stub, stub_api, rpc, request_):
    await stub_api.ListPools()  # aiohttp resends on a connection that it has used before.
    stub.answer = drop_connection
    error = await failure(getattr(stub_api, rpc)(**request_))
    assert (error.code, error.metadata["applied"], len(stub.requests)) == (StatusCode.UNKNOWN, "unknown", 2)


async def test_a_write_with_no_connection_is_known_not_to_be_applied(stub, clock):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        stub.url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        async with serve(stub, clock) as api, clock.skipping_waits():
            error = await failure(api.CreateJob(job=job()))
    assert (error.code, error.reason, error.metadata) == (
        StatusCode.UNAVAILABLE,
        "NO_CONNECTION",
        {"applied": "no"},
    )


@pytest.mark.parametrize(("headers", "shortest", "longest"), [({"retry-after": "7"}, 7, 7), ({}, 0.25, 0.5)])
async def test_three_429s_among_200_callers_make_one_cool_down(stub, clock, headers, shortest, longest):
    release, sent_at = asyncio.Event(), []

    async def answer(seen):
        sent_at.append(clock.elapsed)
        if len(sent_at) <= 3:
            await until(lambda: len(sent_at) == 64)
            return refusal(429, "TooManyRequests", headers=headers)(seen)
        await release.wait()
        return {}

    stub.answer = answer
    async with serve(stub, clock) as api:
        calls = asyncio.gather(*(api.GetJob(job_id=f"j{n}", timeout=30) for n in range(200)))
        labels = {"account": "default", "operation": "GetJob"}
        await until(lambda: api.metric("batchgate_batch_requests_total", status="429", **labels) == 3)
        release.set()
        await until(lambda: api.metric("batchgate_batch_requests_total", status="200", **labels) == 61)
        assert len(sent_at) == 64
        async with clock.skipping_waits(longest=10):
            await calls
    (resumed,) = set(sent_at[64:])
    assert (len(sent_at), shortest <= resumed <= longest) == (203, True)


async def test_a_cool_down_past_the_deadline_fails_at_once_with_retry_info(stub, stub_api):
    stub.answer = refusal(429, "TooManyRequests", headers={"retry-after": "200"})
    first = await failure(stub_api.CreateJob(job=job(), timeout=20))
    second = await failure(stub_api.ListPools(timeout=20))
    assert (first.code, first.reason, first.retry_after) == (
        StatusCode.RESOURCE_EXHAUSTED,
        "TooManyRequests",
        200,
    )
    assert (second.code, second.reason, second.retry_after) == (
        StatusCode.RESOURCE_EXHAUSTED,
        "THROTTLED",
        200,
    )
    assert len(stub.requests) == 1


async def test_after_throttling_polls_yield_to_calls(clock):
    budget, order = Budget(clock, 4), []

    async def request(name):
        await budget.acquire(GATEWAY, 100, is_poll=name == "poll")
        order.append(name)
        await asyncio.sleep(0)
        budget.release(GATEWAY, is_poll=name == "poll")

    budget.throttled(0, 1)
    async with clock.skipping_waits():
        await asyncio.gather(*map(request, ["poll", "poll", "call", "call", "call"]))
    assert order == ["call", "call", "call", "poll", "poll"]


async def test_a_configured_rate_spaces_requests(stub, clock):
    sent_at = []
    stub.answer = lambda _: sent_at.append(clock.elapsed) or {}
    async with (
        serve({"a": account_of(stub, max_requests_per_second=4)}, clock) as api,
        clock.skipping_waits(1),
    ):
        for _ in range(4):
            await api.ListPools()
    assert sent_at == [0, 0.25, 0.5, 0.75]


async def test_cancelling_a_call_cancels_its_request_and_frees_its_place(stub, clock):
    stub.answer_in_turn(lambda _: asyncio.Event().wait(), {})
    async with serve({"a": account_of(stub, max_requests_in_flight=1)}, clock) as api:
        call = api.ListPools()
        await until(lambda: stub.requests)
        call.cancel()
        await until(lambda: stub.requests[0].raw.transport is None)
        assert not (await api.ListPools()).pools


async def test_under_a_rate_limit_polls_and_calls_take_turns(clock):
    budget, order = Budget(clock, 4, max_per_second=1), []

    async def request(name):
        await budget.acquire(GATEWAY, 100, is_poll=name == "poll")
        order.append(name)
        budget.release(GATEWAY, is_poll=name == "poll")

    async with clock.skipping_waits():
        await asyncio.gather(*map(request, ["poll"] * 3 + ["call"] * 3))
    assert order == ["poll", "call"] * 3


async def test_a_queued_call_fails_as_soon_as_a_cool_down_outlasts_it(clock):
    budget = Budget(clock, 1)
    await budget.acquire(GATEWAY, 3, is_poll=False)
    queued = asyncio.create_task(budget.acquire(GATEWAY, 3, is_poll=False))
    await asyncio.sleep(0)
    budget.throttled(0, 60)
    with pytest.raises(ThrottledError):
        await queued


async def test_a_write_whose_handshake_never_ends_was_not_applied(stub, clock):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        stub.url = f"https://127.0.0.1:{silent.getsockname()[1]}"
        async with serve(stub, clock, default_deadline=0.2) as api:
            error = await failure(api.DeleteJob(job_id="j"))
    assert (error.code, error.reason, error.metadata) == (
        StatusCode.UNAVAILABLE,
        "TIMED_OUT",
        {"applied": "no"},
    )


async def test_a_deadline_that_is_up_is_not_taken_for_throttling(clock):
    budget = Budget(clock, 1)
    await budget.acquire(GATEWAY, clock.monotonic(), is_poll=False)
    with pytest.raises(ThrottledError):
        async with clock.skipping_waits():
            await budget.acquire(GATEWAY, clock.monotonic() + 1, is_poll=False)
