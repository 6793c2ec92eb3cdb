"""Waking in waves."""

import asyncio
from collections import Counter

from batchgate_server.watch.sleepers import Sleepers


async def test_the_loop_gets_a_turn_for_each_of_a_wave_and_nobody_is_waited_for(clock):
    sleepers, turns_with_awake = Sleepers(clock), Counter()
    alarms = [sleepers.add().sleep(14, any_poll=False) for _ in range(300)]
    waking = asyncio.create_task(sleepers.wake(has_news=True))
    while not waking.done():
        turns_with_awake[sum(alarm.done() for alarm in alarms)] += 1
        await asyncio.sleep(0)
    assert turns_with_awake == {0: 1, 128: 128, 256: 128, 300: 44}


async def test_only_the_latest_deadline_wakes_a_sleeper(clock):
    sleepers = Sleepers(clock)
    (sleeper := sleepers.add()).sleep(14, any_poll=False)
    await sleepers.wake(has_news=True)
    alarm = sleeper.sleep(20, any_poll=False)
    await sleepers.wake(has_news=False)
    clock.advance(19)
    assert not alarm.done()
    clock.advance(1)
    assert alarm.done()
