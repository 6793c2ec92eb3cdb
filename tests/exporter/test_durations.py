"""The histograms of run time and queue time."""

import pytest

from batchgate_server.exporter.durations import Durations
from tests.exporter import test_counters
from tests.exporter.scraping import exporting
from tests.exporter.test_counters import OneJob, at
from tests.support import workload


def waiting(since):
    return test_counters.task("active", since)


def ran(start, end=None, **info):
    """A task that was created at 0."""
    body = test_counters.task("completed", end) if end else test_counters.task("running", start)
    body["executionInfo"] = {**body.get("executionInfo", {}), "startTime": at(start), **info}
    return body | {"nodeInfo": {"poolId": "P"}}


def observed(scrape):
    """The count and sum of run times, and of queue times."""
    return [
        tuple(scrape(f"pool_task_{kind}_seconds_{part}", pool_id="p") for part in ("count", "sum"))
        for kind in ("run", "queue")
    ]


NONE = 0, 0

# The task at the start, the task at each poll, and what must have been observed in the end.
HISTORIES = {
    "a run between two polls": (None, [ran(3, 10), ran(3, 10)], (1, 7), (1, 3)),
    "a run that is seen throughout": (None, [waiting(0), ran(3), ran(3, 10)], (1, 7), (1, 3)),
    "a task that never started": (None, [test_counters.task("completed", 9)], NONE, NONE),
    "a retry": (None, [ran(20, 25, retryCount=1)], (1, 5), NONE),
    "an end while waiting for a retry": (None, [waiting(9), ran(3, 25, retryCount=1)], NONE, NONE),
    "a requeue": (None, [ran(20, 25, requeueCount=1, lastRequeueTime=at(18))], (1, 5), (1, 2)),
    "a pre-emption": (None, [ran(3), waiting(50), ran(54, 60)], (1, 6), (1, 4)),
    "a pre-emption whose wait is not seen": (None, [ran(3), ran(54, 60)], (1, 6), NONE),
    "a reactivation": (None, [ran(3, 10), waiting(50), ran(54, 60)], (2, 13), (2, 7)),
    "a reactivation whose wait is not seen": (None, [ran(3, 10), ran(54, 60)], (2, 13), (1, 3)),
    "a completion before the start": (ran(3, 10), [ran(3, 10)], NONE, NONE),
    "a task that was running at the start": (ran(3), [ran(3, 10)], (1, 7), NONE),
    "a task that was waiting again at the start": (waiting(50), [ran(54, 60)], (1, 6), (1, 4)),
}


@pytest.mark.parametrize("name", HISTORIES)
async def test_only_times_that_are_known_are_observed_and_once(stub, clock, name):
    first, polls, *expected = HISTORIES[name]
    batch, answer = OneJob(stub), stub.answer
    stub.answer = lambda seen: {"value": [{"id": "p"}]} if seen.path == "/pools" else answer(seen)
    batch.tasks = [first] if first else []
    async with exporting(stub, clock) as exporter:
        assert observed(await exporter.scrape()) == [NONE, NONE]
        for each in polls:
            batch.tasks = [each]
            scrape = await exporter.poll()
    assert observed(scrape) == expected


async def test_each_time_falls_in_its_bucket(api, emulator, clock):
    await workload.ready_job(api, emulator)
    async with exporting(emulator, clock) as exporter:
        for name, seconds in ("a", 100), ("b", 100_000):
            await api.CreateTask(job_id="j", task=workload.task(name, f"sleep {seconds}"))
        emulator.advance(101_000)
        scrape = await exporter.poll()
    bounds = "60.0", "120.0", "86400.0", "259200.0", "+Inf"
    assert [scrape("pool_task_run_seconds_bucket", le=each) for each in bounds] == [0, 1, 1, 2, 2]
    assert [scrape("pool_task_queue_seconds_bucket", le=each) for each in bounds] == [1, 2, 2, 2, 2]


def test_a_pools_times_outlast_one_list_that_lacks_it_but_not_two():
    durations = Durations()
    durations.of("new").run.observe(5_000_000)
    durations.keep(set())
    assert durations.of("new").run.seconds == 5
    durations.keep(set())
    assert durations.of("new").run.seconds == 0
