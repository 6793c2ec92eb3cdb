"""The bodies of task operations."""

from typing import Annotated, Any

from msgspec import UNSET, Meta

from ..ticks import DAY, UNLIMITED, Duration
from .base import DisplayName, Id, Limit, Maybe, Spec, Text
from .common import (
    DEFAULT_USER,
    ContainerSettings,
    EnvironmentSetting,
    OutputFile,
    ResourceFile,
    UserIdentity,
)


class AffinityInfo(Spec, frozen=True):
    affinity_id: str


class TaskConstraints(Spec, frozen=True):
    max_wall_clock_time: Duration = UNLIMITED
    retention_time: Duration = Duration(7 * DAY)
    max_task_retry_count: Maybe[Limit] = UNSET  # Unset takes the job's.


class TaskSpec(Spec, frozen=True):
    unmodelled = (
        "exit_conditions",
        "multi_instance_settings",
        "depends_on",
        "application_package_references",
    )

    id: Id
    command_line: Text
    display_name: Maybe[DisplayName] = UNSET
    exit_conditions: Maybe[dict[str, Any]] = UNSET
    container_settings: Maybe[ContainerSettings] = UNSET
    resource_files: Maybe[tuple[ResourceFile, ...]] = UNSET
    output_files: Maybe[tuple[OutputFile, ...]] = UNSET
    environment_settings: Maybe[tuple[EnvironmentSetting, ...]] = UNSET
    affinity_info: Maybe[AffinityInfo] = UNSET
    constraints: TaskConstraints = TaskConstraints()
    required_slots: Annotated[int, Meta(ge=1, lt=2**31)] = 1
    user_identity: UserIdentity = DEFAULT_USER
    multi_instance_settings: Maybe[dict[str, Any]] = UNSET
    depends_on: Maybe[dict[str, Any]] = UNSET
    application_package_references: Maybe[tuple[Any, ...]] = UNSET
