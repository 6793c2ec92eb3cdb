"""Secrets in files are read again every few seconds, so that renewing one needs no restart."""

from collections.abc import Callable
from typing import Generic, TypeVar

import structlog

from batchgate_server.clock import Clock, Timer
from batchgate_server.settings import SettingsError

log = structlog.get_logger()

T = TypeVar("T")

INTERVAL = 5.0


class Renewed(Generic[T]):
    """The last good value of `read`: a file that is broken or half written changes nothing."""

    def __init__(self, what: str, read: Callable[[], T]) -> None:
        self._what = what
        self._read = read
        self._problem = ""
        self.value = read()
        self.on_change: Callable[[], object] = lambda: None

    def refresh(self) -> None:
        try:
            value = self._read()
        except (SettingsError, ValueError, OSError) as error:
            if str(error) != self._problem:
                log.error("cannot renew; keeping the old", what=self._what, error=str(error))
            self._problem = str(error)
            return
        self._problem = ""
        if value != self.value:
            self.value = value
            log.info("renewed", what=self._what)
            self.on_change()


class Renewals:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._refreshes: list[Callable[[], None]] = []
        self._timer: Timer | None = None

    def follow(self, what: str, read: Callable[[], T]) -> Renewed[T]:
        renewed = Renewed(what, read)
        self._refreshes.append(renewed.refresh)
        if not self._timer:
            self._schedule()
        return renewed

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _schedule(self) -> None:
        self._timer = self._clock.call_at(self._clock.monotonic() + INTERVAL, self._refresh)

    def _refresh(self) -> None:
        self._schedule()
        for refresh in self._refreshes:
            refresh()
