"""The commands at a gateway's limits, as real processes."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.cli.test_commands import batchgate, lines_of, on_a_terminal
from tests.operation.test_faults import hang
from tests.support.api import serve
from tests.support.clock import until
from tests.support.workload import ready_job, task

NINE = lines_of(**{f"n{each}": "true" for each in range(9)})


@pytest.fixture
def gateway(emulator, monkeypatch):
    """Job "j" has two tasks that never end."""

    @asynccontextmanager
    async def start(**limits):
        async with serve(emulator, min_poll_interval=0.05, **limits) as api:
            await ready_job(api, emulator)
            for each in "ab":
                await api.CreateTask(job_id="j", task=task(each))
            monkeypatch.setenv("BATCHGATE_ADDRESS", str(api.gateway.address))
            yield api

    return start


async def test_a_wait_over_max_watched_tasks_ends_with_the_error(gateway):
    async with gateway(max_watched_tasks=1):
        results = await asyncio.gather(
            batchgate("wait j --timeout 10"), batchgate("submit j - --wait --timeout 10", input=NINE)
        )
    for result in results:
        (line,) = result.stderr.splitlines()
        assert result.returncode == 2
        assert line.startswith("Error: RESOURCE_EXHAUSTED: Job j has ")
        assert line.endswith("max_watched_tasks is 1.")


async def test_too_large_a_request_ends_tail_and_top_and_names_the_setting(gateway):
    async with gateway(max_request_bytes=1024), asyncio.timeout(20):
        pools = ",".join(f"pool-{each}" for each in range(200))
        results = await asyncio.gather(
            on_a_terminal(f"tail j a {'x' * 1024}"), on_a_terminal(f"top --pool {pools}")
        )
    assert [(code, "max_request_bytes" in screen) for code, screen in results] == [(2, True)] * 2


async def test_each_command_says_that_it_waits_for_a_full_gateway(stub, monkeypatch):
    stub.answer = hang
    async with serve(stub, max_calls=1, max_streams=1) as api:
        monkeypatch.setenv("BATCHGATE_ADDRESS", str(api.gateway.address))
        others = api.ListPools(), api.WatchJobStatistics()
        await until(lambda: len(stub.requests) >= 2)
        lines = "wait j", "tail j a", "top"
        results = await asyncio.gather(*(on_a_terminal(line, b"max_streams is 1") for line in lines))
        for call in others:
            call.cancel()
    assert [(code, "trying" in screen) for code, screen in results] == [(130, True)] * 3
