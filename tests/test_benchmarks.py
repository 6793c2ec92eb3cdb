"""The benchmarks at tiny sizes. Only their counts mean anything here."""

import sys
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

import pytest

from benchmarks import broadcast, listing, neighbours, streams, submitting, unary, waits
from benchmarks.__main__ import BENCHMARKS
from benchmarks.rig import start_rig
from benchmarks.rows import Row
from benchmarks.sizes import Sizes

TINY = Sizes(
    rounds=1,
    tasks=1000,
    most_tasks=1500,
    submitted=150,
    calls=20,
    streams=20,
    cancelled=20,
    stalled=10,
    polls=2,
    interval=0.1,
    awaited=60,
    whole_waits=2,
    queued=30,
    single_waits=3,
    ranged=100,
    wait_interval=0.05,
    jobs=20,
    flood=5,
)


@pytest.fixture
async def _one_gateway(monkeypatch):
    """Starting a gateway for each benchmark would take most of the time."""

    @asynccontextmanager
    async def borrow():
        async with AsyncExitStack() as channels:
            yield replace(rig, _stack=channels)
        await rig.until_open(0)

    async with start_rig() as rig:
        for module in (broadcast, listing, neighbours, streams, submitting, unary, waits):
            monkeypatch.setattr(module, "start_rig", borrow)
        yield


@pytest.mark.usefixtures("_one_gateway")
@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")
async def test_every_benchmark_runs_and_counts_what_it_was_given():
    reports = [await benchmark(TINY) for benchmark in BENCHMARKS.values()]
    values = {row.label: row.value for rows in reports for row in rows}

    counts = {
        "Tasks that both read alike": 100,
        "Tasks that both listed alike": 1000,
        "Tasks missing from the lists": 0,
        "Tasks that Batch got alike from both": 150,
        "Tasks that all three got alike": 20,
        "Subscribers of the two that got the same bytes": 40,
        "Subscribers served": 20,
        "Requests in a poll": 3,
        "Tasks in the full list": 1000,
        "Tasks in the largest of 10 steady polls, 10 running": 14,  # With those that ended in 35 s.
        "1,000 tasks: samples received": 1000,
        "1,500 tasks: samples received": 1500,
        "Polls that listed the whole job": 1,
        "Streams with a snapshot": 20,
        "Streams opened, read and cancelled": 20,
        "Stalled readers that were blocked, then got the newest values": 10,
        "Waits with the right counts at each step": 2,
        "Waits that succeeded": 2,
        "Waits not blocked by the failed task": 0,
        "Waits not blocked by task 0": 0,
        "Requests in a poll of pools without load": 2,
        "Jobs in each scrape": 20,
        "Requests in flight for a caller that is alone": 5,
    }
    assert {label: values[label] for label in counts} == counts
    assert values["tasks read at 1 wait"] >= 30
    assert values["Share of the full list"] < 3
    assert values["1,500 tasks: size of a sample"] > 850
    assert values["1,500 tasks: largest message"] < 2**20


@pytest.mark.parametrize(
    ("row", "is_missed"),
    [
        (Row("x", 3, at_most=3), False),
        (Row("x", 3.01, at_most=3), True),
        (Row("x", 3, at_least=3), False),
        (Row("x", 2.99, at_least=3), True),
        (Row("x", 0, exactly=0), False),
        (Row("x", 2, exactly=3), True),
        (Row("x", 1e9), False),
    ],
)
def test_a_row_says_when_it_misses_its_target(row, is_missed):
    assert row.is_missed == ("MISSED" in str(row)) == is_missed
