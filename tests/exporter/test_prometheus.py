"""A real scrape, the alert rules and the manual, held against each other and against promtool."""

import re
import subprocess

import pytest

from tests.exporter.scraping import exporting
from tests.support.outside import ROOT, program
from tests.support.workload import job, ready_job, task

RULES = ROOT / "deploy" / "prometheus"
ALERTS = (RULES / "alerts.yaml").read_text(encoding="utf-8")
MANUAL = (ROOT / "docs" / "exporter.md").read_text(encoding="utf-8")
GUIDE = (ROOT / "docs" / "monitoring.md").read_text(encoding="utf-8")


@pytest.fixture
async def scrape(api, emulator, clock):
    await ready_job(api, emulator)
    async with exporting(emulator, clock) as exporter:
        await exporter.api.CreateTask(job_id="j", task=task())
        await exporter.api.CreateJob(job=job("ended"))
        await exporter.api.TerminateJob(job_id="ended")
        emulator.advance(100)
        return await exporter.poll()


def promtool(*arguments, text=None):
    done = subprocess.run([program("promtool"), *arguments], input=text, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_promtool_finds_no_fault_in_a_scrape(scrape):
    assert promtool("check", "metrics", text=scrape.text) == (0, "")


def test_the_alerts_pass_their_unit_tests():
    status, output = promtool("test", "rules", RULES / "alerts_test.yaml")
    assert status == 0, output


def test_every_alert_fires_in_a_unit_test_and_is_in_the_guide():
    alerts = set(re.findall(r"- alert: (\w+)", ALERTS))
    unit_tests = (RULES / "alerts_test.yaml").read_text(encoding="utf-8")
    assert alerts == set(re.findall(r"alertname: (\w+)\s+exp_alerts", unit_tests))
    assert alerts == set(re.findall(r"^\| `(Batch\w+)`", GUIDE, re.MULTILINE))


def test_every_series_and_label_that_an_alert_uses_is_exported(scrape):
    selectors = re.findall(r"batchgate_(\w+)(?:\{(.*?)\})?", ALERTS)
    assert selectors
    for name, matchers in selectors:
        assert scrape.select(name), name
        for label, values in re.findall(r'(\w+)=~?"(.*?)"', matchers):
            for value in values.split("|"):
                assert scrape.select(name, **{label: value}), (name, label, value)
    assert set(re.findall(r"\$labels\.(\w+)", ALERTS)) <= {
        label for each in scrape.samples for label in each.labels
    }


def test_the_manual_lists_exactly_the_series_that_are_exported(scrape):
    exported = {
        re.sub("_(bucket|count|sum)$", "", each.name)
        for each in scrape.samples
        if re.match("batchgate_(pool|job|account|poll)_", each.name)
    }
    rows = re.findall(r"^\| (`batchgate_.*?) \|", MANUAL, re.MULTILINE)
    assert exported == set(re.findall(r"batchgate_\w+", " ".join(rows)))
