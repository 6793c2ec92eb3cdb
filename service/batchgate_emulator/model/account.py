"""The root of the simulation: one Batch account."""

from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

from ..errors import BatchError
from ..specs.job import JobSpec
from ..specs.pool import PoolSpec
from . import timings
from .index import Index, fold
from .job import Job
from .pool import Pool
from .scheduler import Scheduler
from .script import Script
from .timeline import Timeline, Timer


class Account:
    def __init__(self, timeline: Timeline, run_tasks: bool = False) -> None:
        self.timeline = timeline
        self.run_tasks = run_tasks
        self.max_pools: int | None = None
        self.max_active_jobs: int | None = None
        self.catch_up: Callable[[], None] = lambda: None
        self.pools = Index[Pool]("pool")
        self.jobs = Index[Job]("job")
        self._scripts: dict[tuple[str, str], Script] = {}
        self._schedulers = WeakValueDictionary[str, Scheduler]()

    def close(self) -> None:
        """Release what the account holds outside memory."""

    def create_pool(self, spec: PoolSpec) -> Pool:
        if existing := self.pools.get(spec.id):
            existing.require_active()
            raise BatchError("PoolExists", f"There is already a pool {existing.id!r}.")
        if self.max_pools is not None and sum(1 for _ in self.pools) >= self.max_pools:
            raise BatchError("PoolQuotaReached", f"The account may hold {self.max_pools} pools.")
        pool = Pool(self.timeline, spec, self._scheduler(spec.id))
        self.pools.add(pool.id, pool)
        return pool

    def delete_pool(self, pool: Pool) -> None:
        pool.begin_deletion()
        Timer(self.timeline).after(timings.DELETING, partial(self.pools.remove, pool.id))

    def create_job(self, spec: JobSpec) -> Job:
        if existing := self.jobs.get(spec.id):
            existing.require_active()
            raise BatchError("JobExists", f"There is already a job {existing.id!r}.")
        if self.max_active_jobs is not None and sum(1 for _ in self.jobs) >= self.max_active_jobs:
            message = f"The account may hold {self.max_active_jobs} active jobs and schedules."
            raise BatchError("ActiveJobAndScheduleQuotaReached", message)
        job = Job(self.timeline, spec, self._scheduler(spec.pool_info.pool_id), self._scripts)
        self.jobs.add(job.id, job)
        return job

    def delete_job(self, job: Job) -> None:
        job.begin_deletion()
        Timer(self.timeline).after(timings.DELETING, partial(self._remove_job, job))

    def script_task(self, job_id: str, task_id: str, script: Script) -> None:
        self._scripts[fold(job_id), fold(task_id)] = script
        if (job := self.jobs.get(job_id)) and (task := job.tasks.get(task_id)):
            task.plan()

    def _remove_job(self, job: Job) -> None:
        for task in job.tasks:
            task.discard()
        self.jobs.remove(job.id)

    def _scheduler(self, pool_id: str) -> Scheduler:
        return self._schedulers.setdefault(fold(pool_id), Scheduler(self.timeline))
