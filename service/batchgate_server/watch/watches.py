"""The collections that can be watched."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from functools import partial

from batchgate.v1.sample_pb2 import JobSample, NodeSample, PoolSample
from batchgate_codec import Decoder
from batchgate_server.batch.account import Account
from batchgate_server.batch.ids import path_segment
from batchgate_server.batch.reader import Reader
from batchgate_server.watch.cursor import Cursor, TaskCursor
from batchgate_server.watch.hub import Hub
from batchgate_server.watch.poller import CollectionId
from batchgate_server.watch.sources.jobs import JobSource
from batchgate_server.watch.sources.load import LoadCursor, LoadSource
from batchgate_server.watch.sources.nodes import NodeSource
from batchgate_server.watch.sources.pools import PoolSource
from batchgate_server.watch.sources.tasks import TaskSource


class Watches:
    """Each method gives a cursor on a collection's one poller, which polls while the block runs.

    `interval` asks for that many seconds between polls. `keys` are the ids of interest, in lower case, or
    none for all.
    """

    def __init__(self, hub: Hub, decoder: Decoder) -> None:
        self._hub = hub
        self._decoder = decoder
        self._full_list_interval = hub.settings.full_list_interval

    def pools(
        self, account: Account, interval: float | None, keys: Collection[str] = ()
    ) -> AbstractContextManager[Cursor[PoolSample]]:
        def source() -> PoolSource:
            return PoolSource(self.reader(account), self._hub.clock)

        return self._hub.join(CollectionId(account.alias, "pools"), source, Cursor, interval, keys)

    def loads(
        self, account: Account, interval: float | None, keys: Collection[str] = ()
    ) -> AbstractContextManager[Cursor[PoolSample]]:
        """Pools, with their `load`."""

        def source() -> LoadSource:
            pools, jobs = partial(self.pools, account), partial(self.jobs, account)
            return LoadSource(self._hub.clock, pools, jobs, partial(self.nodes, account))

        return self._hub.join(CollectionId(account.alias, "load"), source, LoadCursor, interval, keys)

    def jobs(
        self, account: Account, interval: float | None, keys: Collection[str] = ()
    ) -> AbstractContextManager[Cursor[JobSample]]:
        def source() -> JobSource:
            return JobSource(self.reader(account), self._hub.clock, self._full_list_interval)

        return self._hub.join(CollectionId(account.alias, "jobs"), source, Cursor, interval, keys)

    def nodes(
        self, account: Account, pool_id: str, interval: float | None
    ) -> AbstractContextManager[Cursor[NodeSample]]:
        def source() -> NodeSource:
            return NodeSource(self.reader(account), pool_id)

        name = CollectionId(account.alias, "nodes", f"pools/{path_segment('pool_id', pool_id.lower())}")
        return self._hub.join(name, source, Cursor, interval, ())

    def tasks(
        self, account: Account, job_id: str, interval: float | None, keys: Collection[str] = ()
    ) -> AbstractContextManager[TaskCursor]:
        name = CollectionId(account.alias, "tasks", f"jobs/{path_segment('job_id', job_id.lower())}")

        def hold(count: int, is_new: bool) -> None:
            self._hub.hold_tasks(name, count, is_new=is_new)

        def source() -> TaskSource:
            return TaskSource(self.reader(account), job_id, self._hub.clock, self._full_list_interval, hold)

        return self._hub.join(name, source, TaskCursor, interval, keys)

    def reader(self, account: Account) -> Reader:
        return Reader(account, self._decoder)
