"""A poller forgets old deletions, and a reader from before them must still lose its deleted samples."""

import random

import pytest

from batchgate.v1.sample_pb2 import TaskSample
from batchgate_server.clock import Clock
from batchgate_server.watch import ledger as ledgers
from batchgate_server.watch.ledger import Delta, Ledger
from batchgate_server.watch.sources.diff import Diff
from batchgate_server.watch.sources.members import MemberReads
from batchgate_server.watch.sources.task_diff import TASKS
from tests.support.workload import ready_job, task

SPARE = 2


@pytest.fixture(autouse=True)
def _short_memory(monkeypatch):
    monkeypatch.setattr(ledgers, "_SPARE_TOMBSTONES", SPARE)


async def test_a_token_from_before_a_forgotten_deletion_resyncs_and_a_later_one_does_not(rig, api, emulator):
    await ready_job(api, emulator)
    for name in "abcdefgh":
        await api.CreateTask(job_id="j", task=task(name))
    reading, early, late = [await rig.watch("tasks") for _ in range(3)]
    await rig.tick()
    for client, names in ((early, "bcdefg"), (late, "h")):
        await client.cut()
        for name in names:
            await api.DeleteTask(job_id="j", task_id=name)
        await rig.tick()
    await early.open()
    await late.open()
    await rig.tick()
    assert (early.stream.heard[0].resync, late.stream.heard[0].resync) == (True, False)
    assert list(early.samples) == list(late.samples) == list(reading.samples) == ["a"]


def brought_up(samples, entries):
    """A client's samples, by their exact ids, once it has these entries."""
    samples = dict(samples)
    for message in map(TASKS.response_type.FromString, entries):
        samples.update({each.id: each for each in message.updated})
        for removed in message.removed_ids:
            samples.pop(removed, None)
    return samples


def churn(dice, ledger, poll):
    """Some tasks go, and some come or change. Now and then an id comes in upper case."""
    removed = dice.sample(sorted(ledger.entries), min(len(ledger.entries), dice.choice([0, 1, 4, 9])))
    keys = sorted({f"t{dice.randrange(40)}" for _ in range(dice.choice([0, 1, 5]))} - {*removed})
    ids = [key.upper() if dice.random() < 0.02 else key for key in keys]
    diff = Diff(TASKS, ledger, MemberReads(Clock()))
    for each in ids:
        diff.see(TaskSample(id=each, creation_time={"seconds": poll}))
    diff.drop(removed)
    return diff.delta


@pytest.mark.parametrize("seed", range(5))
def test_every_cursor_that_the_ledger_serves_is_brought_to_the_present(seed):
    dice, ledger, held, past, changed = random.Random(seed), Ledger(TASKS), {}, {}, {}
    for poll in range(1, 80):
        delta = churn(dice, ledger, poll)
        held = {key: entry for key, entry in held.items() if key not in delta.removed} | dict(delta.updated)
        changed |= dict.fromkeys([*delta.updated, *delta.removed], poll)
        ledger.apply(poll, delta)
        past[poll] = present = brought_up({}, held.values())
        assert sorted(ledger.walk()) == sorted(held.values())
        for cursor in range(ledger.horizon, poll + 1):
            assert brought_up(past[cursor], ledger.since(cursor)) == present
            assert len(ledger.since(cursor)) == sum(when > cursor for when in changed.values())


def test_a_collection_that_keeps_turning_over_has_a_short_history():
    ledger = Ledger(TASKS)
    for poll in range(1, 50):
        key, removed = f"t{poll}", list(ledger.entries)
        ledger.apply(poll, Delta({key: TASKS.entry(TaskSample(id=key))}, removed))
        assert ledger.horizon <= max(1, poll - SPARE)
        assert len(ledger.since(ledger.horizon)) <= 1 + 2 * (1 + SPARE)
