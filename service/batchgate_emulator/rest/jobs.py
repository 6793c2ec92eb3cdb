"""Job operations."""

from collections import Counter
from operator import attrgetter

from ..model.job import Job, JobState
from ..model.script import Result
from ..model.task import TaskState
from ..specs.job import Disable, JobReplacement, JobSettings, JobSpec, JobUpdate, Terminate
from ..ticks import iso_time
from .call import Call, Json, Operation, Reply, created
from .changes import changed, checked, flag, patch, replacement
from .filters import EQUALITY, ORDER, PREFIX, Property, one_of, text, time
from .stats import job_stats
from .view import GET, LIST, PREVIOUS_STATE_FIELDS, RESOURCE_FIELDS, View, echoed, metadata_url, present


def _execution_info(job: Job, _: Call) -> Json:
    error = job.error and {"category": "UserError", "code": job.error.code, "message": str(job.error)}
    return present(
        {
            "startTime": iso_time(job.created),
            "endTime": iso_time(job.ended),
            "poolId": job.lease.pool_id,
            "schedulingError": error,
            "terminateReason": job.reason if job.ended else None,
        }
    )


JOBS = View[Job](
    "jobs",
    {
        **RESOURCE_FIELDS,
        **PREVIOUS_STATE_FIELDS,
        "url": lambda job, call: call.job_url(job),
        **echoed(JobSpec),
        "executionInfo": _execution_info,
        "stats": job_stats,
    },
    {
        "id": Property(text, PREFIX, lambda job: job.id.lower()),
        "state": Property(one_of(JobState), EQUALITY, attrgetter("state")),
        "stateTransitionTime": Property(time, ORDER, attrgetter("since")),
        "creationTime": Property(time, ORDER, attrgetter("created")),
        "lastModified": Property(time, ORDER, attrgetter("modified")),
        "executionInfo/poolId": Property(text, PREFIX, lambda job: job.lease.pool_id.lower()),
        "executionInfo/startTime": Property(time, ORDER, attrgetter("created")),
        "executionInfo/endTime": Property(time, ORDER, attrgetter("ended")),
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


def check_packages(call: Call, job: JobSettings) -> None:
    if manager := job.job_manager_task:
        call.account.check_packages(manager.application_package_references or ())


def _accepted(call: Call, job: Job) -> Reply:
    job.touch()
    return changed(call, 202, job)


def create_job(call: Call) -> Reply:
    spec = call.parse(JobSpec)
    check_packages(call, spec)
    job = call.account.create_job(spec)
    return created(job, f"{call.origin}/jobs/job-1")  # The service names job-1 whatever the id is.


def get_job(call: Call) -> Reply:
    return JOBS.one(call, checked(call, call.job()))


def list_jobs(call: Call) -> Reply:
    return JOBS.page(call, call.account.jobs)


def update_job(call: Call) -> Reply:
    fields = patch(call, JobUpdate)
    job = checked(call, call.job())
    job.change(fields)
    return changed(call, 200, job)


def replace_job(call: Call) -> Reply:
    fields = replacement(call, JobReplacement, tuple(JOBS.fields))
    job = checked(call, call.job())
    job.change(fields)
    return changed(call, 200, job)


def disable_job(call: Call) -> Reply:
    option = call.parse(Disable).disable_tasks
    job = checked(call, call.job())
    job.disable(option)
    return _accepted(call, job)


def enable_job(call: Call) -> Reply:
    job = checked(call, call.job())
    job.enable()
    return _accepted(call, job)


def terminate_job(call: Call) -> Reply:
    reason = call.parse_optional(Terminate).terminate_reason or "UserTerminate"
    job = checked(call, call.job())
    job.terminate(reason, force=flag(call, "force"))
    return _accepted(call, job)


def delete_job(call: Call) -> Reply:
    checked(call, call.job()).delete(force=flag(call, "force"))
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
    Operation("PATCH", "/jobs/{jobId}", update_job),
    Operation("PUT", "/jobs/{jobId}", replace_job),
    Operation("DELETE", "/jobs/{jobId}", delete_job, ("force",)),
    Operation("POST", "/jobs/{jobId}/disable", disable_job),
    Operation("POST", "/jobs/{jobId}/enable", enable_job),
    Operation("POST", "/jobs/{jobId}/terminate", terminate_job, ("force",)),
    Operation("GET", "/jobs/{jobId}/taskcounts", get_job_task_counts),
)
