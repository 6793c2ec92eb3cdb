"""Seeded runs in which nodes and jobs come and go. The emulator's model is the judge of every pool's load.

SIMULATION_SEEDS is how many.
"""

import asyncio
import os
from datetime import UTC, datetime
from itertools import count
from random import Random
from typing import NamedTuple

import pytest

from batchgate_cli.top_frame import Board, WatchState, frame
from batchgate_emulator.model.job import JobState
from batchgate_emulator.model.node import NodeState
from batchgate_emulator.model.task import TaskState
from tests.exporter.scraping import Exporter
from tests.streams.history import TICK
from tests.streams.test_simulation import unless_refused
from tests.support.process import run
from tests.support.workload import NODES_READY, job, pool, task

SEEDS = int(os.environ.get("SIMULATION_SEEDS", "3"))
ROUNDS = 4
POLLS_TO_SETTLE = 2  # One that is under way, and a fresh one.
SLOTS_PER_NODE = {"narrow": 1, "Wide": 4, "wider": 8}
LET_TASKS_FINISH = "COMPUTE_NODE_DEALLOCATION_OPTION_TASK_COMPLETION"
ENDLESS = "sleep 1000000"


class Load(NamedTuple):
    usable_slots: int
    busy_slots: int
    queued_tasks: int
    queued_slots: int


def true_load(model, pool):
    """From the tasks themselves, and not from the counts that the emulator serves."""
    nodes = [node for node in pool.nodes if node.state in (NodeState.IDLE, NodeState.RUNNING)]
    jobs = [each for each in model.jobs if each.spec.pool_info.pool_id.lower() == pool.id.lower()]
    tasks = [each for job in jobs for each in job.tasks]
    running = [each for each in tasks if each.on_node and each.node in nodes]
    queued = [each for each in tasks if each.state is TaskState.ACTIVE and each.job.state is JobState.ACTIVE]
    return Load(len(nodes) * pool.spec.task_slots_per_node, slots(running), len(queued), slots(queued))


def slots(tasks):
    return sum(each.spec.required_slots for each in tasks)


def streamed(sample):
    figures = {field.name: value for each in (sample, sample.load) for field, value in each.ListFields()}
    return Load(*map(figures.get, Load._fields))


def scraped(scrape, pool_id):
    return Load(*(scrape(f"pool_{name}", pool_id=pool_id.lower()) for name in Load._fields))


def shown(lines):
    """The last three columns of top's pools: SLOTS, BUSY and QUEUED."""
    return {line.split()[0]: line.split()[-3:] for line in lines[3 : 3 + len(SLOTS_PER_NODE)]}


def to_be_shown(loads):
    return {
        pool_id: [str(usable), f"{100 * busy // usable}%" if usable else "-", str(queued)]
        for pool_id, (usable, busy, queued, _) in loads.items()
    }


class Account:
    """Changes Batch, through a gateway that is not the one under test."""

    def __init__(self, random, api, emulator):
        self.random, self.api, self.emulator = random, api, emulator
        self.model = emulator._model
        self.numbers = count()

    @property
    def loads(self):
        return {each.id: true_load(self.model, each) for each in self.model.pools}

    async def set_up(self):
        """Starts with what tempts a wrong formula, with so many free slots that no cap can hide one."""
        for pool_id, size in SLOTS_PER_NODE.items():
            await self.api.CreatePool(
                pool=pool(pool_id, 3, target_low_priority_nodes=2, task_slots_per_node=size)
            )
        self.emulator.advance(NODES_READY)
        await self.add_job("Wide", [task(name, ENDLESS, required_slots=3) for name in "ab"])
        for stop in (self.disable, self.terminate):
            await stop(await self.add_job("narrow", [task(name, ENDLESS) for name in "abcdefghijkl"]))
        self.emulator.advance(5)
        await self.drain(next(node for node in self.model.pools["Wide"].nodes if node.running))

    async def change(self, times):
        for _ in range(times):
            await self.change_one_thing()

    async def change_one_thing(self):
        random = self.random
        some_pool, some_job = random.choice(list(self.model.pools)), random.choice(list(self.model.jobs)).id
        changes = [
            (4, lambda: self.add_job(some_pool.id, self.tasks_for(some_pool))),
            (3, lambda: self.resize(some_pool)),
            (2, lambda: self.disable(some_job)),
            (1, lambda: self.api.EnableJob(job_id=some_job)),
            (2, lambda: self.terminate(some_job)),
        ]
        if nodes := [node for node in some_pool.nodes if node.running] or list(some_pool.nodes):
            node = random.choice(nodes)
            changes += [(2, lambda: self.drain(node)), (2, lambda: self.reboot(node))]
            changes += [(3, lambda: self.preempt(some_pool))]
        weights, calls = zip(*changes, strict=True)
        await unless_refused(random.choices(calls, weights)[0]())
        self.emulator.advance(random.choice([0, 1, 3, 10, 40]))

    def tasks_for(self, pool):
        """Some wait for the first."""
        random = self.random
        return [
            task(
                str(number),
                f"sleep {random.choice([5, 30, 200, 5000])}",
                required_slots=random.randint(1, pool.spec.task_slots_per_node),
                depends_on={"task_ids": ["0"]} if number and random.random() < 0.2 else None,
            )
            for number in range(random.randint(1, 10))
        ]

    async def add_job(self, pool_id, tasks):
        job_id, spelt = f"job{next(self.numbers)}", self.random.choice([str.lower, str.upper])
        await self.api.CreateJob(job=job(job_id, spelt(pool_id), uses_task_dependencies=True))
        await self.api.CreateTaskCollection(job_id=job_id, tasks=tasks)
        return job_id

    def disable(self, job_id):
        option = self.random.choice(["REQUEUE", "TERMINATE", "WAIT"])
        return self.api.DisableJob(job_id=job_id, disable_tasks=f"DISABLE_JOB_OPTION_{option}")

    def terminate(self, job_id):
        return self.api.TerminateJob(job_id=job_id)

    def resize(self, pool):
        return self.api.ResizePool(
            pool_id=pool.id,
            target_dedicated_nodes=self.random.randint(0, 4),
            target_low_priority_nodes=self.random.randint(0, 3),
            node_deallocation_option=self.random.choice([LET_TASKS_FINISH, None]),
        )

    def drain(self, node):
        return self.api.RemoveNodes(
            pool_id=node.pool.id, node_list=[node.id], node_deallocation_option=LET_TASKS_FINISH
        )

    def reboot(self, node):
        option = "COMPUTE_NODE_REBOOT_OPTION_TASK_COMPLETION"
        return self.api.RebootNode(pool_id=node.pool.id, node_id=node.id, node_reboot_option=option)

    async def preempt(self, pool):
        spot = [
            node for node in pool.nodes if not node.dedicated and node.state is not NodeState.LEAVING_POOL
        ]
        if spot:
            self.emulator.set_node_state(pool.id, self.random.choice(spot).id, "preempted")


