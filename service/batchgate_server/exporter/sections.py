"""An account's series, grouped by the polls that change them.

They are read from what the pollers hold, so what is gone leaves no series behind. Polls go on while a
section is read. "job" is a label that Prometheus keeps for itself, hence "job_id".
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from batchgate_server.exporter import series
from batchgate_server.exporter.account import ExportedAccount
from batchgate_server.exporter.series import Point


class Section(NamedTuple):
    name: tuple[str, str]
    version: object  # While it stays equal, so do the points.
    points: Iterator[Point]  # Made only when they are read.


def sections(account: ExportedAccount, now: float) -> Iterator[Section]:
    """Ages come first, so that no figure is older than its age says."""

    def section(name: str, version: object, points: Iterator[Point]) -> Section:
        return Section((account.alias, name), version, _labelled(points, account=account.alias))

    pools, jobs = account.pools, account.jobs
    yield section("polls", object(), _polls(account, now))
    yield section("pools", (pools.version, account.loads.version), _pools(account))
    yield section("preemptions", object(), _preemptions(account))
    yield section("jobs", jobs.version, _jobs(account))
    if totals := account.totals:
        completions, cpu = totals.completions.total(), totals.cpu_microseconds.total()
        yield section("durations", (pools.version, completions), _durations(account))
        yield section("totals", (jobs.version, completions, cpu), _totals(account))


def _polls(account: ExportedAccount, now: float) -> Iterator[Point]:
    yield from series.of_watch("pools", account.pools, now)
    yield from series.of_watch("jobs", account.jobs, now)
    yield from series.of_watch("load", account.loads, now)
    for key, preemptions in account.preemptions.copy().items():
        if preemptions.is_wanted:
            yield from _labelled(series.of_watch("nodes", preemptions.watch, now), pool_id=key)
    for key, chosen in account.chosen.copy().items():
        if chosen.is_listed and not chosen.is_finished:
            yield from _labelled(series.of_watch("tasks", chosen.watch, now), job_id=key)


def _pools(account: ExportedAccount) -> Iterator[Point]:
    for key, pool in account.pools.samples():
        yield from _labelled(series.of_pool(pool, account.labels), pool_id=key)
        if loaded := account.loads.get(key):
            yield from _labelled(series.of_load(pool, loaded), pool_id=key)


def _preemptions(account: ExportedAccount) -> Iterator[Point]:
    for key, preemptions in account.preemptions.copy().items():
        yield "pool_preemptions_total", {"pool_id": key}, preemptions.total


def _jobs(account: ExportedAccount) -> Iterator[Point]:
    for key, job in account.jobs.samples():
        yield from _labelled(series.of_job(job, account.labels), job_id=key)


def _durations(account: ExportedAccount) -> Iterator[Point]:
    for key, _ in account.pools.samples():
        yield from _labelled(series.of_durations(account.durations.of(key)), pool_id=key)


def _totals(account: ExportedAccount) -> Iterator[Point]:
    assert account.totals
    yield from series.of_totals("account", account.totals)
    for key, chosen in account.chosen.copy().items():
        if chosen.is_listed:
            yield from _labelled(series.of_totals("job", chosen.totals), job_id=key)


def _labelled(points: Iterable[Point], **ids: str) -> Iterator[Point]:
    return ((name, ids | labels, value) for name, labels, value in points)
