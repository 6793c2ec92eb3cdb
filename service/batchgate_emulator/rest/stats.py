"""The `stats` objects. Times and counts are the simulation's; CPU, memory and I/O are made up from them."""

from ..model.job import Job
from ..model.pool import Pool
from ..model.task import Task
from ..ticks import SECOND, Duration, iso_time
from .call import Call, Json

_KERNEL_PERCENT = 8
# For each second of work:
_READS, _READ_GIB = 120, 0.004
_WRITES, _WRITE_GIB = 45, 0.0015


def pool_stats(pool: Pool, call: Call) -> Json | None:
    published = pool.meter.published()
    if not published:
        return None
    updated, usage = published
    period = {"startTime": iso_time(pool.created), "lastUpdateTime": iso_time(updated)}
    stats: Json = {"url": f"{call.pool_url(pool)}/stats", **period}
    if not call.latest:
        core_time = Duration(usage.dedicated_time * pool.cores_per_node)
        stats["usageStats"] = {**period, "dedicatedCoreTime": core_time}
    if usage.node_time:
        slots = pool.spec.task_slots_per_node
        busy, peak = usage.busy_time / (usage.node_time * slots), usage.peak_node_slots / slots
        work = (usage.busy_time + usage.node_time / 100) / SECOND
        stats["resourceStats"] = {
            **period,
            "avgCPUPercentage": 1 + 90 * busy,
            "avgMemoryGiB": 0.5 + 3 * busy * pool.cores_per_node,
            "peakMemoryGiB": 0.5 + 3 * peak * pool.cores_per_node,
            "avgDiskGiB": 2 + 10 * busy,
            "peakDiskGiB": 2 + 10 * peak,
            "diskReadIOps": str(int(work * _READS)),
            "diskWriteIOps": str(int(work * _WRITES)),
            "diskReadGiB": work * _READ_GIB,
            "diskWriteGiB": work * _WRITE_GIB,
            "networkReadGiB": work * _READ_GIB / 2,
            "networkWriteGiB": work * _WRITE_GIB / 2,
        }
    return stats


def job_stats(job: Job, call: Call) -> Json | None:
    published = job.meter.published()
    if not published:
        return None
    updated, usage = published
    return {
        "url": f"{call.job_url(job)}/stats",
        "startTime": iso_time(job.created),
        "lastUpdateTime": iso_time(updated),
        **_consumption(usage.wall_time, usage.work),
        "numSucceededTasks": str(usage.succeeded),
        "numFailedTasks": str(usage.failed),
        "numTaskRetries": str(usage.retries),
        "waitTime": Duration(usage.wait_time),
    }


def task_stats(task: Task, call: Call) -> Json | None:
    if task.attempts.started is None:
        return None
    return {
        "url": f"{call.task_url(task)}/stats",
        "startTime": iso_time(task.created),
        "lastUpdateTime": iso_time(task.attempts.ended or task.timeline.now),
        **_consumption(task.wall_time, task.wall_time * task.load),
        "waitTime": Duration(task.attempts.started - task.created),
    }


def _consumption(wall_time: int, work: int) -> Json:
    cpu = work // 100
    kernel = cpu * _KERNEL_PERCENT // 100
    return {
        "userCPUTime": Duration(cpu - kernel),
        "kernelCPUTime": Duration(kernel),
        "wallClockTime": Duration(wall_time),
        "readIOps": str(cpu * _READS // SECOND),
        "writeIOps": str(cpu * _WRITES // SECOND),
        "readIOGiB": cpu * _READ_GIB / SECOND,
        "writeIOGiB": cpu * _WRITE_GIB / SECOND,
    }
