"""Lists of a whole job that run beside the polls, so that changes keep flowing meanwhile.

A sweep of ids finds which tasks exist. A full one reads their samples too. A sweep changes nothing itself:
once it has ended, a poll takes what it found, except of tasks that a poll has had news of since it began.
"""

import asyncio
from collections.abc import Mapping
from copy import copy
from itertools import chain
from math import inf

from batchgate.v1.sample_pb2 import TaskSample
from batchgate_server.background import in_turns
from batchgate_server.batch.errors import BatchError
from batchgate_server.clock import Clock, new_alarm, ring
from batchgate_server.watch.details import make_safe
from batchgate_server.watch.entries import Entries
from batchgate_server.watch.ledger import Delta
from batchgate_server.watch.sources.diff import (
    ID_ONLY,
    drop_absent,
    drop_each_if_absent,
    is_many,
    key_of,
    still_absent,
)
from batchgate_server.watch.sources.task_diff import TASKS, TaskDiff
from batchgate_server.watch.sources.task_progress import TASKS_PER_SECOND, Progress
from batchgate_server.watch.sources.task_reads import (
    CHECK_ROOM_EVERY,
    MOST_READ_SINGLY,
    SAMPLE_MASK,
    TaskReads,
)

_PATIENCE = 0.5  # A sweep that ends so soon goes into the poll that began it.
_PAUSE_AFTER_FAILURES = 30.0  # Each failure fails a poll, and the polls in between must show changes.


class Sweeper:
    """Runs one sweep at a time."""

    def __init__(self, reads: TaskReads, clock: Clock, full_list_interval: float) -> None:
        self._reads = reads
        self._clock = clock
        self._full_list_interval = full_list_interval
        self._sweep: _Sweep | None = None
        self._failures, self._failed_at = 0, -inf  # In a row.

    def cancel(self) -> None:
        if self._sweep:
            self._sweep.task.cancel()
        self._sweep = None

    def note_poll(self, delta: Delta) -> None:
        """Of each poll that succeeds."""
        if self._sweep:
            self._sweep.note_poll(delta)

    async def tend(self, diff: TaskDiff, progress: Progress, poll_began: float) -> None:
        """A poll's last step: starts a sweep that is due, and takes the findings of one that has ended."""
        if not self._sweep:
            await self._start_if_due(diff, progress)
        if not (sweep := self._sweep) or sweep.ended_at == inf:
            return
        self._raise_if_failed(sweep)
        unknown = [key for key in sweep.unknown if sweep.is_news(key, diff.delta) and not diff.current(key)]
        if len(unknown) > MOST_READ_SINGLY and sweep.ended_at >= poll_began:
            return  # They may be new, and come with the next poll.
        self._sweep = None  # If this poll fails after all, the sweep is due again.
        await self._finish(sweep, diff, progress, unknown)

    async def _start_if_due(self, diff: TaskDiff, progress: Progress) -> None:
        now, pause = self._clock.monotonic(), diff.summary.counts.total() // TASKS_PER_SECOND
        if self._failures > 1 and now < self._failed_at + max(pause, _PAUSE_AFTER_FAILURES):
            return
        is_full = now >= progress.listed_at + self._full_list_interval
        if is_full or (progress.totals_differ and now >= progress.swept_at + pause):
            self._sweep = _Sweep(self._reads, self._clock, diff, copy(progress), is_full=is_full)
            await self._clock.wait(self._sweep.ended, now + _PATIENCE)

    def _raise_if_failed(self, sweep: "_Sweep") -> None:
        if error := sweep.task.exception():
            self._sweep, self._failures, self._failed_at = None, self._failures + 1, sweep.ended_at
            raise error
        self._failures = 0

    async def _finish(self, sweep: "_Sweep", diff: TaskDiff, progress: Progress, unknown: list[str]) -> None:
        total, needs_full_list = diff.summary.counts.total(), len(unknown) > MOST_READ_SINGLY
        diff.doubted.clear()
        await self._take_samples(sweep, diff, progress)
        await self._take_absences(sweep, diff)
        await self._reads.read_singly(diff, chain(diff.doubted.copy(), [] if needs_full_list else unknown))
        progress.known_excess, progress.swept_at = 0, sweep.ended_at
        if needs_full_list:
            progress.listed_at = -inf  # So one is due.
        elif sweep.is_full:
            progress.listed_at = sweep.ended_at
        if not (needs_full_list or sweep.absent) and diff.summary.counts.total() == total:
            await self._reads.note_excess(diff, progress, sweep.excess)

    async def _take_samples(self, sweep: "_Sweep", diff: TaskDiff, progress: Progress) -> None:
        unheld = []
        async for key, entry in in_turns(sweep.differing.items()):
            if sweep.is_news(key, diff.delta):
                if not diff.current(key):
                    unheld.append(key)
                progress.note(sample := TASKS.sample(entry))
                diff.see(sample)
        for key, error in sweep.skipped.items():
            diff.skip(key, error)
        if not sweep.began_in(diff.delta):  # No poll has seen them, so none would have seen them deleted.
            await drop_absent(diff, unheld, self._reads.reader, self._reads.lookups)

    async def _take_absences(self, sweep: "_Sweep", diff: TaskDiff) -> None:
        delta = diff.delta
        absent = [key for key in sweep.absent if sweep.is_news(key, delta) and key not in delta.stale]
        if is_many(sweep.absent):  # A second list lacked them too.
            diff.drop(absent)
        else:
            await drop_each_if_absent(diff, absent, self._reads.reader, self._reads.lookups)


