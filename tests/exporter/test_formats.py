"""A scrape that is made in slices reads as one."""

import asyncio

import pytest
from prometheus_client import parser
from prometheus_client.openmetrics import parser as strict_parser

from batchgate_server.exporter import series
from tests.exporter.scraping import exporting

OPENMETRICS = "application/openmetrics-text;version=1.0.0;escaping=allow-utf-8;q=0.5,*/*;q=0.1"


@pytest.fixture
async def exporter(stub, clock):
    lists = {"/pools": 8, "/jobs": 60}
    stub.answer = lambda seen: {
        "value": [{"id": f"n{number}", "state": "completed"} for number in range(lists.get(seen.path, 0))],
        "taskCounts": {"active": 0},
    }
    async with exporting(stub, clock) as exporter:
        yield exporter


def exported(families):
    return {
        each.name: each.samples
        for each in families
        if each.name.startswith(("batchgate_pool", "batchgate_job"))
    }


async def test_both_formats_hold_the_same_series_with_or_without_gzip(exporter):
    plain_headers, plain = await exporter.get(headers={"Accept-Encoding": "identity"})
    headers, text = await exporter.get(headers={"Accept": OPENMETRICS, "Accept-Encoding": "gzip"})
    assert plain_headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert headers["Content-Type"].startswith("application/openmetrics-text; version=1.0.0")
    assert (plain_headers.get("Content-Encoding"), headers["Content-Encoding"]) == (None, "gzip")
    families = exported(strict_parser.text_string_to_metric_families(text))
    assert families == exported(parser.text_string_to_metric_families(plain))
    assert len(families["batchgate_job_info"]) == 60


async def test_a_family_is_announced_once_in_any_version_of_openmetrics(exporter):
    _, text = await exporter.get(headers={"Accept": "application/openmetrics-text;version=2.0.0"})
    comments = [line for line in text.splitlines() if line.startswith("#")]
    assert len(comments) == len(set(comments))
    assert (text.count("# TYPE batchgate_job_info "), comments[-1]) == (1, "# EOF")


async def test_a_scrape_can_name_its_series(exporter):
    names = {"batchgate_job_info", "batchgate_pool_task_run_seconds_count", "batchgate_poller_items"}
    scrape = await exporter.scrape(params={"name[]": list(names)})
    assert {each.name for each in scrape.samples} == names


async def test_a_poll_is_rendered_once_while_its_age_goes_on(exporter, clock, monkeypatch):
    rendered, of_job = [], series.of_job
    monkeypatch.setattr(series, "of_job", lambda job, chosen: rendered.append(job.id) or of_job(job, chosen))
    clock.advance(5)
    assert (await exporter.scrape())("poll_age_seconds", collection="jobs") == 5
    assert not rendered

    clock.advance(10)
    await exporter.until(lambda scrape: scrape("poll_age_seconds", collection="jobs") == 0)
    rendered.clear()
    scrapes = await asyncio.gather(exporter.scrape(), exporter.scrape())
    assert [each("job_info") for each in scrapes] == [60, 60]
    assert len(rendered) == 60
