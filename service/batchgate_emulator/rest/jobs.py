"""Job operations."""

from collections import Counter
from operator import attrgetter

from ..model.job import Job, JobState
from ..model.script import Result
from ..model.task import TaskState
from ..specs.job import JobSpec
from ..ticks import iso_time
from .call import Call, Json, Operation, Reply, created
from .filters import EQUALITY, ORDER, PREFIX, Property, one_of, text, time
from .stats import job_stats
from .view import GET, LIST, PREVIOUS_STATE_FIELDS, RESOURCE_FIELDS, View, echoed, metadata_url

JOBS = View[Job](
    "jobs",
    {
        **RESOURCE_FIELDS,
        **PREVIOUS_STATE_FIELDS,
        "url": lambda job, call: call.job_url(job),
        **echoed(JobSpec),
        "executionInfo": lambda job, _: {
            "startTime": iso_time(job.created),
            "poolId": job.spec.pool_info.pool_id,
        },
        "stats": job_stats,
    },
    {
        "id": Property(text, PREFIX, lambda job: job.id.lower()),
        "state": Property(one_of(JobState), EQUALITY, attrgetter("state")),
        "stateTransitionTime": Property(time, ORDER, attrgetter("since")),
        "creationTime": Property(time, ORDER, attrgetter("created")),
        "lastModified": Property(time, ORDER, attrgetter("modified")),
        "executionInfo/poolId": Property(text, PREFIX, lambda job: job.spec.pool_info.pool_id.lower()),
        "executionInfo/startTime": Property(time, ORDER, attrgetter("created")),
        "executionInfo/endTime": Property(time, ORDER, lambda job: None),
    },
)


def _counts(counts: Counter[str]) -> Json:
    return {
        "active": counts[TaskState.ACTIVE],
        "running": counts[TaskState.RUNNING],
        "completed": counts[TaskState.COMPLETED],
        "succeeded": counts[Result.SUCCESS],
        "failed": counts[Result.FAILURE],
    }


def create_job(call: Call) -> Reply:
    job = call.account.create_job(call.parse(JobSpec))
    return created(job, f"{call.origin}/jobs/job-1")  # The service names job-1 whatever the id is.


def get_job(call: Call) -> Reply:
    return JOBS.one(call, call.job())


def list_jobs(call: Call) -> Reply:
    return JOBS.page(call, call.account.jobs)


def delete_job(call: Call) -> Reply:
    call.account.delete_job(call.job())
    return Reply(202)


def get_job_task_counts(call: Call) -> Reply:
    job = call.job()
    body = {
        "odata.metadata": metadata_url(call, "taskcountsresult/@Element"),
        "taskCounts": _counts(job.task_counts),
        "taskSlotCounts": _counts(job.slot_counts),
    }
    return Reply(200, body)


OPERATIONS = (
    Operation("POST", "/jobs", create_job),
    Operation("GET", "/jobs", list_jobs, LIST),
    Operation("GET", "/jobs/{jobId}", get_job, GET),
    Operation("DELETE", "/jobs/{jobId}", delete_job, ("force",)),
    Operation("GET", "/jobs/{jobId}/taskcounts", get_job_task_counts),
)
