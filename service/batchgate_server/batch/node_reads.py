"""Requests that Batch passes on to a node. A sick node can hold them for long, so they are counted apart."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from batchgate_server.batch.errors import NoRoomError
from batchgate_server.clock import Clock
from batchgate_server.errors import LimitError
from batchgate_server.fairness import Hold, Party, Shares, current_party

PER_NODE = 16  # For each party, so that one party's stalled downloads keep no other from the node.


class NodeReads:
    def __init__(self, shares: Shares, clock: Clock) -> None:
        self._shares = shares
        self._clock = clock
        self._by_node: WeakValueDictionary[tuple[Party, str], asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def place(self, node: str, deadline: float) -> AsyncIterator[None]:
        """Room for one connection, while the block runs. Raises NoRoomError at the deadline."""
        party = current_party.get()
        at_node = self._by_node.setdefault((party, node), asyncio.Semaphore(PER_NODE))
        try:
            async with asyncio.timeout(deadline - self._clock.monotonic()):
                await at_node.acquire()
        except TimeoutError:
            raise NoRoomError(
                self._shares.setting,
                f"This caller has {PER_NODE} reads of that node open, which is the limit.",
            ) from None
        try:
            with Hold(self._shares, party) as hold:
                try:
                    await hold.wait_for(1, deadline)
                except LimitError as error:
                    raise NoRoomError(error.setting, str(error)) from None
                yield
        finally:
            at_node.release()
