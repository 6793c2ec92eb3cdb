"""What a wait asks, of jobs named `stored-*`. Their tasks are handed in beforehand, and change on command.

What a filter finds is kept until the next change, so that many waits do not make the stand-in slow.
"""

import gc
import operator
import re
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from email.utils import formatdate
from typing import Any

import msgspec
from aiohttp import web

from benchmarks.job import HOST, PAGE, timestamp

Task = dict[str, Any]

_JOB = "/jobs/{id:stored-[^/]+}"
_COMPARISON = re.compile(r"(\S+) (eq|ne|ge) (?:DateTime)?'([^']+?)Z?'")
_PROPERTIES: dict[str, Callable[[Task], str]] = {
    "state": operator.itemgetter("state"),
    "creationTime": operator.itemgetter("creationTime"),
    "stateTransitionTime": operator.itemgetter("stateTransitionTime"),
    "executionInfo/result": lambda task: task["executionInfo"].get("result", ""),
}


@dataclass
class Change:
    """The tasks that are new or different at a time."""

    time: float
    tasks: list[Task]


@dataclass
class _Stored:
    changes: deque[Change]  # Still to come.
    created: float
    now: float = 0
    tasks: dict[str, Task] = field(default_factory=dict)
    found: dict[str, list[tuple[int, Task]]] = field(default_factory=dict)  # By filter.
    counts: Counter[str] = field(default_factory=Counter)  # By state, and by result.
    served: int = 0  # Tasks in all replies so far.

    def advance(self) -> None:
        change = self.changes.popleft()
        self.now = change.time
        self.tasks.update((task["id"], task) for task in change.tasks)
        self.counts = Counter(map(_PROPERTIES["state"], self.tasks.values()))
        self.counts.update(map(_PROPERTIES["executionInfo/result"], self.tasks.values()))
        self.found.clear()

    def find(self, odata_filter: str) -> list[tuple[int, Task]]:
        """The tasks that match, each with its place in the job."""
        if odata_filter not in self.found:
            matches = _parse_filter(odata_filter)
            self.found[odata_filter] = [each for each in enumerate(self.tasks.values()) if matches(each[1])]
        return self.found[odata_filter]

    def serve(self, tasks: list[Task], request: web.Request) -> list[Task]:
        self.served += len(tasks)
        fields = request.query["$select"].split(",")
        return [{name: task[name] for name in fields if name in task} for task in tasks]

    def reply(self, kind: str, content: dict[str, Any]) -> web.Response:
        body = msgspec.json.encode({"odata.metadata": f"{HOST}/$metadata#{kind}", **content})
        return web.json_response(body=body, headers={"Date": formatdate(self.now, usegmt=True)})


_jobs: dict[str, _Stored] = {}
routes = web.RouteTableDef()


@routes.post("/control/stored/{id}")
async def _store(request: web.Request) -> web.Response:
    """The first change makes the job."""
    changes = msgspec.json.decode(await request.read(), type=list[Change])
    _jobs[request.match_info["id"]] = job = _Stored(deque(changes), created=changes[0].time - 86_400)
    job.advance()
    gc.freeze()  # A collection of so many objects would hold up replies.
    return web.Response()


@routes.post("/control/stored/{id}/advance")
async def _advance(request: web.Request) -> web.Response:
    _jobs[request.match_info["id"]].advance()
    return web.Response()


@routes.get("/control/stored/{id}/served")
async def _count_served(request: web.Request) -> web.Response:
    return web.json_response(_jobs[request.match_info["id"]].served)


@routes.get(_JOB)
async def _get_job(request: web.Request) -> web.Response:
    job = _jobs[job_id := request.match_info["id"]]
    created = timestamp(job.created)
    return job.reply(
        "jobs/@Element",
        {"id": job_id, "creationTime": created, "state": "active", "executionInfo": {"startTime": created}},
    )


@routes.get(f"{_JOB}/taskcounts")
async def _count_tasks(request: web.Request) -> web.Response:
    job = _jobs[request.match_info["id"]]
    counts = {state: job.counts[state] for state in ("active", "running", "completed")}
    counts |= {"succeeded": job.counts["success"], "failed": job.counts["failure"]}
    return job.reply("taskcountsresult/@Element", {"taskCounts": counts, "taskSlotCounts": counts})


@routes.get(f"{_JOB}/tasks/{{task}}")
async def _get_task(request: web.Request) -> web.Response:
    job = _jobs[request.match_info["id"]]
    if task := job.tasks.get(request.match_info["task"]):
        return job.reply("tasks/@Element", job.serve([task], request)[0])
    return web.json_response({"code": "TaskNotFound", "message": {"value": "No such task."}}, status=404)


@routes.get(f"{_JOB}/tasks")
async def _list_tasks(request: web.Request) -> web.Response:
    job, query = _jobs[request.match_info["id"]], request.query
    found = job.find(query.get("$filter", ""))
    rest = found[bisect_left(found, (int(query.get("$skiptoken", 0)),)) :]
    page: dict[str, Any] = {"value": job.serve([task for _, task in rest[:PAGE]], request)}
    if len(rest) > PAGE:
        page["odata.nextLink"] = f"{HOST}{request.rel_url.update_query({'$skiptoken': rest[PAGE][0]})}"
    return job.reply("tasks", page)


def _parse_filter(text: str) -> Callable[[Task], bool]:
    """Comparisons joined by `and` and `or`, without brackets."""
    if not text:
        return lambda _: True
    if " or " in text:
        either, other = map(_parse_filter, text.split(" or ", 1))
        return lambda task: either(task) or other(task)
    if " and " in text:
        first, second = map(_parse_filter, text.split(" and ", 1))
        return lambda task: first(task) and second(task)
    if not (parts := _COMPARISON.fullmatch(text)) or parts[1] not in _PROPERTIES:
        raise web.HTTPBadRequest(text=f"The stand-in does not know the filter {text}.")
    # Times compare as text, once the filter's has lost its `Z`.
    read, compare, value = _PROPERTIES[parts[1]], getattr(operator, parts[2]), parts[3]
    return lambda task: compare(read(task), value)
