"""How large each benchmark is."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    tasks: int  # In a job, of which one in a hundred is running.
    most_tasks: int
    streams: int
    cancelled: int
    stalled: int
    polls: int  # To compare readers' speed over.
    interval: float  # Seconds between polls that serve all the streams.


FULL = Sizes(100_000, 1_000_000, streams=10_000, cancelled=40_000, stalled=1_000, polls=100, interval=5)
QUICK = Sizes(50_000, 100_000, streams=2_000, cancelled=10_000, stalled=200, polls=30, interval=2)
