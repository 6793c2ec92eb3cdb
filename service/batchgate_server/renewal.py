"""The timers that look at files again, so that renewing a secret needs no restart."""

from collections.abc import Callable

from batchgate_server.clock import Clock, Timer
from batchgate_server.supervisor import Supervisor

INTERVAL = 1.0


class Renewals:
    def __init__(self, clock: Clock, supervisor: Supervisor) -> None:
        self._clock = clock
        self._supervisor = supervisor
        self._timers: dict[Callable[[], object], Timer] = {}

    def repeat(self, name: str, look: Callable[[], object]) -> None:
        """Each has a timer of its own, so one that raises stops no other."""

        def again() -> None:
            self.repeat(name, look)
            try:
                look()
            except Exception as error:
                self._supervisor.note_failure("renew", name, error)

        self._timers[look] = self._clock.call_at(self._clock.monotonic() + INTERVAL, again)

    def stop(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
