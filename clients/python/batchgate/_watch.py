"""Turns a statistics stream, and as many more as it takes, into whole sets of samples."""

import asyncio
import copy
import logging
import random
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any, Generic, TypeVar

from grpc import StatusCode, aio

from batchgate._errors import Error
from batchgate.v1.sample_pb2 import JobSample, NodeSample, PoolSample, TaskSample

Sample = TypeVar("Sample", PoolSample, JobSample, NodeSample, TaskSample)

_USUAL_HEARTBEAT = 15.0
_SILENT_HEARTBEATS = 2
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.25, 15.0
_PASSING = {
    StatusCode.UNAVAILABLE,
    StatusCode.RESOURCE_EXHAUSTED,
    # A proxy that cuts a stream gives one of these.
    StatusCode.CANCELLED,
    StatusCode.DEADLINE_EXCEEDED,
    StatusCode.INTERNAL,
    StatusCode.UNKNOWN,
}

log = logging.getLogger("batchgate")


@dataclass(frozen=True)
class Trouble:
    """Why a watch has no fresh figures. It keeps trying."""

    reason: str
    """Batch's code or the gateway's; failing that a gRPC status, `NO_HEARTBEAT` or `STREAM_ENDED`."""
    message: str
    since: datetime
    connected: bool
    """True if the stream is open and the gateway's polls of Batch fail; false if the stream broke."""

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


@dataclass(frozen=True)
class Snapshot(Generic[Sample]):
    """All that one poll found. Later polls leave it as it is."""

    samples: Mapping[str, Sample]
    read_time: datetime
    """When that poll began, by the gateway's clock."""
    updated_ids: frozenset[str] = frozenset()
    """New or different since the previous snapshot."""
    removed_ids: frozenset[str] = frozenset()
    trouble: Trouble | None = None

    @property
    def stale(self) -> bool:
        return self.trouble is not None


OnTrouble = Callable[[Trouble], object]


class _Set(Generic[Sample]):
    """The samples as they arrive. `token` is empty unless they are whole."""

    def __init__(self) -> None:
        self.token = ""
        self._arriving: dict[str, Sample] = {}
        self._whole: Mapping[str, Sample] = MappingProxyType({})
        self._touched: set[str] = set()

    def apply(self, response: Any) -> Snapshot[Sample] | None:
        if response.resync or response.updated or response.removed_ids:
            self.token = ""
        if response.resync:
            self._touched.update(self._arriving)
            self._arriving.clear()
        for sample in response.updated:
            self._touched.add(sample.id)
            self._arriving[sample.id] = copy.deepcopy(sample)  # Or it would keep its whole message in memory.
        for removed_id in response.removed_ids:
            self._touched.add(removed_id)
            self._arriving.pop(removed_id, None)
        if not response.HasField("checkpoint"):
            return None
        self.token = response.checkpoint.resume_token
        changed = {each for each in self._touched if self._arriving.get(each) != self._whole.get(each)}
        self._touched.clear()
        if changed:
            self._whole = MappingProxyType(self._arriving.copy())
        removed = frozenset(each for each in changed if each not in self._whole)
        read_time = response.checkpoint.read_time.ToDatetime(UTC)
        return Snapshot(self._whole, read_time, frozenset(changed - removed), removed)


async def watch(
    method: Callable[[Any], Any], request: Any, poll_interval: float | None, on_trouble: OnTrouble | None
) -> AsyncGenerator[Snapshot[Any], None]:
    if poll_interval is not None:
        request.poll_interval.FromNanoseconds(round(poll_interval * 1e9))
    latest: Snapshot[Any] | None = None
    trouble: Trouble | None = None
    async with aclosing(_events(method, request)) as events:
        async for event in events:
            if isinstance(event, Snapshot):
                latest, trouble = event, None
                yield latest
            elif not trouble or (trouble.reason, trouble.connected) != (event.reason, event.connected):
                trouble = replace(event, since=trouble.since) if trouble else event
                if on_trouble:
                    on_trouble(trouble)
                else:
                    log.warning("a watch has no fresh figures: %r", str(trouble))
                if latest:
                    yield Snapshot(latest.samples, latest.read_time, trouble=trouble)


async def _events(
    method: Callable[[Any], Any], request: Any
) -> AsyncGenerator[Snapshot[Any] | Trouble, None]:
    samples: _Set[Any] = _Set()
    heartbeat, backoff = _USUAL_HEARTBEAT, _FIRST_BACKOFF
    while True:
        request.resume_token = samples.token
        call, asked_wait = method(request), 0.0
        try:
            while (response := await _read(call, heartbeat * _SILENT_HEARTBEATS)) is not aio.EOF:
                heartbeat = response.heartbeat_interval.ToTimedelta().total_seconds() or heartbeat
                if snapshot := samples.apply(response):
                    backoff = _FIRST_BACKOFF
                    yield snapshot
                if response.HasField("poll_failure"):
                    failure = response.poll_failure
                    yield Trouble(failure.reason, failure.message, failure.since.ToDatetime(UTC), True)
            reason, message = "STREAM_ENDED", "The gateway ended the stream."
        except TimeoutError:
            reason, message = "NO_HEARTBEAT", f"No message came for {heartbeat * _SILENT_HEARTBEATS:g} s."
        except Error as error:
            if error.status not in _PASSING:
                raise
            reason, message = error.reason or error.status.name, error.message
            asked_wait = error.retry_after or 0.0
        finally:
            call.cancel()
        yield Trouble(reason, message, datetime.now(UTC), False)
        await asyncio.sleep(asked_wait + random.uniform(backoff / 2, backoff))
        backoff = min(backoff * 2, _LONGEST_BACKOFF)


async def _read(call: Any, patience: float) -> Any:
    async with asyncio.timeout(patience):
        return await call.read()
