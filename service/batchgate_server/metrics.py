"""The gateway's own Prometheus metrics. No label ever holds a caller's text."""

from collections.abc import Awaitable, Callable
from functools import cache
from typing import TypeVar

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from batchgate_server.exposition import Format

_SECONDS = (0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

M = TypeVar("M", Counter, Gauge, Histogram)


def _by_labels(metric: M) -> Callable[..., M]:
    return cache(metric.labels)


class Metrics:
    """Each metric is a function from its labels to its series."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        # Each adds series to a scrape that are too many to collect in one turn of the event loop.
        self.renderers: list[Callable[[Format], Awaitable[list[bytes]]]] = []
        ProcessCollector(registry=registry)
        self.calls = _by_labels(
            Counter("batchgate_calls_total", "Finished gRPC calls.", ["method", "status"], registry=registry)
        )
        self.refusals = _by_labels(
            Counter(
                "batchgate_budget_refusals_total",
                "Calls that ended for lack of room within a limit.",
                ["setting", "caller"],
                registry=registry,
            )
        )
        self.call_seconds = _by_labels(
            Histogram(
                "batchgate_call_duration_seconds",
                "Time taken by unary gRPC calls.",
                ["method"],
                buckets=_SECONDS,
                registry=registry,
            )
        )
        self.streams = _by_labels(
            Gauge("batchgate_open_streams", "Open gRPC streams.", ["method"], registry=registry)
        )
        self.requests = _by_labels(
            Counter(
                "batchgate_batch_requests_total",
                'Requests to Batch, retries included, by HTTP status or "none".',
                ["account", "operation", "status"],
                registry=registry,
            )
        )
        self.request_seconds = _by_labels(
            Histogram(
                "batchgate_batch_request_duration_seconds",
                "Time taken by requests to Batch.",
                ["account", "operation"],
                buckets=_SECONDS,
                registry=registry,
            )
        )
        poller = ["account", "kind"]
        self.poll_seconds = _by_labels(
            Histogram(
                "batchgate_poller_duration_seconds",
                "Time taken by polls, failed ones included.",
                poller,
                buckets=(*_SECONDS, 300),
                registry=registry,
            )
        )
        self.poll_failures = _by_labels(
            Counter("batchgate_poller_failures_total", "Polls that failed.", poller, registry=registry)
        )
        self.poll_age = _by_labels(
            Gauge(
                "batchgate_poller_age_seconds",
                "Time since the last good poll began, for the stalest collection that is being watched.",
                poller,
                registry=registry,
            )
        )
        self.poll_items = _by_labels(
            Gauge(
                "batchgate_poller_items",
                "Pools, jobs, nodes or tasks held in memory.",
                poller,
                registry=registry,
            )
        )
        self.loop_failures = _by_labels(
            Counter(
                "batchgate_loop_failures_total",
                "Failures of background loops, each of which is a bug.",
                ["kind"],
                registry=registry,
            )
        )
        self.unknown_values = _by_labels(
            Counter(
                "batchgate_unknown_values_total",
                "Fields and enum values from Batch that the contract lacks, by message or enum.",
                ["type"],
                registry=registry,
            )
        )
