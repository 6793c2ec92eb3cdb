"""One caller's stream: a cursor into a poller's ledger, with no queue of its own."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from functools import lru_cache
from typing import NoReturn

import msgspec

from batchgate_server import tokens
from batchgate_server.watch.entries import Kind, frames
from batchgate_server.watch.poller import Failure, Poller

HEARTBEAT_SECONDS = 15
QUIET_SECONDS = HEARTBEAT_SECONDS - 1  # A heartbeat must arrive within the interval, not leave at its end.
_SHARED_CHANGES = 64  # A stalled reader would pin the whole of a larger update.


class _Token(msgspec.Struct, array_like=True, tag=1):
    epoch: bytes
    ids: bytes  # A digest: a set of other ids cannot be resumed.
    poll: int


class Subscription:
    def __init__(self, poller: Poller, keys: Collection[str], resume_token: str) -> None:
        self._poller = poller
        self._ledger = poller.ledger
        self._kind = poller.source.kind
        self._keys = keys
        self._digest = tokens.digest(*sorted(keys))
        self._first_poll = poller.polls_begun + 1  # An earlier poll may be older than what the caller knows.
        self._cursor = self._resume(resume_token)
        self._is_current = False  # A checkpoint went out, and no sample or failure since.
        self._told: Failure | None = None

    async def run(self, write: Callable[[bytes], Awaitable[None]]) -> NoReturn:
        poller, ledger, now = self._poller, self._ledger, self._poller.clock.monotonic
        heartbeat_at, sleeper = now() + QUIET_SECONDS, poller.sleepers.add()
        try:
            while True:
                poller.check(self._first_poll)
                quiet = True
                for message in self._news(must_speak=now() >= heartbeat_at):
                    heartbeat_at, quiet = now() + QUIET_SECONDS, False
                    await write(message)
                    poller.check(self._first_poll)
                if quiet or (self._cursor == ledger.version and not poller.failure):
                    await sleeper.sleep(heartbeat_at, any_poll=not self._is_current)
        finally:
            poller.sleepers.remove(sleeper)

    def _resume(self, text: str) -> int:
        token = tokens.unpack(text, _Token) if text else None
        if token and (token.epoch, token.ids) == (self._poller.epoch, self._digest):
            return token.poll if token.poll <= self._ledger.version else 0
        return 0

    def _news(self, *, must_speak: bool) -> Iterable[bytes]:
        """The next messages, if any are due. The ledger may move on between two of them."""
        ledger = self._ledger
        if ledger.version < self._first_poll or self._cursor == ledger.version:
            return self._status(must_speak=must_speak)
        if self._cursor < ledger.horizon:
            return self._resync()
        # The last good poll goes before a failure: after it, its checkpoint would pass for a recovery.
        messages = self._update(
            even_if_empty=must_speak or not self._is_current or bool(self._poller.failure)
        )
        if messages:
            self._cursor, self._is_current, self._told = ledger.version, True, None
        return messages

    def _update(self, *, even_if_empty: bool) -> Iterable[bytes]:
        poller, version = self._poller, self._ledger.version
        key = self._cursor, version, self._digest
        if poller.last_update[0] == key:
            return poller.last_update[1]
        changes = self._ledger.since(self._cursor, self._keys)
        if not (changes or even_if_empty):
            return ()
        tail, plain = self._checkpoint(version, poller.read_time), _plain(self._kind)
        messages = (frame + (tail if is_last else plain) for frame, is_last in frames(changes))
        if not 0 < len(changes) <= _SHARED_CHANGES:
            return messages
        poller.last_update = key, list(messages)
        return poller.last_update[1]

    def _resync(self) -> Iterator[bytes]:
        version, read_time = self._ledger.version, self._poller.read_time
        self._cursor, self._is_current, self._told = version, False, None
        head = _resync_mark(self._kind)
        for frame, is_last in frames(self._ledger.walk(self._keys)):
            # A walk that a poll overtook is a mixture; the changes that follow it bring the checkpoint.
            self._is_current = is_last and self._ledger.version == version
            yield (
                head
                + frame
                + (self._checkpoint(version, read_time) if self._is_current else _plain(self._kind))
            )
            head = b""

    def _status(self, *, must_speak: bool) -> Iterator[bytes]:
        failure = self._poller.failure
        if failure:
            told = self._told
            if (
                must_speak
                or not told
                or (told.since, told.error.reason) != (failure.since, failure.error.reason)
            ):
                self._is_current, self._told = False, failure
                yield _failure(self._kind, failure) + _plain(self._kind)
        elif must_speak:
            yield _plain(self._kind)

    def _checkpoint(self, version: int, read_time: float) -> bytes:
        return _checkpoint(self._kind, self._poller.epoch, self._digest, version, read_time)


@lru_cache
def _plain(kind: Kind) -> bytes:
    return bytes(kind.response_type(heartbeat_interval={"seconds": HEARTBEAT_SECONDS}).SerializeToString())


@lru_cache
def _resync_mark(kind: Kind) -> bytes:
    return bytes(kind.response_type(resync=True).SerializeToString())


@lru_cache(maxsize=256)
def _checkpoint(kind: Kind, epoch: bytes, ids: bytes, poll: int, read_time: float) -> bytes:
    response = kind.response_type(checkpoint={"resume_token": tokens.pack(_Token(epoch, ids, poll))})
    response.checkpoint.read_time.FromMicroseconds(round(read_time * 1e6))
    return bytes(response.SerializeToString()) + _plain(kind)


def _failure(kind: Kind, failure: Failure) -> bytes:
    return bytes(kind.response_type(poll_failure=failure.report()).SerializeToString())
