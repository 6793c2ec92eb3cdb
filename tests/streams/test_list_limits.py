"""The lists that mend a poll are spaced by their size, however often Batch's counts call for one."""

import itertools

import pytest

from batchgate_server.watch.sources import sweep
from batchgate_server.watch.sources import tasks as task_source
from tests.streams.history import TICK
from tests.support.workload import ready_job, task

TASKS = "/jobs/j/tasks"


@pytest.fixture(autouse=True)
async def _large_job(api, emulator, monkeypatch):
    """A list of its tasks is allowed once in three ticks."""
    for module in (sweep, task_source):
        monkeypatch.setattr(module, "TASKS_PER_SECOND", 2)
    await ready_job(api, emulator)
    for number in range(2 * (3 * TICK - 1)):
        await api.CreateTask(job_id="j", task=task(f"t{number}", "sleep infinity"))


async def lists_in_each_tick(rig, ticks, count):
    lists = []
    for _ in range(ticks):
        rig.proxy.requests.clear()
        await rig.tick()
        lists.append(count())
    return lists


async def test_a_total_that_keeps_changing_costs_lists_of_ids_at_a_limited_rate(rig):
    excess = itertools.count(1)

    def edit(_seen, body):
        if "taskCounts" in body:
            body["taskCounts"]["running"] += next(excess)

    await rig.watch("tasks")
    rig.proxy.edit = edit
    assert await lists_in_each_tick(rig, 6, lambda: rig.proxy.full_lists(TASKS)) == [0, 0, 1, 0, 0, 1]


async def test_a_completion_that_no_list_shows_costs_longer_lists_at_a_limited_rate(rig):
    def edit(_seen, body):
        if counts := body.get("taskCounts"):
            counts.update(active=counts["active"] - 1, completed=1)

    await rig.watch("tasks")
    rig.proxy.edit = edit
    lists = await lists_in_each_tick(rig, 6, lambda: sum(seen.path == TASKS for seen in rig.proxy.requests))
    assert lists == [1, 2, 1, 1, 2, 1]


async def test_one_new_task_that_shows_late_does_not_wait_for_a_full_list(rig, api):
    rig.proxy.date_ahead = 300
    tasks = await rig.watch("tasks")
    await api.CreateTask(job_id="j", task=task("new"))
    await rig.tick(2)
    assert ("new" in tasks.samples, rig.proxy.full_lists(TASKS)) == (True, 1)
