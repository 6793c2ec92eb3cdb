"""A submit through a real gateway process that is killed, to a Batch that fails one request in ten."""

import asyncio
import os
from collections import Counter
from contextlib import asynccontextmanager

import grpc
import pytest

from batchgate.v1 import job_pb2
from batchgate.v1.workflow_service_pb2 import SubmitTasksRequest
from tests.support.api import Api
from tests.support.process import server
from tests.support.workload import job, task
from tests.workflows.streams import outcome_of, submit

SIZE = int(os.environ.get("FAULT_TEST_TASKS", "2000"))
RATES = {"lost_reply": 0.04, "error": 0.0417, "throttle": 0.0218}  # Drawn in turn: 4%, 4% and 2% of all.


@asynccontextmanager
async def gateway_process(batch):
    account = {"ENDPOINT": batch.url, "ACCOUNT": batch.account, "ACCESS_KEY": batch.key}
    env = {f"AZURE_BATCH_{name}": value for name, value in account.items()}
    with server("serve", "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0", env=env) as running:
        async with grpc.aio.insecure_channel(running.address) as channel:
            yield Api(channel), running.process


async def stored_commands(api):
    stored, token = [], ""
    while True:
        page = await api.ListTasks(job_id="j", page_token=token, read_mask={"paths": ["command_line"]})
        stored += [(each.id, each.command_line) for each in page.tasks]
        if not (token := page.next_page_token):
            return stored


async def submit_until_killed(api, process, tasks):
    """Kills the gateway once a tenth of the tasks have results, with more under way. Gives the outcomes."""

    async def requests():
        for start in range(0, len(tasks) // 5, 20):
            yield SubmitTasksRequest(job_id="j", tasks=tasks[start : start + 20])
        await killed.wait()

    outcomes, killed = {}, asyncio.Event()
    try:
        async for response in api.SubmitTasks(requests()):
            outcomes |= {result.task_id: outcome_of(result) for result in response.results}
            if len(outcomes) >= len(tasks) // 10:
                process.kill()
    except grpc.aio.AioRpcError:
        assert process.wait() == -9
    finally:
        killed.set()
    return outcomes


@pytest.mark.timeout(60 + SIZE // 50)
async def test_every_task_exists_once_and_no_result_is_false(api, emulator):
    tasks = [task(f"t{number}", f"work {number}") for number in range(SIZE)]
    taken = {each["id"]: "another's" for each in tasks[7::100]}
    await api.CreateJob(job=job())
    await submit(api, [task(*pair) for pair in taken.items()])

    def break_batch(seed):
        emulator.inject("lost_reply", operation="create_task_collection")  # Few requests are writes.
        for offset, (kind, rate) in enumerate(RATES.items()):
            emulator.inject(kind, rate=rate, seed=seed + offset)

    emulator.reset_counts()
    break_batch(seed=0)
    async with gateway_process(emulator) as (doomed, process):
        first = await submit_until_killed(doomed, process, tasks)
    emulator.clear_faults()
    async with gateway_process(emulator) as (successor, _):
        between = dict(await stored_commands(api))
        break_batch(seed=10)
        done = await submit(successor, tasks, terminate=True)
    emulator.clear_faults()
    second = dict(zip((each["id"] for each in tasks), done.outcomes, strict=True))
    print(f"first run {Counter(first.values())}, {len(between)} stored; second run {Counter(done.outcomes)}")
    print(f"requests {emulator.requests}")

    expected = {each["id"]: each["command_line"] for each in tasks} | taken
    assert sorted(await stored_commands(api)) == sorted(expected.items())
    assert SIZE // 10 <= len(first) <= len(between) < SIZE
    assert first.keys() <= between.keys()
    for outcomes in (first, second):
        for task_id, outcome in outcomes.items():
            assert outcome in (["CONFLICT"] if task_id in taken else ["CREATED", "ALREADY_SUBMITTED"])
    assert not any(second[task_id] == "CREATED" for task_id in between)
    stored_job = (await api.GetJob(job_id="j")).job
    assert stored_job.on_all_tasks_complete == job_pb2.ON_ALL_TASKS_COMPLETE_NO_ACTION
