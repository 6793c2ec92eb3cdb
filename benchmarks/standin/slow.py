"""The job `slow`, whose task `N` takes N milliseconds to read."""

import asyncio

from aiohttp import web

routes = web.RouteTableDef()
_reading: set[int] = set()
_most_at_once = 0


@routes.get("/jobs/slow/tasks/{id}")
async def _get_task(request: web.Request) -> web.Response:
    global _most_at_once
    _reading.add(id(request))
    _most_at_once = max(_most_at_once, len(_reading))
    await asyncio.sleep(int(request.match_info["id"]) / 1000)
    _reading.remove(id(request))
    return web.json_response({"id": request.match_info["id"]})


@routes.get("/control/slow/most")
async def _most(_request: web.Request) -> web.Response:
    return web.json_response(_most_at_once)
