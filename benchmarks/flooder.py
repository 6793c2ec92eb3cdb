"""python -m benchmarks.flooder ADDRESS CALLS MILLISECONDS: keeps that many slow GetTasks in flight.

It prints a line once as many have been answered.
"""

import asyncio
import sys
from itertools import count
from typing import Any

import grpc
import uvloop

from benchmarks.neighbours import GET_TASK, slow_task


async def _flood(address: str, calls: int, request: bytes) -> None:
    get: Any = grpc.aio.insecure_channel(address).unary_unary(GET_TASK)
    answered = count(1)

    async def call_for_ever() -> None:
        while await get(request):
            if next(answered) == calls:
                print("flooding", flush=True)

    await asyncio.gather(*(call_for_ever() for _ in range(calls)))


uvloop.run(_flood(sys.argv[1], int(sys.argv[2]), slow_task(sys.argv[3])))
