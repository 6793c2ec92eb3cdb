"""Every series' name and meaning, and how each is read from a sample. docs/exporter.md lists them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from batchgate.v1.common_pb2 import MetadataItem
from batchgate.v1.job_pb2 import JobState
from batchgate.v1.pool_pb2 import NodeCounts
from batchgate.v1.sample_pb2 import JobSample, PoolConditionType, PoolSample
from batchgate_server.exporter.counters import Totals
from batchgate_server.exporter.durations import Histogram, PoolDurations
from batchgate_server.exporter.watch import ExportedWatch

# A name without the prefix, the labels that tell it from its siblings, and a value. None is left out.
Point = tuple[str, dict[str, str], float | Histogram | None]

_GIB = 2**30
_LONGEST_VALUE = 128  # Characters, of a label that holds a user's text.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")  # Of these the formats escape only a newline.


class _Figure(NamedTuple):
    path: str
    help: str
    scale: float = 1


_POOL_STATS = {
    "start_timestamp_seconds": _Figure("start_time", "When the period of the pool's statistics began."),
    "update_timestamp_seconds": _Figure("last_update_time", "When Batch last rolled up the statistics."),
    "usage_update_timestamp_seconds": _Figure("usage_stats.last_update_time", "How recent the core time is."),
    "resource_update_timestamp_seconds": _Figure(
        "resource_stats.last_update_time", "How recent the CPU, memory, disk and network figures are."
    ),
    "dedicated_core_seconds_total": _Figure("usage_stats.dedicated_core_time", "Dedicated core time so far."),
    "cpu_average_ratio": _Figure("resource_stats.avg_cpu_percentage", "Mean CPU load; 1 is one node.", 0.01),
    "memory_average_bytes": _Figure("resource_stats.avg_memory_gib", "Mean memory in use.", _GIB),
    "memory_peak_bytes": _Figure("resource_stats.peak_memory_gib", "The most memory in use.", _GIB),
    "disk_average_bytes": _Figure("resource_stats.avg_disk_gib", "Mean disk space in use.", _GIB),
    "disk_peak_bytes": _Figure("resource_stats.peak_disk_gib", "The most disk space in use.", _GIB),
    "disk_reads_total": _Figure("resource_stats.disk_read_iops", "Disk reads so far."),
    "disk_writes_total": _Figure("resource_stats.disk_write_iops", "Disk writes so far."),
    "disk_read_bytes_total": _Figure("resource_stats.disk_read_gib", "Data read from disk so far.", _GIB),
    "disk_written_bytes_total": _Figure(
        "resource_stats.disk_write_gib", "Data written to disk so far.", _GIB
    ),
    "network_received_bytes_total": _Figure("resource_stats.network_read_gib", "Data received so far.", _GIB),
    "network_sent_bytes_total": _Figure("resource_stats.network_write_gib", "Data sent so far.", _GIB),
}

HISTOGRAMS = {
    "pool_task_run_seconds": "How long the chosen jobs' completed tasks ran, from their last start.",
    "pool_task_queue_seconds": "How long those tasks waited for that start, where that is known.",
}

HELP = {
    "pool_info": "Always 1. Gives the pool's machine size and chosen metadata.",
    "pool_nodes": "Nodes by state and priority.",
    "pool_current_nodes": "Nodes in the pool, in any state.",
    "pool_target_nodes": "Nodes asked for, by a caller or by autoscaling.",
    "pool_usable_slots": "Task slots on idle and running nodes, busy or not.",
    "pool_busy_slots": "Task slots in use on idle and running nodes.",
    "pool_queued_tasks": "Active tasks of the pool's active jobs.",
    "pool_queued_slots": "Task slots that the queued tasks need.",
    "pool_preemptions_total": "Pre-emptions of the pool's Spot nodes.",
    **HISTOGRAMS,
    "pool_condition": "1 while the pool has the condition, else 0.",
    **{f"pool_stats_{name}": figure.help for name, figure in _POOL_STATS.items()},
    "job_info": "Always 1. Gives the job's pool and chosen metadata.",
    "job_ended_early": "1 for a job that has completed, and not because its tasks had.",
    "job_state": "1 for the state that the job is in; other states have no series.",
    "job_tasks": "Tasks by state, as Batch counts them.",
    "job_completed_tasks": "Tasks that are now completed, by result, as Batch counts them.",
    "job_task_completions_total": "Completions of a chosen job's tasks, by result.",
    "job_cpu_seconds_total": "CPU time of a chosen job's tasks.",
    "account_task_completions_total": "Task completions in all chosen jobs, deleted ones too, by result.",
    "account_cpu_seconds_total": "CPU time of tasks in all chosen jobs, deleted ones too.",
    "poll_healthy": "1 if the last poll of the collection worked, else 0.",
    "poll_age_seconds": "Time since the last good poll of the collection began.",
}

_NODE_STATES = [field.name for field in NodeCounts.DESCRIPTOR.fields if field.name != "total"]
_CONDITIONS = {
    number: name.removeprefix("POOL_CONDITION_TYPE_").lower()
    for name, number in PoolConditionType.items()
    if number
}
_JOB_STATES = {number: name.removeprefix("JOB_STATE_").lower() for name, number in JobState.items() if number}


def of_pool(pool: PoolSample, chosen: Mapping[str, str]) -> Iterator[Point]:
    yield "pool_info", {"vm_size": _text(pool.vm_size.lower()), **_labels(pool.metadata, chosen)}, 1
    for priority in ("dedicated", "low_priority"):
        labels = {"priority": priority}
        yield "pool_current_nodes", labels, _read(pool, f"current_{priority}_nodes")
        yield "pool_target_nodes", labels, _read(pool, f"target_{priority}_nodes")
        for state in _NODE_STATES:
            yield "pool_nodes", {**labels, "state": state}, _read(pool, f"node_counts.{priority}.{state}")
    yield "pool_usable_slots", {}, _read(pool, "usable_slots")
    present = {condition.type for condition in pool.conditions}
    for number, condition in _CONDITIONS.items():
        yield "pool_condition", {"condition": condition}, number in present
    for name, figure in _POOL_STATS.items():
        if (value := _read(pool.stats, figure.path)) is not None:
            yield f"pool_stats_{name}", {}, value * figure.scale


def of_load(pool: PoolSample, loaded: PoolSample) -> Iterator[Point]:
    """The two samples are of one id, but may be a poll apart."""
    if loaded.creation_time != pool.creation_time:
        return
    if loaded.load.HasField("busy_slots") and pool.HasField("usable_slots"):
        yield "pool_busy_slots", {}, min(loaded.load.busy_slots, pool.usable_slots)
    yield "pool_queued_tasks", {}, _read(loaded.load, "queued_tasks")
    yield "pool_queued_slots", {}, _read(loaded.load, "queued_slots")


def of_durations(durations: PoolDurations) -> Iterator[Point]:
    yield "pool_task_run_seconds", {}, durations.run
    yield "pool_task_queue_seconds", {}, durations.queue


def of_job(job: JobSample, chosen: Mapping[str, str]) -> Iterator[Point]:
    yield "job_info", {"pool_id": job.pool_id.lower(), **_labels(job.metadata, chosen)}, 1
    if job.ended_early:
        reason = job.scheduling_error.code or job.terminate_reason or "unknown"
        yield "job_ended_early", {"reason": _text(reason)}, 1
    yield "job_state", {"state": _JOB_STATES.get(job.state, "unknown")}, 1
    for state in ("active", "running", "completed"):
        yield "job_tasks", {"state": state}, _read(job.task_counts, state)
    for result, field in (("success", "succeeded"), ("failure", "failed")):
        yield "job_completed_tasks", {"result": result}, _read(job.task_counts, field)


def of_totals(scope: str, totals: Totals) -> Iterator[Point]:
    for result, count in totals.completions.items():
        yield f"{scope}_task_completions_total", {"result": result}, count
    for mode, microseconds in totals.cpu_microseconds.items():
        yield f"{scope}_cpu_seconds_total", {"mode": mode}, microseconds / 1e6


def of_watch(collection: str, watch: ExportedWatch[Any], now: float) -> Iterator[Point]:
    labels = {"collection": collection}
    yield "poll_healthy", labels, watch.is_healthy
    if watch.read_at is not None:
        yield "poll_age_seconds", labels, now - watch.read_at


def _labels(metadata: Iterable[MetadataItem], chosen: Mapping[str, str]) -> dict[str, str]:
    """`chosen` gives the label for each name in lower case. Of items with the same name, the first counts."""
    labels: dict[str, str] = {}
    for item in metadata if chosen else ():
        if label := chosen.get(item.name.strip().lower()):
            labels.setdefault(label, _text(item.value))
    return labels


def _text(value: str) -> str:
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", value[:_LONGEST_VALUE])


def _read(message: Any, path: str) -> float | None:
    """The number at a dotted path, with times in seconds. None if Batch has not given it."""
    for name in path.split("."):
        if not message.HasField(name):
            return None
        message = getattr(message, name)
    return float(message if isinstance(message, int | float) else message.ToMicroseconds() / 1e6)
