"""The bodies of pool and node operations."""

from typing import Annotated, Any

from msgspec import UNSET, Meta

from ..errors import bad_property, not_emulated
from ..ticks import MINUTE, Duration
from .base import Choice, Count, DisplayName, Id, Limit, Maybe, Spec, Text
from .common import (
    DEFAULT_USER,
    ContainerSettings,
    EnvironmentSetting,
    MetadataItem,
    ResourceFile,
    UserIdentity,
)
from .hosting import MountConfiguration, NetworkConfiguration, UpgradePolicy, UserAccount
from .machine import VirtualMachineConfiguration, VirtualMachineSkuProfile

MAX_NODES = 10_000


class VacateOption(Choice):
    """What becomes of a node's running tasks when it is reimaged or removed."""

    REQUEUE = "requeue"
    TERMINATE = "terminate"
    TASK_COMPLETION = "taskcompletion"
    RETAINED_DATA = "retaineddata"


class NodeFillType(Choice):
    SPREAD = "Spread"
    PACK = "Pack"


class JobDefaultOrder(Choice):
    NONE = "none"
    CREATION_TIME = "creationtime"


class TaskSchedulingPolicy(Spec, frozen=True):
    node_fill_type: NodeFillType
    job_default_order: Maybe[JobDefaultOrder] = UNSET


class StartTask(Spec, frozen=True):
    command_line: Text
    container_settings: Maybe[ContainerSettings] = UNSET
    resource_files: Maybe[tuple[ResourceFile, ...]] = UNSET
    environment_settings: Maybe[tuple[EnvironmentSetting, ...]] = UNSET
    user_identity: UserIdentity = DEFAULT_USER
    max_task_retry_count: Limit = 0
    wait_for_success: bool = True


class PoolSize(Spec, frozen=True):
    """An omitted target is zero, in a resize too."""

    target_dedicated_nodes: Count = 0
    target_low_priority_nodes: Count = 0
    resize_timeout: Duration = Duration(15 * MINUTE)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resize_timeout.ticks < 5 * MINUTE:
            raise bad_property("resizeTimeout", "the least is five minutes")
        if self.target_dedicated_nodes + self.target_low_priority_nodes > MAX_NODES:
            raise not_emulated(f"pools of more than {MAX_NODES:,} nodes")


class PoolSpec(PoolSize, frozen=True, kw_only=True):
    unmodelled = (
        "enable_auto_scale",
        "auto_scale_formula",
        "auto_scale_evaluation_interval",
        "application_package_references",
    )

    id: Id
    vm_size: Text
    virtual_machine_configuration: VirtualMachineConfiguration
    display_name: Maybe[DisplayName] = UNSET
    vm_sku_profile: Maybe[VirtualMachineSkuProfile] = UNSET
    enable_auto_scale: bool = False
    auto_scale_formula: Maybe[str] = UNSET
    auto_scale_evaluation_interval: Maybe[Duration] = UNSET
    enable_inter_node_communication: bool = False
    network_configuration: Maybe[NetworkConfiguration] = UNSET
    start_task: Maybe[StartTask] = UNSET
    application_package_references: Maybe[tuple[Any, ...]] = UNSET
    task_slots_per_node: Annotated[int, Meta(ge=1, le=256)] = 1
    task_scheduling_policy: TaskSchedulingPolicy = TaskSchedulingPolicy(NodeFillType.SPREAD)
    user_accounts: Maybe[tuple[UserAccount, ...]] = UNSET
    metadata: Maybe[tuple[MetadataItem, ...]] = UNSET
    mount_configuration: Maybe[tuple[MountConfiguration, ...]] = UNSET
    upgrade_policy: Maybe[UpgradePolicy] = UNSET


class Resize(PoolSize, frozen=True):
    node_deallocation_option: VacateOption = VacateOption.REQUEUE


class Reimage(Spec, frozen=True):
    node_reimage_option: VacateOption = VacateOption.REQUEUE
