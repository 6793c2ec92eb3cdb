"""A list fetches one page ahead."""

import asyncio

import grpc
import pytest

import batchgate
from tests.support.clock import until
from tests.support.stub import refusal


def page(number):
    return {"value": [{"id": f"p{number}"}], "odata.nextLink": f"https://batch/pools?$skiptoken={number + 1}"}


@pytest.fixture
async def client(stub_api):
    async with batchgate.connect(str(stub_api.gateway.address)) as connected:
        yield connected


async def test_the_next_page_is_on_its_way_while_this_one_is_read_and_leaving_cancels_it(client, stub):
    cancelled = asyncio.Event()

    async def never(_):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    stub.answer_in_turn(page(0), never)
    async for pool in client.list_pools():
        await until(lambda: len(stub.requests) == 2)
        assert pool.id == "p0"
        break
    await cancelled.wait()
    assert [each.query.get("$skiptoken") for each in stub.requests] == [None, "1"]


async def test_a_failure_ahead_comes_after_the_items_before_it(client, stub, stub_api):
    stub.answer_in_turn(page(0), page(1), refusal(404, "PoolNotFound"))
    pools = client.list_pools()
    assert (await anext(pools)).id == "p0"
    assert (await anext(pools)).id == "p1"
    await until(lambda: stub_api.metric("batchgate_calls_total", method="ListPools", status="NOT_FOUND"))
    with pytest.raises(batchgate.Error, match="NOT_FOUND"):
        await anext(pools)


async def test_reading_on_after_the_connection_has_closed_is_an_error_and_cancels_nobody(stub_api, stub):
    stub.answer_in_turn(page(0), lambda _: asyncio.Event().wait())
    async with batchgate.connect(str(stub_api.gateway.address)) as client:
        await anext(pools := client.list_pools())
        await until(lambda: len(stub.requests) == 2)
    with pytest.raises(grpc.aio.UsageError, match="closed"):
        await anext(pools)
