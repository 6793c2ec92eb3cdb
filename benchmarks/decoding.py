"""Decoding a page of tasks, beside a bare JSON parser and the official SDK."""

import gc
import statistics
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import orjson
from azure.batch.models import BatchTask

from batchgate.v1.task_service_pb2 import ListTasksResponse
from batchgate_server.codec import Decoder
from batchgate_server.rpc.pages import Position
from benchmarks.job import HOST, Job
from benchmarks.rows import Benchmark, Row
from benchmarks.sizes import Sizes

_PROGRESS = ("id", "creationTime", "state", "stateTransitionTime", "executionInfo", "nodeInfo", "stats")


async def decode(sizes: Sizes) -> list[Row]:
    """Each round has a page that nobody has seen, and all three read it in turn."""
    count = min(1000, sizes.tasks // 10)
    peers: dict[str, Callable[[bytes], Any]] = {
        "orjson.loads": orjson.loads,
        "gateway": _gateway,
        "SDK": _sdk,
    }
    times: dict[str, list[float]] = {name: [] for name in peers}
    agreed = 0
    for number in range(sizes.polls // 5 + 2):
        page, results = _page(number, count), {}
        for name, read in peers.items():
            gc.collect()
            began = time.process_time()
            results[name] = read(page)
            times[name].append((time.process_time() - began) / count * 1e6)
        agreed = sum(map(_agree, ListTasksResponse.FromString(results["gateway"]).tasks, results["SDK"]))

    rows = [
        Row("Tasks that both read alike", agreed, exactly=count),
        Row("JSON per task", len(page) / count, "B"),
    ]
    medians = {}
    for name, (_warm_up, *each) in times.items():
        medians[name] = statistics.median(each)
        rows.append(Row(f"{name}, per task (from {min(each):.1f} to {max(each):.1f})", medians[name], "µs"))
    return [
        *rows,
        Row("The gateway's time, to orjson's", medians["gateway"] / medians["orjson.loads"], at_most=5),
        Row(
            "The gateway's time, to the SDK's",
            100 * medians["gateway"] / medians["SDK"],
            "%",
            at_most=100 / 25,
        ),
    ]


def _page(number: int, count: int) -> bytes:
    job = Job(f"render-{number}", tasks=count, slots=count, done=2 * count)
    tasks = job.page(range(count), job.time_at(0), _PROGRESS)
    for index, task in enumerate(tasks):
        task |= {
            "url": f"{HOST}/jobs/{job.id}/tasks/{task['id']}",
            "eTag": f"0x8DF628A{number:02X}{index:06X}",
            "lastModified": task["creationTime"],
            "previousState": "running",
            "previousStateTransitionTime": task["executionInfo"]["startTime"],
            "commandLine": f"/bin/sh -c 'render --scene {job.id} --frame {index}'",
            "userIdentity": {"autoUser": {"scope": "pool", "elevationLevel": "nonadmin"}},
            "constraints": {
                "maxWallClockTime": "P10675199DT2H48M5.4775807S",
                "retentionTime": "P7D",
                "maxTaskRetryCount": 0,
            },
            "requiredSlots": 1,
        }
    return orjson.dumps({"odata.metadata": f"{HOST}/$metadata#tasks", "value": tasks})


def _refuse(type_name: str, word: str) -> None:
    raise AssertionError(f"{type_name} has no {word}")


_DECODER = Decoder(_refuse)


def _gateway(page: bytes) -> bytes:
    """All that ListTasks does with a reply, up to the bytes that it sends."""
    response = ListTasksResponse()
    Position(b"", "", []).fill(response.tasks, page, _DECODER)
    return response.SerializeToString()


def _sdk(page: bytes) -> list[dict[str, Any]]:
    return [_read_all(BatchTask(task)) for task in orjson.loads(page)["value"]]


def _read_all(model: Any) -> dict[str, Any]:
    values = {name: getattr(model, name) for name in type(model).__annotations__}
    return {name: _read_all(value) if hasattr(value, "as_dict") else value for name, value in values.items()}


def _agree(ours: Any, theirs: dict[str, Any]) -> bool:
    """The SDK keeps only microseconds."""
    stats = theirs["task_statistics"]
    return (
        (ours.id, ours.command_line, ours.node_info.node_id)
        == (theirs["id"], theirs["command_line"], theirs["node_info"]["node_id"])
        and (ours.stats.read_iops, ours.stats.read_io_gib) == (stats["read_iops"], stats["read_io_gib"])
        and abs(ours.stats.user_cpu_time.ToTimedelta() - stats["user_cpu_time"]) <= timedelta(microseconds=1)
    )


BENCHMARKS: dict[str, Benchmark] = {"decode": decode}
