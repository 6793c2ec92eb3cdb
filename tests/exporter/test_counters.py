"""The counters, against a Batch whose every task the test spells out."""

import asyncio
import gc
import tracemalloc
from collections import Counter

import pytest
from whenever import Instant

from batchgate.v1.sample_pb2 import TaskSample
from batchgate.v1.task_pb2 import TASK_STATE_COMPLETED
from batchgate_server.exporter.counters import TaskCounter, Totals
from batchgate_server.exporter.durations import Durations
from batchgate_server.watch.ledger import Delta, Ledger
from batchgate_server.watch.sources.task_diff import TASKS
from batchgate_server.watch.sources.task_progress import STATS_PATIENCE
from tests.exporter.scraping import exporting
from tests.support.stub import refusal

pytestmark = pytest.mark.usefixtures("no_task_left_behind")


def at(seconds):
    return Instant.from_timestamp(1_700_000_000 + seconds).format_iso()


def task(state, since, cpu=None, *, name="t", created=0, result="success", measured=None):
    body = {"id": name, "state": state, "creationTime": at(created), "stateTransitionTime": at(since)}
    if state == "completed":
        body["executionInfo"] = {"endTime": at(since), **({"result": result} if result else {})}
    if cpu is not None:
        start, end = measured or (created, since)
        body["stats"] = {"startTime": at(start), "lastUpdateTime": at(end), "userCPUTime": f"PT{cpu}S"}
    return body


class OneJob:
    """Answers for an account with at most one job, "j". Every list of tasks is whole."""

    def __init__(self, stub):
        self.job = {"id": "j", "state": "active", "creationTime": at(0)}
        self.tasks = []
        self.skips = Counter()  # How many more lists of a path lack their first item.
        stub.answer = self._answer

    def _answer(self, seen):
        if seen.path.startswith("/jobs/") and not self.job:
            return refusal(404, "JobNotFound")(seen)
        answers = {
            "/pools": {"value": []},
            "/nodecounts": {"value": []},
            "/jobs": {"value": [self.job] if self.job else []},
            "/jobs/j": self.job,
            "/jobs/j/taskcounts": {"taskCounts": {"active": len(self.tasks)}},
            "/jobs/j/tasks": {"value": self.tasks},
        }
        answers |= {f"/jobs/j/tasks/{each['id'].lower()}": each for each in self.tasks}
        if self.skips[seen.path] > 0:
            self.skips[seen.path] -= 1
            return {"value": answers[seen.path]["value"][1:]}
        return answers[seen.path] if seen.path in answers else refusal(404, "TaskNotFound")(seen)


@pytest.fixture
def batch(stub):
    return OneJob(stub)


def counters(scrape, scope="job"):
    return scrape(f"{scope}_task_completions_total"), scrape(f"{scope}_cpu_seconds_total")


# The tasks at the start; then those of each poll, with the completions and CPU seconds that must show.
HISTORIES = {
    "a task that runs to its end": (
        [],
        ([task("running", 1, 2)], 0, 2),
        ([task("completed", 9, 5)], 1, 5),
        ([task("completed", 9, 5)], 1, 5),
    ),
    "statistics that arrive late": ([], ([task("completed", 9)], 1, 0), ([task("completed", 9, 5)], 1, 5)),
    "statistics that vanish, shrink and return": (
        [],
        ([task("running", 1, 5)], 0, 5),
        ([task("running", 1)], 0, 5),
        ([task("running", 1, 3)], 0, 5),
        ([task("completed", 9, 6)], 1, 6),
    ),
    "a stale read after the end": (
        [],
        ([task("completed", 9, 5)], 1, 5),
        ([task("running", 1, 2)], 1, 5),
        ([task("completed", 9, 5)], 1, 5),
    ),
    "a reactivation": (
        [],
        ([task("completed", 9, 5, result="failure")], 1, 5),
        ([task("active", 10)], 1, 5),
        ([task("completed", 20, 8)], 2, 8),
    ),
    "a whole second run between two polls": (
        [],
        ([task("completed", 9, 5, result="failure")], 1, 5),
        ([task("completed", 20, 8)], 2, 8),
    ),
    "a second run that is measured afresh": (
        [],
        ([task("completed", 9, 5, result="failure")], 1, 5),
        ([task("running", 11, 1, measured=(10, 12))], 1, 6),
        ([task("completed", 9, 5, result="failure")], 1, 6),
        ([task("completed", 20, 3, measured=(10, 20))], 2, 8),
    ),
    "a deletion": ([], ([task("completed", 9, 5)], 1, 5), ([], 1, 5)),
    "a task created again": (
        [],
        ([task("completed", 9, 5)], 1, 5),
        ([task("completed", 20, 2, created=10)], 2, 7),
        ([task("completed", 9, 5)], 2, 7),
        ([task("completed", 20, 2, created=10)], 2, 7),
    ),
    "a resync, forced by an id spelt anew": (
        [],
        ([task("completed", 9, 5), task("active", 0, name="u")], 1, 5),
        ([task("completed", 9, 5), task("completed", 20, 1, name="U", created=10)], 2, 6),
    ),
    "a completion with no result": ([], ([task("completed", 9, result=None)], 1, 0)),
    "a task that completed before the start": ([task("completed", 9, 5)], ([task("completed", 9, 5)], 0, 0)),
    "late statistics of such a task": ([task("completed", 9)], ([task("completed", 9, 5)], 0, 0)),
    "a reactivation of such a task": (
        [task("completed", 9, 5, result="failure")],
        ([task("running", 10, 6)], 0, 1),
        ([task("completed", 20, 8)], 1, 3),
    ),
    "a task that was running at the start": ([task("running", 1, 50)], ([task("completed", 99, 60)], 1, 10)),
}


