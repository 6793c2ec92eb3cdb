"""Waking in waves."""

import asyncio

from batchgate_server.watch import sleepers as module
from batchgate_server.watch.sleepers import Sleepers


async def turns(count=20):
    for _ in range(count):
        await asyncio.sleep(0)


def asleep(clock, count):
    sleepers = Sleepers(clock)
    crowd = [sleepers.add() for _ in range(count)]
    return sleepers, crowd, [sleepers.sleep(each, 14, any_poll=False) for each in crowd]


async def test_a_wave_waits_for_the_one_before_to_sleep_again_or_leave(clock, monkeypatch):
    monkeypatch.setattr(module, "_PATIENCE", None)
    sleepers, crowd, alarms = asleep(clock, 100)
    waking = asyncio.create_task(sleepers.wake(has_news=True))
    await turns()
    for each in crowd[:63]:
        sleepers.sleep(each, 14, any_poll=False)
    await turns()
    assert sum(alarm.done() for alarm in alarms) == 64
    sleepers.remove(crowd[63])
    await waking
    assert all(alarm.done() for alarm in alarms)


async def test_those_who_never_come_back_do_not_keep_the_rest_asleep(clock):
    sleepers, _, alarms = asleep(clock, 200)
    await sleepers.wake(has_news=True)
    assert all(alarm.done() for alarm in alarms)


async def test_only_the_latest_deadline_wakes_a_sleeper(clock):
    sleepers, (sleeper,), _ = asleep(clock, 1)
    await sleepers.wake(has_news=True)
    alarm = sleepers.sleep(sleeper, 20, any_poll=False)
    await sleepers.wake(has_news=False)
    clock.advance(19)
    assert not alarm.done()
    clock.advance(1)
    assert alarm.done()
