"""Figures taken in turns, so that a change in the machine's speed touches every peer alike."""

import gc
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from time import perf_counter

from benchmarks.rows import Row


class Race:
    """One figure for each peer and round."""

    def __init__(self) -> None:
        self.figures: defaultdict[str, list[float]] = defaultdict(list)

    @contextmanager
    def timing(self, peer: str) -> Iterator[None]:
        """Notes the block's seconds. The garbage collector is spared what existed before it."""
        gc.collect()
        gc.freeze()
        try:
            began = perf_counter()
            yield
            self.figures[peer].append(perf_counter() - began)
        finally:
            gc.unfreeze()

    def medians(self, unit: str, scale: float = 1) -> list[Row]:
        return [
            summary(peer, [scale * each for each in figures], unit) for peer, figures in self.figures.items()
        ]

    def ratio(self, peer: str, other: str, **target: float) -> Row:
        """The median of the rounds' own ratios."""
        rounds = zip(self.figures[peer], self.figures[other], strict=True)
        return summary(f"{peer} / {other}", [a / b if b else float("inf") for a, b in rounds], "x", **target)


def summary(label: str, figures: list[float], unit: str, **target: float) -> Row:
    return Row(label, median(figures), unit, spread=(min(figures), max(figures)), **target)