class Simulation:
    """A watch of all pools, a watch of one and the exporter, on the gateway under test."""

    def __init__(self, account, rig):
        self.account, self.rig = account, rig
        self.scrapes = []

    async def play(self):
        rig = self.rig
        await self.account.set_up()
        await rig.restart(export=True, export_interval=TICK, metrics_listen="0")
        self.exporter = Exporter(rig.api, rig.clock)
        self.all_pools = await rig.watch("pools", include_load=True)
        self.one_pool = await rig.watch("pools", "WIDER", include_load=True)
        await self.lull()
        for _ in range(ROUNDS):
            await self.restless_tick()
            await self.lull()

    async def restless_tick(self):
        """Batch changes before a poll, and again between its counting the nodes and its listing them."""
        interruption = None

        async def scrape_and_change():
            self.scrapes.append(await self.exporter.scrape())  # It has the new pools and the old load.
            await self.account.change(4)

        async def before(seen):
            nonlocal interruption
            if seen.path.endswith("/nodes"):
                interruption = interruption or asyncio.create_task(scrape_and_change())
                await interruption

        await self.account.change(4)
        self.rig.proxy.before = before
        await self.tick()
        self.rig.proxy.mend()
        await (interruption or scrape_and_change())

    async def tick(self):
        await self.rig.tick()
        self.scrapes.append(await self.exporter.scrape())

    async def lull(self):
        """With Batch still, load must be true as soon as the gateway says that it was read since."""
        still_since = self.rig.nudge()
        for _ in range(POLLS_TO_SETTLE):
            await self.tick()
            if self.rig.time - self.scrapes[-1]("poll_age_seconds", collection="load") > still_since:
                break
        else:
            pytest.fail("load is still made from old polls")
        loads, samples = self.account.loads, self.all_pools.samples
        assert {key: streamed(each) for key, each in samples.items()} == loads
        assert {key: streamed(each) for key, each in self.one_pool.samples.items()} == {
            "wider": loads["wider"]
        }
        assert {key: scraped(self.scrapes[-1], key) for key in loads} == loads
        lines = frame(
            Board("", 1, loads=WatchState(samples, 0)), 80, None, now=datetime.now(UTC), monotonic=0
        )
        assert shown([line.plain for line in lines]) == to_be_shown(loads)

    def all_reported(self):
        messages = self.all_pools.messages + self.one_pool.messages
        yield from (streamed(each) for message in messages for each in message.updated)
        yield from (scraped(scrape, pool_id) for scrape in self.scrapes for pool_id in SLOTS_PER_NODE)


@pytest.mark.parametrize("seed", range(SEEDS))
async def test_load_never_passes_the_usable_slots_and_settles_on_the_truth(seed, rig, api, emulator):
    simulation = Simulation(Account(Random(seed), api, emulator), rig)
    await simulation.play()
    assert [each for each in simulation.all_reported() if each.busy_slots > each.usable_slots] == []


async def test_the_top_command_shows_the_true_load(api, emulator, clock):
    account = Account(Random(0), api, emulator)
    await account.set_up()
    await account.change(5)
    async with clock.skipping_waits(1):
        result = await asyncio.to_thread(run, "top", "--address", str(api.gateway.address))
    assert shown(result.stdout.splitlines()) == to_be_shown(account.loads)
