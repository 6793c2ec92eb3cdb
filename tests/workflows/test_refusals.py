"""A wait or a tail gets round a refused query, ends if it cannot, and outlasts what may pass."""

import asyncio

import pytest
from grpc import StatusCode

from batchgate.v1.workflow_pb2 import WAIT_OUTCOME_BLOCKED, WAIT_OUTCOME_SUCCEEDED
from tests.support.api import failure, serve
from tests.support.clock import until
from tests.support.proxy import REFUSAL, proxy_to
from tests.support.stub import refusal
from tests.support.workload import job, pool, task
from tests.workflows.streams import submit
from tests.workflows.waits import wait

BAD_QUERY = refusal(400, "InvalidQueryParameterValue", QueryParameterName="$filter")


@pytest.fixture
async def behind(api, emulator, clock):
    """A gateway, and the proxy in front of its Batch. Task "t" is running."""
    await api.CreatePool(pool=pool())
    await api.CreateJob(job=job(uses_task_dependencies=True))
    await submit(api, [task("t", "sleep 5000")])
    emulator.advance(600)
    async with proxy_to(emulator) as proxy, serve(proxy, clock) as gateway:
        yield gateway, proxy


@pytest.mark.parametrize("refused", [{"$filter"}, {"$select"}, {"$filter", "$expand"}])
async def test_a_wait_does_without_the_parameters_that_batch_refuses(api, emulator, behind, follow, refused):
    gateway, proxy = behind
    proxy.before = lambda seen: BAD_QUERY(seen) if refused & seen.query.keys() else None
    children = [task(f"child{number}", depends_on={"task_ids": ["bad"]}) for number in range(10)]
    await submit(api, [task("bad", "sleep 5000; exit 1"), *children])
    stream = follow(wait(gateway))
    await stream.says(lambda message: message.progress.total.running)
    emulator.advance(20_000)
    last = await stream.end()
    assert (last.result.outcome, last.progress.total.active) == (WAIT_OUTCOME_BLOCKED, 10)
    assert not any(message.HasField("poll_failure") for message in stream.messages)


async def test_a_refused_filter_is_tried_again_only_after_ten_minutes(behind, follow, clock):
    def filtered():
        return sum("$filter" in seen.query for seen in proxy.requests)

    gateway, proxy = behind
    proxy.before = lambda seen: BAD_QUERY(seen) if "$filter" in seen.query else None
    stream = follow(wait(gateway))
    await stream.until(lambda: proxy.full_lists("/jobs/j/tasks") >= 5)
    assert filtered() == 1
    clock.advance(600)
    await stream.until(lambda: filtered() == 2)


@pytest.mark.parametrize(
    ("path", "task_ids", "subject"), [("/jobs/j/tasks", [], "job j"), ("/jobs/j/tasks/odd", ["odd"], "'odd'")]
)
async def test_a_wait_ends_when_batch_keeps_calling_its_read_invalid(behind, follow, path, task_ids, subject):
    gateway, proxy = behind
    proxy.before = lambda seen: BAD_QUERY(seen) if seen.path == path else None
    other, stream = follow(wait(gateway, task_ids=["t"])), follow(wait(gateway, task_ids=task_ids))
    error = await stream.failure()
    assert (error.code, error.reason) == (StatusCode.FAILED_PRECONDITION, "READ_REFUSED")
    assert all(each in error.message for each in (subject, "InvalidQueryParameterValue", "$filter"))
    assert not other.reading.done()
    assert not any(each.HasField("poll_failure") for each in other.messages)


async def test_a_tail_ends_when_batch_keeps_calling_its_poll_invalid(api, behind, follow):
    gateway, proxy = behind
    await submit(api, [task("queued")])
    proxy.before = lambda seen: BAD_QUERY(seen) if seen.path == "/jobs/j" else None
    stream = follow(gateway.TailTaskFile(job_id="j", task_id="queued", follow=True))
    assert (await stream.failure()).reason == "READ_REFUSED"


@pytest.mark.parametrize(
    "reply", [REFUSAL, refusal(409, "OperationInvalidForCurrentState")], ids=["403", "409"]
)
async def test_a_wait_neither_ends_nor_concludes_while_a_task_cannot_be_read(
    api, emulator, behind, follow, reply
):
    gateway, proxy = behind
    await api.TerminateJob(job_id="j")
    emulator.advance(600)
    proxy.before = lambda seen: reply(seen) if seen.path == "/jobs/j/tasks/t" else None
    stream = follow(wait(gateway, task_ids=["t"]))
    await stream.until(lambda: sum(seen.path == "/jobs/j/tasks/t" for seen in proxy.requests) > 5)
    assert (stream.last.HasField("poll_failure"), stream.last.HasField("progress")) == (True, False)
    proxy.mend()
    assert (await stream.end()).progress.total.failed == 1


async def test_a_wait_ends_though_batch_will_not_count_the_job(emulator, behind, follow):
    gateway, proxy = behind
    conflict = refusal(409, "OperationInvalidForCurrentState")
    proxy.before = lambda seen: conflict(seen) if seen.path.endswith("/taskcounts") else None
    emulator.advance(6000)
    assert (await follow(wait(gateway)).end()).result.outcome == WAIT_OUTCOME_SUCCEEDED


@pytest.mark.parametrize("method", ["wait", "tail"])
async def test_a_late_poll_is_reported_until_it_is_over(api, behind, follow, clock, method):
    (gateway, proxy), answered = behind, asyncio.Event()

    async def hold(seen):
        if seen.path == "/jobs/j":
            await answered.wait()

    await submit(api, [task("queued")])
    proxy.before = hold
    tail = {"job_id": "j", "task_id": "queued", "follow": True}
    stream = follow(wait(gateway) if method == "wait" else gateway.TailTaskFile(**tail))
    await until(lambda: any(seen.path == "/jobs/j" for seen in proxy.requests))
    clock.advance(30)
    await until(lambda: stream.messages and stream.last.poll_failure.reason == "POLL_LATE")
    answered.set()
    await until(lambda: not stream.last.HasField("poll_failure"))


async def test_usage_fails_if_batch_refuses_to_give_statistics(behind):
    gateway, proxy = behind
    proxy.before = lambda seen: BAD_QUERY(seen) if "$expand" in seen.query else None
    assert (await failure(gateway.GetUsage(job_ids=["j"]))).reason == "InvalidQueryParameterValue"
