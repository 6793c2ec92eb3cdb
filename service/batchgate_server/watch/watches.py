"""The collections that can be watched, by name."""

from contextlib import AbstractContextManager

from batchgate_server.batch.account import Account
from batchgate_server.batch.ids import path_segment
from batchgate_server.codec import Decoder
from batchgate_server.watch.hub import Hub
from batchgate_server.watch.poller import Poller
from batchgate_server.watch.pools import PoolSource
from batchgate_server.watch.reader import Reader
from batchgate_server.watch.tasks import TaskSource

Joined = AbstractContextManager[Poller]


class Watches:
    """Each method joins the collection's one poller, with a wish for the seconds between polls."""

    def __init__(self, hub: Hub, decoder: Decoder) -> None:
        self._hub = hub
        self._decoder = decoder

    def pools(self, account: Account, wish: float | None) -> Joined:
        return self._hub.join(f"{account.alias}/pools", lambda: PoolSource(self._reader(account)), wish)

    def tasks(self, account: Account, job_id: str, wish: float | None) -> Joined:
        name = f"{account.alias}/jobs/{path_segment('job_id', job_id).lower()}/tasks"
        return self._hub.join(name, lambda: TaskSource(self._reader(account), job_id), wish)

    def _reader(self, account: Account) -> Reader:
        return Reader(account, self._decoder)
