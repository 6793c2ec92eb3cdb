"""Submitting tasks with the Python client, beside the SDK's `create_tasks`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from azure.batch.aio import BatchClient

import batchgate
from batchgate.v1.workflow_pb2 import SubmitSummary
from batchgate_emulator.pace import bulk_add_seconds
from benchmarks.job import new_id
from benchmarks.paced.rig import PacedBatch, lateness, start_paced_rig
from benchmarks.paced.standin.account import NewJob
from benchmarks.paced.standin.lanes import Modes, Served
from benchmarks.peers.sdk import sdk_client
from benchmarks.race import Race
from benchmarks.rows import Row
from benchmarks.sizes import Sizes
from benchmarks.submitting import tasks_for_both

_CONCURRENCIES = 64, 48, 32, 16, 8, 4, 1
_THROTTLED_ABOVE = 16


async def submit(sizes: Sizes) -> list[Row]:
    async with _start(sizes, sizes.submitted) as both:
        best, alike = await both.best_concurrency(sizes.speed), []
        for _ in range(min(3, sizes.rounds)):
            ours, theirs = await both.new_job(), await both.new_job()
            summary, _ = await both.by_gateway(ours)
            await both.by_sdk(theirs, best)
            alike.append(min(summary.created, await both.held_alike(ours, theirs)))
        return [
            Row("Tasks that Batch holds alike from both", min(alike), exactly=sizes.submitted),
            Row("The SDK's best concurrency", best),
            *both.race.medians("s"),
            both.race.ratio("gateway", "SDK", at_most=1.25),
            lateness(await both.batch.log()),
        ]


async def throttled(sizes: Sizes) -> list[Row]:
    """The SDK is told the limit, since it gives up at a refusal. The gateway must find it."""
    async with _start(sizes, sizes.submitted, Modes(throttle_above=_THROTTLED_ABOVE)) as both:
        ours, theirs = await both.new_job(), await both.new_job()
        await both.by_sdk(theirs, _THROTTLED_ABOVE)
        summary, log = await both.by_gateway(ours)
        alike = min(summary.created, await both.held_alike(ours, theirs))
    refused = sum(each.status == 429 for each in log)
    return [
        Row("Tasks that a throttling Batch holds alike from both", alike, exactly=sizes.submitted),
        *both.race.medians("s"),
        Row("The gateway's requests", len(log)),
        Row("The share of them that was refused", 100 * refused / len(log), "%", at_most=4.99),
    ]


async def again(sizes: Sizes) -> list[Row]:
    """The gateway compares each task with the one that Batch has. The SDK takes it to be the same."""
    async with _start(sizes, sizes.fewer_tasks) as both:
        job_id = await both.new_job()
        await both.client.submit(job_id, both.ours)
        summary, ours = await both.by_gateway(job_id)
        theirs = await both.by_sdk(job_id, _CONCURRENCIES[0])
    return [
        Row("Tasks found to be already submitted", summary.already_submitted, exactly=sizes.fewer_tasks),
        *both.race.medians("s"),
        Row("Requests of the SDK, which compares nothing", len(theirs)),
        Row("Requests of the gateway", len(ours), at_most=600),
    ]


@dataclass
class _Submitters:
    """Both have their tasks built before the clock starts."""

    batch: PacedBatch
    client: batchgate.Client
    sdk: BatchClient
    tasks: int

    def __post_init__(self) -> None:
        self.ours, self.theirs = tasks_for_both(self.tasks)
        self.race = Race()

    async def new_job(self) -> str:
        await self.batch.add(job := NewJob(new_id()))
        return job.id

    async def by_gateway(self, job_id: str) -> tuple[SubmitSummary, list[Served]]:
        before = len(await self.batch.log())
        with self.race.timing("gateway"):
            summary = await self.client.submit(job_id, self.ours)
        return summary, await self.batch.log(before)

    async def by_sdk(self, job_id: str, concurrency: int) -> list[Served]:
        before = len(await self.batch.log())
        with self.race.timing("SDK"):
            await self.sdk.create_tasks(job_id, self.theirs, max_concurrency=concurrency)
        return await self.batch.log(before)

    async def best_concurrency(self, speed: float) -> int:
        """It tries each, from the highest down, until the model alone says that no lower one can win."""
        trials, batch_seconds = Race(), self.tasks / 100 * bulk_add_seconds(100) / speed
        for concurrency in _CONCURRENCIES:
            if any(seconds <= batch_seconds / concurrency for (seconds,) in trials.figures.values()):
                break
            job_id = await self.new_job()
            with trials.timing(str(concurrency)):
                await self.sdk.create_tasks(job_id, self.theirs, max_concurrency=concurrency)
        return int(min(trials.figures, key=trials.figures.__getitem__))

    async def held_alike(self, job_id: str, other_id: str) -> int:
        """How many tasks both jobs have, or 0 if any differs."""
        held = await self.batch.digest(job_id)
        return held[0] if held == await self.batch.digest(other_id) else 0


@asynccontextmanager
async def _start(sizes: Sizes, tasks: int, modes: Modes | None = None) -> AsyncIterator[_Submitters]:
    async with (
        start_paced_rig(sizes, modes) as (rig, batch),
        batchgate.connect(rig.address) as client,
        sdk_client(rig.batch_url) as sdk,
    ):
        both = _Submitters(batch, client, sdk, tasks)
        await client.submit(await both.new_job(), both.ours[:10])  # A warm-up.
        await sdk.create_tasks(await both.new_job(), both.theirs[:10])
        yield both
