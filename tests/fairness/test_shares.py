"""The rule of shares, over seeded histories."""

import asyncio
import random

import pytest

from batchgate_server.errors import LimitError
from batchgate_server.fairness import Hold, Party, Shares


@pytest.mark.parametrize("seed", range(10))
async def test_no_history_passes_the_limit_loses_room_or_leaves_a_waiter_that_fits(clock, seed):
    draw, shares, holders = random.Random(seed), Shares("limit", 100, clock), {}

    async def hold(party, size, deadline):
        with Hold(shares, party) as held:
            await held.wait_for(size, deadline)
            await asyncio.Event().wait()

    for _ in range(300):
        if holders and draw.random() < 0.4:
            draw.choice(list(holders)).cancel()
        else:
            party, size = Party(draw.choice("aaabc")), draw.randint(1, 30)
            holders[asyncio.create_task(hold(party, size, clock.monotonic() + draw.randint(1, 40)))] = party
        clock.advance(1)
        for _ in range(draw.choice([0, 1, 3])):
            await asyncio.sleep(0)
        assert 0 <= shares.free <= 100
        for task in [each for each in holders if each.done()]:
            assert task.cancelled() or isinstance(task.exception(), LimitError)
            del holders[task]
    for _ in range(3):
        await asyncio.sleep(0)
    assert shares._line.next(lambda ticket: shares.has_room(ticket.party, ticket.size)) is None
    for task in holders:
        task.cancel()
    await asyncio.gather(*holders, return_exceptions=True)
    assert shares.use()[2:5] == (0, {}, {})


@pytest.mark.parametrize(("parties", "each"), [(1, 525), (2, 300), (9, 75)])
def test_greedy_parties_get_equal_shares_and_leave_room(clock, parties, each):
    shares, greedy = Shares("limit", 700, clock), [Party(str(number)) for number in range(parties)]
    for party in greedy * 700:
        shares.add(party, int(shares.has_room(party, 1)))
    assert all(abs(shares.held_by(party) - each) <= 2 for party in greedy)
    assert shares.has_room(Party("quiet"), 20)
