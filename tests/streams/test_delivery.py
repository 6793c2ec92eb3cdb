"""How samples reach their readers: shared, resumed, held back and refused."""

import asyncio
import itertools

import grpc
import pytest
from grpc import StatusCode

from tests.support.api import Api
from tests.support.clock import until
from tests.support.proxy import REFUSAL
from tests.support.watcher import Watcher
from tests.support.workload import NODES_READY, job, pool, ready_job, task


@pytest.fixture(autouse=True)
async def _job(api, emulator):
    await ready_job(api, emulator)
    await add_tasks(api, "abc")


async def add_tasks(api, names, job_id="j"):
    for name in names:
        await api.CreateTask(job_id=job_id, task=task(name))


async def requests_in_a_tick(rig):
    rig.proxy.requests.clear()
    await rig.tick()
    return len(rig.proxy.requests)


async def test_500_watchers_cost_what_one_does_and_polls_stop_after_the_last(rig):
    first = await rig.watch("tasks")
    alone = await requests_in_a_tick(rig)
    async with grpc.aio.insecure_channel(str(rig.api.gateway.address)) as channel:
        others = [Watcher(Api(channel).WatchTaskStatistics(job_id="j")) for _ in range(499)]
        await until(lambda: rig.open_streams == 500)
        assert await requests_in_a_tick(rig) == alone > 0
        await asyncio.gather(*(other.checkpoint() for other in others))
    assert all(other.samples == first.samples for other in others)
    await first.cut()
    assert [await requests_in_a_tick(rig) for _ in range(3)] == [0, 0, 0]


@pytest.mark.parametrize("trouble", ["none", "outage"])
async def test_a_quiet_stream_speaks_every_15_seconds_for_five_minutes(rig, trouble):
    pools = await rig.watch("pools", poll_interval={"seconds": 100})
    if trouble == "outage":
        rig.proxy.before = REFUSAL
    await rig.tick(60)
    assert pools.is_open
    times = [heard.time for heard in pools.stream.heard] + [rig.time]
    assert max(later - earlier for earlier, later in itertools.pairwise(times)) <= 15


async def test_an_outage_on_a_quiet_stream_is_told_once_and_no_old_checkpoint_ends_it(rig):
    pools = await rig.watch("pools")
    await rig.tick()
    rig.proxy.before = REFUSAL
    await rig.tick(2)
    failing = [message.HasField("poll_failure") for message in pools.messages]
    assert (failing.count(True), failing[-1]) == (1, True)
    rig.proxy.mend()
    await rig.tick()
    assert pools.stream.heard[-1].read_time == rig.time


@pytest.mark.parametrize("collection", ["pools", "jobs", "nodes"])
async def test_an_id_that_paging_skips_is_not_removed(rig, collection):
    client = await rig.watch(collection)
    (name,) = client.samples
    rig.proxy.hide("/pools/p/nodes" if collection == "nodes" else f"/{collection}", name)
    await rig.tick()
    assert rig.proxy.requests[-1].path.endswith(f"/{name}")
    assert list(client.samples) == [name]


async def test_a_job_set_aside_while_nobody_wanted_it_is_not_removed_by_a_skip(rig):
    await rig.watch("jobs", "other")
    everything = await rig.watch("jobs")
    await rig.tick()
    await everything.cut()
    await rig.tick()
    rig.proxy.hide("/jobs", "j")
    await everything.open()
    await rig.tick()
    assert list(everything.samples) == ["j"]


@pytest.mark.parametrize("collection", ["tasks", "nodes"])
@pytest.mark.parametrize("is_made_again", [False, True])
async def test_a_deleted_parent_ends_the_stream_and_a_new_one_resyncs_it(rig, api, collection, is_made_again):
    client = await rig.watch(collection)
    await api.DeleteJob(job_id="j")
    await api.DeletePool(pool_id="p")
    rig.emulator.advance(NODES_READY)
    if is_made_again:
        await api.CreatePool(pool=pool("P", nodes=0))
        await api.CreateJob(job=job("J"))
    await rig.tick()
    if is_made_again:
        assert (client.messages[-1].resync, client.samples) == (True, {})
    else:
        assert client.error.code == StatusCode.NOT_FOUND


