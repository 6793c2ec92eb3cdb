"""A caller that floods the gateway, alone and beside a quiet one."""

import statistics
import time
from typing import Any

from batchgate.v1.task_service_pb2 import GetTaskRequest
from benchmarks.process import start_process
from benchmarks.rig import start_rig
from benchmarks.rows import Row
from benchmarks.sizes import Sizes

GET_TASK = "/batchgate.v1.TaskService/GetTask"
_USUAL = "50"  # Milliseconds that Batch takes to answer.
_SLOW = "250"  # So that the budget is the limit, and not the processor.
_PLACES = 64  # The default of max_requests_in_flight.


def slow_task(milliseconds: str) -> bytes:
    return GetTaskRequest(job_id="slow", task_id=milliseconds).SerializeToString()


async def neighbours(sizes: Sizes) -> list[Row]:
    async with start_rig() as rig:
        get: Any = (await rig.connect()).unary_unary(GET_TASK)

        async def median_call() -> float:
            seconds = []
            for _ in range(sizes.polls):
                began = time.perf_counter()
                await get(slow_task(_USUAL))
                seconds.append(time.perf_counter() - began)
            return statistics.median(seconds)

        flooder = "benchmarks.flooder", rig.address, str(sizes.flood)
        async with start_process(*flooder, _SLOW):
            most_in_flight = await rig.most_slow_reads()
        alone = await median_call()
        async with start_process(*flooder, _USUAL):
            beside = await median_call()
    return [
        Row("Requests in flight for a caller that is alone", most_in_flight, exactly=_PLACES),
        Row("A quiet caller's median GetTask, alone", alone * 1000, "ms"),
        Row(f"The same, beside a caller with {sizes.flood:,} in flight", beside * 1000, "ms"),
        Row("Beside it / alone", beside / alone, "x", at_most=3),
    ]
