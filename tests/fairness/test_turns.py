"""Callers take turns at an account's requests, and at the gateway's counted limits."""

import asyncio

import pytest

from tests.fairness.neighbours import CALLERS, Turnstile, assert_limit, neighbours
from tests.operation.test_faults import hang
from tests.support.api import account_of, failure
from tests.support.clock import until
from tests.support.proxy import proxy_to
from tests.support.watcher import Watcher
from tests.support.workload import job, ready_job, task

CAP = "max_requests_in_flight"
told_apart = pytest.mark.parametrize("callers", [lambda: CALLERS, None], ids=["by name", "by connection"])


async def arrived(caller):
    """Once this is answered, the caller's earlier calls have reached the gateway."""
    for _ in range(3):
        await caller.GetGatewayInfo()


@told_apart
async def test_a_quiet_caller_does_not_wait_behind_a_busy_ones_queue(stub, clock, callers):
    stub.answer = turnstile = Turnstile()
    async with neighbours({"a": account_of(stub, **{CAP: 2})}, clock, callers) as (greedy, quiet):
        calls = [greedy.GetPool(pool_id="greedy") for _ in range(50)]
        await arrived(greedy)
        calls.append(quiet.GetPool(pool_id="quiet"))
        await arrived(quiet)
        turnstile.let_through(len(calls))
        await asyncio.gather(*calls)
    assert [seen.path for seen in stub.requests].index("/pools/quiet") <= 3


async def test_a_caller_alone_gets_every_place(stub, clock):
    stub.answer = hang
    async with neighbours(stub, clock) as (greedy, _):
        calls = [greedy.ListPools() for _ in range(70)]
        await until(lambda: greedy.budget("waiting", CAP, "default", caller="greedy") == len(calls) - 64)
        assert greedy.budget("held", CAP, "default", caller="greedy") == 64


@told_apart
async def test_slow_requests_leave_a_place_for_a_neighbour_until_it_has_gone(stub, clock, callers):
    stub.answer = lambda seen: hang(seen) if seen.path == "/pools" else {}
    async with neighbours(stub, clock, callers) as (greedy, quiet):
        await quiet.ListJobs()
        calls = [greedy.ListPools(timeout=1000) for _ in range(70)]
        await arrived(greedy)
        await quiet.ListJobs(timeout=10)
        assert quiet.budget("used", CAP, "default") == 56
        calls.append(greedy.ListPools(timeout=1000))
        await arrived(greedy)
        clock.advance(61)
        calls.append(greedy.ListPools(timeout=1000))
        await until(lambda: quiet.budget("used", CAP, "default") == 64)


async def test_a_quiet_callers_poll_does_not_wait_behind_a_busy_ones_polls(stub, clock):
    stub.answer = lambda seen: hang(seen) if seen.path.startswith("/jobs/") else {}
    async with neighbours(stub, clock) as (greedy, quiet):
        await quiet.ListJobs()
        streams = [greedy.WatchTaskStatistics(job_id=f"j{index}") for index in range(100)]
        await until(
            lambda: greedy.metric("batchgate_open_streams", method="WatchTaskStatistics") == len(streams)
        )
        await Watcher(quiet.WatchPoolStatistics()).checkpoint()


async def test_one_connection_cannot_take_all_calls(stub, clock):
    stub.answer = hang
    async with neighbours(stub, clock, None, max_calls=20) as (greedy, quiet):
        calls = [greedy.ListPools() for _ in range(15)]
        await until(lambda: len(stub.requests) == len(calls))
        refusal = await failure(greedy.ListPools(timeout=5))
        assert_limit(refusal, "max_calls")
        assert "share" in refusal.message
        assert quiet.metric("batchgate_budget_refusals_total", setting="max_calls", caller="(anonymous)") == 1
        await quiet.GetGatewayInfo()


@told_apart
async def test_one_callers_waits_cannot_take_all_watched_collections(api, emulator, clock, callers):
    await ready_job(api, emulator)
    for index in range(19):
        await api.CreateJob(job=job(f"j{index}"))
    async with neighbours(emulator, clock, callers, max_watched_collections=20) as (greedy, quiet):
        first = greedy.WaitForTasks(jobs=[{"job_id": f"j{index}"} for index in range(10)])
        await first.read()
        second = greedy.WaitForTasks(jobs=[{"job_id": f"j{index}"} for index in range(10, 19)], timeout=10)
        assert_limit(await failure(second), "max_watched_collections")
        await Watcher(quiet.WatchTaskStatistics(job_id="j")).checkpoint()
        assert not first.done()


async def test_one_caller_cannot_take_all_watched_tasks(api, emulator, clock):
    for job_id, count in (("large", 8), ("small", 2)):
        await api.CreateJob(job=job(job_id))
        await api.CreateTaskCollection(job_id=job_id, tasks=[task(f"t{index}") for index in range(count)])
    async with neighbours(emulator, clock, max_watched_tasks=10) as (greedy, quiet):
        await (large := Watcher(greedy.WatchTaskStatistics(job_id="large"))).checkpoint()
        assert_limit(
            await failure(greedy.WatchTaskStatistics(job_id="small", timeout=10)), "max_watched_tasks"
        )
        async with clock.skipping_waits():
            await Watcher(quiet.WatchTaskStatistics(job_id="small")).checkpoint()
        assert not large.call.done()


async def test_one_caller_cannot_take_all_pollers_of_named_jobs(api, emulator, clock):
    await api.CreateJob(job=job())
    async with proxy_to(emulator) as proxy, neighbours(proxy, clock) as (greedy, quiet):
        proxy.before = lambda seen: hang(seen) if "hung" in seen.path else None
        calls = [greedy.WatchJobStatistics(job_ids=[f"idle{index}"]) for index in range(64)]
        await arrived(greedy)
        calls.append(greedy.WatchJobStatistics(job_ids=[f"hung{index}" for index in range(9)]))
        await arrived(greedy)
        await (watcher := Watcher(quiet.WatchJobStatistics(job_ids=["j"]))).checkpoint()
        assert list(watcher.samples) == ["j"]
        assert not any(call.done() for call in calls)
