"""A Batch that answers in 50 ms, and has every trouble that a greedy caller can stir up. It is a process."""

import asyncio
import json
import time
from email.utils import formatdate

import uvloop
from aiohttp import web

DELAY = 0.05
BORN = {"creationTime": "2026-01-01T00:00:00Z", "stateTransitionTime": "2026-01-01T00:00:00Z"}
LARGE_PAGE = json.dumps({"value": [{"id": f"t{index}", "commandLine": "x" * 3500} for index in range(1000)]})
ALL_JOBS = 5000


def reply(body, status=200):
    text = body if isinstance(body, str) else json.dumps(body)
    return web.Response(
        text=text, status=status, headers={"request-id": "r", "date": formatdate(usegmt=True)}
    )


def refusal(status, code):
    return reply({"code": code, "message": {"value": "No."}}, status)


def page(request, items, has_more):
    number = int(request.query.get("$skiptoken", 0))
    link = {"odata.nextLink": f"{request.url.origin()}/?$skiptoken={number + 1}"} if has_more(number) else {}
    return reply({"value": [items(1000 * number + index) for index in range(1000)], **link})


def task(task_id):
    """It has always just been retried, so that each poll brings news."""
    run = {"startTime": BORN["creationTime"], "retryCount": int(time.monotonic() * 10) % 10**6}
    node = {"poolId": "p", "nodeId": f"node-{task_id}"}
    return {"id": task_id, "state": "running", "executionInfo": run, "nodeInfo": node, **BORN}


def job(job_id):
    return {"id": job_id, "state": "active", "executionInfo": {"poolId": "p"}, **BORN}


async def file(request):
    if "/sick/" in request.path:
        return reply("", 503)
    if "/dead" not in request.path:
        response = web.StreamResponse(headers={"request-id": "r"})
        await response.prepare(request)
        while True:
            await response.write(bytes(2**18))
    return await asyncio.Future()


def tasks(request, job_id):
    if job_id == "large":
        return reply(LARGE_PAGE)
    if job_id in ("endless", "abandoned"):
        return page(request, lambda index: {"id": f"t{index}", "state": "active", **BORN}, lambda _: True)
    if job_id == "no-filter" and "$filter" in request.query:
        return refusal(400, "InvalidQueryParameterValue")
    return reply({"value": [task("t")]})


def counts(job_id):
    if job_id == "j1":
        return refusal(409, "OperationInvalidForCurrentState")
    return reply({"taskCounts": {"active": 10**7 * (job_id == "huge"), "running": 1, "completed": 0}})


def of_job(request, job_id, rest):
    match rest:
        case []:
            return reply(job(job_id))
        case ["taskcounts"]:
            return counts(job_id)
        case ["addtaskcollection"]:
            return refusal(500, "InternalError") if job_id == "down" else reply({"value": []})
        case ["tasks"]:
            return tasks(request, job_id)
        case ["tasks", task_id]:
            return reply(task(task_id)) if task_id.isalnum() else refusal(400, "InvalidUri")


async def answer(request):
    while await request.content.readany():
        pass
    await asyncio.sleep(DELAY)
    match request.path.split("/")[1:]:
        case [_, _, _, _, "files", *_]:
            return await file(request)
        case ["jobs"]:
            return page(request, lambda index: job(f"j{index}"), lambda number: number + 1 < ALL_JOBS // 1000)
        case ["jobs", job_id, *rest]:
            return of_job(request, job_id, rest)
    return reply({"value": []})


async def main():
    runner = web.ServerRunner(web.Server(answer, handler_cancellation=True, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(f"127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.Future()


if __name__ == "__main__":
    uvloop.run(main())
