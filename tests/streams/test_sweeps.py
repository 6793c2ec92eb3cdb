"""A list of a whole job runs beside the polls, which go on showing changes."""

import asyncio

import pytest

from batchgate.v1.task_pb2 import TASK_STATE_ACTIVE, TASK_STATE_COMPLETED
from batchgate_server.watch.hub import LINGER
from tests.streams.history import TICK
from tests.support.clock import until
from tests.support.proxy import REFUSAL
from tests.support.workload import job, ready_job, task
from tests.workflows.streams import submit

TASKS = "/jobs/j/tasks"


@pytest.fixture(autouse=True)
async def _job(api, emulator):
    """Task "a" ended long ago, "b" runs, and "c" and "d" wait."""
    await ready_job(api, emulator)
    for name in "abcd":
        await api.CreateTask(job_id="j", task=task(name, "sleep 1" if name == "a" else "sleep infinity"))
    emulator.advance(601)


def is_sweep(seen):
    return seen.path == TASKS and "$filter" not in seen.query


class HeldSweep:
    """Batch reads the next list of the whole job at once, and sends it when told to."""

    def __init__(self, rig):
        self._rig, self._released, self.request = rig, asyncio.Event(), None

    async def start(self, ticks=1):
        """In the last of these ticks."""
        rig = self._rig
        await rig.tick(ticks - 1)
        rig.proxy.before = lambda seen: self._hold(seen) if is_sweep(seen) else None
        ticking = asyncio.create_task(rig.tick())
        await until(lambda: self.request)
        rig.clock.advance(1)
        await ticking
        return self

    @property
    def is_running(self):
        return any("_Sweep" in each.get_coro().__qualname__ for each in asyncio.all_tasks())

    async def finish(self, reply=None):
        self._reply = reply or self._reply
        self._released.set()
        await until(lambda: not self.is_running)

    async def _hold(self, seen):
        self._rig.proxy.mend()
        self._reply, self.request = await self._rig.proxy.forward(seen), seen
        await self._released.wait()
        return self._reply


@pytest.fixture
async def full_list(rig):
    """A watcher, and the full list that has begun beside it."""
    await rig.restart(full_list_interval=3 * TICK - 1)
    tasks = await rig.watch("tasks")
    return tasks, await HeldSweep(rig).start(3)


async def test_changes_show_during_a_full_list_which_then_takes_none_back(rig, api, full_list):
    tasks, sweep = full_list
    await api.TerminateTask(job_id="j", task_id="d")
    await api.CreateTask(job_id="j", task=task("e"))
    await rig.tick()
    assert (tasks.samples["d"].state, "e" in tasks.samples) == (TASK_STATE_COMPLETED, True)
    assert (tasks.messages[-1].HasField("checkpoint"), sweep.is_running) == (True, True)
    before = dict(tasks.samples)
    await sweep.finish()
    await rig.tick()
    assert tasks.samples == before


async def test_a_full_list_takes_no_figures_back(rig, full_list):
    tasks, sweep = full_list
    await rig.tick(batch=60)
    await sweep.finish()
    await rig.tick(2)
    seconds = [s.stats.wall_clock_time.seconds for m in tasks.messages for s in m.updated if s.id == "b"]
    assert (seconds == sorted(seconds), len(seconds)) == (True, 2)


async def test_a_full_list_does_not_bring_back_a_task_that_was_deleted_meanwhile(rig, api, full_list):
    tasks, sweep = full_list
    await api.DeleteTask(job_id="j", task_id="b")
    await rig.tick()
    assert "b" not in tasks.samples
    await sweep.finish()
    await rig.tick()
    assert "b" not in tasks.samples


async def test_a_full_list_says_nothing_of_a_job_that_was_created_again(rig, api, emulator, full_list):
    tasks, sweep = full_list
    await api.DeleteJob(job_id="j")
    emulator.advance(600)
    await api.CreateJob(job=job("j"))
    await api.CreateTask(job_id="j", task=task("new"))
    await rig.tick()
    await sweep.finish()
    await rig.tick()
    assert list(tasks.samples) == ["new"]


async def test_the_interval_of_full_lists_counts_from_the_end_of_the_last(rig, full_list):
    _, sweep = full_list
    await rig.tick(5)
    await sweep.finish()
    lists = []
    for _ in range(3):
        rig.proxy.requests.clear()
        await rig.tick()
        lists.append(rig.proxy.full_lists(TASKS))
    assert lists == [0, 0, 1]