async def test_a_task_made_again_in_another_letter_case_replaces_the_old_one(rig, api):
    clients = [await rig.watch("tasks"), await rig.watch("tasks", "c")]
    await rig.tick()
    await api.DeleteTask(job_id="j", task_id="c")
    await add_tasks(api, "C")
    await rig.tick()
    assert [sorted(client.samples) for client in clients] == [["C", "a", "b"], ["C"]]


@pytest.mark.parametrize(
    ("case", "resync"), [("soon", False), ("late", True), ("restart", True), ("other ids", True)]
)
async def test_a_token_brings_the_changes_or_a_resync(rig, api, case, resync):
    client = await rig.watch("tasks")
    await client.cut()
    await api.DeleteTask(job_id="j", task_id="c")
    await rig.tick(13 if case == "late" else 11)
    if case == "restart":
        await rig.restart()
    if case == "other ids":
        token, client = client.token, await rig.watch("tasks", "a", "b")
        await client.cut()
        await client.open(token)
    else:
        await client.open()
    await rig.tick()
    assert (client.stream.heard[0].resync, sorted(client.samples)) == (resync, ["a", "b"])


async def test_a_stalled_reader_delays_nobody_and_then_skips_to_the_newest(rig, api):
    stalled, reading = await rig.watch("tasks"), await rig.watch("tasks")
    stalled.stall()
    for name in "defghijklmno":
        await add_tasks(api, name)
        await rig.tick()
        assert name in reading.samples
    await stalled.wake()
    assert stalled.samples == reading.samples
    assert len(stalled.messages) <= 5


@pytest.mark.usefixtures("_small_messages")
async def test_a_snapshot_that_a_poll_overtakes_gets_its_checkpoint_only_when_whole(rig, api):
    await add_tasks(api, [f"task{number:02}" for number in range(40)])
    reading, slow = await rig.watch("tasks"), await rig.watch("tasks")
    slow.stall()
    await rig.tick()
    await until(lambda: slow.messages)
    for name in ("a", "task39"):
        await api.DeleteTask(job_id="j", task_id=name)
    await add_tasks(api, ["late"])
    await rig.tick(batch=200)
    await slow.wake()
    assert [message.HasField("checkpoint") for message in slow.messages].count(True) == 1
    assert (slow.stream.heard[-1].read_time, slow.samples) == (
        reading.stream.heard[-1].read_time,
        reading.samples,
    )
    assert not any("task39" in heard.updated for heard in slow.stream.heard)


def refusal_of(client):
    assert client.error.code == StatusCode.RESOURCE_EXHAUSTED
    return client.error.message


async def assert_goes_on(rig, api, client):
    await add_tasks(api, ["new"])
    await rig.tick()
    assert "new" in client.samples


@pytest.mark.parametrize("setting", ["max_streams", "max_watched_collections"])
async def test_a_call_past_a_limit_is_refused_at_once_until_there_is_room(rig, api, setting):
    await rig.restart(**{setting: 2})
    tasks, pools = await rig.watch("tasks"), await rig.watch("pools")
    assert setting in refusal_of(await rig.watch("jobs"))
    await assert_goes_on(rig, api, tasks)
    await pools.cut()
    assert list((await rig.watch("jobs")).samples) == ["j"]


async def test_a_job_that_would_pass_the_task_limit_is_refused_unlisted_until_there_is_room(rig, api):
    await rig.restart(max_watched_tasks=3)
    await api.CreateJob(job=job("k"))
    await add_tasks(api, "x", "k")
    tasks = await rig.watch("tasks")
    assert "max_watched_tasks" in refusal_of(await rig.watch("tasks", job_id="k"))
    assert rig.proxy.full_lists("/jobs/k/tasks") == 0
    await assert_goes_on(rig, api, tasks)
    await tasks.cut()
    assert list((await rig.watch("tasks", job_id="k")).samples) == ["x"]


async def test_refusing_a_whole_job_leaves_the_watchers_of_its_few_tasks_alone(rig, api):
    await rig.restart(max_watched_tasks=2)
    await rig.watch("tasks", *"stuvwxyz")  # The next watch of a few tasks must share the job's main poller.
    named, everything = await rig.watch("tasks", "new"), await rig.watch("tasks")
    await rig.tick()
    assert "max_watched_tasks" in refusal_of(everything)
    await everything.open()  # Asking again must not spoil another poll.
    assert "max_watched_tasks" in refusal_of(everything)
    await assert_goes_on(rig, api, named)
    assert (await rig.watch("tasks", "NEW")).is_open
