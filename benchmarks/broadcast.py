"""One update to many subscribers, beside a bare broadcast of the same bytes."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from benchmarks.job import Job, new_id
from benchmarks.process import Process
from benchmarks.race import Race
from benchmarks.rig import Rig, start_rig
from benchmarks.rows import Row
from benchmarks.sizes import Sizes
from benchmarks.watcher import BURST, Watcher, connections

_PEER = "/batchgate.v1.TaskService"


async def broadcast(sizes: Sizes) -> list[Row]:
    """At each poll one task ends and the next starts. The gateway's time includes that poll."""
    rounds, served, times, cpu = 3 * sizes.rounds, [], Race(), Race()
    job = Job(new_id(), tasks=rounds + 10, slots=1, done=0, gap=5, is_gated=True)
    async with start_rig() as rig:
        peer = await rig.start("benchmarks.peers", "broadcast", rig.batch_url)
        prober = await rig.start("benchmarks.prober", rig.address)
        publish: Any = (await rig.connect(address=peer.greeting)).unary_unary(f"{_PEER}/Publish")
        bare, ours = await _subscribe(rig, peer, sizes.streams), await _watch(rig, job, sizes.streams)

        async def deliver(
            name: str, server: Process, calls: Sequence[Any], start: Callable[[], Awaitable[object]]
        ) -> list[bytes]:
            reads = asyncio.gather(*(call.read() for call in calls))
            await asyncio.sleep(0)  # Every read is now pending.
            with times.timing(name):
                before = server.cpu_seconds()
                await start()
                messages = await reads
            cpu.figures[f"{name}'s CPU time"].append(server.cpu_seconds() - before)
            return messages

        async def poll() -> None:
            await prober.ask()
            await rig.allow_poll(job)

        for _ in range(rounds):
            messages = await deliver("gateway", rig.gateway, ours, poll)
            times.figures["slowest GetTask"].append(float(await prober.ask()))
            messages += await deliver("bare", peer, bare, partial(publish, update := messages[0]))
            served.append(messages.count(update) if Watcher.is_update(update) else 0)
    shares = zip(times.figures["slowest GetTask"], times.figures["gateway"], strict=True)
    return [
        Row("Subscribers of the two that got the same bytes", min(served), exactly=2 * sizes.streams),
        Row("Size of an update", len(update), "B"),
        *times.medians("ms", 1000),
        *cpu.medians("ms", 1000),
        times.ratio("gateway", "bare", at_most=1.3),
        Row(
            "The slowest GetTask of all, to its round's time", max(a / b for a, b in shares), "x", at_most=0.1
        ),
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
