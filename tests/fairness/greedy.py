"""One caller that does every abuse at once, as a process. It takes the gateway's address, and a scale.

Its unread replies soon hold back all its other calls. So it starts those only when it is told to, by SIGUSR1.
"""

import asyncio
import random
import signal
import sys
from contextlib import suppress
from itertools import count

import grpc

from tests.fairness.neighbours import NO_BUFFER, Caller, unread
from tests.operation.running import connected
from tests.support.api import request_type
from tests.support.workload import task


async def pause():
    """After a call has failed."""
    await asyncio.sleep(random.uniform(1, 10))


async def again(attempt):
    while True:
        try:
            await attempt()
        except grpc.aio.AioRpcError:
            await pause()


def read(open_stream):
    async def attempt():
        async for _ in open_stream():
            pass

    return again(attempt)


def stall(open_stream):
    async def attempt():
        await open_stream().code()
        await pause()

    return again(attempt)


async def leave_in_mid_poll(api):
    with suppress(grpc.aio.AioRpcError):
        await api.WatchTaskStatistics(job_id="abandoned", timeout=1).read()
    await asyncio.sleep(5)


def abuses(api, deaf, scaled):
    """`deaf` has a connection that takes nothing in until it is read."""
    add = request_type("CreateTaskCollection")(
        job_id="j", tasks=[task(str(n), "x" * 7000) for n in range(100)]
    )
    add, send = (
        add.SerializeToString(),
        api.channel.unary_unary("/batchgate.v1.TaskService/CreateTaskCollection"),
    )
    many = request_type("WatchTaskStatistics")(job_id="many", task_ids=list(map(str, scaled(450_000))))
    submit = request_type("SubmitTasks")(job_id="down", tasks=[task(str(n)) for n in scaled(20_000)])
    numbers = count()

    def download():
        return deaf.DownloadTaskFile(job_id="j", task_id=f"t{next(numbers)}", file_path="f")

    def tail():
        return api.TailTaskFile(job_id="j", task_id=f"dead{next(numbers)}", follow=True)

    def wait(*job_ids):
        return read(lambda: api.WaitForTasks(jobs=[{"job_id": each} for each in job_ids]))

    yield again(lambda: api.GetNodeFileProperties(pool_id="p", node_id="sick", file_path="f"))
    yield from (read(tail) for _ in range(32))
    yield read(lambda: api.WatchTaskStatistics(job_id="shared", task_ids=["bad!"]))
    yield read(lambda: api.WatchTaskStatistics(job_id="shared", task_ids=["İ" * 1100]))
    yield read(api.WatchJobStatistics)
    yield read(lambda: api.WatchTaskStatistics(job_id="endless"))
    yield again(lambda: leave_in_mid_poll(api))
    yield from (wait("no-filter"), wait("huge"))
    yield from (wait(*(f"{part}{n}" for n in scaled(1000))) for part in "ab")
    yield read(lambda: api.SubmitTasks(iter([submit])))
    yield from (read(lambda: api.WatchTaskStatistics(many)) for _ in range(3))
    yield from (stall(download) for _ in scaled(3100))
    yield from (again(lambda: send(add, metadata=api.metadata)) for _ in scaled(1200))
    yield from (again(lambda: api.GetTask(job_id="j", task_id="t")) for _ in scaled(1800))


async def main(address, scale):
    def scaled(number):
        return range(round(number * scale))

    told = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, told.set)
    async with connected(address) as first, connected(address, **NO_BUFFER) as second:
        api, deaf = (Caller(each.channel, None, "greedy") for each in (first, second))
        async with asyncio.TaskGroup() as group:
            for abuse in abuses(api, deaf, scaled):
                group.create_task(abuse)
            print("begun", flush=True)
            await told.wait()
            for _ in scaled(300):
                group.create_task(stall(lambda: unread(deaf, "TaskService/ListTasks", job_id="large")))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], float(sys.argv[2])))
