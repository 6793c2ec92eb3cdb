"""One loop that polls one collection for all who watch it."""

import asyncio
import secrets
from collections import Counter
from dataclasses import dataclass
from typing import Protocol

import structlog

from batchgate_server.batch.errors import BadReplyError, BatchError, RefusedError
from batchgate_server.clock import Clock, new_alarm, ring
from batchgate_server.codec import MalformedJsonError
from batchgate_server.watch.entries import Kind
from batchgate_server.watch.errors import ShuttingDownError
from batchgate_server.watch.ledger import Findings, Ledger

log = structlog.get_logger()

_WAVE = 64  # Subscribers woken at a time, so that unary calls get their turn in between.


class Source(Protocol):
    """Knows how to read one collection from Batch."""

    kind: Kind
    gone_code: str | None  # Batch's code for the absence of the collection's job or pool.

    async def poll(self, held: Ledger) -> Findings:
        """All that differs from what is held, or an exception: nothing of a failed poll is kept."""


@dataclass(frozen=True, slots=True)
class Failure:
    error: BatchError
    poll: int  # The latest poll that failed.
    since: float  # When the first of this run of failed polls began.
    is_gone: bool


class Poller:
    """Polls while anyone has joined, as often as the most eager of them wishes."""

    def __init__(self, name: str, source: Source, clock: Clock) -> None:
        self.name = name
        self.source = source
        self.clock = clock
        self.ledger = Ledger(source.kind)
        self.epoch = secrets.token_bytes(8)  # Poll numbers mean nothing to another poller.
        self.polls_begun = 0
        self.read_time = 0.0  # When the ledger's poll began.
        self.failure: Failure | None = None
        self.stopped = False
        self._wishes: Counter[float] = Counter()
        self._rescheduled = new_alarm()
        self._await_news: dict[asyncio.Future[None], None] = {}
        self._await_poll: dict[asyncio.Future[None], None] = {}
        self.task = asyncio.create_task(self._run(), name=f"poll {name}")

    @property
    def is_idle(self) -> bool:
        return not self._wishes

    def join(self, interval: float) -> None:
        self._wishes[interval] += 1
        if self._wishes[interval] == 1:
            ring(self._rescheduled)

    def leave(self, interval: float) -> None:
        self._wishes[interval] -= 1
        if not self._wishes[interval]:
            del self._wishes[interval]

    def check(self, first_poll: int) -> None:
        """Raises if it is all over for a reader that counts polls from `first_poll` on."""
        if self.stopped:
            raise ShuttingDownError
        if self.failure and self.failure.is_gone and self.failure.poll >= first_poll:
            raise self.failure.error.with_traceback(None)

    async def wait(self, until: float, *, any_poll: bool) -> None:
        """Returns at the deadline, or after a poll that changed something or failed; or after any poll."""
        alarm = new_alarm()
        sleepers = self._await_poll if any_poll else self._await_news
        sleepers[alarm] = None
        try:
            await self.clock.wait(alarm, until)
        finally:
            del sleepers[alarm]

    def stop(self) -> None:
        self.stopped = True
        self.task.cancel()
        for alarm in [*self._await_news, *self._await_poll]:
            ring(alarm)

    async def _run(self) -> None:
        ended = float("-inf")
        while True:
            self._rescheduled = new_alarm()
            if not self._wishes:
                await self._rescheduled
            elif (due := ended + min(self._wishes)) > self.clock.monotonic():
                await self.clock.wait(self._rescheduled, due)
            else:
                has_news = await self._poll()
                ended = self.clock.monotonic()
                await self._wake([*self._await_poll, *(self._await_news if has_news else ())])

    async def _poll(self) -> bool:
        self.polls_begun += 1
        began, earlier = self.clock.now(), self.failure
        try:
            findings = await self.source.poll(self.ledger)
        except Exception as cause:
            error = self._explain(cause)
            is_gone = isinstance(error, RefusedError) and error.code == self.source.gone_code
            self.failure = Failure(error, self.polls_begun, earlier.since if earlier else began, is_gone)
            if not is_gone and not (earlier and earlier.error.reason == error.reason):
                log.warning(
                    "polls are failing", watch=self.name, reason=error.reason, request_id=error.request_id
                )
            return True
        self.ledger.apply(self.polls_begun, findings)
        self.read_time, self.failure = began, None
        if earlier and not earlier.is_gone:
            log.info("polls work again", watch=self.name)
        return earlier is not None or self.ledger.changed_at == self.ledger.version

    def _explain(self, cause: Exception) -> BatchError:
        if isinstance(cause, BatchError):
            return cause
        if isinstance(cause, MalformedJsonError):
            return BadReplyError.of(cause)
        log.error("a poll hit a bug", watch=self.name, exc_info=cause)
        return BatchError("BUG", "The gateway failed; its log has the cause.", maybe_applied=False)

    @staticmethod
    async def _wake(alarms: list[asyncio.Future[None]]) -> None:
        for start in range(0, len(alarms), _WAVE):
            for alarm in alarms[start : start + _WAVE]:
                ring(alarm)
            await asyncio.sleep(0)
