"""Each limit's use as Prometheus metrics, read at the scrape so that calls pay nothing for them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from batchgate_server.fairness.parties import Party
from batchgate_server.fairness.shares import Use

_LABELS = ["setting", "account"]


class UseCollector(Collector):
    def __init__(self, uses: Callable[[], Iterable[Use]]) -> None:
        self._uses = uses

    def collect(self) -> Iterable[Metric]:
        limit = GaugeMetricFamily("batchgate_budget_limit", "The size of a limit.", labels=_LABELS)
        used = GaugeMetricFamily("batchgate_budget_used", "How much of a limit is in use.", labels=_LABELS)
        by_caller = [*_LABELS, "caller"]
        held = GaugeMetricFamily("batchgate_budget_held", "How much of it a caller holds.", labels=by_caller)
        waiting = GaugeMetricFamily(
            "batchgate_budget_waiting", "A caller's calls or requests that wait for room.", labels=by_caller
        )
        for use in self._uses():
            labels = [use.setting, use.account]
            limit.add_metric(labels, use.limit)
            used.add_metric(labels, use.used)
            for family, amounts in ((held, use.held), (waiting, use.waiting)):
                for name, amount in _by_name(amounts).items():
                    family.add_metric([*labels, name], amount)
        return [limit, used, held, waiting]


def _by_name(amounts: Mapping[Party, int]) -> Counter[str]:
    """All anonymous connections share one series."""
    sums = Counter[str]()
    for party, amount in amounts.items():
        sums[party.name] += amount
    return sums
