"""Seeded histories, each of which holds the scan to "each task once, or it fails"."""

import json
from collections import Counter
from contextlib import aclosing
from random import Random

import pytest

from batchgate.v1.task_service_pb2 import ListTasksRequest
from batchgate_server.batch.budget import Budget
from batchgate_server.batch.errors import BadReplyError, NoReplyError
from batchgate_server.batch.routes import request_for
from batchgate_server.batch.scan import Scan, ScanLanes, pace, parts
from tests.scan import paced
from tests.scan.paced import COLLATIONS, IDS, UNLIKELY_COLLATIONS, PacedJob, ids_of, run_on

SEEDS = range(12)
TASKS = 500


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    """Everything at a twentieth of its size, so that 500 tasks are cut as often as 10,000."""
    monkeypatch.setattr(pace, "_SMALLEST_PAGE", 5)
    monkeypatch.setattr(parts, "_SMALLEST_SAMPLE", 5)
    monkeypatch.setattr(parts, "_MOST_REMEMBERED", 200)
    monkeypatch.setattr(parts, "_CHECKED_AT_ONCE", 25)
    monkeypatch.setattr(paced, "TASK_SECONDS", 20 * paced.TASK_SECONDS)


def job_of(clock, seed, family=None, **traits):
    traits = {"page_size": lambda asked: min(int(asked), 50), **traits}
    return PacedJob(clock, **traits).add(*ids_of(family or list(IDS)[seed % len(IDS)], TASKS, seed))


async def scan(job, lanes=None, given=None):
    given, clock = Counter() if given is None else given, job.clock
    pages = Scan(job.send, lanes or lanes_of(clock), clock).pages(request_for(ListTasksRequest(job_id="j")))

    async def read():
        async with aclosing(pages):
            async for page in pages:
                given.update(json.loads(bytes(item))["id"] for item in page)

    await run_on(clock, read())
    return given


def lanes_of(clock):
    return ScanLanes("default", Budget(clock, 64), clock)


@pytest.mark.parametrize("family", IDS)
@pytest.mark.parametrize("collation", COLLATIONS)
async def test_under_every_likely_collation(clock, family, collation):
    for seed in SEEDS[:3]:
        job = job_of(clock, seed, family, collation=COLLATIONS[collation])
        assert await scan(job) == Counter(job.ids)
        assert job.most_in_flight > 2


@pytest.mark.parametrize("family", IDS)
@pytest.mark.parametrize("collation", UNLIKELY_COLLATIONS)
async def test_under_an_unlikely_collation_it_is_right_or_fails_and_is_right_next_time(
    clock, family, collation
):
    job, lanes = job_of(clock, 0, family, collation=UNLIKELY_COLLATIONS[collation]), lanes_of(clock)
    try:
        given = await scan(job, lanes)
    except BadReplyError:
        given = await scan(job, lanes)
    assert given == Counter(job.ids)


def in_waves(waves):
    """As by creation time, if each submitter had every so-manyth id: each page is in order, but has gaps."""
    return lambda id: (sum(id.encode()) % waves, id.lower())


ORDERS = {
    "two waves": in_waves(2),
    "five waves": in_waves(5),
    "a few stragglers": lambda id: (sum(id.encode()) % 41 == 0, id.lower()),
    "backwards": lambda id: [-ord(letter) for letter in id.lower()],
    "shuffled": lambda id: (Random(id).random(), id),
    "by length": lambda id: (len(id), id.lower()),
    "by another collation": COLLATIONS["punctuation last to count"],
}


@pytest.mark.parametrize("order", ORDERS)
async def test_whatever_the_order_of_lists(clock, order):
    for seed in SEEDS[:6]:
        job = job_of(clock, seed, order=ORDERS[order])
        assert await scan(job) == Counter(job.ids)


@pytest.mark.parametrize("seed", SEEDS)
async def test_with_short_and_empty_pages(clock, seed):
    random = Random(seed)
    job = job_of(clock, seed, page_size=lambda asked: min(int(asked), random.choice([0, 0, 1, 3, 50])))
    assert await scan(job) == Counter(job.ids)


@pytest.mark.parametrize("ranges", ["refused", "ge", "lt", "ge lt"])
@pytest.mark.parametrize("family", IDS)
async def test_where_ranges_are_refused_or_ignored(clock, family, ranges):
    job = job_of(clock, 0, family, ranges=ranges)
    assert await scan(job) == Counter(job.ids)
    assert (job.most_in_flight, len(job.requests)) == (1, TASKS // 50 + 1)


@pytest.mark.parametrize("seed", SEEDS)
async def test_ranges_that_come_to_be_ignored_fail_it_before_any_task_comes_twice(clock, seed):
    job, given = job_of(clock, seed), Counter()
    job.before_reply = lambda: len(job.requests) > 2 + seed and setattr(job, "ranges", "ge lt")
    with pytest.raises(BadReplyError, match="outside the range"):
        await scan(job, given=given)
    assert set(given.values()) == {1}


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_fault_in_any_request_fails_it_and_ends_the_others(no_task_left_behind, clock, seed):
    job, replies = job_of(clock, seed), iter(range(1 + 4 * seed))

    def fail_once():
        if next(replies, None) == 4 * seed:
            raise NoReplyError("REPLY_LOST", "", maybe_applied=False)

    job.before_reply = fail_once
    with pytest.raises(NoReplyError):
        await scan(job)
    assert job.in_flight == 0


@pytest.mark.parametrize("seed", range(30))
async def test_while_tasks_are_added_and_deleted(clock, seed):
    random = Random(seed)
    order = random.choice([None, None, in_waves(2)])
    job = job_of(clock, seed, collation=random.choice(list(COLLATIONS.values())), order=order)
    to_add = random.sample(job.ids, TASKS // 4)
    for id in to_add:
        job.delete(id)
    lasting = set(job.ids)

    def change():
        for _ in range(3):
            if to_add:
                job.add(to_add.pop())
                job.delete(gone := random.choice(job.ids))
                lasting.discard(gone)

    job.before_reply = change
    given = await scan(job)
    assert lasting <= given.keys()
    assert set(given.values()) == {1}
