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
    at_least: float | None = None
    exactly: float | None = None
    spread: tuple[float, float] | None = None  # The least and the most of those whose median it is.

    @property
    def is_missed(self) -> bool:
        if self.at_most is not None:
            return not self.value <= self.at_most
        if self.at_least is not None:
            return not self.value >= self.at_least
        return self.exactly is not None and self.value != self.exactly

    def __str__(self) -> str:
        spread = " to ".join(map(_number, self.spread or ()))
        line = f"  {self.label:<62}{self._show(self.value):>14}  {spread and f'({spread})':<18}"
        for word, target in ("at most", self.at_most), ("at least", self.at_least), ("exactly", self.exactly):
            if target is not None:
                line += f"{'MISSED' if self.is_missed else 'ok':<6}  {word} {self._show(target)}"
        return line.rstrip()

    def _show(self, value: float) -> str:
        return f"{_number(value)} {self.unit}".rstrip()


def _number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 100 or value == int(value) else 2}f}"


Benchmark = Callable[[Sizes], Coroutine[None, None, list[Row]]]
