"""Job schedule operations."""

from dataclasses import replace
from operator import attrgetter
from typing import Any

from ..model.schedule import Schedule, ScheduleState, ticks_of
from ..specs.schedule import ScheduleReplacement, ScheduleSpec, ScheduleUpdate
from ..ticks import iso_time
from .call import Call, Json, Operation, Reply, created, version_headers
from .changes import changed, checked, flag, patch, replacement
from .filters import EQUALITY, ORDER, PREFIX, Property, one_of, text, time
from .jobs import JOBS, check_packages
from .stats import schedule_stats
from .view import GET, LIST, PREVIOUS_STATE_FIELDS, RESOURCE_FIELDS, View, echoed, present


def _url(schedule: Schedule, call: Call) -> str:
    return f"{call.origin}/jobschedules/{schedule.id}"


def _execution_info(schedule: Schedule, call: Call) -> Json:
    job = schedule.recent
    return present(
        {
            "nextRunTime": iso_time(schedule.due),
            "recentJob": job and {"url": call.job_url(job), "id": job.id},
            "endTime": iso_time(schedule.ended),
        }
    )


SCHEDULES = View[Schedule](
    "jobschedules",
    {
        **RESOURCE_FIELDS,
        **PREVIOUS_STATE_FIELDS,
        "url": _url,
        **echoed(ScheduleSpec),
        "executionInfo": _execution_info,
        "stats": lambda schedule, call: schedule_stats(schedule, _url(schedule, call)),
    },
    {
        "id": Property(text, PREFIX, lambda schedule: schedule.id.lower()),
        "state": Property(one_of(ScheduleState), EQUALITY, attrgetter("state")),
        "stateTransitionTime": Property(time, ORDER, attrgetter("since")),
        "creationTime": Property(time, ORDER, attrgetter("created")),
        "lastModified": Property(time, ORDER, attrgetter("modified")),
        "executionInfo/endTime": Property(time, ORDER, attrgetter("ended")),
        "schedule/doNotRunUntil": Property(time, ORDER, lambda it: ticks_of(it.timetable.do_not_run_until)),
        "schedule/doNotRunAfter": Property(time, ORDER, lambda it: ticks_of(it.timetable.do_not_run_after)),
    },
)
_ITS_JOBS = replace(JOBS, properties={name: it for name, it in JOBS.properties.items() if name != "id"})


def _change(call: Call, fields: dict[str, Any]) -> Reply:
    schedule = checked(call, call.schedule())
    if template := fields.get("job_specification"):
        check_packages(call, template)
    schedule.change(fields)
    return changed(call, 200, schedule)


def _switch(call: Call, state: ScheduleState) -> Reply:
    schedule = checked(call, call.schedule())
    schedule.switch(state)
    return changed(call, 204, schedule)


def create_job_schedule(call: Call) -> Reply:
    spec = call.parse(ScheduleSpec)
    check_packages(call, spec.job_specification)
    schedule = call.account.create_schedule(spec)
    return created(schedule, _url(schedule, call))


def get_job_schedule(call: Call) -> Reply:
    return SCHEDULES.one(call, checked(call, call.schedule()))


def job_schedule_exists(call: Call) -> Reply:
    return Reply(200, headers=version_headers(checked(call, call.schedule())))


def list_job_schedules(call: Call) -> Reply:
    return SCHEDULES.page(call, call.account.schedules)


def list_jobs_from_schedule(call: Call) -> Reply:
    return _ITS_JOBS.page(call, call.schedule().jobs)


def update_job_schedule(call: Call) -> Reply:
    return _change(call, patch(call, ScheduleUpdate))


def replace_job_schedule(call: Call) -> Reply:
    return _change(call, replacement(call, ScheduleReplacement, tuple(SCHEDULES.fields)))


def disable_job_schedule(call: Call) -> Reply:
    return _switch(call, ScheduleState.DISABLED)


def enable_job_schedule(call: Call) -> Reply:
    return _switch(call, ScheduleState.ACTIVE)


def terminate_job_schedule(call: Call) -> Reply:
    schedule = checked(call, call.schedule())
    schedule.terminate(force=flag(call, "force"))
    return changed(call, 202, schedule)


def delete_job_schedule(call: Call) -> Reply:
    checked(call, call.schedule()).delete(force=flag(call, "force"))
    return Reply(202)


_ONE = "/jobschedules/{jobScheduleId}"

OPERATIONS = (
    Operation("POST", "/jobschedules", create_job_schedule),
    Operation("GET", "/jobschedules", list_job_schedules, LIST),
    Operation("GET", _ONE, get_job_schedule, GET),
    Operation("HEAD", _ONE, job_schedule_exists),
    Operation("PATCH", _ONE, update_job_schedule),
    Operation("PUT", _ONE, replace_job_schedule),
    Operation("DELETE", _ONE, delete_job_schedule, ("force",)),
    Operation("GET", f"{_ONE}/jobs", list_jobs_from_schedule, LIST),
    Operation("POST", f"{_ONE}/disable", disable_job_schedule),
    Operation("POST", f"{_ONE}/enable", enable_job_schedule),
    Operation("POST", f"{_ONE}/terminate", terminate_job_schedule, ("force",)),
)
