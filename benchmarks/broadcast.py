"""One update to many subscribers, beside a bare broadcast of the same bytes."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from operator import truediv
from typing import Any

from benchmarks.job import Job, new_id
from benchmarks.process import Process
from benchmarks.race import Race
from benchmarks.rig import Rig, start_rig
from benchmarks.rows import Row
from benchmarks.sizes import Sizes
from benchmarks.watcher import BURST, Watcher, connections

_PEER = "/batchgate.v1.TaskService"


@dataclass
class _Crowd:
    """A server, its subscribers, and a process that makes unary calls to it."""

    name: str
    server: Process
    calls: list[Any]
    prober: Process

    async def deliver(self, start: Callable[[], Awaitable[object]], race: Race) -> list[bytes]:
        reads = asyncio.gather(*(call.read() for call in self.calls))
        await asyncio.sleep(0)  # Every read is now pending.
        with race.timing(self.name):
            before = self.server.cpu_seconds()
            await self.prober.ask()
            await start()
            messages = await reads
        race.figures[f"{self.name}: CPU time"].append(self.server.cpu_seconds() - before)
        race.figures[f"{self.name}: slowest GetTask"].append(float(await self.prober.ask()))
        return messages


async def broadcast(sizes: Sizes) -> list[Row]:
    """At each poll one task ends and the next starts. The gateway's time includes that poll."""
    rounds, served, race = 3 * sizes.rounds, [], Race()
    job = Job(new_id(), tasks=rounds + 10, slots=1, done=0, gap=5, is_gated=True)
    async with start_rig() as rig:
        peer = await rig.start("benchmarks.peers", "broadcast", rig.batch_url)
        publish: Any = (await rig.connect(address=peer.greeting)).unary_unary(f"{_PEER}/Publish")
        probers = [await rig.start("benchmarks.prober", each) for each in (peer.greeting, rig.address)]
        bare = _Crowd("bare", peer, await _subscribe(rig, peer, sizes.streams), probers[0])
        ours = _Crowd("gateway", rig.gateway, await _watch(rig, job, sizes.streams), probers[1])
        for _ in range(rounds):
            messages = await ours.deliver(partial(rig.allow_poll, job), race)
            messages += await bare.deliver(partial(publish, update := messages[0]), race)
            served.append(messages.count(update) if Watcher.is_update(update) else 0)
    waits = map(truediv, race.figures["gateway: slowest GetTask"], race.figures["gateway"])
    return [
        Row("Subscribers of the two that got the same bytes", min(served), exactly=2 * sizes.streams),
        Row("Size of an update", len(update), "B"),
        *race.medians("ms", 1000),
        race.ratio("gateway", "bare", at_most=1.3),
        Row("The gateway's slowest GetTask of all, to its round's time", max(waits), "x", at_most=0.1),
    ]


async def _subscribe(rig: Rig, peer: Process, streams: int) -> list[Any]:
    channels: list[Any] = await connections(rig, streams, address=peer.greeting)
    calls: list[Any] = []
    for start in range(0, streams, BURST):
        calls += [each.unary_stream(f"{_PEER}/Subscribe")(b"") for each in channels[start : start + BURST]]
        await asyncio.gather(*(call.read() for call in calls[start:]))
    return calls


async def _watch(rig: Rig, job: Job, streams: int) -> list[Any]:
    await rig.add(job)
    channels, watchers = await connections(rig, streams), []
    for start in range(0, streams, BURST):
        watchers += [Watcher(channel, job) for channel in channels[start : start + BURST]]
        await rig.until_open(len(watchers))
    now = time.time()
    for _ in range(2):  # The first began before most of them had joined.
        await rig.allow_poll(job)
    await asyncio.gather(*(watcher.catch_up(now) for watcher in watchers))
    return [watcher.call for watcher in watchers]
