"""A watch of all jobs counts those with no unfinished task less and less often, and no later than it says."""

from collections import Counter
from itertools import pairwise
from math import ceil

import pytest

from batchgate.v1.job_pb2 import JOB_STATE_ACTIVE, JOB_STATE_COMPLETED, CloudJob
from batchgate.v1.sample_pb2 import JobSample
from batchgate_server.batch.job_touches import JobTouches
from batchgate_server.watch.sources.count_schedule import CountSchedule
from tests.streams.history import LONGEST_REST, TICK
from tests.streams.rig import Rig
from tests.support.api import failure, request_type
from tests.support.clock import ManualClock
from tests.support.proxy import REFUSAL
from tests.support.stub import drop_connection
from tests.support.workload import job, pool, ready_job, task

ENDLESS = "sleep 1000000"


def polls_at_batchs_pace(seconds, state=JOB_STATE_ACTIVE, full_list_interval=600):
    """When each poll of 1,000 drained jobs asks for counts, when it ends, and which jobs it counts."""
    clock, polls = ManualClock(), []
    schedule = CountSchedule(JobTouches(clock), full_list_interval)
    jobs = {f"j{number}": CloudJob(id=f"j{number}", state=state) for number in range(1000)}
    sample = JobSample(task_counts={"completed": 3})
    while clock.elapsed < seconds:
        clock.advance(2)  # The list.
        due = schedule.due(jobs.values(), asked_at := clock.elapsed, are_named=False)
        for key in due:
            schedule.counted(jobs[key], sample, asked_at, batch_time=1000)
        clock.advance(0.05 * ceil(len(due) / 8))
        polls.append((asked_at, clock.elapsed, due))
        clock.advance(5)
    return polls


def longest_unseen(polls):
    """From a job's count to the end of the poll that next counts it."""
    asked, longest = dict.fromkeys(polls[0][2], polls[0][0]), 0
    for asked_at, ended_at, due in polls:
        longest = max(longest, ended_at - min(asked.values()))
        asked |= dict.fromkeys(due, asked_at)
    return longest


def test_1000_drained_jobs_settle_at_10_requests_a_second_and_each_is_seen_within_two_minutes():
    polls = polls_at_batchs_pace(400)
    rates = {end: (1 + len(due)) / (end - start) for (_, start, _), (_, end, due) in pairwise(polls)}
    assert max(rate for time, rate in rates.items() if time >= 120) <= 10
    assert longest_unseen(polls) <= 120


def test_no_rest_outlasts_a_short_full_list_interval():
    assert 20 < longest_unseen(polls_at_batchs_pace(200, full_list_interval=20)) < 20 + 15


def test_jobs_that_completed_long_ago_take_turns_over_a_full_list_interval():
    _, *polls = polls_at_batchs_pace(300, JOB_STATE_COMPLETED, full_list_interval=300)
    assert max(len(due) for *_, due in polls) <= 45
    counts = Counter(key for *_, due in polls for key in due)
    assert (len(counts) > 970, max(counts.values())) == (True, 1)


@pytest.fixture
async def direct(api, emulator, monkeypatch):
    """A rig whose gateway can write."""
    rig = Rig(emulator, emulator, ManualClock(), monkeypatch)
    await rig.restart()
    yield rig
    await rig.stop()


@pytest.fixture
async def _drained(api, emulator):
    await ready_job(api, emulator)
    await api.CreateTask(job_id="j", task=task("failed", "exit 1"))
    emulator.advance(10)


async def counts_in(rig, ticks):
    before = rig.emulator.requests["get_job_task_counts"]
    await rig.tick(ticks)
    return rig.emulator.requests["get_job_task_counts"] - before


async def at_rest(rig, collection="jobs", **fields):
    """A watch whose one job has been quiet for long, and has its next turn in 100 s."""
    client = await rig.watch(collection, **fields)
    rig.clock.advance(LONGEST_REST)
    await rig.tick(2)
    assert await counts_in(rig, 1) == 0
    return client


@pytest.mark.usefixtures("_drained")
async def test_a_drained_job_is_counted_less_and_less_often_and_keeps_its_counts(rig):
    jobs = await rig.watch("jobs")
    assert [await counts_in(rig, ticks) for ticks in (6, 6, 10, 22)] == [6, 1, 1, 1]
    assert [each.task_counts.failed for message in jobs.messages for each in message.updated] == [1]


async def test_a_job_with_an_unfinished_task_never_rests_nor_does_a_named_one(rig, api):
    for job_id in "jk":
        await api.CreateJob(job=job(job_id))
    await api.CreateTask(job_id="j", task=task())
    await rig.watch("jobs")
    await rig.watch("jobs", "k")
    rig.clock.advance(LONGEST_REST)
    await rig.tick()
    assert await counts_in(rig, 3) == 3 * 2


