"""A submit that Batch is failing as a whole: it holds its chunks back, says so, and in time gives up."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from batchgate.v1.workflow_pb2 import SubmitPause
from batchgate_server.backoff import Backoff
from batchgate_server.batch.account import Account
from batchgate_server.clock import Clock, Timer
from batchgate_server.workflows.errors import StalledError

_REPORT_INTERVAL = 15.0
_LONGEST = 300.0  # Longer than one request may take.
_FAILED_CHUNKS = 2  # One may be at fault itself.

_THROTTLED = "THROTTLED", "Batch is throttling this account."
_NO_ANSWER = "NO_ANSWER", "The submit's requests are waiting for their turn, or for Batch's answer."


@dataclass(frozen=True)
class Turn:
    is_probe: bool
    failed_chunks: int  # Before it began. Its success says nothing of those that failed later.


class Outage:
    """It begins when two new chunks have failed, and ends when an add that was sent after them succeeds.

    A hung or throttled request does not fail for minutes. So reports go by the time without headway.
    """

    def __init__(self, account: Account, clock: Clock) -> None:
        self._account = account
        self._clock = clock
        self._failed_chunks = self._forgiven = 0
        self._probing = asyncio.Lock()
        self._backoff = self.endless_backoff()
        self._cause: tuple[str, str] | None = None
        self._waiting = 0
        self._since = 0.0
        self._timer: Timer | None = None
        self.pause: SubmitPause | None = None  # Each report makes a new one.
        self.on_report: Callable[[], object] = lambda: None

    def endless_backoff(self) -> Backoff:
        """For use while `waiting`, which `check` puts an end to."""
        return Backoff(self._clock, sys.maxsize)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Around all work that needs Batch. A submit that only waits for its caller is not paused."""
        self._waiting += 1
        if self._waiting == 1:
            self.note_headway()
        try:
            yield
        finally:
            self._waiting -= 1
            if not self._waiting:
                self.note_headway()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[Turn]:
        """Around each attempt at a chunk. During an outage, the chunks take turns as the one probe."""
        if self.is_on:
            async with self._probing:
                if self.is_on:
                    await self._backoff.pause()
                    yield Turn(is_probe=True, failed_chunks=self._failed_chunks)
                    return
        yield Turn(is_probe=False, failed_chunks=self._failed_chunks)

    def note_success(self, turn: Turn) -> None:
        self._forgiven = max(self._forgiven, turn.failed_chunks)
        if not self.is_on:
            self._backoff = self.endless_backoff()
        self.note_headway()

    def note_failure(self, reason: str, message: str, *, of_new_chunk: bool = False) -> None:
        self._cause = reason[:200], message[:1000]
        self._failed_chunks += of_new_chunk

    def note_headway(self) -> None:
        self._since, self._cause, self.pause = self._clock.monotonic(), None, None
        if self._timer:
            self._timer.cancel()
        if self._waiting:
            self._timer = self._clock.call_at(self._since + _REPORT_INTERVAL, self._report)

    def check(self) -> None:
        """Raises StalledError if the pause has lasted too long."""
        if self.pause and self._clock.monotonic() >= self._since + _LONGEST:
            raise StalledError(
                f"Batch has taken no task for {_LONGEST / 60:.0f} minutes. It is safe to submit the same "
                f"tasks again. The cause: {self.pause.reason}: {self.pause.message}"
            )

    @property
    def is_on(self) -> bool:
        return self._failed_chunks - self._forgiven >= _FAILED_CHUNKS

    def _report(self) -> None:
        now = self._clock.monotonic()
        is_throttled = self._account.was_throttled_since(now - _REPORT_INTERVAL)
        reason, message = _THROTTLED if is_throttled else self._cause or _NO_ANSWER
        self.pause = SubmitPause(reason=reason, message=message)
        self.pause.since.FromMicroseconds(round((self._clock.now() - (now - self._since)) * 1e6))
        self._timer = self._clock.call_at(now + _REPORT_INTERVAL, self._report)
        self.on_report()
