"""Replies at Batch's modelled pace, on the emulator's clock."""

import asyncio

import aiohttp
import pytest

from batchgate_emulator import Emulator

from .clients import Rest, job_body, task_body
from .test_controls import control

TICK = 1e-6


async def status(rest):
    return (await rest.send("GET", f"{rest.emulator.url}/_emulator/status")).json


async def held(rest, *requests):
    """Sends them, and returns once they have arrived."""
    expected = rest.emulator.requests.total() + len(requests)
    replies = asyncio.gather(*requests)
    while sum((await status(rest))["requests"].values()) < expected:
        pass
    return replies


async def is_waiting(rest, replies):
    for _ in range(3):  # A reply that had been sent would be here before these.
        await status(rest)
    return not replies.done()


async def due_after(rest, seconds, *requests):
    replies = await held(rest, *requests)
    rest.emulator.advance(seconds - TICK)
    assert await is_waiting(rest, replies)
    rest.emulator.advance(2 * TICK)
    return await replies


async def test_requests_take_50_ms_and_do_not_slow_each_other(rest):
    await control(rest, "set_pace")
    replies = await due_after(rest, 0.05, rest.post("/jobs", job_body()), rest.get("/pools/none"))
    assert [reply.status for reply in replies] == [201, 404]


async def test_a_bulk_add_takes_longer_for_each_task_and_a_list_for_each_item_and_byte(rest, emulator):
    await rest.post("/jobs", job_body())
    emulator.set_pace()
    tasks = {"value": [task_body(f"task-{number}") for number in range(30)]}
    await due_after(rest, 0.05 + 30 * 0.009, rest.post("/jobs/job/addtaskcollection", tasks))

    emulator.set_pace(False)
    await rest.get("/jobs/job/tasks")
    emulator.set_pace()
    seconds = 0.05 + 30 * 0.0008 + emulator.bytes_sent["list_tasks"] * 1.4e-6
    (page,) = await due_after(rest, seconds, rest.get("/jobs/job/tasks"))
    assert len(page.ids) == 30


@pytest.mark.parametrize(
    ("name", "arguments"), [("set_pace", {"paced": False}), ("set_speed", {"speed": 10})]
)
async def test_a_waiting_reply_follows_the_controls(rest, emulator, name, arguments):
    emulator.set_pace()
    replies = await held(rest, rest.get("/pools"))
    assert await is_waiting(rest, replies)
    await control(rest, name, **arguments)
    assert [reply.status for reply in await replies] == [200]
    assert (await status(rest))["paced"] == (name != "set_pace")


async def test_stopping_sends_the_waiting_replies_and_keeps_the_pace():
    async with Emulator(speed=0, pace=True) as emulator, aiohttp.ClientSession() as session:
        rest = Rest(emulator, session)
        replies = await held(rest, rest.get("/pools"))
        await emulator.stop()
        assert [reply.status for reply in await replies] == [200]
        await emulator.start()
        assert (await status(rest))["paced"]
