"""python -m benchmarks.prober ADDRESS: times GetTask from one line of input to the next.

It answers the first with an empty line, and the second with the seconds of its slowest call.
"""

import select
import sys
import time
from typing import Any

import grpc

from batchgate.v1.task_service_pb2 import GetTaskRequest

_PAUSE = 0.01
_REQUEST = GetTaskRequest(job_id="done-1", task_id="frame-0000000", include_stats=True).SerializeToString()
_get: Any = grpc.insecure_channel(sys.argv[1]).unary_unary("/batchgate.v1.TaskService/GetTask")


def _time_a_call() -> float:
    began = time.perf_counter()
    _get(_REQUEST)
    return time.perf_counter() - began


print(_time_a_call(), flush=True)
while sys.stdin.readline():
    print(flush=True)
    worst = _time_a_call()
    while not select.select([sys.stdin], [], [], _PAUSE)[0]:
        worst = max(worst, _time_a_call())
    sys.stdin.readline()
    print(worst, flush=True)