class _Sweep:
    def __init__(
        self, reads: TaskReads, clock: Clock, diff: TaskDiff, progress: Progress, *, is_full: bool
    ) -> None:
        """It starts at once, from what `diff` has found so far."""
        self.is_full = is_full
        self.excess = progress.counted.total() - diff.summary.counts.total()
        self.absent = {*diff.held, *diff.delta.updated}.difference(diff.delta.removed)
        self.unknown: set[str] = set()  # Listed as ids, and not held.
        self.differing = Entries()
        self.skipped: dict[str, BatchError] = {}
        self.ended, self.ended_at = new_alarm(), inf
        self._clock = clock
        self._first_delta: Delta | None = diff.delta
        self._outdated: set[str] = set()
        self.task = asyncio.create_task(self._run(reads, diff.held, progress))
        self.task.add_done_callback(self._note_end)

    def note_poll(self, delta: Delta) -> None:
        if not self.began_in(delta):
            self._outdated.update(delta.updated, delta.removed)
        self._first_delta = None

    def began_in(self, delta: Delta) -> bool:
        return delta is self._first_delta

    def is_news(self, key: str, delta: Delta) -> bool:
        """Whether nothing newer is known of the task, in the poll with this delta."""
        is_in_poll = not self.began_in(delta) and (key in delta.updated or key in delta.removed)
        return not (is_in_poll or key in self._outdated)

    async def _run(self, reads: TaskReads, held: Mapping[str, bytes], progress: Progress) -> None:
        reader = copy(reads.reader)  # Its replies must not pass for signs of life of a poll that hangs.
        count, listing = 0, reads.lookups.listing(SAMPLE_MASK if self.is_full else ID_ONLY)
        async with reader.scan(listing, TaskSample, skip=self.skipped.__setitem__) as samples:
            async for sample in samples:
                if (count := count + 1) % CHECK_ROOM_EVERY == 0:
                    await reads.check_room(count, progress)
                self.absent.discard(key := key_of(sample))
                if self.is_full:
                    make_safe(sample.execution_info)
                    if (entry := TASKS.entry(sample)) != held.get(key):
                        self.differing[key] = entry
                elif key not in held:
                    self.unknown.add(key)
        self.absent = await still_absent(self.absent - self.skipped.keys(), reader, reads.lookups)

    def _note_end(self, task: asyncio.Task[None]) -> None:
        self.ended_at = self._clock.monotonic()
        if not task.cancelled():
            task.exception()  # No poll may come to ask for it, and asyncio would log that.
        ring(self.ended)
