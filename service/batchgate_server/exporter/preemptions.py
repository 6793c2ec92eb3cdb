"""Counts a pool's pre-emptions. Its node counts cannot: one node may come back as another goes."""

import asyncio

from batchgate.v1.node_pb2 import COMPUTE_NODE_STATE_PREEMPTED
from batchgate.v1.sample_pb2 import NodeSample, PoolSample
from batchgate_server.background import in_turns
from batchgate_server.exporter.watch import ExportedWatch
from batchgate_server.watch.cursor import Cursor


class Preemptions:
    """Reads the pool's nodes only while its counts show pre-empted ones."""

    def __init__(self, watch: ExportedWatch[Cursor[NodeSample]], *, has_history: bool) -> None:
        self.watch = watch
        self.total = 0
        self._has_history = has_history
        self._has_preempted_nodes = False
        self._latest: dict[str, int] = {}  # When each node was last pre-empted, in microseconds.
        self._follower: asyncio.Task[None] | None = None

    @property
    def is_wanted(self) -> bool:
        return self._has_preempted_nodes or self._is_followed

    @property
    def _is_followed(self) -> bool:
        return self._follower is not None and not self._follower.done()

    def follow(self, pool: PoolSample, group: asyncio.TaskGroup) -> None:
        """Starts to read the pool's nodes, or starts again, if there is a need."""
        self._has_preempted_nodes = pool.node_counts.low_priority.preempted > 0
        if self._is_followed:
            return
        if self._has_preempted_nodes:
            self._follower = group.create_task(self.watch.follow(self._take))
        elif pool.HasField("node_counts"):
            self._has_history = False

    def stop(self) -> None:
        if self._follower:
            self._follower.cancel()

    async def _take(self, cursor: Cursor[NodeSample]) -> None:
        latest, new = dict[str, int](), 0
        async for node in in_turns(cursor.samples()):
            key, changed = node.id.lower(), node.state_transition_time.ToMicroseconds()
            if node.state == COMPUTE_NODE_STATE_PREEMPTED and changed > self._latest.get(key, -1):
                latest[key] = changed
                new += 1
            elif key in self._latest:
                latest[key] = self._latest[key]
        self.total += 0 if self._has_history else new
        self._latest, self._has_history = latest, False
        if not self._has_preempted_nodes:
            self.watch.leave()
