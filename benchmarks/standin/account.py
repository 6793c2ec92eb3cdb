"""The account's lists of pools and jobs, which are empty until they are filled, and a log of requests."""

from dataclasses import dataclass, field
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from benchmarks.job import HOST, PAGE, timestamp

_CREATED = timestamp(1_750_000_000)


@dataclass
class _Account:
    jobs: int = 0  # If there are any, so is their pool.
    paths: list[str] = field(default_factory=list)  # Of the requests since it was filled.


_account = _Account()
routes = web.RouteTableDef()


@web.middleware
async def log_requests(request: web.Request, handler: Handler) -> web.StreamResponse:
    if _account.jobs and not request.path.startswith("/control/"):
        _account.paths.append(request.path)
    return await handler(request)


@routes.post(r"/control/account/{jobs:\d+}")
async def _fill(request: web.Request) -> web.Response:
    _account.jobs, _account.paths = int(request.match_info["jobs"]), []
    return web.Response()


@routes.get("/control/account/requests")
async def _list_requests(_request: web.Request) -> web.Response:
    return web.json_response(_account.paths)


@routes.get("/pools")
async def _list_pools(_request: web.Request) -> web.Response:
    """The pool's target grows, so that each poll has news."""
    pool = {"id": "render", "creationTime": _CREATED, "targetDedicatedNodes": len(_account.paths)}
    return web.json_response({"value": [pool] if _account.jobs else []})


@routes.get("/nodecounts")
async def _count_nodes(_request: web.Request) -> web.Response:
    counts = {"poolId": "render", "dedicated": {"running": 1, "total": 1}}
    return web.json_response({"value": [counts] if _account.jobs else []})


@routes.get("/jobs")
async def _list_jobs(request: web.Request) -> web.Response:
    first = int(request.query.get("$skiptoken", 0))
    page: dict[str, Any] = {"value": [_job(number) for number in range(_account.jobs)[first : first + PAGE]]}
    if first + PAGE < _account.jobs:
        page["odata.nextLink"] = f"{HOST}{request.rel_url.update_query({'$skiptoken': first + PAGE})}"
    return web.json_response(page)


@routes.get(r"/jobs/listed-{number:\d+}/taskcounts")
async def _count_tasks(_request: web.Request) -> web.Response:
    """Every job changes at each poll."""
    done = len(_account.paths)
    counts = {"active": 100, "running": 10, "completed": done, "succeeded": done, "failed": 0}
    return web.json_response({"taskCounts": counts, "taskSlotCounts": counts})


def _job(number: int) -> dict[str, Any]:
    return {
        "id": f"listed-{number:05}",
        "creationTime": _CREATED,
        "state": "active",
        "executionInfo": {"startTime": _CREATED, "poolId": "render"},
        "metadata": [{"name": "team", "value": f"team-{number % 20}"}],
    }
