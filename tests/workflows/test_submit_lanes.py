"""How many adds a submit has under way, in front of a Batch that takes its time on the gateway's clock."""

import asyncio
import itertools
from contextlib import asynccontextmanager
from math import inf

import pytest

from batchgate.v1.workflow_service_pb2 import SubmitTasksRequest
from batchgate_emulator.pace import REQUEST_SECONDS, bulk_add_seconds
from tests.support.api import account_of, serve
from tests.support.clock import until
from tests.support.stub import refusal
from tests.support.workload import task
from tests.workflows.streams import adds, all_stored, submit


class PacedAdds:
    def __init__(self, api, stub, clock, throttle_above=inf, is_capped=False):
        self.api, self.stub, self.clock = api, stub, clock
        self.throttle_above, self.is_capped = throttle_above, is_capped
        self.beside = []  # For each add that was taken, how many were then under way.
        self.under_way = []  # Their paths.
        self.refused = self._held = self._free_at = 0
        stub.answer = self._answer

    async def _answer(self, seen):
        if seen.method == "GET":
            return {}
        if len(self.under_way) >= self.throttle_above:
            self.refused += 1
            await self._hold(REQUEST_SECONDS)
            return refusal(429, "TooManyRequests")(seen)
        self.under_way.append(seen.path)
        self.beside.append(len(self.under_way))
        begins = max(self._free_at if self.is_capped else 0, self.clock.elapsed)
        self._free_at = begins + bulk_add_seconds(len(seen.json["value"]))
        try:
            await self._hold(self._free_at - self.clock.elapsed)
        finally:
            self.under_way.remove(seen.path)
        return all_stored(seen)

    async def _hold(self, seconds):
        self._held += 1
        try:
            await self.clock.sleep(seconds)
        finally:
            self._held -= 1

    async def run(self, work, until_true=lambda: False):
        """Moves the clock to its next timer whenever Batch has every request that the gateway has sent."""
        running = asyncio.ensure_future(work)
        while not (running.done() or until_true()):
            await asyncio.sleep(0.001)
            await until(lambda: self._held == self._sent())
            if (deadline := self.clock.next_deadline()) is not None:
                self.clock.advance(min(1, max(0, deadline - self.clock.elapsed)))
        return running.result() if running.done() else running

    async def submit(self, count):
        done = await self.run(submit(self.api, [task(f"t{number}") for number in range(count)]))
        assert done.outcomes == ["CREATED"] * count

    def _sent(self):
        return self.api.metric("batchgate_budget_used", setting="max_requests_in_flight", account="default")


@pytest.fixture
def batch_of(no_task_left_behind, stub, clock):
    @asynccontextmanager
    async def start(**traits):
        async with serve(stub, clock) as api:
            yield PacedAdds(api, stub, clock, **traits)

    return start


def endless(job_id):
    for first in itertools.count(step=500):
        yield SubmitTasksRequest(job_id=job_id, tasks=[task(f"t{first + each}") for each in range(500)])


async def read_all(call):
    async for _ in call:
        pass


@pytest.mark.parametrize(("budget", "lanes"), [(16, 16), (64, 62), (500, 90)])
async def test_lanes_grow_to_the_accounts_budget_and_stay_under_100(stub, clock, budget, lanes):
    stub.answer = lambda seen: {} if seen.method == "GET" else asyncio.Event().wait()
    async with serve({"default": account_of(stub, max_requests_in_flight=budget)}, clock) as api:
        call = api.SubmitTasks(endless("j"))
        await until(lambda: len(adds(stub)) == 8)
        for count in range(9, lanes + 1):
            clock.advance(0.011)
            await until(lambda count=count: len(adds(stub)) == count)
        clock.advance(0.5)
        await api.GetGatewayInfo()
        assert len(adds(stub)) == lanes
        call.cancel()


async def test_many_submits_together_stay_under_100(stub, clock):
    stub.answer = lambda seen: {} if seen.method == "GET" else asyncio.Event().wait()
    async with serve({"default": account_of(stub, max_requests_in_flight=500)}, clock) as api:
        calls = [api.SubmitTasks([SubmitTasksRequest(job_id=f"j{n}", tasks=[task()])]) for n in range(100)]
        await until(lambda: len(stub.requests) >= 100 + 90)
        await api.GetGatewayInfo()
        assert len(adds(stub)) == 90
        for call in calls:
            call.cancel()


async def test_throttling_beside_a_small_submit_does_not_slow_the_next(batch_of):
    async with batch_of(throttle_above=1) as batch:
        await batch.submit(200)
        assert batch.refused
        batch.throttle_above = inf
        await batch.submit(10_000)
        assert max(batch.beside) > 30


async def test_a_submit_finds_the_limit_of_a_batch_that_throttles(batch_of):
    async with batch_of(throttle_above=16) as batch:
        await batch.submit(30_000)
        assert 0 < batch.refused < 0.08 * len(adds(batch.stub))
        assert max(batch.beside[-100:]) >= 12


async def test_the_next_submit_knows_that_limit(batch_of):
    async with batch_of(throttle_above=12) as batch:
        await batch.submit(5_000)
        assert batch.refused
        batch.refused = 0
        await batch.submit(2_000)
        assert batch.refused <= 1


async def test_lanes_come_back_soon_after_heavy_throttling_has_ended(batch_of):
    async with batch_of(throttle_above=1) as batch:
        await batch.submit(2_000)
        batch.throttle_above = inf
        await batch.submit(6_000)
        assert max(batch.beside) >= 8


async def test_lanes_shrink_where_more_only_make_batch_slower(batch_of):
    async with batch_of(is_capped=True) as batch:
        await batch.submit(15_000)
        assert max(batch.beside) > 30
        assert max(batch.beside[-40:]) <= 16


async def test_two_submits_come_to_share_the_lanes_equally(batch_of):
    async with batch_of() as batch:
        calls = [batch.api.SubmitTasks(endless("first"))]
        first = await batch.run(read_all(calls[0]), lambda: len(batch.under_way) == 62)
        calls.append(batch.api.SubmitTasks(endless("second")))
        async with asyncio.timeout(20):
            second = await batch.run(
                read_all(calls[1]), lambda: batch.under_way.count("/jobs/second/addtaskcollection") >= 31
            )
        assert max(batch.beside) <= 63
        for call in calls:
            call.cancel()
        await asyncio.gather(first, second, return_exceptions=True)
