"""A full gateway is reported and waited out. A call that could never fit ends with the error."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest
from grpc import StatusCode

import batchgate
from tests.support.api import serve
from tests.support.clock import until
from tests.support.workload import job, pool, task

SOON = {"poll_interval": 0.01}


@pytest.fixture
def _short_retry(monkeypatch):
    monkeypatch.setattr("batchgate_server.rpc.errors._RETRY_WHEN_FULL", 0.01)


@asynccontextmanager
async def gateway(emulator, task_counts, **limits):
    """Jobs "j0", "j1" and so on, with that many queued tasks."""
    async with (
        serve(emulator, min_poll_interval=0.01, **limits) as api,
        batchgate.connect(str(api.gateway.address)) as client,
    ):
        await api.CreatePool(pool=pool(nodes=0))
        for number, count in enumerate(task_counts):
            await api.CreateJob(job=job(f"j{number}"))
            for each in range(count):
                await api.CreateTask(job_id=f"j{number}", task=task(f"t{each}"))
        yield api, client


def wait_for(*job_ids, **fields):
    return lambda client, **more: client.wait(*job_ids, **fields, **more)


def watch_of(job_id, task_ids=()):
    return lambda client, **more: anext(client.watch_tasks(job_id, task_ids, **more))


def watch_of_load(client, **more):
    return anext(client.watch_pools(include_load=True, **more))


def tail_of(job_id, task_id, file_path="stdout.txt"):
    return lambda client, **more: anext(client.tail(job_id, task_id, file_path, **more))


def ids(count):
    return [f"t{each}" for each in range(count)]


async def refusal(client, call):
    with pytest.raises(batchgate.Error) as caught:
        await asyncio.wait_for(call(client, **SOON), 10)
    assert caught.value.status is StatusCode.RESOURCE_EXHAUSTED
    assert caught.value.retry_after is None
    return caught.value


@pytest.mark.parametrize(
    ("task_counts", "setting", "limit", "call", "cause"),
    [
        ([4], "max_watched_tasks", 3, wait_for("j0"), "Job j0 has 4 tasks"),
        ([4], "max_watched_tasks", 3, watch_of("j0"), "Job j0 has 4 tasks"),
        ([9], "max_watched_tasks", 3, wait_for("j0", task_ids=ids(9)), "Job j0 has 9 tasks"),
        ([2, 2], "max_watched_tasks", 3, wait_for("j0", "j1"), "jobs have at least 4 tasks"),
        ([1] * 3, "max_watched_collections", 4, wait_for("j0", "j1", "j2"), "needs 4 collections"),
        ([], "max_watched_collections", 2, watch_of_load, "needs 3 collections"),
        ([0], "max_request_memory", 2**20, watch_of("j0", ids(2000)), "2,000 ids"),
        ([0], "max_request_memory", 2**20, wait_for("j0", task_ids=ids(2000)), "2,016 ids"),
    ],
)
async def test_a_call_that_could_never_fit_ends_with_the_cause(
    emulator, task_counts, setting, limit, call, cause
):
    async with gateway(emulator, task_counts, **{setting: limit}) as (_, client):
        error = await refusal(client, call)
    assert (error.reason, error.metadata) == ("LIMIT_REACHED", {"setting": setting, "permanent": "true"})
    assert cause in error.message
    assert f"{setting} is {limit}" in error.message


@pytest.mark.parametrize("call", [watch_of("j", ids(300)), tail_of("j", "t", "x" * 1024)])
async def test_too_large_a_request_ends_a_watch_or_a_tail(emulator, call):
    async with gateway(emulator, [], max_request_bytes=1024) as (_, client):
        assert (await refusal(client, call)).reason is None


@pytest.mark.usefixtures("_short_retry")
@pytest.mark.parametrize(
    ("setting", "limit", "call"),
    [
        ("max_streams", 1, watch_of("j1")),
        ("max_streams", 1, wait_for("j1")),
        ("max_streams", 1, tail_of("j1", "t0")),
        ("max_watched_tasks", 3, watch_of("j1")),
        ("max_watched_tasks", 3, wait_for("j1")),
        ("max_watched_collections", 2, wait_for("j1")),
    ],
)
async def test_a_full_gateway_is_reported_and_waited_out(emulator, setting, limit, call):
    troubles = []
    async with gateway(emulator, [2, 2], **{setting: limit}) as (api, client):
        for each in ids(2):
            await api.TerminateTask(job_id="j1", task_id=each)
        other = api.WatchTaskStatistics(job_id="j0")
        await other.read()
        waiting = asyncio.ensure_future(call(client, on_trouble=troubles.append, **SOON))
        await until(lambda: troubles or waiting.done())
        other.cancel()
        (ending,) = await asyncio.gather(waiting, return_exceptions=True)
    assert not isinstance(ending, Exception) or ending.progress.total.failed == 2
    assert [(each.reason, setting in each.message) for each in troubles] == [("LIMIT_REACHED", True)]


async def test_a_job_that_is_too_large_is_so_only_for_those_who_ask_for_all_of_it(emulator):
    async with (
        gateway(emulator, [4], max_watched_tasks=3) as (api, client),
        aclosing(client.watch_tasks("j0", ["t0"], **SOON)) as few,
    ):
        await anext(few)
        for _ in range(2):
            assert "Job j0 has 4 tasks" in (await refusal(client, wait_for("j0"))).message
        bystander = await api.WatchTaskStatistics(job_id="j0", task_ids=["t1"], timeout=20).read()
    assert [each.id for each in bystander.updated] == ["t1"]
