"""A pool: its size, and the nodes that come and go to meet it."""

import itertools
import re
from collections import Counter

from ..errors import BatchError
from ..specs.base import Choice
from ..specs.pool import NodeFillType, PoolSize, PoolSpec, Resize, VacateOption
from . import timings
from .index import Index
from .node import Node, NodeState
from .resource import Resource
from .scheduler import Scheduler
from .timeline import Timeline, Timer
from .usage import Meter, PoolUsage


class PoolState(Choice):
    ACTIVE = "active"
    DELETING = "deleting"


class AllocationState(Choice):
    STEADY = "steady"
    RESIZING = "resizing"
    STOPPING = "stopping"


class Pool(Resource[PoolState]):
    """It is resizing until its new nodes are past `creating` and its surplus ones are gone."""

    allocation_state: AllocationState
    allocation_since: int

    def __init__(self, timeline: Timeline, spec: PoolSpec, scheduler: Scheduler) -> None:
        super().__init__(timeline, spec.id, PoolState.ACTIVE)
        self.spec = spec
        self.size: PoolSize = spec
        self.vm_size = spec.vm_size.lower()
        self.nodes = Index[Node]("node")
        self.node_counts = {True: Counter[NodeState](), False: Counter[NodeState]()}  # By `dedicated`.
        self.meter = Meter(timeline, PoolUsage())
        self.scheduler = scheduler
        scheduler.pack = spec.task_scheduling_policy.node_fill_type is NodeFillType.PACK
        self._numbers = itertools.count()
        self._allocation = Timer(timeline)
        self._begin_resize(VacateOption.REQUEUE)

    @property
    def cores_per_node(self) -> int:
        """The first number in the size's name, which is right for current series."""
        match = re.search(r"[1-9][0-9]{0,2}", self.vm_size)
        return int(match[0]) if match else 1

    def resize(self, resize: Resize) -> None:
        self.require_active()
        if self.allocation_state is not AllocationState.STEADY:
            raise BatchError("PoolBeingResized", f"Pool {self.id!r} is still resizing.")
        self.size = resize
        self._touch()
        self._begin_resize(resize.node_deallocation_option)

    def begin_deletion(self) -> None:
        self.require_active()
        self._enter(PoolState.DELETING)
        self._allocation.cancel()
        for node in self.nodes:
            node.leave(VacateOption.REQUEUE)

    def require_active(self) -> None:
        if self.state is PoolState.DELETING:
            raise BatchError("PoolBeingDeleted", f"Pool {self.id!r} is being deleted.")

    def remove_node(self, node: Node) -> None:
        self.nodes.remove(node.id)
        self._count(node, -1)
        self.settle()

    def settle(self) -> None:
        """End the resize if nothing of it is left to do."""
        moving = any(
            counts[NodeState.CREATING] or counts[NodeState.LEAVING_POOL]
            for counts in self.node_counts.values()
        )
        if self.allocation_state is AllocationState.RESIZING and not (moving or self._allocation.action):
            self.allocation_state, self.allocation_since = AllocationState.STEADY, self.timeline.now

    def _begin_resize(self, option: VacateOption) -> None:
        self.allocation_state, self.allocation_since = AllocationState.RESIZING, self.timeline.now
        for dedicated in (True, False):
            nodes = [node for node in self.nodes if node.dedicated is dedicated]
            nodes.sort(key=lambda node: node.busy_slots, reverse=True)
            for node in nodes[self._target(dedicated) :]:
                node.leave(option)
        self._allocation.after(timings.ALLOCATING, self._allocate)

    def _allocate(self) -> None:
        for dedicated in (True, False):
            for _ in range(self._target(dedicated) - self.node_counts[dedicated].total()):
                node = Node(self, next(self._numbers), dedicated=dedicated)
                self.nodes.add(node.id, node)
                self._count(node, 1)
        self.settle()

    def _target(self, dedicated: bool) -> int:
        return self.size.target_dedicated_nodes if dedicated else self.size.target_low_priority_nodes

    def _count(self, node: Node, change: int) -> None:
        self.node_counts[node.dedicated][node.state] += change
        usage = self.meter.current()
        usage.nodes += change
        usage.dedicated_nodes += change * node.dedicated
