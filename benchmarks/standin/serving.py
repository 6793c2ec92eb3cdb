"""What the stand-ins' processes share."""

import asyncio

from aiohttp import web

from benchmarks.job import HOST


async def serve(app: web.Application) -> None:
    """Prints its address once it listens."""
    app.router.add_get("/applications", _list_applications)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.Event().wait()


async def _list_applications(_request: web.Request) -> web.Response:
    """The gateway's check of its account at start-up."""
    return web.json_response({"odata.metadata": f"{HOST}/$metadata#applications", "value": []})
