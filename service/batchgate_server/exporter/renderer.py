"""Turns the accounts' series into a scrape's text: in slices, and only the sections that have changed."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from prometheus_client.metrics_core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from batchgate_server.background import in_turns
from batchgate_server.clock import Clock
from batchgate_server.exporter import series
from batchgate_server.exporter.account import ExportedAccount
from batchgate_server.exporter.durations import Histogram
from batchgate_server.exporter.sections import sections
from batchgate_server.exposition import Format

_PREFIX = "batchgate_"
_SAMPLES_PER_SLICE = 50


class _Rendered(NamedTuple):
    version: object
    slices: dict[str, list[bytes]]  # By family.


class Renderer:
    def __init__(self, accounts: Sequence[ExportedAccount], clock: Clock) -> None:
        self._accounts = accounts
        self._clock = clock
        self._kept = WeakKeyDictionary[Format, dict[tuple[str, str], _Rendered]]()
        self._lock = asyncio.Lock()  # Scrapes that come together share the work.

    async def render(self, form: Format) -> list[bytes]:
        async with self._lock:
            kept = self._kept.setdefault(form, {})
            for account in self._accounts:
                for name, version, points in sections(account, self._clock.monotonic()):
                    if name not in kept or kept[name].version != version:
                        kept[name] = _Rendered(version, await _slices(points, form))
        text = []
        for family in series.HELP:
            if slices := [each for section in kept.values() for each in section.slices[family] if each]:
                text += [form.heading(_family(family)), *slices]
        return text


async def _slices(points: Iterable[series.Point], form: Format) -> dict[str, list[bytes]]:
    slices = defaultdict[str, list[bytes]](list)
    families: dict[str, Metric] = {}
    async for name, labels, value in in_turns(points):
        if value is None:
            continue
        family = families.get(name) or families.setdefault(name, _family(name))
        if isinstance(value, Histogram):
            _add_histogram(family, labels, value)
        else:
            family.add_sample(_PREFIX + name, labels, float(value))
        if len(family.samples) >= _SAMPLES_PER_SLICE:
            slices[name].append(form.lines(families.pop(name)))
    for name, family in families.items():
        slices[name].append(form.lines(family))
        await asyncio.sleep(0)
    return slices


def _family(name: str) -> Metric:
    if name in series.HISTOGRAMS:
        return HistogramMetricFamily(_PREFIX + name, series.HELP[name])
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(_PREFIX + name, series.HELP[name])


def _add_histogram(family: Metric, labels: dict[str, str], histogram: Histogram) -> None:
    one = HistogramMetricFamily(family.name, family.documentation, labels=list(labels))
    one.add_metric(list(labels.values()), histogram.buckets(), histogram.seconds)
    family.samples += one.samples
