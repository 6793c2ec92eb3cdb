"""A poll that nobody waits for is cancelled, but not under a caller who comes straight back."""

import asyncio

import pytest

from tests.support.clock import until
from tests.support.watcher import Watcher
from tests.support.workload import ready_job, task

TASKS = "/jobs/j/tasks"


@pytest.fixture
async def slow_list(rig, api, emulator):
    """A watch has begun the job's first list, and left. Setting the event lets Batch answer."""
    await ready_job(api, emulator)
    await api.CreateTask(job_id="j", task=task())
    answered = asyncio.Event()

    async def hold(seen):
        if seen.path == TASKS:
            await answered.wait()

    rig.proxy.before = hold
    call = rig.plain_api.WatchTaskStatistics(job_id="j")
    await until(lambda: rig.proxy.full_lists(TASKS))
    call.cancel()
    await rig.until_closed()
    return answered


async def test_a_poll_is_cancelled_soon_after_its_last_watcher_leaves(rig, slow_list):
    rig.clock.advance(2)
    await until(lambda: rig.proxy.requests[-1].raw.transport is None)
    slow_list.set()
    await rig.tick(3)
    assert rig.proxy.requests[-1].path == TASKS


async def test_a_caller_who_comes_straight_back_does_not_start_the_list_again(rig, slow_list):
    rig.clock.advance(1)
    watcher = Watcher(rig.plain_api.WatchTaskStatistics(job_id="j"))
    await until(lambda: rig.open_streams)
    rig.clock.advance(30)
    slow_list.set()
    await rig.tick(3)
    await watcher.checkpoint()
    assert (list(watcher.samples), rig.proxy.full_lists(TASKS)) == (["t"], 1)
