"""A poll that is late says so, one that never ends is stopped, and a long one delays no small watch."""

import asyncio
import re

import pytest
from grpc import StatusCode

from batchgate_server.watch.sources import diff, pools
from tests.support.api import failure
from tests.support.clock import until
from tests.support.stub import refusal
from tests.support.watcher import Watcher
from tests.support.workload import job, ready_job, task
from tests.workflows.streams import submit

TASKS = "/jobs/j/tasks"
UP_TO_THE_LIMIT = (3, 4)  # Pages. A scan asks for the next one while it reads one.


@pytest.fixture(autouse=True)
async def _job(api, emulator):
    await ready_job(api, emulator)
    for name in "abc":
        await api.CreateTask(job_id="j", task=task(name))


class Gate:
    """Holds each request whose path matches, until it is let through."""

    def __init__(self, rig, path):
        self.waiting = asyncio.Queue()
        rig.proxy.before = lambda seen: self._hold() if re.fullmatch(path, seen.path) else None

    async def _hold(self):
        self.waiting.put_nowait(release := asyncio.Event())
        await release.wait()

    async def next(self):
        async with asyncio.timeout(20):
            return await self.waiting.get()


@pytest.mark.parametrize(
    ("method", "fields", "path"),
    [
        ("WatchTaskStatistics", {"job_id": "j"}, TASKS),
        ("WatchPoolStatistics", {"include_load": True}, "/jobs"),
    ],
)
async def test_a_hung_request_is_reported_until_the_next_checkpoint(rig, method, fields, path):
    gate = Gate(rig, path)
    watcher = Watcher(getattr(rig.plain_api, method)(**fields))
    release = await gate.next()
    rig.clock.advance(30)
    assert (await watcher.until("poll_failure")).poll_failure.reason == "POLL_LATE"
    rig.proxy.mend()
    release.set()
    assert not (await watcher.checkpoint()).HasField("poll_failure")


async def test_a_long_wait_for_the_budget_is_reported(rig):
    rig.proxy.before = refusal(429, "TooManyRequests", headers={"Retry-After": "50"})
    watcher = Watcher(rig.plain_api.WatchPoolStatistics())
    account = rig.api.gateway.accounts.find("default")
    await until(lambda: account.use().waiting)
    rig.clock.advance(30)
    assert (await watcher.until("poll_failure")).poll_failure.reason == "POLL_LATE"


async def test_a_long_list_that_keeps_getting_pages_is_not_late(rig, emulator):
    emulator.short_pages(1)
    gate = Gate(rig, TASKS)
    watcher = Watcher(rig.plain_api.WatchTaskStatistics(job_id="j"))
    for _ in range(3):
        release = await gate.next()
        rig.clock.advance(25)
        release.set()
    rig.proxy.mend()
    await watcher.checkpoint()
    assert not any(message.HasField("poll_failure") for message in watcher.history)


def endless(rig, path):
    def answer(seen):
        if seen.path != path:
            return None
        start = int(seen.query.get("$skiptoken", 0))
        items = [{"id": f"n{number}", "poolId": f"n{number}"} for number in range(start, start + 100)]
        return {"value": items, "odata.nextLink": f"{rig.proxy.url}{path}?$skiptoken={start + 100}"}

    rig.proxy.before = answer
    rig.proxy.requests.clear()
    return lambda: sum(seen.path == path for seen in rig.proxy.requests)


async def test_a_first_list_that_never_ends_is_refused_at_the_task_limit(rig):
    await rig.restart(max_watched_tasks=250)
    pages = endless(rig, TASKS)
    error = await failure(rig.plain_api.WatchTaskStatistics(job_id="j", timeout=10))
    assert (error.code, "max_watched_tasks" in error.message) == (StatusCode.RESOURCE_EXHAUSTED, True)
    assert pages() in UP_TO_THE_LIMIT
    assert rig.api.metric("batchgate_budget_used", setting="max_watched_tasks", account="") == 0


async def test_a_later_list_that_never_ends_fails_its_poll_at_the_task_limit(rig):
    await rig.restart(max_watched_tasks=250)
    tasks = await rig.watch("tasks")
    pages = endless(rig, TASKS)
    await rig.tick()
    assert (tasks.messages[-1].poll_failure.reason, pages() in UP_TO_THE_LIMIT) == ("LIMIT_REACHED", True)
    assert rig.api.metric("batchgate_budget_used", setting="max_watched_tasks", account="") == 3
    rig.proxy.mend()
    await rig.tick()
    assert (tasks.messages[-1].HasField("checkpoint"), sorted(tasks.samples)) == (True, list("abc"))


async def test_a_watched_job_may_still_outgrow_the_task_limit(rig, api):
    await rig.restart(max_watched_tasks=50)
    tasks = await rig.watch("tasks")
    await submit(api, [task(f"t{number}") for number in range(120)])
    await rig.tick()
    assert (tasks.messages[-1].HasField("checkpoint"), len(tasks.samples)) == (True, 123)


@pytest.mark.parametrize(
    ("collection", "path"),
    [("pools", "/pools"), ("pools", "/nodecounts"), ("jobs", "/jobs"), ("nodes", "/pools/p/nodes")],
)
async def test_any_other_list_that_never_ends_fails_its_poll(rig, monkeypatch, collection, path):
    for module in (diff, pools):
        monkeypatch.setattr(module, "MOST_LISTED", 250)
    pages = endless(rig, path)
    client = await rig.watch(collection)
    assert (client.messages[-1].poll_failure.reason, pages()) == ("BAD_REPLY", 3)


@pytest.mark.parametrize("others", [[], [f"slow{number}" for number in range(1000)]], ids=["all", "1000"])
async def test_a_watch_of_one_job_does_not_wait_for_a_poll_of_many(rig, api, others):
    await api.CreateJob(job=job("slow"))
    gate = Gate(rig, "/jobs/slow.*")
    many = rig.plain_api.WatchJobStatistics(job_ids=others)
    await gate.next()
    one = Watcher(rig.plain_api.WatchJobStatistics(job_ids=["j"]))
    await one.checkpoint()
    assert (list(one.samples), many.done()) == (["j"], False)


async def test_a_watch_of_one_task_does_not_wait_for_the_jobs_first_list(rig):
    gate = Gate(rig, TASKS)
    everything = rig.plain_api.WatchTaskStatistics(job_id="j")
    await gate.next()
    one = Watcher(rig.plain_api.WatchTaskStatistics(job_id="j", task_ids=["a"]))
    await one.checkpoint()
    assert (list(one.samples), everything.done()) == (["a"], False)


async def test_the_pollers_of_one_collection_count_once_and_the_same_ids_share_one(rig):
    await rig.restart(max_watched_collections=1)
    clients = [await rig.watch("jobs", *ids) for ids in ((), ("j", "k"), ("K", "J"), ("x",))]
    rig.proxy.requests.clear()
    await rig.tick()
    assert [list(each.samples) for each in clients] == [["j"], ["j"], ["j"], []]
    assert sum(seen.path == "/jobs/k" for seen in rig.proxy.requests) == 1