@pytest.mark.parametrize("collection", ["jobs", "pools"])
async def test_a_task_added_elsewhere_shows_when_the_rest_is_over(rig, api, collection):
    await api.CreatePool(pool=pool(nodes=0))
    await api.CreateJob(job=job())
    client = await at_rest(rig, collection, **({"include_load": True} if collection == "pools" else {}))
    await api.CreateTask(job_id="j", task=task())
    await rig.tick(LONGEST_REST // TICK)
    (sample,) = client.samples.values()
    assert (sample.task_counts.active if collection == "jobs" else sample.load.queued_tasks) == 1
    assert await counts_in(rig, 2) == 2


async def submit(api):
    async for _ in api.SubmitTasks(iter([request_type("SubmitTasks")(job_id="J", tasks=[task()])])):
        pass


async def first_of(call):
    await call.read()
    call.cancel()


WRITES = {
    "add": lambda api: api.CreateTask(job_id="J", task=task()),
    "bulk add": lambda api: api.CreateTaskCollection(job_id="j", tasks=[task()]),
    "submit": submit,
    "reactivate": lambda api: api.ReactivateTask(job_id="j", task_id="failed"),
    "delete": lambda api: api.DeleteTask(job_id="j", task_id="failed"),
}


@pytest.mark.usefixtures("_drained")
@pytest.mark.parametrize("write", WRITES)
async def test_a_write_through_the_gateway_shows_at_the_next_poll(direct, api, write):
    jobs = await at_rest(direct)
    before = jobs.samples["j"].task_counts
    await WRITES[write](direct.plain_api)
    await direct.tick()
    assert jobs.samples["j"].task_counts == (await api.GetJobTaskCounts(job_id="j")).task_counts != before


@pytest.mark.usefixtures("_drained")
async def test_a_write_whose_reply_was_lost_shows_though_the_counts_lag(rig, api):
    jobs = await at_rest(rig)
    rig.proxy.before = lambda seen: drop_connection(seen) if seen.method == "POST" else None
    await failure(rig.plain_api.CreateTask(job_id="j", task=task()))
    assert await counts_in(rig, 4) == 4
    await api.CreateTask(job_id="j", task=task("t", ENDLESS))
    await rig.tick(batch=5)
    assert jobs.samples["j"].task_counts.running == 1


NAMINGS = {
    "get": lambda api: api.GetJob(job_id="J"),
    "scan": lambda api: first_of(api.ScanTasks(job_id="J")),
    "usage": lambda api: api.GetUsage(job_ids=["J"]),
    "watch of the job": lambda api: first_of(api.WatchJobStatistics(job_ids=["J"])),
    "watch of its tasks": lambda api: first_of(api.WatchTaskStatistics(job_id="J")),
}


@pytest.mark.usefixtures("_drained")
@pytest.mark.parametrize("call", NAMINGS)
async def test_a_job_that_a_caller_names_is_counted_at_the_next_poll(rig, api, call):
    jobs = await at_rest(rig)
    await api.DeleteTask(job_id="j", task_id="failed")
    await NAMINGS[call](rig.plain_api)
    await rig.until_closed()
    await rig.tick()
    assert jobs.samples["j"].task_counts.failed == 0


@pytest.mark.usefixtures("_drained")
async def test_a_job_that_the_list_shows_changed_is_counted_often_again(rig, api, emulator):
    await at_rest(rig)
    emulator.advance(3600)  # Only its statistics change.
    assert await counts_in(rig, 1) == 0
    await api.UpdateJob(job_id="j", job={"priority": 5}, update_mask={"paths": ["priority"]})
    assert await counts_in(rig, 4) == 4


@pytest.mark.usefixtures("_drained")
async def test_a_count_that_is_due_outlasts_a_failed_poll(rig, api):
    jobs = await at_rest(rig)
    await api.DeleteTask(job_id="j", task_id="failed")
    rig.proxy.before = lambda seen: REFUSAL(seen) if seen.path.endswith("/taskcounts") else None
    rig.clock.advance(LONGEST_REST)
    await rig.tick()
    assert jobs.messages[-1].HasField("poll_failure")
    rig.proxy.mend()
    await rig.tick()
    assert jobs.samples["j"].task_counts.failed == 0


@pytest.mark.usefixtures("_drained")
async def test_a_job_that_completed_long_ago_is_counted_once_for_a_read_and_often_after_a_write(
    direct, api, emulator
):
    await api.TerminateJob(job_id="j")
    emulator.advance(600)
    await at_rest(direct)
    await direct.plain_api.GetJob(job_id="j")
    assert await counts_in(direct, 4) == 1
    await failure(direct.plain_api.DeleteTask(job_id="j", task_id="missing"))
    assert await counts_in(direct, 4) == 4


async def test_a_job_of_a_schedule_is_known_by_its_id_though_paths_encode_it(rig, api, emulator):
    specification = {"pool_info": {"pool_id": "p"}}
    await api.CreateJobSchedule(job_schedule={"id": "s", "schedule": {}, "job_specification": specification})
    emulator.advance(10)
    await at_rest(rig)
    await rig.plain_api.GetJob(job_id="s:job-1")
    assert await counts_in(rig, 1) == 1
