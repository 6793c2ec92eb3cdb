"""Those who wait for a poll, and waking them without starving other calls."""

import asyncio

from batchgate_server.clock import Clock, Timer, new_alarm, ring

_WAVE = 128


class Sleeper:
    """One waiter, over many waits. It keeps its timer, so that a poll need not make one for each."""

    __slots__ = ("_alarm", "_clock", "_deadline", "_timer", "any_poll")

    def __init__(self, clock: Clock) -> None:
        self.any_poll = False
        self._clock = clock
        self._deadline = 0.0
        self._timer: Timer | None = None
        self._alarm = new_alarm()
        self.wake()

    @property
    def is_asleep(self) -> bool:
        return not self._alarm.done()

    def sleep(self, until: float, *, any_poll: bool) -> asyncio.Future[None]:
        """Done at the deadline, or after a poll that changed something or failed; or after any poll.

        No deadline may be earlier than the one before.
        """
        self._alarm, self._deadline, self.any_poll = new_alarm(), until, any_poll
        self._timer = self._timer or self._clock.call_at(until, self._check_time)
        return self._alarm

    def wake(self) -> None:
        ring(self._alarm)

    def stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _check_time(self) -> None:
        if self._clock.monotonic() < self._deadline:
            self._timer = self._clock.call_at(self._deadline, self._check_time)
        else:
            self._timer = None
            self.wake()


class Sleepers:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._all: dict[Sleeper, None] = {}

    def add(self) -> Sleeper:
        self._all[sleeper := Sleeper(self._clock)] = None
        return sleeper

    def remove(self, sleeper: Sleeper) -> None:
        sleeper.stop_timer()
        del self._all[sleeper]

    async def next_poll(self, patience: float) -> None:
        """One sleep, which any poll ends."""
        sleeper = self.add()
        try:
            await sleeper.sleep(self._clock.monotonic() + patience, any_poll=True)
        finally:
            self.remove(sleeper)

    async def wake(self, *, has_news: bool) -> None:
        """Wakes them in waves, and gives the event loop a turn for each that it woke.

        gRPC reports finished writes and new calls through one queue, from which it takes as little as one
        each turn. Writes begun any faster would keep a new call waiting behind them all.
        """
        due = [each for each in self._all if each.is_asleep and (has_news or each.any_poll)]
        for start in range(0, len(due), _WAVE):
            wave = due[start : start + _WAVE]
            for sleeper in wave:
                sleeper.wake()
            for _ in wave:
                await asyncio.sleep(0)

    def wake_at_once(self) -> None:
        for sleeper in self._all:
            sleeper.wake()
