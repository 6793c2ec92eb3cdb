"""The bodies of job operations."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, field

from ..errors import bad_property, not_emulated
from ..ticks import UNLIMITED, Duration
from .base import Choice, DisplayName, Id, Limit, Maybe, Spec
from .common import EnvironmentSetting, MetadataItem


class OnAllTasksComplete(Choice):
    NO_ACTION = "noaction"
    TERMINATE_JOB = "terminatejob"


class OnTaskFailure(Choice):
    NO_ACTION = "noaction"
    PERFORM_EXIT_OPTIONS_JOB_ACTION = "performexitoptionsjobaction"


class JobConstraints(Spec, frozen=True):
    max_wall_clock_time: Duration = UNLIMITED
    max_task_retry_count: Limit = 0


class JobNetworkConfiguration(Spec, frozen=True):
    subnet_id: str
    skip_withdraw_from_vnet: Maybe[bool] = field(name="skipWithdrawFromVNet", default=UNSET)


class PoolInfo(Spec, frozen=True):
    unmodelled = ("auto_pool_specification",)

    pool_id: str = ""
    auto_pool_specification: Maybe[dict[str, Any]] = UNSET

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.pool_id:
            raise bad_property("poolInfo", "it needs a poolId")


class JobSpec(Spec, frozen=True):
    unmodelled = ("allow_task_preemption", "job_manager_task", "job_preparation_task", "job_release_task")

    id: Id
    pool_info: PoolInfo
    display_name: Maybe[DisplayName] = UNSET
    uses_task_dependencies: bool = False
    priority: Annotated[int, Meta(ge=-1000, le=1000)] = 0
    allow_task_preemption: bool = False
    max_parallel_tasks: Limit = -1
    constraints: JobConstraints = JobConstraints()
    job_manager_task: Maybe[dict[str, Any]] = UNSET
    job_preparation_task: Maybe[dict[str, Any]] = UNSET
    job_release_task: Maybe[dict[str, Any]] = UNSET
    common_environment_settings: Maybe[tuple[EnvironmentSetting, ...]] = UNSET
    on_all_tasks_complete: OnAllTasksComplete = OnAllTasksComplete.NO_ACTION
    on_task_failure: OnTaskFailure = OnTaskFailure.NO_ACTION
    network_configuration: Maybe[JobNetworkConfiguration] = UNSET
    metadata: Maybe[tuple[MetadataItem, ...]] = UNSET

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_parallel_tasks == 0:
            raise bad_property("maxParallelTasks", "expected -1 or a positive number")
        if self.constraints.max_wall_clock_time.ticks < UNLIMITED.ticks:
            raise not_emulated("a job's maxWallClockTime")
        if self.on_all_tasks_complete is not OnAllTasksComplete.NO_ACTION:
            raise not_emulated(f"onAllTasksComplete={self.on_all_tasks_complete}")
        if self.on_task_failure is not OnTaskFailure.NO_ACTION:
            raise not_emulated(f"onTaskFailure={self.on_task_failure}")
