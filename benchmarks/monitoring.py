"""The benchmarks of what monitoring costs."""

import time
from collections.abc import AsyncIterable
from statistics import median
from typing import Any

from google.protobuf.duration_pb2 import Duration

from batchgate.v1.statistics_service_pb2 import WatchJobStatisticsRequest, WatchPoolStatisticsRequest
from batchgate.v1.statistics_service_pb2_grpc import StatisticsServiceStub
from benchmarks.rig import SHORTEST_INTERVAL, start_rig
from benchmarks.rows import Row
from benchmarks.sizes import Sizes

_FORMATS = "application/openmetrics-text;version=1.0.0", "text/plain;version=0.0.4"


async def pool_watch(sizes: Sizes) -> list[Row]:
    """A pool watch without `include_load` lists pools and node counts, and nothing else."""
    request = WatchPoolStatisticsRequest(poll_interval=Duration(nanos=round(SHORTEST_INTERVAL * 1e9)))
    async with start_rig() as rig:
        await rig.fill(jobs=1)
        call = StatisticsServiceStub(await rig.connect()).WatchPoolStatistics(request)
        await _checkpoints(call, 1 + sizes.polls)
        call.cancel()
        paths = await rig.requests()
    ends = [index for index, path in enumerate(paths) if path == "/nodecounts"]
    return [
        Row("Requests in a poll of pools without load", (ends[-1] - ends[0]) / (len(ends) - 1), exactly=2)
    ]


async def scrape(sizes: Sizes) -> list[Row]:
    """A scrape holds up no call. Each round polls the jobs once, then scrapes twice in each format."""
    request = WatchJobStatisticsRequest(poll_interval=Duration(seconds=1))
    exported: list[int] = []
    slowest: list[float] = []
    first: list[float] = []
    again: list[float] = []
    async with start_rig(export="true", export_interval="600", export_labels="team") as rig:
        statistics = StatisticsServiceStub(await rig.connect())
        prober = await rig.start("benchmarks.prober", rig.address)
        await rig.fill(sizes.jobs)
        for _ in range(sizes.rounds):
            await _checkpoints(call := statistics.WatchJobStatistics(request), 1)
            call.cancel()
            await prober.ask()
            for accept in _FORMATS:
                for times in first, again:
                    began = time.perf_counter()
                    text = await rig.scrape(accept)
                    times.append(1000 * (time.perf_counter() - began))
                    exported.append(text.count(b"\nbatchgate_job_info{"))
            slowest.append(1000 * float(await prober.ask()))
    return [
        Row("Jobs in each scrape", min(exported), exactly=sizes.jobs),
        Row("The first scrape after a poll", median(first), "ms", spread=(min(first), max(first))),
        Row("A later scrape", median(again), "ms", spread=(min(again), max(again))),
        Row(f"Slowest GetTask beside scrapes of {sizes.jobs:,} jobs", max(slowest), "ms", at_most=100),
    ]


async def _checkpoints(call: AsyncIterable[Any], count: int) -> None:
    async for message in call:
        count -= message.HasField("checkpoint")
        if not count:
            return
