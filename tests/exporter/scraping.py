"""A gateway that exports, seen as Prometheus sees it."""

import asyncio
from contextlib import asynccontextmanager

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import serve

INTERVAL = 15


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [each for family in text_string_to_metric_families(text) for each in family.samples]

    def select(self, name="", **labels):
        return [
            each
            for each in self.samples
            if (not name or each.name == f"batchgate_{name}") and labels.items() <= each.labels.items()
        ]

    def __call__(self, name, **labels):
        """The sum of the matching series, or None if there is none."""
        found = self.select(name, **labels)
        return sum(each.value for each in found) if found else None


class Exporter:
    def __init__(self, api, clock):
        self.api = api
        self.clock = clock

    async def get(self, **request):
        """The headers and text of a scrape."""
        async with (
            aiohttp.ClientSession(raise_for_status=True) as http,
            http.get(f"http://{self.api.gateway.metrics_address}/metrics", **request) as response,
        ):
            return response.headers, await response.text()

    async def scrape(self, **request):
        return Scrape((await self.get(**request))[1])

    async def until(self, condition):
        """Returns once the condition holds for a scrape of the polls' health and age."""
        names = {"name[]": ["batchgate_poll_healthy", "batchgate_poll_age_seconds"]}
        async with asyncio.timeout(20):
            while not condition(await self.scrape(params=names)):  # noqa: ASYNC110 - there is no event
                await asyncio.sleep(0.001)

    async def settled(self, but=()):
        """A scrape, once every poll is up to date, except those of the named jobs or collections."""

        def is_settled(scrape):
            polls = {}
            for each in scrape.samples:
                if each.labels.get("job_id", each.labels["collection"]) not in but:
                    polls.setdefault(str(each.labels), []).append(each.value)
            return all(health_and_age == [1, 0] for health_and_age in polls.values())

        await self.until(is_settled)
        return await self.scrape()

    async def poll(self, but=()):
        self.clock.advance(INTERVAL)
        return await self.settled(but)


@asynccontextmanager
async def exporting(batch, clock, jobs="*", but=(), **settings):
    async with serve(batch, clock, export=True, export_jobs=jobs, metrics_listen="0", **settings) as api:
        exporter = Exporter(api, clock)
        await exporter.settled(but)
        yield exporter