async def test_a_full_list_that_fails_is_reported_and_made_again(rig, full_list):
    tasks, sweep = full_list
    await sweep.finish(REFUSAL(sweep.request))
    await rig.tick()
    assert tasks.messages[-1].HasField("poll_failure")
    rig.proxy.requests.clear()
    await rig.tick()
    assert (tasks.messages[-1].HasField("checkpoint"), rig.proxy.full_lists(TASKS)) == (True, 1)


async def test_lists_that_keep_failing_keep_being_reported_while_changes_flow(rig, api):
    tasks = await rig.watch("tasks")
    await api.DeleteTask(job_id="j", task_id="a")
    await api.TerminateTask(job_id="j", task_id="d")
    rig.proxy.before = lambda seen: REFUSAL(seen) if is_sweep(seen) else None
    await rig.tick(3)
    assert tasks.samples["d"].state == TASK_STATE_COMPLETED
    heard = len(tasks.messages)
    await rig.tick(60 // TICK)
    assert any(each.HasField("poll_failure") for each in tasks.messages[heard:])
    rig.proxy.mend()
    await rig.tick(30 // TICK + 1)
    assert sorted(tasks.samples) == list("bcd")


async def test_a_full_list_ends_with_its_poller(rig, full_list):
    tasks, sweep = full_list
    await tasks.cut()
    rig.clock.advance(LINGER)
    await until(lambda: not sweep.is_running)


async def test_a_watcher_who_stays_for_one_poll_finds_a_deletion_on_its_next_visit(rig, api):
    tasks = await rig.watch("tasks")
    await api.DeleteTask(job_id="j", task_id="a")
    sweep = await HeldSweep(rig).start()
    await tasks.cut()
    rig.clock.advance(30)
    await sweep.finish()
    rig.proxy.before = lambda seen: REFUSAL(seen) if is_sweep(seen) else None
    assert sorted((await rig.watch("tasks")).samples) == list("bcd")


@pytest.mark.parametrize("count", [1, 25])
async def test_a_full_list_brings_no_task_that_came_and_went_between_two_polls(rig, api, count):
    class CatchingSweep(HeldSweep):
        async def _hold(self, seen):
            await submit(api, [task(name) for name in names])
            return await super()._hold(seen)

    names = [f"brief{number}" for number in range(count)]
    await rig.restart(full_list_interval=3 * TICK - 1)
    tasks = await rig.watch("tasks")
    sweep = await CatchingSweep(rig).start(3)
    for name in names:
        await api.DeleteTask(job_id="j", task_id=name)
    await rig.tick()
    await sweep.finish()
    await rig.tick()
    assert {sample.id for message in tasks.messages for sample in message.updated} == set("abcd")


async def test_a_deletion_is_found_by_a_list_of_ids_while_changes_flow(rig, api):
    tasks = await rig.watch("tasks")
    await api.DeleteTask(job_id="j", task_id="a")
    sweep = await HeldSweep(rig).start()
    await api.TerminateTask(job_id="j", task_id="d")
    await rig.tick()
    assert (sweep.request.query["$select"], "$expand" in sweep.request.query) == ("id", False)
    assert tasks.samples["d"].state == TASK_STATE_COMPLETED
    await sweep.finish()
    await rig.tick()
    assert sorted(tasks.samples) == list("bcd")


async def test_a_task_that_is_created_again_during_a_list_of_ids_stays(rig, api, emulator):
    names = [f"more{number}" for number in range(25)]
    await submit(api, [task(name) for name in names])
    tasks = await rig.watch("tasks")
    for name in names:
        await api.DeleteTask(job_id="j", task_id=name)
    sweep = await HeldSweep(rig).start()
    await sweep.finish()
    emulator.advance(1)
    await api.CreateTask(job_id="j", task=task("more7"))
    await rig.tick()
    assert (sorted(tasks.samples), tasks.samples["more7"].state) == ([*"abcd", "more7"], TASK_STATE_ACTIVE)


@pytest.mark.parametrize(("count", "reads"), [(5, 5), (120, 0)])
async def test_tasks_that_only_a_list_of_ids_shows_are_fetched(rig, api, emulator, count, reads):
    def without_changes(seen, body):
        if "$filter" in seen.query:
            body["value"] = [item for item in body["value"] if item["id"] == "b"]

    tasks = await rig.watch("tasks")
    rig.proxy.edit = without_changes
    await submit(api, [task(f"more{number}") for number in range(count)])
    await rig.tick(3)
    assert (len(tasks.samples), emulator.requests["get_task"]) == (4 + count, reads)
