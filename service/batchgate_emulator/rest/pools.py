"""Pool operations."""

from collections import Counter
from operator import attrgetter

from msgspec import UNSET
from msgspec.structs import replace

from ..errors import unknown_property
from ..model.node import NodeState
from ..model.pool import AllocationState, Pool, PoolState
from ..specs.machine import VirtualMachineConfiguration
from ..specs.pool import PoolSpec, Resize
from .call import Call, Json, Operation, Reply, created, version_headers
from .filters import EQ, EQUALITY, ORDER, PREFIX, Property, boolean, one_of, text, time
from .stats import pool_stats
from .view import GET, LIST, PAGE, RESOURCE_FIELDS, View, absent, attribute, echoed, time_of

_COUNT_NAMES = {state: state.value for state in NodeState} | {
    NodeState.LEAVING_POOL: "leavingPool",
    NodeState.START_TASK_FAILED: "startTaskFailed",
    NodeState.UPGRADING_OS: "upgradingOS",
    NodeState.WAITING_FOR_START_TASK: "waitingForStartTask",
}


def _machine(pool: Pool, call: Call) -> VirtualMachineConfiguration:
    machine = pool.spec.virtual_machine_configuration
    return (
        machine
        if call.latest
        else replace(machine, hardware_profile=UNSET, placement=UNSET, resiliency_policy=UNSET)
    )


def _counts(counts: Counter[NodeState]) -> Json:
    return {name: counts[state] for state, name in _COUNT_NAMES.items()} | {"total": counts.total()}


POOLS = View[Pool](
    "pools",
    {
        **RESOURCE_FIELDS,
        "url": lambda pool, call: call.pool_url(pool),
        "allocationState": attribute("allocation_state"),
        "allocationStateTransitionTime": time_of("allocation_since"),
        "currentDedicatedNodes": lambda pool, _: pool.node_counts[True].total(),
        "currentLowPriorityNodes": lambda pool, _: pool.node_counts[False].total(),
        **echoed(PoolSpec),
        "targetDedicatedNodes": attribute("size.target_dedicated_nodes"),
        "targetLowPriorityNodes": attribute("size.target_low_priority_nodes"),
        "resizeTimeout": attribute("size.resize_timeout"),
        "vmSize": attribute("vm_size"),
        "virtualMachineConfiguration": _machine,
        "vmSkuProfile": lambda pool, call: pool.spec.vm_sku_profile if call.latest else None,
        "resizeErrors": absent,
        "autoScaleRun": absent,
        "identity": absent,
        "stats": pool_stats,
    },
    {
        "id": Property(text, PREFIX, lambda pool: pool.id.lower()),
        "state": Property(one_of(PoolState), EQUALITY, attrgetter("state")),
        "vmSize": Property(text, EQUALITY, attrgetter("vm_size")),
        "enableAutoScale": Property(boolean, EQUALITY, attrgetter("spec.enable_auto_scale")),
        "enableInterNodeCommunication": Property(
            boolean, EQUALITY, attrgetter("spec.enable_inter_node_communication")
        ),
        "allocationState": Property(one_of(AllocationState), EQ, attrgetter("allocation_state")),
        "stateTransitionTime": Property(time, ORDER, attrgetter("since")),
        "allocationStateTransitionTime": Property(time, ORDER, attrgetter("allocation_since")),
        "creationTime": Property(time, ORDER, attrgetter("created")),
        "lastModified": Property(time, ORDER, attrgetter("modified")),
    },
)
NODE_COUNTS = View[Pool](
    "poolnodecounts",
    {
        "poolId": attribute("id"),
        "dedicated": lambda pool, _: _counts(pool.node_counts[True]),
        "lowPriority": lambda pool, _: _counts(pool.node_counts[False]),
    },
    {"poolId": Property(text, EQ, lambda pool: pool.id.lower())},
)


def create_pool(call: Call) -> Reply:
    spec = call.parse(PoolSpec)
    machine = spec.virtual_machine_configuration
    latest_only = {
        "vmSkuProfile": spec.vm_sku_profile,
        "virtualMachineConfiguration.hardwareProfile": machine.hardware_profile,
        "virtualMachineConfiguration.placement": machine.placement,
        "virtualMachineConfiguration.resiliencyPolicy": machine.resiliency_policy,
    }
    for name, value in latest_only.items():
        if value and not call.latest:
            raise unknown_property(name)
    pool = call.account.create_pool(spec)
    return created(pool, call.pool_url(pool))


def get_pool(call: Call) -> Reply:
    return POOLS.one(call, call.pool())


def list_pools(call: Call) -> Reply:
    return POOLS.page(call, call.account.pools)


def resize_pool(call: Call) -> Reply:
    resize = call.parse(Resize)
    call.check_option("nodeDeallocationOption", resize.node_deallocation_option)
    pool = call.pool()
    pool.resize(resize)
    return Reply(202, headers={**version_headers(pool), "DataServiceId": call.url})


def delete_pool(call: Call) -> Reply:
    call.account.delete_pool(call.pool())
    return Reply(202)


def list_pool_node_counts(call: Call) -> Reply:
    return NODE_COUNTS.page(call, call.account.pools)


OPERATIONS = (
    Operation("POST", "/pools", create_pool),
    Operation("GET", "/pools", list_pools, LIST),
    Operation("GET", "/pools/{poolId}", get_pool, GET),
    Operation("DELETE", "/pools/{poolId}", delete_pool),
    Operation("POST", "/pools/{poolId}/resize", resize_pool),
    Operation("GET", "/nodecounts", list_pool_node_counts, PAGE),
)
