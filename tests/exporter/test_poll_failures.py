"""What the exporter shows while a poll is late, or cannot read one id."""

import asyncio

from tests.exporter.scraping import INTERVAL, exporting
from tests.support.clock import until
from tests.support.proxy import proxy_to
from tests.support.workload import job


async def test_a_late_poll_is_unhealthy_until_it_is_over(no_task_left_behind, emulator, clock):
    held, answered = [], asyncio.Event()

    async def hold(seen):
        if seen.path == "/pools":
            held.append(seen)
            await answered.wait()

    async with proxy_to(emulator) as proxy, exporting(proxy, clock) as exporter:
        proxy.before = hold
        clock.advance(INTERVAL)
        await until(lambda: held)
        clock.advance(30)
        await exporter.until(lambda scrape: scrape("poll_healthy", collection="pools") == 0)
        answered.set()
        await exporter.until(lambda scrape: scrape("poll_healthy", collection="pools") == 1)


async def test_a_job_that_cannot_be_decoded_does_not_hide_a_new_one(api, emulator, clock):
    def spoil(seen, body):
        if seen.path == "/jobs":
            body["value"][0]["creationTime"] = "soon"

    await api.CreateJob(job=job("bad"))
    async with proxy_to(emulator) as proxy, exporting(proxy, clock) as exporter:
        proxy.edit = spoil
        await api.CreateJob(job=job("new"))
        clock.advance(INTERVAL)
        await exporter.until(lambda scrape: scrape("poll_healthy", job_id="new"))
        assert (await exporter.scrape())("poll_healthy", collection="jobs") == 0
