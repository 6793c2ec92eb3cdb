"""Reads about one member of a collection. Their failure concerns that member alone."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from batchgate_codec import InvalidFieldError
from batchgate_server.batch.errors import (
    BatchError,
    NoReplyError,
    ProxyRefusedError,
    RefusedError,
    UndecodableError,
)
from batchgate_server.clock import Clock

T = TypeVar("T")

_OUTAGE = 8  # When so many members in a row get no proper answer, the fault is not theirs.
_SHORT_PATIENCE = 2.0  # A member whose read has timed out holds up later polls by this much...
_SHORT_PATIENCE_FOR = 600.0  # ...until it answers, or for this long.
_CREDENTIALS = (401, 403, 407)
_PARENT_GONE = ("JobNotFound", "PoolNotFound")


class MemberReads:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._unanswered: set[str] = set()  # Since the last good read.
        self._hurried_until: dict[str, float] = {}

    async def attempt(self, key: str, read: Callable[[], Awaitable[T]]) -> T | BatchError:
        """Returns a failure that concerns the member. Raises one that concerns its collection or account."""
        try:
            result = await (self._hurry(read) if self._is_hurried(key) else read())
        except InvalidFieldError as error:
            return BatchError("INVALID_FIELD", f"Its id {error.problem}.", maybe_applied=False)
        except BatchError as error:
            if error.reason == "TIMED_OUT":
                self._note_timeout(key)
            if _is_unanswered(error):
                self._unanswered.add(key)
                if len(self._unanswered) >= _OUTAGE:
                    raise
            elif not _is_about_the_member(error):
                raise
            return error.with_traceback(None)
        self._unanswered.clear()
        self._hurried_until.pop(key, None)
        return result

    def _is_hurried(self, key: str) -> bool:
        return key in self._hurried_until and self._clock.monotonic() < self._hurried_until[key]

    def _note_timeout(self, key: str) -> None:
        now = self._clock.monotonic()
        self._hurried_until = {each: until for each, until in self._hurried_until.items() if until > now}
        self._hurried_until.setdefault(key, now + _SHORT_PATIENCE_FOR)

    async def _hurry(self, read: Callable[[], Awaitable[T]]) -> T:
        try:
            async with asyncio.timeout(None) as timeout:
                deadline = self._clock.monotonic() + _SHORT_PATIENCE
                timer = self._clock.call_at(deadline, lambda: timeout.reschedule(0))
                try:
                    return await read()
                finally:
                    timer.cancel()
        except TimeoutError:
            raise NoReplyError("TIMED_OUT", "Batch did not answer in time.", maybe_applied=False) from None


def _is_unanswered(error: BatchError) -> bool:
    if isinstance(error, RefusedError):
        return error.transient and not (error.throttled or isinstance(error, ProxyRefusedError))
    return error.reason in ("TIMED_OUT", "REPLY_LOST")


def _is_about_the_member(error: BatchError) -> bool:
    if isinstance(error, RefusedError) and not isinstance(error, ProxyRefusedError):
        return not (error.throttled or error.status in _CREDENTIALS or error.code in _PARENT_GONE)
    return isinstance(error, UndecodableError)
