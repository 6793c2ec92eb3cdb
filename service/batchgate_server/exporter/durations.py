"""How long tasks wait and run, by pool."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass, field
from itertools import accumulate
from math import inf

from prometheus_client.utils import floatToGoString

_BOUNDS = (1, 5, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14_400, 28_800, 86_400, 259_200, 604_800, inf)


class Histogram:
    def __init__(self) -> None:
        self._counts = [0] * len(_BOUNDS)
        self.seconds = 0.0

    def observe(self, microseconds: int) -> None:
        seconds = max(microseconds, 0) / 1e6  # A node's clock may differ a little from Batch's.
        self._counts[bisect_left(_BOUNDS, seconds)] += 1
        self.seconds += seconds

    def buckets(self) -> list[tuple[str, int]]:
        """Each upper bound, and how many observations are within it."""
        return list(zip(map(floatToGoString, _BOUNDS), accumulate(self._counts), strict=True))


@dataclass
class PoolDurations:
    run: Histogram = field(default_factory=Histogram)
    queue: Histogram = field(default_factory=Histogram)


class Durations:
    def __init__(self) -> None:
        self._pools = defaultdict[str, PoolDurations](PoolDurations)
        self._unlisted: Set[str] = set()

    def of(self, pool_key: str) -> PoolDurations:
        return self._pools[pool_key]

    def keep(self, listed: Set[str]) -> None:
        """Forgets the pools that two lists in a row lack. One list may be older than a new pool's tasks."""
        unlisted = self._pools.keys() - listed
        for key in unlisted & self._unlisted:
            del self._pools[key]
        self._unlisted = unlisted - self._unlisted
