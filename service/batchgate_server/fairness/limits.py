"""The gateway's limits that callers share."""

import sys

from batchgate_server.clock import Clock
from batchgate_server.fairness.arrivals import Arrivals
from batchgate_server.fairness.lapses import Lapses
from batchgate_server.fairness.large_requests import LargeRequests
from batchgate_server.fairness.parties import Party
from batchgate_server.fairness.shares import Shares, Use
from batchgate_server.settings import Settings

_MANY_CALLS = 64
_SLOW_SENDER = 0.5  # Seconds of the network's time. A sender that is idle must not keep its room.
_USUAL_NODE_READS = 128
_SPARE_FILES = 64  # For gRPC's and the event loop's own, the metrics listener, signing in and renewed files.


class Limits:
    def __init__(self, settings: Settings, requests_in_flight: int, clock: Clock) -> None:
        """`requests_in_flight` is the sum of the accounts' caps. Each such request needs a connection."""
        files = _open_file_limit()
        node_reads = settings.max_node_reads or min(_USUAL_NODE_READS, files // 8)
        # From callers. They get half at least, since many accounts are seldom all at their caps.
        self.connections = max(files - requests_in_flight - node_reads - _SPARE_FILES, files // 2)
        self.arrivals = Arrivals()
        self.large_requests = LargeRequests(self.give_way)
        self.slow_senders = Lapses(_SLOW_SENDER)
        self.node_reads = Shares("max_node_reads", node_reads, clock)
        self.request_memory = Shares("max_request_memory", settings.max_request_memory, clock)
        self.reply_memory = Shares("max_reply_memory", settings.max_reply_memory, clock)
        self.calls = Shares("max_calls", settings.max_calls, clock)
        self.streams = Shares("max_streams", settings.max_streams, clock)

    def is_busy(self, party: Party) -> bool:
        """Whether it has so many calls open that more of them may be piling up."""
        return self.calls.held_by(party) > _MANY_CALLS or self.streams.held_by(party) > _MANY_CALLS

    async def give_way(self, party: Party) -> None:
        """Pauses a busy party's work while its new calls are taken in."""
        if self.is_busy(party):
            await self.arrivals.give_way(party)

    def uses(self) -> list[Use]:
        shared = self.calls, self.streams, self.request_memory, self.reply_memory, self.node_reads
        return [each.use() for each in shared]


def _open_file_limit() -> int:
    most = 2**20
    if sys.platform == "win32":
        return most
    import resource

    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return most if soft == resource.RLIM_INFINITY else min(soft, most)
