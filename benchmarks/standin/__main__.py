import asyncio

import uvloop
from aiohttp import web

from benchmarks.job import HOST
from benchmarks.standin import account, calls, polls, slow, stored


async def _list_applications(_request: web.Request) -> web.Response:
    """The gateway's check of its account at start-up."""
    return web.json_response({"odata.metadata": f"{HOST}/$metadata#applications", "value": []})


async def _serve() -> None:
    app = web.Application(
        client_max_size=2**28,  # A stored job comes in one request.
        middlewares=[account.log_requests],
    )
    app.router.add_get("/applications", _list_applications)
    app.add_routes([*account.routes, *calls.routes, *slow.routes, *stored.routes, *polls.routes])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.Event().wait()


uvloop.run(_serve())
