"""The exporter's place at one poller."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Generic

import structlog

from batchgate_server.batch.errors import RefusedError
from batchgate_server.errors import LimitError, ShuttingDownError
from batchgate_server.watch.hub import CursorT

log = structlog.get_logger()


class ExportedWatch(Generic[CursorT]):
    def __init__(self, name: str, join: Callable[[], AbstractContextManager[CursorT]]) -> None:
        self._name = name
        self._join = join
        self._cursor: CursorT | None = None  # Set only while it is sure to see the whole collection.
        self._limit: str | None = None
        self.read_at: float | None = None  # When the last poll that was taken in began; monotonic.
        self.is_healthy = False
        self._polls_taken = 0

    @property
    def version(self) -> object:
        """Changes when the samples may have, and again once they have been taken in."""
        return self._cursor and self._cursor.position, self._polls_taken

    def get(self, key: str) -> Any:
        """A sample of the last good poll, or None."""
        return self._cursor.get(key) if self._cursor else None

    def samples(self) -> Iterator[tuple[str, Any]]:
        """Each key and sample of the last good poll."""
        for sample in self._cursor.samples() if self._cursor else ():
            yield sample.id.lower(), sample

    async def follow(self, take: Callable[[CursorT], Awaitable[None]] | None = None) -> None:
        """Calls `take` after good polls, until it calls `leave` or the watch ends. No ending raises."""
        try:
            with self._join() as cursor:
                await self._read(cursor, take)
        except LimitError as error:
            if self._limit != error.setting:
                log.warning("a limit keeps the exporter from a watch", watch=self._name, limit=error.setting)
            self._limit = error.setting
        except (RefusedError, ShuttingDownError):
            pass
        except Exception:
            log.exception("the exporter hit a bug", watch=self._name)
        finally:
            self._cursor, self.is_healthy = None, False

    def leave(self) -> None:
        self._cursor = None

    async def _read(self, cursor: CursorT, take: Callable[[CursorT], Awaitable[None]] | None) -> None:
        while True:
            # The first poll must be whole: what it lacked would later pass for new work.
            if await cursor.next_poll(or_part=self.read_at is not None):
                self._cursor, self._limit, read_at = cursor, None, cursor.read_at
                if take:
                    await take(cursor)
                self.read_at = read_at
                self._polls_taken += 1
                if not self._cursor:
                    return
            self.is_healthy = self._cursor is not None and cursor.failure is None
