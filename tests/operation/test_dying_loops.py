"""A background loop that a bug ends is started again. One that keeps failing ends the gateway."""

import asyncio
import sys

import aiohttp
import pytest

from batchgate_server.exporter.watch import ExportedWatch
from batchgate_server.watch.notifier import Notifier
from tests.operation.running import connected, gateway_process, log_lines
from tests.support.api import failure, serve
from tests.support.clock import until

pytestmark = pytest.mark.usefixtures("no_task_left_behind")
BUGS = [ZeroDivisionError, asyncio.CancelledError]


def fail_once(monkeypatch, owner, name, bug):
    real = getattr(owner, name)

    async def failing(*_, **__):
        monkeypatch.setattr(owner, name, real)
        raise bug

    monkeypatch.setattr(owner, name, failing)


async def probe(api, path):
    async with (
        aiohttp.ClientSession() as http,
        http.get(f"http://{api.gateway.metrics_address}{path}") as reply,
    ):
        return reply.status


@pytest.mark.parametrize("bug", BUGS)
async def test_a_poller_that_dies_polls_again(emulator, clock, monkeypatch, bug):
    fail_once(monkeypatch, Notifier, "notify", bug)
    async with serve(emulator, clock, metrics_listen="0") as api:
        watch = api.WatchJobStatistics()
        await until(
            lambda: api.metric("batchgate_poller_duration_seconds_count", account="default", kind="jobs")
        )
        await api.CreateJob(job={"id": "j", "pool_info": {"pool_id": "p"}})
        async with asyncio.timeout(10), clock.skipping_waits(5):
            while not (updated := (await watch.read()).updated):
                pass
        watch.cancel()
        assert [job.id for job in updated] == ["j"]
        assert api.metric("batchgate_loop_failures_total", kind="poll") == 1
        assert await probe(api, "/healthz") == 200


@pytest.mark.parametrize("bug", BUGS)
async def test_an_exporter_that_dies_exports_again(emulator, clock, monkeypatch, bug):
    fail_once(monkeypatch, ExportedWatch, "follow", bug)
    async with serve(emulator, clock, metrics_listen="0", export=True) as api, clock.skipping_waits():
        polls = "batchgate_poller_duration_seconds_count"
        await until(
            lambda: all(
                api.metric(polls, account="default", kind=kind) > 2 for kind in ("pools", "jobs", "load")
            )
        )
        assert api.metric("batchgate_loop_failures_total", kind="export") == 1


async def test_only_a_renewal_that_keeps_failing_fails_the_probes(emulator, clock):
    is_broken = False

    def read_callers():
        if is_broken:
            raise ZeroDivisionError
        return {}

    async with serve(emulator, clock, read_callers, metrics_listen="0") as api:
        for _ in range(3):
            is_broken = True
            for _ in range(4):
                clock.advance(1)
            is_broken = False
            clock.advance(60)
        assert (await probe(api, "/healthz"), await probe(api, "/readyz")) == (200, 200)
        is_broken = True
        for _ in range(5):
            clock.advance(1)
        assert (await probe(api, "/healthz"), await probe(api, "/readyz")) == (503, 503)
        assert api.metric("batchgate_loop_failures_total", kind="renew") == 17


WITH_A_BUG = """
from batchgate_server import supervisor
from batchgate_server.cli import main
from batchgate_server.watch.notifier import Notifier

supervisor._RESTART_AFTER = 0
Notifier.notify = lambda *_, **__: 1 / 0
main()
"""


async def test_a_loop_that_keeps_failing_ends_the_streams_and_the_process(emulator):
    async with (
        gateway_process(emulator, [sys.executable, "-c", WITH_A_BUG]) as gateway,
        connected(gateway.address) as api,
    ):
        assert (await failure(api.WatchJobStatistics(timeout=20))).reason == "SHUTTING_DOWN"
        assert await asyncio.to_thread(gateway.process.wait, 20) == 1
        lines = log_lines(gateway)
    assert [line["loop"] for line in lines if line["level"] == "critical"] == ["poll default/jobs"]
    assert sum("ZeroDivisionError" in line.get("exception", "") for line in lines) >= 5
