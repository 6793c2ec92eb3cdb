"""How a job's preparation and release tasks fared on each node."""

from collections.abc import Callable
from operator import attrgetter

from ..errors import BatchError
from ..model.script import CommandState, Result
from ..model.site import Chore, Site
from .call import Call, Json, Operation, Reply
from .execution import attempts_info, root_directory
from .filters import EQUALITY, ORDER, Property, integer, one_of, text, time
from .view import PAGE, View, attribute

_CHORES = {"jobPreparationTaskExecutionInfo": "preparation", "jobReleaseTaskExecutionInfo": "release"}
_FILTERS: dict[str, tuple[Callable[[str], object], tuple[str, ...], str]] = {
    "state": (one_of(CommandState), EQUALITY, "attempts.state"),
    "result": (one_of(Result), EQUALITY, "attempts.result"),
    "startTime": (time, ORDER, "attempts.started"),
    "endTime": (time, ORDER, "attempts.ended"),
    "exitCode": (integer, ORDER, "attempts.exit_code"),
}


def _info(site: Site, chore: Chore | None, call: Call) -> Json | None:
    if not chore:
        return None
    info = {
        "state": chore.attempts.state,
        **root_directory(call, site, chore.spec.id),
        **attempts_info(chore.attempts),
    }
    if chore is site.release:
        del info["retryCount"]
    return info


def _of_chore(kind: str, path: str) -> Callable[[Site], object]:
    get = attrgetter(path)
    return lambda site: get(chore) if (chore := getattr(site, kind)) else None


STATUSES = View[Site](
    "jobpreparationandreleasetaskstatuslist",
    {
        "poolId": attribute("disk.node.pool.id"),
        "nodeId": attribute("id"),
        "nodeUrl": lambda site, call: call.node_url(site.disk.node),
        "jobPreparationTaskExecutionInfo": lambda site, call: _info(site, site.preparation, call),
        "jobReleaseTaskExecutionInfo": lambda site, call: _info(site, site.release, call),
    },
    {
        "poolId": Property(text, EQUALITY, lambda site: site.disk.node.pool.id.lower()),
        "nodeId": Property(text, EQUALITY, attrgetter("id")),
        **{
            f"{parent}/{name}": Property(read, operators, _of_chore(kind, path))
            for parent, kind in _CHORES.items()
            for name, (read, operators, path) in _FILTERS.items()
        },
    },
)


def list_job_preparation_and_release_task_status(call: Call) -> Reply:
    job = call.job()
    if not job.spec.job_preparation_task:
        message = f"Job {job.id!r} has no preparation or release task."
        raise BatchError("JobPreparationTaskOrReleaseTaskNotSpecified", message)
    return STATUSES.page(call, job.sites)


OPERATIONS = (
    Operation(
        "GET",
        "/jobs/{jobId}/jobpreparationandreleasetaskstatus",
        list_job_preparation_and_release_task_status,
        ("$select", *PAGE),
    ),
)
