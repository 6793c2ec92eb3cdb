"""Batch's pools, jobs and tasks as Prometheus series, from the pollers that the streams use."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from batchgate_server.batch.account import Account
from batchgate_server.clock import Clock
from batchgate_server.exporter.account import ExportedAccount
from batchgate_server.exporter.renderer import Renderer
from batchgate_server.metrics import Metrics
from batchgate_server.settings import Settings
from batchgate_server.supervisor import Supervisor
from batchgate_server.watch.watches import Watches

__all__ = ["run_exporter"]


@asynccontextmanager
async def run_exporter(
    watches: Watches,
    accounts: Iterable[Account],
    settings: Settings,
    clock: Clock,
    metrics: Metrics,
    supervisor: Supervisor,
) -> AsyncIterator[None]:
    exported = [ExportedAccount(watches, account, settings, clock) for account in accounts]
    render = Renderer(exported, clock).render
    metrics.renderers.append(render)
    tasks = [supervisor.start("export", each.alias, each.run) for each in exported]
    try:
        yield
    finally:
        metrics.renderers.remove(render)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
