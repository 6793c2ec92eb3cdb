"""A caller's large messages are converted one at a time, with turns of the event loop between them."""

import asyncio
from itertools import pairwise

import pytest

from batchgate_server.batch.routes import Route
from batchgate_server.fairness import Party, large_messages
from batchgate_server.fairness.large_messages import LargeMessages
from batchgate_server.rpc.pages import Position
from tests.fairness.neighbours import MIB, Turnstile, neighbours
from tests.support.clock import until
from tests.support.workload import task

BUSY = Party("busy")
TEXT = "x" * 70_000


@pytest.fixture
async def turns(monkeypatch):
    """Grows by one in each turn of the loop. No pause is cut short by the real time."""
    monkeypatch.setattr(large_messages, "_LONGEST_PAUSE", float("inf"))
    passed = []

    async def count():
        while True:
            passed.append(None)
            await asyncio.sleep(0)

    counter = asyncio.create_task(count())
    yield passed
    counter.cancel()


def note_turns(monkeypatch, turns, owner, name):
    noted, convert = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: noted.append(len(turns)) or convert(*arguments))
    return noted


def least_gap(noted):
    return min(later - earlier for earlier, later in pairwise(noted))


async def test_large_requests_that_come_together_are_spread_out(stub, clock, turns, monkeypatch):
    noted = note_turns(monkeypatch, turns, Route, "build")
    stub.answer = {"value": []}
    async with neighbours(stub, clock) as (greedy, _):
        await asyncio.gather(
            *(greedy.CreateTaskCollection(job_id="j", tasks=[task("t", TEXT)]) for _ in range(20))
        )
    assert len(noted) == 20
    assert least_gap(noted) >= 8


async def test_large_pages_that_come_together_are_spread_out(stub, clock, turns, monkeypatch):
    noted = note_turns(monkeypatch, turns, Position, "respond")
    stub.answer = turnstile = Turnstile({"value": [{"id": "t", "commandLine": TEXT}]})
    async with neighbours(stub, clock) as (_, caller):
        calls = [caller.ListTasks(job_id="j") for _ in range(20)]
        await until(lambda: len(stub.requests) == len(calls))
        turnstile.let_through(len(calls))
        assert {page.tasks[0].command_line for page in await asyncio.gather(*calls)} == {TEXT}
        await until(lambda: caller.budget("used", "max_reply_memory") == 0)
    assert least_gap(noted) >= 8


@pytest.mark.parametrize(("party", "size"), [(BUSY, 1000), (Party("quiet"), MIB)])
async def test_small_messages_and_other_parties_do_not_wait(turns, party, size):
    messages = LargeMessages()
    await messages.wait_turn(BUSY, MIB)
    before = len(turns)
    await messages.wait_turn(party, size)
    assert len(turns) == before


async def test_a_loop_that_is_busy_with_other_work_shortens_the_pause(turns, monkeypatch):
    monkeypatch.setattr(large_messages, "_LONGEST_PAUSE", 0)
    messages = LargeMessages()
    await messages.wait_turn(BUSY, MIB)
    before = len(turns)
    await messages.wait_turn(BUSY, MIB)
    assert 1 <= len(turns) - before < 8


async def test_a_call_that_leaves_holds_up_no_other():
    messages = LargeMessages()
    first, leaving, last = (asyncio.create_task(messages.wait_turn(BUSY, MIB)) for _ in range(3))
    await first
    leaving.cancel()
    await asyncio.wait_for(last, 10)
    assert leaving.cancelled()
