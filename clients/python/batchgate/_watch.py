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
    """Why a watch, a submit, a wait or a tail has no news. It keeps trying."""

    reason: str
    """Batch's code or the gateway's; failing that a gRPC status, `NO_HEARTBEAT` or `STREAM_ENDED`."""
    message: str
    since: datetime
    connected: bool
    """True if the stream is open and the gateway's requests to Batch fail; false if the stream broke."""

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


class Troubles:
    """Tells the caller of each new kind of trouble, once."""

    def __init__(self, on_trouble: OnTrouble | None, subject: str) -> None:
        self._tell = on_trouble or (lambda trouble: log.warning("%s: %r", subject, str(trouble)))
        self._last: Trouble | None = None

    def note(self, trouble: Trouble) -> Trouble | None:
        """If it is news, the trouble, dated from the start of the outage."""
        last = self._last
        if last and (last.reason, last.connected) == (trouble.reason, trouble.connected):
            return None
        self._last = replace(trouble, since=last.since) if last else trouble
        self._tell(self._last)
        return self._last

    def end(self) -> None:
        self._last = None


async def watch(
    method: Callable[[Any], Any], request: Any, poll_interval: float | None, on_trouble: OnTrouble | None
) -> AsyncGenerator[Snapshot[Any], None]:
    set_poll_interval(request, poll_interval)
    samples: _Set[Any] = _Set()
    latest: Snapshot[Any] | None = None
    troubles = Troubles(on_trouble, "a watch has no fresh figures")

    def resume() -> Any:
        request.resume_token = samples.token
        return method(request)

    events = reconnecting(
        resume,
        is_headway=lambda response: response.HasField("checkpoint"),
        may_pass=may_pass,
    )
    async with aclosing(events):
        async for event in events:
            if isinstance(event, Trouble):
                if (trouble := troubles.note(event)) and latest:
                    yield Snapshot(latest.samples, latest.read_time, trouble=trouble)
            elif snapshot := samples.apply(event):
                troubles.end()
                yield (latest := snapshot)


def may_pass(error: Error) -> bool:
    """Whether waiting may mend it."""
    if error.status is StatusCode.RESOURCE_EXHAUSTED and error.retry_after is None:
        # With no reason, it is gRPC's own refusal of too large a message.
        return error.reason is not None and error.metadata.get("permanent") != "true"
    return error.status in _PASSING


def set_poll_interval(request: Any, seconds: float | None) -> None:
    if seconds is not None:
        request.poll_interval.FromNanoseconds(round(seconds * 1e9))


async def reconnecting(
    start: Callable[[], Any], *, is_headway: Callable[[Any], bool], may_pass: Callable[[Error], bool]
) -> AsyncGenerator[Any, None]:
    """The responses of one call after another, and a `Trouble` for each break and each failed poll."""
    heartbeat, backoff = _USUAL_HEARTBEAT, _FIRST_BACKOFF
    while True:
        call, asked_wait = start(), 0.0
        try:
            while (response := await _read(call, heartbeat * _SILENT_HEARTBEATS)) is not aio.EOF:
                heartbeat = response.heartbeat_interval.ToTimedelta().total_seconds() or heartbeat
                if is_headway(response):
                    backoff = _FIRST_BACKOFF
                yield response
                if response.HasField("poll_failure"):
                    failure = response.poll_failure
                    yield Trouble(failure.reason, failure.message, failure.since.ToDatetime(UTC), True)
            reason, message = "STREAM_ENDED", "The gateway ended the stream."
        except TimeoutError:
            reason, message = "NO_HEARTBEAT", f"No message came for {heartbeat * _SILENT_HEARTBEATS:g} s."
        except Error as error:
            if not may_pass(error):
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
