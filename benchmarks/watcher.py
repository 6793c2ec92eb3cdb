"""The client's end of a task stream."""

import asyncio
import time
from collections.abc import Sequence

import grpc

from batchgate.v1.statistics_service_pb2 import WatchTaskStatisticsRequest, WatchTaskStatisticsResponse
from benchmarks.job import Job
from benchmarks.rig import SHORTEST_INTERVAL, Rig

_METHOD = "/batchgate.v1.StatisticsService/WatchTaskStatistics"
STREAMS_PER_CONNECTION = 100
BURST = 500  # Streams opened at once.


class Watcher:
    """Reads only when told to, and keeps counts in place of samples."""

    def __init__(self, channel: grpc.aio.Channel, job: Job, interval: float = SHORTEST_INTERVAL) -> None:
        request = WatchTaskStatisticsRequest(job_id=job.id)
        request.poll_interval.FromMilliseconds(round(interval * 1000))
        watch: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = channel.unary_stream(_METHOD)
        self.call = watch(request.SerializeToString())
        self.samples = 0
        self.largest = 0  # Bytes in a message.
        self.total = 0  # Bytes in all.
        self.read_time = 0.0  # Of the last checkpoint.

    @staticmethod
    def is_update(data: bytes) -> bool:
        """Whether the message holds a poll's changes, whole."""
        message = WatchTaskStatisticsResponse.FromString(data)
        return bool(message.updated) and message.HasField("checkpoint") and not message.resync

    async def read(self) -> WatchTaskStatisticsResponse:
        if not isinstance(data := await self.call.read(), bytes):
            raise RuntimeError("The stream ended.")
        message = WatchTaskStatisticsResponse.FromString(data)
        if message.HasField("poll_failure"):
            raise RuntimeError(f"A poll failed: {message.poll_failure.message}")
        self.samples += len(message.updated)
        self.largest, self.total = max(self.largest, len(data)), self.total + len(data)
        return message

    async def checkpoint(self) -> float:
        """Reads up to the next checkpoint. Returns the seconds since its poll began."""
        while not (message := await self.read()).HasField("checkpoint"):
            pass
        self.read_time = message.checkpoint.read_time.ToMicroseconds() / 1e6
        return time.time() - self.read_time

    async def catch_up(self, read_time: float) -> None:
        while self.read_time < read_time:
            await self.checkpoint()

    def cancel(self) -> None:
        self.call.cancel()


async def connections(
    rig: Rig, streams: int, *options: tuple[str, int], address: str = ""
) -> list[grpc.aio.Channel]:
    """A channel for each stream to be."""
    channels = [
        await rig.connect(*options, address=address) for _ in range(0, streams, STREAMS_PER_CONNECTION)
    ]
    return [channels[number // STREAMS_PER_CONNECTION] for number in range(streams)]


async def checkpoints(watchers: Sequence[Watcher]) -> list[float]:
    return await asyncio.gather(*(watcher.checkpoint() for watcher in watchers))
