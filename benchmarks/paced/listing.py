"""Reading a whole job with its statistics."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack
from time import perf_counter
from typing import Any

from batchgate.v1.statistics_service_pb2 import WatchTaskStatisticsRequest
from batchgate.v1.statistics_service_pb2_grpc import StatisticsServiceStub
from batchgate.v1.workflow_service_pb2 import GetUsageRequest
from batchgate.v1.workflow_service_pb2_grpc import WorkflowServiceStub
from benchmarks.job import new_id
from benchmarks.paced.ids import FAMILIES
from benchmarks.paced.lister import WARM_UP, Listing, digest_of, list_apart, list_here
from benchmarks.paced.rig import lateness, start_paced_rig, to_checkpoint
from benchmarks.paced.standin.account import NewJob
from benchmarks.paced.standin.lanes import Modes
from benchmarks.rows import Row
from benchmarks.sizes import Sizes

_HINDRANCES = {
    "ranges refused": Modes(ranges="refused"),
    "ranges ignored": Modes(ranges="ignored"),
    "throughput capped": Modes(is_capped=True),
}


async def list_time(sizes: Sizes, beside: Collection[asyncio.Task[Any]] = ()) -> list[Row]:
    """The SDK's lists mostly wait, so they run side by side. Each scan runs alone, after `beside`."""
    small, large = _jobs(sizes.fewer_tasks), _jobs(sizes.tasks)
    async with start_paced_rig(sizes) as (rig, batch):

        async def in_turn(place: int, jobs: Sequence[NewJob]) -> dict[NewJob, Listing]:
            await asyncio.sleep(0.8 * place / sizes.speed)  # So that they decode their pages at other times.
            return {job: await list_apart("SDK", rig.batch_url, job.id) for job in jobs}

        await batch.add(WARM_UP, *small, *large)
        lanes = [*([job] for job in large), small]
        listed = await asyncio.gather(*(in_turn(place, jobs) for place, jobs in enumerate(lanes)))
        await asyncio.gather(*beside)
        theirs = {job: listing for lane in listed for job, listing in lane.items()}
        rows, right = [], 0
        for jobs, target in (small, 8), (large, 15):
            for job in jobs:
                scan, sdk = await list_here("scan", rig.address, job.id), theirs[job]
                right += scan.is_of(job) and sdk.is_of(job) and scan.agrees(sdk.cpu_seconds, job.tasks)
                rows += [
                    Row(f"{_name(job)}: scan", scan.seconds, "s"),
                    Row(f"{_name(job)}: SDK", sdk.seconds, "s"),
                    Row(f"{_name(job)}: SDK / scan", sdk.seconds / scan.seconds, "x", at_least=target),
                ]
        late = lateness(await batch.log())
    return [Row("Jobs that both listed alike, each task once", right, exactly=len(theirs)), *rows, late]


async def scan_users(sizes: Sizes) -> list[Row]:
    """A watch's first snapshot and GetUsage, beside the scan that they rest on."""
    jobs, rows, right = [*_jobs(sizes.fewer_tasks), _jobs(sizes.tasks)[-1]], [], 0
    async with start_paced_rig(sizes) as (rig, batch):
        await batch.add(WARM_UP, *jobs)
        channel = await rig.connect()
        for job in jobs:
            scan = await list_here("scan", rig.address, job.id)

            began = perf_counter()
            usage = (await WorkflowServiceStub(channel).GetUsage(GetUsageRequest(job_ids=[job.id]))).total
            seconds = {"GetUsage": perf_counter() - began}

            began = perf_counter()
            watch = StatisticsServiceStub(channel).WatchTaskStatistics(
                WatchTaskStatisticsRequest(job_id=job.id)
            )
            ids = [sample.id async for sample in to_checkpoint(watch) if sample.HasField("stats")]
            seconds["first snapshot"] = perf_counter() - began
            watch.cancel()

            is_summed = scan.agrees(usage.user_cpu_time.ToNanoseconds() / 1e9, job.tasks)
            right += (
                scan.is_of(job) and digest_of(ids) == scan.ids and usage.task_count == job.tasks and is_summed
            )
            rows.append(Row(f"{_name(job)}: scan", scan.seconds, "s"))
            rows += [
                Row(f"{_name(job)}: {name} / scan", taken / scan.seconds, "x", at_most=1.5)
                for name, taken in seconds.items()
            ]
        late = lateness(await batch.log())
    return [Row("Jobs that all three read alike, each task once", right, exactly=len(jobs)), *rows, late]


async def hindered(sizes: Sizes) -> list[Row]:
    """Where ranges do not help, a scan costs little more than a plain list. All five mostly wait."""
    job = NewJob(new_id(), sizes.fewer_tasks)
    async with AsyncExitStack() as stack:
        rigs = []
        for modes in Modes(), *_HINDRANCES.values():  # A gateway remembers what it has learnt of ranges.
            rig, batch = await stack.enter_async_context(start_paced_rig(sizes, modes))
            await batch.add(WARM_UP, job)
            rigs.append(rig)
        sdk, plain, *scans = listings = await asyncio.gather(
            list_apart("SDK", rigs[0].batch_url, job.id),
            list_apart("plain list", rigs[0].address, job.id),
            *(list_apart("scan", rig.address, job.id) for rig in rigs[1:]),
        )
    right = sum(each.is_of(job) and each.agrees(sdk.cpu_seconds, job.tasks) for each in listings)
    return [
        Row("Lists that were alike, with each task once", right, exactly=len(listings)),
        Row("SDK", sdk.seconds, "s"),
        Row("plain list", plain.seconds, "s"),
        *(
            Row(f"scan with {name} / plain list", scan.seconds / plain.seconds, "x", at_most=1.2)
            for name, scan in zip(_HINDRANCES, scans, strict=True)
        ),
    ]


def _jobs(tasks: int) -> list[NewJob]:
    return [NewJob(new_id(), tasks, family) for family in FAMILIES]


def _name(job: NewJob) -> str:
    return f"{job.tasks:,} tasks, {job.family}"
