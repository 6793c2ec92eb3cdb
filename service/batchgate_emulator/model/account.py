"""The root of the simulation: one Batch account."""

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
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.pools = Index[Pool]("pool")
        self.jobs = Index[Job]("job")
        self._scripts: dict[tuple[str, str], Script] = {}
        self._schedulers = WeakValueDictionary[str, Scheduler]()

    def create_pool(self, spec: PoolSpec) -> Pool:
        if existing := self.pools.get(spec.id):
            existing.require_active()
            raise BatchError("PoolExists", f"There is already a pool {existing.id!r}.")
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
