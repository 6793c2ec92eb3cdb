"""What an account's pools draw on: core quotas, applications, and the trouble that a test asked for."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass

from ..errors import BatchError
from ..specs.pool import ApplicationPackageReference, PoolSpec
from .account import Account
from .index import Index, fold
from .pool import Pool
from .task import TaskState
from .timeline import Timeline


@dataclass(frozen=True, slots=True)
class Application:
    id: str
    display_name: str
    versions: tuple[str, ...]


@dataclass(slots=True)
class Trouble:
    start_task_exit_code: int = 0
    autoscale_stalled: bool = False
    resize_stalled: bool = False


class Tenant(Account):
    def __init__(self, timeline: Timeline, *, run_tasks: bool) -> None:
        super().__init__(timeline, run_tasks=run_tasks)
        self.applications = Index[Application]("application")
        self.max_cores: dict[bool, int | None] = {True: None, False: None}  # By `dedicated`.
        self._troubles: dict[str, Trouble] = {}

    def create_pool(self, spec: PoolSpec) -> Pool:
        self.check_packages(spec.application_package_references or ())
        pool = super().create_pool(spec)
        pool.tenant = self
        return pool

    def add_application(self, application: Application) -> None:
        if self.applications.get(application.id):
            self.applications.remove(application.id)
        self.applications.add(application.id, application)

    def check_packages(self, references: Iterable[ApplicationPackageReference]) -> None:
        missing = {
            reference.application_id: "There is no such application or version."
            for reference in references
            if not (application := self.applications.get(reference.application_id))
            or not (reference.version in application.versions if reference.version else application.versions)
        }
        if missing:
            raise BatchError("InvalidApplicationPackageReferences", "A package does not exist.", **missing)

    def trouble(self, pool_id: str) -> Trouble:
        return self._troubles.setdefault(fold(pool_id), Trouble())

    def spare_cores(self, dedicated: bool) -> int:
        if (quota := self.max_cores[dedicated]) is None:
            return sys.maxsize
        used = sum(pool.node_counts[dedicated].total() * pool.spec.cores_per_node for pool in self.pools)
        return max(quota - used, 0)

    def waiting_tasks(self, pool: Pool) -> int:
        jobs = (job for job in self.jobs if fold(job.spec.pool_info.pool_id or "") == fold(pool.id))
        return sum(job.task_counts[TaskState.ACTIVE] for job in jobs)
