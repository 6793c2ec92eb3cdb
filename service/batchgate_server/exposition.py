"""The text of a scrape, made piece by piece so that a large one can give way to calls."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass

from prometheus_client.exposition import choose_encoder
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample


@dataclass
class _Families(Collector):
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


class Format:
    """What a scraper asks for: an Accept header, and the names of its series, or none for all."""

    def __init__(self, accept: str, names: frozenset[str]) -> None:
        self._encode, self.content_type = choose_encoder(accept)
        self._names = names
        self.ending = self._encode(_Families([]))  # What follows the last family.

    def whole(self, family: Metric) -> bytes:
        lines = self.lines(family)
        return self.heading(family) + lines if lines or not self._names else b""

    def heading(self, family: Metric) -> bytes:
        """What comes once, before all the lines of a family."""
        return self._text(family, [])

    def lines(self, family: Metric) -> bytes:
        samples = [each for each in family.samples if not self._names or each.name in self._names]
        return self._text(family, samples).removeprefix(self.heading(family))

    def _text(self, family: Metric, samples: list[Sample]) -> bytes:
        part = copy(family)
        part.samples = samples
        return self._encode(_Families([part])).removesuffix(self.ending)
