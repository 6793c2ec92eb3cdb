"""Task operations."""

from functools import partial
from itertools import islice
from operator import attrgetter

from ..model.job import Job
from ..model.script import Result
from ..model.task import Task, TaskState
from ..specs.task import TaskSpec
from .call import Call, Json, Operation, Reply, created
from .execution import execution_info
from .filters import (
    EQUALITY,
    ORDER,
    PREFIX,
    AllOf,
    AnyOf,
    Comparison,
    Filter,
    Property,
    integer,
    one_of,
    text,
    time,
)
from .stats import task_stats
from .view import GET, LIST, PREVIOUS_STATE_FIELDS, RESOURCE_FIELDS, View, echoed

_SHORTLIST_AT_MOST = 20_000  # A shortlist is sorted for every page; with more matches, a scan is no worse.


def _node_info(task: Task, call: Call) -> Json | None:
    node = task.node
    if not node:
        return None
    directory = f"workitems/{task.job.id}/job-1/{task.id}"
    windows = "windows" in node.pool.spec.virtual_machine_configuration.node_agent_sku_id.lower()
    return {
        "affinityId": f"TVM:{node.id}",
        "nodeUrl": call.node_url(node),
        "poolId": node.pool.id,
        "nodeId": node.id,
        "taskRootDirectory": directory.replace("/", "\\") if windows else directory,
        "taskRootDirectoryUrl": f"{call.node_url(node)}/files/{directory}",
    }


TASKS = View[Task](
    "tasks",
    {
        **RESOURCE_FIELDS,
        **PREVIOUS_STATE_FIELDS,
        "url": lambda task, call: call.task_url(task),
        **echoed(TaskSpec),
        "executionInfo": lambda task, _: execution_info(task),
        "nodeInfo": _node_info,
        "stats": task_stats,
    },
    {
        "id": Property(text, PREFIX, lambda task: task.id.lower()),
        "state": Property(one_of(TaskState), EQUALITY, attrgetter("state")),
        "stateTransitionTime": Property(time, ORDER, attrgetter("since")),
        "creationTime": Property(time, ORDER, attrgetter("created")),
        "lastModifiedTime": Property(time, ORDER, attrgetter("modified")),
        "executionInfo/result": Property(one_of(Result), EQUALITY, attrgetter("attempts.result")),
        "executionInfo/startTime": Property(time, ORDER, attrgetter("attempts.started")),
        "executionInfo/endTime": Property(time, ORDER, attrgetter("attempts.ended")),
        "executionInfo/exitCode": Property(integer, ORDER, attrgetter("attempts.exit_code")),
    },
)


def _shortlist(job: Job, condition: Filter) -> set[Task] | None:
    """A few tasks that include every match, for the filters that monitors poll with; otherwise None."""
    found: set[Task] | None = None
    match condition:
        case Comparison("id", "eq", id):
            found = {task} if (task := job.tasks.get(id)) else set()
        case Comparison("state", "eq", TaskState.RUNNING | TaskState.PREPARING):
            found = set(islice(job.running, _SHORTLIST_AT_MOST + 1))
        case Comparison("stateTransitionTime", "gt" | "ge", since):
            found = set(islice(job.changed_since(since), _SHORTLIST_AT_MOST + 1))
        case AllOf(parts):
            found = next((few for part in parts if (few := _shortlist(job, part)) is not None), None)
        case AnyOf(parts):
            found = set()
            for part in parts:
                if (few := _shortlist(job, part)) is None:
                    return None
                found |= few
    return found if found is not None and len(found) <= _SHORTLIST_AT_MOST else None


def create_task(call: Call) -> Reply:
    spec = call.parse(TaskSpec)
    task = call.job().add_task(spec)
    return created(task, call.task_url(task))


def get_task(call: Call) -> Reply:
    return TASKS.one(call, call.task())


def list_tasks(call: Call) -> Reply:
    job = call.job()
    return TASKS.page(call, job.tasks, partial(_shortlist, job))


def delete_task(call: Call) -> Reply:
    call.job().delete_task(call.task())
    return Reply(200)


OPERATIONS = (
    Operation("POST", "/jobs/{jobId}/tasks", create_task),
    Operation("GET", "/jobs/{jobId}/tasks", list_tasks, LIST),
    Operation("GET", "/jobs/{jobId}/tasks/{taskId}", get_task, GET),
    Operation("DELETE", "/jobs/{jobId}/tasks/{taskId}", delete_task),
)
