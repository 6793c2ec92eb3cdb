"""The HTTP listener for Prometheus and for probes."""

import asyncio
from collections.abc import Callable
from functools import lru_cache

from aiohttp import hdrs, web

from batchgate_server.exposition import Format
from batchgate_server.metrics import Metrics
from batchgate_server.settings import Address

_FORMATS_KEPT = 4  # What was rendered in a format is kept as long as the format is.
_MOST_COMPRESSED_ON_LOOP = 2**16  # Bytes. A thread takes anything larger.


class MonitoringServer:
    def __init__(
        self, metrics: Metrics, is_healthy: Callable[[], bool], is_ready: Callable[[], bool]
    ) -> None:
        self._metrics = metrics
        self._format = lru_cache(_FORMATS_KEPT)(Format)

        async def alive(_request: web.Request) -> web.Response:
            return web.Response(text="ok\n") if is_healthy() else web.Response(status=503, text="failing\n")

        async def ready(_request: web.Request) -> web.Response:
            return (
                web.Response(text="ok\n")
                if is_ready() and is_healthy()
                else web.Response(status=503, text="not serving\n")
            )

        app = web.Application()
        app.router.add_get("/metrics", self._scrape)
        app.router.add_get("/healthz", alive)
        app.router.add_get("/readyz", ready)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)

    async def start(self, address: Address) -> Address:
        await self._runner.setup()
        await web.TCPSite(self._runner, address.host, address.port).start()
        return Address(address.host, self._runner.addresses[0][1])

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def _scrape(self, request: web.Request) -> web.Response:
        accept = ",".join(request.headers.getall(hdrs.ACCEPT, ()))
        form = self._format(accept, frozenset(request.query.getall("name[]", ())))
        text = []
        for family in self._metrics.registry.collect():
            text.append(form.whole(family))
            await asyncio.sleep(0)
        for render in self._metrics.renderers:
            text += await render(form)
        response = web.Response(
            body=b"".join([*text, form.ending]),
            headers={hdrs.CONTENT_TYPE: form.content_type},
            zlib_executor_size=_MOST_COMPRESSED_ON_LOOP,
        )
        response.enable_compression()
        return response
