"""The benchmarks of the statistics streams."""

import asyncio
import time
from statistics import mean, median
from typing import NamedTuple

import grpc

from batchgate.v1.task_pb2 import TASK_STATE_COMPLETED
from benchmarks.job import Job, new_id
from benchmarks.rig import Rig, start_rig
from benchmarks.rows import Row
from benchmarks.sizes import Sizes
from benchmarks.watcher import BURST, STREAMS_PER_CONNECTION, Watcher, checkpoints, connections

_FINISHED = Job("finished", tasks=10, slots=10, done=10_000)
_BYTES_PER_TASK = 1000
_NOISE = 1.25  # Two timings within this ratio count as the same.
_SMALL_WINDOW = ("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)


async def subscribers(sizes: Sizes) -> list[Row]:
    """Batch's load does not depend on how many watch, or on their coming. Two like jobs run side by side."""
    interval = sizes.interval
    jobs = [Job(new_id(), tasks=4, slots=2, done=2, gap=3600) for _ in range(2)]
    async with start_rig() as rig:
        channel, rest = await rig.connect(), await connections(rig, sizes.streams - 1)
        lone, *crowd = [Watcher(channel, await rig.add(job), interval) for job in jobs]
        for start in range(0, len(rest), BURST):
            crowd += [Watcher(each, jobs[1], interval) for each in rest[start : start + BURST]]
            await rig.until_open(1 + len(crowd))
        later = time.time() + 2 * interval
        await asyncio.gather(*(watcher.catch_up(later) for watcher in (lone, *crowd)))
        end = lone.read_time + interval / 2  # Midway between two polls.
        await asyncio.sleep(max(0, end + interval / 2 - time.time()))
        one, many = [[poll for poll in await rig.polls(job) if poll.began < end] for job in jobs]
    label = f"Batch requests in {end - one[0].began:.0f} s"
    alone, together = (sum(poll.requests for poll in polls) for polls in (one, many))
    return [
        Row(
            "Subscribers served", sum(each.samples >= jobs[1].tasks for each in crowd), exactly=sizes.streams
        ),
        Row("Requests in a poll", many[0].requests),
        Row(f"{label}, 1 subscriber", alone),
        Row(f"{label}, {sizes.streams:,} subscribers", together, exactly=alone),
    ]


async def steady_poll(sizes: Sizes) -> list[Row]:
    """A poll costs what changed. Each task runs for 100 s, and polls are 5 s apart by Batch's clock."""
    slots, steady = sizes.tasks // 100, 10
    job = Job(new_id(), sizes.tasks, slots, done=sizes.tasks - 2 * slots, gap=100 / slots)
    async with start_rig() as rig:
        watcher = Watcher(await rig.connect(), await rig.add(job))
        for _ in range(1 + steady):
            await watcher.checkpoint()
        full, *polls = (await rig.polls(job))[: 1 + steady]
    worst = max(polls, key=lambda poll: poll.body_bytes)
    return [
        Row("Tasks in the full list", full.tasks, exactly=job.tasks),
        Row("Bytes in the full list", full.body_bytes, "B"),
        Row(f"Tasks in the largest of {steady} steady polls, {slots:,} running", worst.tasks),
        Row("Bytes in that poll", worst.body_bytes, "B"),
        Row("Share of the full list", 100 * worst.body_bytes / full.body_bytes, "%", at_most=3),
    ]


async def snapshot(sizes: Sizes) -> list[Row]:
    """Memory and time grow in line with a job. Its tasks are all completed, and so at their largest."""
    rows, costs = [], []
    for tasks in (sizes.tasks, sizes.most_tasks):
        async with start_rig() as rig:
            before = await _warm_memory(rig)
            job = await rig.add(Job(new_id(), tasks, slots=1000, done=tasks + 10_000))
            channel, cpu, began = await rig.connect(), rig.gateway.cpu_seconds(), time.monotonic()
            await (watcher := Watcher(channel, job, 600)).checkpoint()
            seconds, cpu = time.monotonic() - began, rig.gateway.cpu_seconds() - cpu
            began = time.monotonic()
            await Watcher(channel, job).checkpoint()
            again, growth = time.monotonic() - began, rig.gateway.memory(peak=True) - before
        costs.append((seconds / tasks, cpu / tasks))
        rows += [
            Row(f"{tasks:,} tasks: samples received", watcher.samples, exactly=tasks),
            Row(f"{tasks:,} tasks: size of a sample", watcher.total / tasks, "B"),
            Row(f"{tasks:,} tasks: peak memory per task", growth / tasks, "B", at_most=_BYTES_PER_TASK),
            Row(f"{tasks:,} tasks: largest message", watcher.largest, "B", at_most=2**20),
            Row(f"{tasks:,} tasks: first snapshot", seconds, "s"),
            Row(f"{tasks:,} tasks: the gateway's CPU time for it", cpu, "s"),
            Row(f"{tasks:,} tasks: a second subscriber's snapshot", again, "s"),
        ]
    (small_seconds, small_cpu), (large_seconds, large_cpu) = costs
    return [
        *rows,
        Row("Time per task, larger job to smaller", large_seconds / small_seconds, "x", at_most=_NOISE),
        Row("CPU time per task, larger job to smaller", large_cpu / small_cpu, "x", at_most=_NOISE),
    ]


async def whole_run(sizes: Sizes) -> list[Row]:
    """Memory when a job is watched from start to end, so that every task has changed since the first poll."""
    tasks, polls = sizes.tasks, 20
    job = Job(new_id(), tasks, slots=tasks // 100, done=0, gap=1000 * polls / tasks, step=1000)
    async with start_rig() as rig:
        before = await _warm_memory(rig)
        watcher = Watcher(await rig.connect(), await rig.add(job))
        completed: set[str] = set()
        while len(completed) < tasks:
            samples = (await watcher.read()).updated
            completed.update(sample.id for sample in samples if sample.state == TASK_STATE_COMPLETED)
        growth, seen = rig.gateway.memory(peak=True) - before, await rig.polls(job)
    return [
        Row("Samples received", watcher.samples),
        Row("Polls that listed the whole job", sum(poll.tasks >= tasks for poll in seen), exactly=1),
        Row(f"{tasks:,} tasks, all changed: peak memory per task", growth / tasks, "B", _BYTES_PER_TASK),
        Row("Largest message", watcher.largest, "B", at_most=2**20),
    ]


async def idle(sizes: Sizes) -> list[Row]:
    """What an open stream costs while nothing changes."""
    async with start_rig() as rig:
        before = await _warm_memory(rig)
        channels, watchers = await connections(rig, sizes.streams), []
        for start in range(0, sizes.streams, BURST):
            burst = [Watcher(channel, _FINISHED) for channel in channels[start : start + BURST]]
            await checkpoints(burst)
            watchers += burst
        await rig.until_open(sizes.streams)
        growth = rig.gateway.memory() - before
    return [
        Row("Streams with a snapshot", sum(each.samples > 0 for each in watchers), exactly=sizes.streams),
        Row("Memory per idle stream", growth / sizes.streams / 1024, "KiB", at_most=32),
    ]


async def cancelled(sizes: Sizes) -> list[Row]:
    """Streams that come and go leave nothing behind.

    Memory rises and falls with the garbage collector, so the peaks of the two halves are compared.
    """
    burst = min(BURST, sizes.cancelled // 4)
    rounds, memory, served = sizes.cancelled // burst, [], 0
    async with start_rig() as rig:
        await rig.add(_FINISHED)
        channels = await connections(rig, burst)
        for _ in range(rounds):
            await checkpoints(watchers := [Watcher(channel, _FINISHED) for channel in channels])
            await _cancel(rig, watchers)
            memory.append(rig.gateway.memory())
            served += sum(watcher.samples > 0 for watcher in watchers)
    first, second = max(memory[: rounds // 2]), max(memory[rounds // 2 :])
    return [
        Row("Streams opened, read and cancelled", served, exactly=sizes.cancelled),
        Row("Most memory in the first half", first / 2**20, "MiB"),
        Row("Most memory in the second half", second / 2**20, "MiB"),
        Row("Growth", 100 * (second / first - 1), "%", at_most=2),
    ]


async def stalled(sizes: Sizes) -> list[Row]:
    """Readers that stop cost the others nothing. The others are timed before, during and after."""
    job = Job(new_id(), tasks=1200, slots=20, done=1180, gap=3600)  # A snapshot of several messages.
    async with start_rig() as rig:
        await rig.add(job)
        readers = await connections(rig, sizes.stalled // 10)
        before = await _pace(rig, job, readers, sizes.polls)
        memory, stuck = rig.gateway.memory(), []
        channels = await connections(rig, sizes.stalled, *_SMALL_WINDOW)
        for start in range(0, sizes.stalled, STREAMS_PER_CONNECTION):
            stuck += [Watcher(each, job) for each in channels[start : start + STREAMS_PER_CONNECTION]]
            await rig.until_open(len(stuck))
        during = await _pace(rig, job, readers, sizes.polls, stalled=len(stuck))
        memory, blocked = rig.gateway.memory() - memory, 0
        for watcher in stuck:
            await watcher.checkpoint()  # Had its snapshot fitted in the buffers, this would be an old one.
            blocked += watcher.read_time >= during.last_poll
            watcher.cancel()
        after = await _pace(rig, job, readers, sizes.polls)

    rows = [
        Row("Stalled readers that were blocked, then got the newest values", blocked, exactly=sizes.stalled),
        Row("Memory per stalled reader", memory / sizes.stalled / 1024, "KiB"),
    ]
    for index, label in enumerate((f"Median delay of {len(readers)} other readers", "CPU time per poll")):
        without = mean((before[index], after[index]))
        rows += [
            Row(f"{label}, none stalled", 1000 * without, "ms"),
            Row(f"{label}, {sizes.stalled:,} stalled", 1000 * during[index], "ms"),
            Row(f"{label}, ratio", during[index] / without, "x", at_most=_NOISE),
        ]
    return rows


class _Pace(NamedTuple):
    delay: float  # Median seconds from a poll's start to a reader.
    cpu: float  # The gateway's seconds for a poll.
    last_poll: float


async def _pace(rig: Rig, job: Job, channels: list[grpc.aio.Channel], polls: int, stalled: int = 0) -> _Pace:
    readers = [Watcher(channel, job) for channel in channels]
    for _ in range(2):  # Past the snapshots, and then past what piled up meanwhile.
        now = time.time()
        await asyncio.gather(*(reader.catch_up(now) for reader in readers))
    cpu, first = rig.gateway.cpu_seconds(), len(await rig.polls(job))
    delays = [delay for _ in range(polls) for delay in await checkpoints(readers)]
    cpu = (rig.gateway.cpu_seconds() - cpu) / max(1, len(await rig.polls(job)) - first)
    await _cancel(rig, readers, leaving=stalled)
    return _Pace(median(delays), cpu, readers[0].read_time)


async def _warm_memory(rig: Rig) -> int:
    """The gateway's memory once it has served one small stream."""
    watcher = Watcher(await rig.connect(), await rig.add(_FINISHED))
    await watcher.checkpoint()
    await _cancel(rig, [watcher])
    return rig.gateway.memory()


async def _cancel(rig: Rig, watchers: list[Watcher], leaving: int = 0) -> None:
    for watcher in watchers:
        watcher.cancel()
    await rig.until_open(leaving)