@pytest.mark.parametrize("name", HISTORIES)
async def test_counters_never_fall_or_count_twice(stub, batch, clock, name):
    batch.tasks, *polls = HISTORIES[name]
    async with exporting(stub, clock) as exporter:
        assert counters(await exporter.scrape()) == (0, 0)
        for batch.tasks, *expected in polls:
            scrape = await exporter.poll()
            assert counters(scrape) == counters(scrape, "account") == tuple(expected)


@pytest.mark.parametrize(("path", "times"), [("/jobs", 1), ("/jobs/j/tasks", 1), ("/jobs/j/tasks", 2)])
async def test_old_work_that_paging_skips_at_the_start_is_not_counted(stub, batch, clock, path, times):
    batch.tasks = [task("completed", 9, 5), task("completed", 20, 5, name="u")]
    batch.skips[path] = times
    async with exporting(stub, clock) as exporter:
        await exporter.poll()
        clock.advance(600)  # The next full list.
        assert counters(await exporter.poll()) == (0, 0)


async def test_a_polls_age_grows_though_the_hosts_clock_is_set_back(stub, batch, clock):
    async with exporting(stub, clock) as exporter:
        clock.set_back(3600)
        clock.advance(10)
        assert (await exporter.scrape())("poll_age_seconds", collection="pools") == 10


async def test_a_job_created_again_between_two_polls_keeps_counting(stub, batch, clock):
    async with exporting(stub, clock) as exporter:
        batch.tasks = [task("completed", 9, 5)]
        await exporter.poll()
        batch.job["creationTime"], batch.tasks = at(10), [task("completed", 20, 2, created=11)]
        assert counters(await exporter.poll()) == (2, 7)
        assert counters(await exporter.poll()) == (2, 7)


async def test_a_job_that_comes_back_after_its_series_went_away_is_counted_once(stub, batch, clock):
    async with exporting(stub, clock) as exporter:
        batch.tasks = [task("completed", 9, 5)]
        await exporter.poll()
        job, batch.job = batch.job, None
        for _ in range(3):
            assert counters(await exporter.poll()) == (None, None)
        batch.job, batch.tasks = {**job, "creationTime": at(10)}, [task("completed", 20, 2, created=11)]
        scrape = await exporter.poll()
    assert (counters(scrape), counters(scrape, "account")) == ((1, 2), (2, 7))


async def test_the_tasks_of_a_completed_job_are_read_until_their_statistics_are_due(stub, batch, clock):
    async with exporting(stub, clock) as exporter:
        batch.job["state"], batch.tasks = "completed", [task("completed", 9)]
        await exporter.poll()
        batch.tasks = [task("completed", 9, 5)]
        clock.advance(STATS_PATIENCE)
        await exporter.settled()
        stub.requests.clear()
        scrape = await exporter.poll()
        assert (counters(scrape), scrape("poll_healthy", job_id="j")) == ((1, 5), None)
        assert "/jobs/j/tasks" not in {seen.path for seen in stub.requests}

        old = dict(batch.job), batch.tasks
        batch.job.update(state="active", creationTime=at(10))
        batch.tasks = [task("completed", 20, 2, name="new", created=11)]
        assert counters(await exporter.poll()) == (2, 7)
        batch.job, batch.tasks = old
        assert counters(await exporter.poll()) == (2, 7)


async def test_the_tasks_of_a_job_that_completed_before_the_start_are_never_read(stub, batch, clock):
    batch.job["state"], batch.tasks = "completed", [task("completed", 9, 5)]
    async with exporting(stub, clock) as exporter:
        assert counters(await exporter.poll()) == (0, 0)
    assert "/jobs/j/tasks" not in {seen.path for seen in stub.requests}


def completed(keys):
    delta = Delta()
    delta.updated.update({key: TASKS.entry(TaskSample(id=key, state=TASK_STATE_COMPLETED)) for key in keys})
    return delta


async def test_a_poll_that_overtakes_a_long_count_is_counted_once():
    ledger, totals = Ledger(TASKS), Totals()
    ledger.apply(1, completed(map(str, range(1000))))
    counter = TaskCounter(Durations(), totals)
    counting = asyncio.create_task(counter.catch_up(ledger))
    await asyncio.sleep(0)
    assert 0 < totals.completions.total() < 1000
    delta = completed(["new"])
    delta.removed = ["0"]
    ledger.apply(2, delta)
    await counting
    await counter.catch_up(ledger)
    assert totals.completions.total() == 1001


def live_bytes():
    """Those of the exporter: the ledger has a cache of a fixed size."""
    gc.collect()  # It also empties the interpreter's lists of spare tuples.
    snapshot = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/exporter/counters.py")])
    return sum(trace.size for trace in snapshot.traces)


async def test_a_task_costs_under_150_bytes_and_is_forgotten_once_it_is_gone():
    keys = [f"task-{number}" for number in range(3000)]
    ledger, totals = Ledger(TASKS), Totals()
    ledger.apply(1, completed(keys))
    counter = TaskCounter(Durations(), totals)
    tracemalloc.start()
    try:
        await counter.catch_up(ledger)
        held = live_bytes()
        ledger.apply(2, Delta(afresh=True))
        await counter.catch_up(ledger)
        freed = held - live_bytes()
    finally:
        tracemalloc.stop()
    assert totals.completions.total() == len(keys)
    assert 50 < freed / len(keys) < held / len(keys) < 150
