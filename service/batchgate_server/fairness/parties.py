"""Who a piece of work is counted against."""

from contextvars import ContextVar
from typing import NamedTuple


class Party(NamedTuple):
    """A caller. Where no callers are set up, or before it is known, each connection is one."""

    name: str  # As in metrics.
    connection: str = ""

    @classmethod
    def of_connection(cls, peer: str) -> "Party":
        return cls("(anonymous)", peer)


GATEWAY = Party("(gateway)")
"""The exporter, and other work that no call has asked for."""

current_party = ContextVar("party", default=GATEWAY)
"""Each call sets it, and the tasks that the call starts inherit it."""
