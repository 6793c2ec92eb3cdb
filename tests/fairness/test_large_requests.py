"""A caller's large requests begin one at a time, with turns of the event loop between them."""

import asyncio
import math
from itertools import pairwise

import pytest
from grpc import StatusCode
from structlog.testing import capture_logs

from batchgate_server.batch.routes import Route
from batchgate_server.fairness import Limits, Party, large_requests
from batchgate_server.fairness.arrivals import Arrivals
from batchgate_server.fairness.large_requests import LargeRequests
from tests.fairness.neighbours import MIB, neighbours
from tests.support.api import failure
from tests.support.clock import until
from tests.support.workload import task

BUSY = Party("busy")


def add(caller, size, **options):
    return caller.CreateTaskCollection(job_id="j", tasks=[task("t", "x" * size)], **options)


async def go_on(_party):
    """No calls are waiting to be taken in."""


@pytest.fixture
async def turns(monkeypatch):
    """Grows by one in each turn of the loop. No pause is cut short by the real time."""
    monkeypatch.setattr(large_requests, "_LONGEST_PAUSE_PER_MIB", math.inf)
    passed = []

    async def count():
        while True:
            passed.append(None)
            await asyncio.sleep(0)

    counter = asyncio.create_task(count())
    yield passed
    counter.cancel()


async def test_large_requests_that_come_together_are_spread_out(stub, clock, turns, monkeypatch):
    built_in, build = [], Route.build
    monkeypatch.setattr(Route, "build", lambda *arguments: built_in.append(len(turns)) or build(*arguments))
    stub.answer = {"value": []}
    async with neighbours(stub, clock) as (greedy, _):
        await asyncio.gather(*(add(greedy, 70_000) for _ in range(20)))
    assert len(built_in) == 20
    assert min(later - earlier for earlier, later in pairwise(built_in)) >= 8


async def test_a_pause_holds_only_its_callers_large_requests_and_they_keep_their_deadline(
    stub, clock, monkeypatch
):
    monkeypatch.setattr(large_requests, "_pause", lambda lock, *_: never_released.append(lock))
    never_released, stub.answer = [], {"value": []}
    async with neighbours(stub, clock, default_deadline=1) as (greedy, quiet):
        await add(greedy, 70_000)
        await add(greedy, 100)
        await add(quiet, 70_000)
        with capture_logs() as lines:
            failed = await failure(add(greedy, 70_000))
    assert (failed.code, failed.reason) == (StatusCode.RESOURCE_EXHAUSTED, "THROTTLED")
    assert failed.metadata["applied"] == "no"
    assert len(stub.requests) == 3
    assert [(line["account"], line["target"]) for line in lines if "target" in line] == [
        ("default", {"job_id": "j"})
    ]


async def test_a_busy_callers_large_request_waits_until_its_new_calls_are_in(stub, clock, monkeypatch):
    pauses, lull = [], asyncio.Event()
    monkeypatch.setattr(Limits, "is_busy", lambda *_: True)
    # The first pause is the call's admission.
    monkeypatch.setattr(
        Arrivals,
        "give_way",
        lambda _, party: pauses.append(party) or (lull.wait() if pauses[1:] else go_on(party)),
    )
    stub.answer = {"value": []}
    async with neighbours(stub, clock) as (greedy, _):
        call = add(greedy, 70_000)
        await until(lambda: len(pauses) == 2)
        assert not stub.requests
        lull.set()
        await call
    assert len(stub.requests) == 1


async def test_a_loop_that_is_busy_with_other_work_shortens_the_pause(turns, monkeypatch):
    monkeypatch.setattr(large_requests, "_LONGEST_PAUSE_PER_MIB", 0)
    requests = LargeRequests(go_on)
    await requests.wait_turn(BUSY, MIB)
    before = len(turns)
    await requests.wait_turn(BUSY, MIB)
    assert 1 <= len(turns) - before < 8


async def test_a_call_that_leaves_holds_up_no_other():
    requests = LargeRequests(go_on)
    first, leaving, last = (asyncio.create_task(requests.wait_turn(BUSY, MIB)) for _ in range(3))
    await first
    leaving.cancel()
    await asyncio.wait_for(last, 10)
    assert leaving.cancelled()
