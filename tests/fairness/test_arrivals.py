"""A busy party's work pauses while new calls come in."""

import asyncio

import pytest

from batchgate_server.fairness import Party
from batchgate_server.fairness.arrivals import Arrivals
from tests.fairness.neighbours import Turnstile, neighbours
from tests.support.clock import until

BUSY = Party("busy")


@pytest.mark.parametrize(("first", "pauses"), [(Party("quiet"), True), (BUSY, False)])
async def test_work_pauses_until_the_calls_are_in_unless_the_party_is_alone(first, pauses):
    arrivals = Arrivals()
    arrivals.note(first)
    arrivals.note(BUSY)
    work = asyncio.create_task(arrivals.give_way(BUSY))
    for _ in range(500):
        await asyncio.sleep(0)
        arrivals.note(BUSY)
    assert work.done() != pauses
    await work


async def test_calls_that_never_stop_do_not_stop_the_work():
    arrivals = Arrivals()
    arrivals.note(Party("quiet"))
    arrivals.note(BUSY)
    work = asyncio.create_task(arrivals.give_way(BUSY))
    async with asyncio.timeout(20):
        while not work.done():
            await asyncio.sleep(0)
            arrivals.note(BUSY)
    assert work.exception() is None


async def test_one_partys_calls_do_not_pause_anothers_work():
    arrivals = Arrivals()
    arrivals.note(Party("steady"))
    arrivals.note(BUSY)
    work, turns = asyncio.create_task(arrivals.give_way(BUSY)), 0
    while not work.done():
        await asyncio.sleep(0.001)
        arrivals.note(Party("steady"))
        turns += 1
    assert turns < 20


async def test_a_caller_with_few_calls_open_is_never_paused(stub, clock, monkeypatch):
    monkeypatch.setattr(Arrivals, "give_way", lambda *_: asyncio.Event().wait())
    stub.answer = turnstile = Turnstile()
    async with neighbours(stub, clock) as (steady, _):
        calls = [steady.ListPools() for _ in range(32)]
        await until(lambda: len(stub.requests) == len(calls))
        turnstile.let_through(len(calls))
        await asyncio.gather(*calls)
