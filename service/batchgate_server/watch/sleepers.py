"""Those who wait for a poll, and waking them without starving other calls."""

import asyncio

from batchgate_server.clock import Clock, Timer, new_alarm, ring

_WAVE = 64
_PATIENCE = 0.02  # Real seconds for a wave, in which a reader may have stalled or have much to do.


class Sleeper:
    """One waiter, over many waits. It keeps its timer, so that a poll need not make one for each."""

    __slots__ = ("_clock", "_deadline", "_timer", "alarm", "any_poll")

    def __init__(self, clock: Clock) -> None:
        self.alarm = new_alarm()
        self.alarm.set_result(None)  # It is awake.
        self.any_poll = False
        self._clock = clock
        self._deadline = 0.0
        self._timer: Timer | None = None

    def set_alarm(self, deadline: float) -> None:
        """No deadline may be earlier than the one before."""
        self.alarm, self._deadline = new_alarm(), deadline
        self._timer = self._timer or self._clock.call_at(deadline, self._check_time)

    def stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _check_time(self) -> None:
        if self._clock.monotonic() < self._deadline:
            self._timer = self._clock.call_at(self._deadline, self._check_time)
        else:
            self._timer = None
            ring(self.alarm)


class Sleepers:
    """A wave is woken only when the last one has sent its messages and is asleep again.

    gRPC reports finished writes and new calls through one queue, from which it takes as little as one for
    each turn of the event loop. Writes begun faster than that would keep a new call waiting behind them all.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._all: dict[Sleeper, None] = {}
        self._wave: set[Sleeper] = set()  # Woken, and not yet back.
        self._settled = new_alarm()

    def add(self) -> Sleeper:
        self._all[sleeper := Sleeper(self._clock)] = None
        return sleeper

    def remove(self, sleeper: Sleeper) -> None:
        sleeper.stop_timer()
        del self._all[sleeper]
        self._note_back(sleeper)

    def sleep(self, sleeper: Sleeper, until: float, *, any_poll: bool) -> asyncio.Future[None]:
        """Done at the deadline, or after a poll that changed something or failed; or after any poll."""
        self._note_back(sleeper)
        sleeper.any_poll = any_poll
        sleeper.set_alarm(until)
        return sleeper.alarm

    async def next_poll(self, patience: float) -> None:
        """One sleep, which any poll ends."""
        sleeper = self.add()
        try:
            await self.sleep(sleeper, self._clock.monotonic() + patience, any_poll=True)
        finally:
            self.remove(sleeper)

    async def wake(self, *, has_news: bool) -> None:
        due = [each for each in self._all if has_news or each.any_poll]
        for start in range(0, len(due), _WAVE):
            if start and self._wave:
                await asyncio.wait([self._settled], timeout=_PATIENCE)
            wave = [each for each in due[start : start + _WAVE] if not each.alarm.done()]
            self._wave, self._settled = set(wave), new_alarm()
            for sleeper in wave:
                sleeper.alarm.set_result(None)
        await asyncio.sleep(0)

    def wake_at_once(self) -> None:
        for sleeper in self._all:
            ring(sleeper.alarm)

    def _note_back(self, sleeper: Sleeper) -> None:
        self._wave.discard(sleeper)
        if not self._wave:
            ring(self._settled)
