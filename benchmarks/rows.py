"""What a benchmark reports."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass

from benchmarks.sizes import Sizes


@dataclass(frozen=True)
class Row:
    """One figure. Without a target it is there to explain the others."""

    label: str
    value: float
    unit: str = ""
    at_most: float | None = None
    exactly: float | None = None

    @property
    def is_missed(self) -> bool:
        if self.at_most is not None:
            return not self.value <= self.at_most
        return self.exactly is not None and self.value != self.exactly

    def __str__(self) -> str:
        line = f"  {self.label:<62}{self._show(self.value):>16}"
        for word, target in (("at most", self.at_most), ("exactly", self.exactly)):
            if target is not None:
                line += f"  {'MISSED' if self.is_missed else 'ok':<6}  {word} {self._show(target)}"
        return line

    def _show(self, value: float) -> str:
        return f"{value:,.{0 if abs(value) >= 100 or value == int(value) else 2}f} {self.unit}".rstrip()


Benchmark = Callable[[Sizes], Coroutine[None, None, list[Row]]]
