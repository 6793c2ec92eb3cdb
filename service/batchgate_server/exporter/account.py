"""What the exporter follows in one account: its pools, its jobs and the tasks of the chosen jobs."""

import asyncio
from collections.abc import Awaitable, Callable
from fnmatch import fnmatchcase
from functools import partial

from batchgate.v1.job_pb2 import JOB_STATE_COMPLETED, CloudJob
from batchgate.v1.sample_pb2 import JobSample, PoolSample
from batchgate_server.background import all_of, in_turns
from batchgate_server.batch.account import Account
from batchgate_server.clock import Clock
from batchgate_server.exporter.counters import TaskCounter, Totals
from batchgate_server.exporter.durations import Durations
from batchgate_server.exporter.preemptions import Preemptions
from batchgate_server.exporter.watch import ExportedWatch
from batchgate_server.settings import Settings
from batchgate_server.settings.labels import label_of
from batchgate_server.watch.cursor import Cursor, TaskCursor
from batchgate_server.watch.hub import CursorT
from batchgate_server.watch.sources.task_progress import STATS_PATIENCE
from batchgate_server.watch.watches import Watches


class ChosenJob:
    """The counters of one job id. Jobs that have had the id are told apart by their creation times."""

    def __init__(
        self,
        watch: ExportedWatch[TaskCursor],
        account_totals: Totals,
        durations: Durations,
        found_at_start: JobSample | None,
    ) -> None:
        self.watch = watch
        self.totals = Totals()
        self.is_listed = True
        self.is_finished = False  # The job has completed, and its tasks need no more polls.
        self._new_counter = partial(TaskCounter, durations, self.totals, account_totals)
        self._counter = self._new_counter()
        self._follower: asyncio.Task[None] | None = None
        self._created: int | None = None
        self._has_history = found_at_start is not None
        self._seen_completed: float | None = None
        if found_at_start:
            self._created = found_at_start.creation_time.ToMicroseconds()
            self.is_finished = found_at_start.state == JOB_STATE_COMPLETED

    @property
    def is_followed(self) -> bool:
        return self._follower is not None and not self._follower.done()

    def follow(self, job: JobSample, group: asyncio.TaskGroup) -> None:
        """Starts to read the job's tasks, or starts again, if there is a need."""
        self._note(job)
        if not (self.is_followed or self.is_finished):
            self._follower = group.create_task(self.watch.follow(self._take))

    def _note(self, job: JobSample | CloudJob) -> None:
        created = job.creation_time.ToMicroseconds()
        if self._created is None or created > self._created:
            self._created, self._seen_completed = created, None
            self._has_history = self.is_finished = False

    async def _take(self, cursor: TaskCursor) -> None:
        job, read_at = cursor.job, cursor.read_at
        self._note(job)
        if job.creation_time.ToMicroseconds() != self._created:
            return  # A late word on an earlier job, whose tasks may have been counted and forgotten.
        await self._counter.catch_up(cursor, as_history=self._has_history)
        self._has_history = False
        if job.state == JOB_STATE_COMPLETED and job.creation_time.ToMicroseconds() == self._created:
            if self._seen_completed is None:
                self._seen_completed = read_at
            if read_at >= self._seen_completed + STATS_PATIENCE:
                self.is_finished, self._counter = True, self._new_counter()
                self.watch.leave()


class ExportedAccount:
    def __init__(self, watches: Watches, account: Account, settings: Settings, clock: Clock) -> None:
        self.alias = account.alias
        self._clock = clock
        self._interval = interval = settings.export_interval
        self._patterns = [pattern.lower() for pattern in settings.export_jobs]
        self._join_tasks = partial(watches.tasks, account, interval=interval)
        self._join_nodes = partial(watches.nodes, account, interval=interval)
        self.labels = {name: label_of(name) for name in settings.export_labels}
        self.pools = ExportedWatch(f"{self.alias}/pools", partial(watches.pools, account, interval))
        self.jobs = ExportedWatch(f"{self.alias}/jobs", partial(watches.jobs, account, interval))
        self.loads = ExportedWatch(f"{self.alias}/load", partial(watches.loads, account, interval))
        self.preemptions: dict[str, Preemptions] = {}
        self.durations = Durations()
        self.chosen: dict[str, ChosenJob] = {}
        self.totals = Totals() if self._patterns else None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            # Not in the group, which would go on in silence without one that was cancelled.
            await all_of(
                [
                    self._keep_following(self.pools, partial(self._note_pools, group)),
                    self._keep_following(self.jobs, partial(self._choose, group)),
                    self._keep_following(self.loads),
                ]
            )

    async def _keep_following(
        self, watch: ExportedWatch[CursorT], take: Callable[[CursorT], Awaitable[None]] | None = None
    ) -> None:
        while True:
            await watch.follow(take)
            await self._clock.sleep(self._interval)

    async def _note_pools(self, group: asyncio.TaskGroup, cursor: Cursor[PoolSample]) -> None:
        listed, at_start = set[str](), self.pools.read_at is None
        async for pool in in_turns(cursor.samples()):
            listed.add(key := pool.id.lower())
            if key not in self.preemptions:
                watch = ExportedWatch(f"{self.alias}/pools/{key}/nodes", partial(self._join_nodes, pool.id))
                self.preemptions[key] = Preemptions(watch, has_history=at_start)
            self.preemptions[key].follow(pool, group)
        for key in self.preemptions.keys() - listed:
            self.preemptions.pop(key).stop()
        self.durations.keep(listed)

    async def _choose(self, group: asyncio.TaskGroup, cursor: Cursor[JobSample]) -> None:
        if not self.totals:
            return
        listed, at_start = set[str](), self.jobs.read_at is None
        async for job in in_turns(cursor.samples()):
            listed.add(key := job.id.lower())
            if any(fnmatchcase(key, pattern) for pattern in self._patterns):
                if key not in self.chosen:
                    watch = ExportedWatch(f"{self.alias}/jobs/{key}/tasks", partial(self._join_tasks, job.id))
                    self.chosen[key] = ChosenJob(
                        watch, self.totals, self.durations, job if at_start else None
                    )
                self.chosen[key].follow(job, group)
        for key, chosen in list(self.chosen.items()):
            chosen.is_listed = key in listed
            # One that is still followed may already have counted tasks of the next job under its id.
            if not (chosen.is_listed or chosen.is_followed):
                del self.chosen[key]
