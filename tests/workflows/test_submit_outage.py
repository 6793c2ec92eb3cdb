"""A submit while Batch is down, slow or throttling."""

import asyncio

import pytest
from grpc import StatusCode

from batchgate.v1.workflow_service_pb2 import SubmitTasksRequest
from tests.support.api import serve
from tests.support.clock import until
from tests.support.stub import drop_connection, refusal
from tests.support.workload import task
from tests.workflows.streams import Submitted, adds, all_stored, beside_the_job, outcome_of

BROKEN = refusal(500, "InternalError")


def healthy(seen):
    if seen.method == "POST":
        return all_stored(seen)
    return refusal(404, "TaskNotFound")(seen) if "/tasks/" in seen.path else {}


def failing_adds(seen):
    return BROKEN(seen) if seen.method == "POST" else healthy(seen)


def ids(count):
    return [f"t{number}" for number in range(count)]


def results(stream):
    return [result for message in stream.messages for result in message.results]


@pytest.fixture
async def stub_api(no_task_left_behind, stub, clock):
    async with serve(stub, clock) as api:
        yield api


@pytest.fixture
def start(stub, stub_api, follow):
    """Submits so many tasks. Batch answers well to the first requests, and from then on as given."""

    def start(count, answer, *, good=0, **fields):
        stub.answer_in_turn(*[healthy] * good, answer)
        request = SubmitTasksRequest(job_id="j", tasks=map(task, ids(count)), **fields)
        return follow(stub_api.SubmitTasks(iter([request])))

    return start


@pytest.mark.parametrize(
    ("down", "reason"),
    [(BROKEN, "InternalError"), (failing_adds, "InternalError"), (drop_connection, "REPLY_LOST")],
)
async def test_a_submit_pauses_as_a_whole_says_so_and_goes_on(stub, clock, start, down, reason):
    stream = start(2000, down, good=4)
    await stream.until(lambda: len(stub.requests) > 4)
    began = clock.elapsed
    await stream.until(lambda: clock.elapsed >= began + 30)
    before = len(stub.requests)
    await stream.until(lambda: clock.elapsed >= began + 90)
    assert {outcome_of(result) for result in results(stream)} == {"CREATED"}
    assert len(stub.requests) - before <= 50  # A probe is a read of the job, and perhaps an add.
    assert stream.last.pause.reason == reason
    assert stream.last.pause.since.ToSeconds() == pytest.approx(clock.now() - 90, abs=15)

    stub.answer = healthy
    assert not (await stream.end()).HasField("pause")
    assert Submitted(stream.messages, ids(2000)).outcomes == ["CREATED"] * 2000


@pytest.mark.parametrize("down", [BROKEN, failing_adds])
async def test_a_submit_gives_up_after_five_minutes_with_only_true_results(stub, clock, start, down):
    stream = start(2000, down, good=4, terminate_job_when_done=True)
    await stream.until(stream.reading.done, tick=5)

    assert (stream.error.code, stream.error.reason) == (StatusCode.UNAVAILABLE, "SUBMIT_STALLED")
    assert "safe to submit the same tasks again. The cause: InternalError" in stream.error.message
    assert stream.error.metadata.get("applied") != "no"
    assert clock.elapsed >= 300
    assert 10 <= sum(message.HasField("pause") for message in stream.messages) <= 300 / 15
    stored = {each["id"] for seen in adds(stub)[:3] for each in seen.json["value"]}
    assert {(each.task_id, outcome_of(each)) for each in results(stream)} == {(t, "CREATED") for t in stored}
    assert "PATCH" not in {seen.method for seen in stub.requests}


@pytest.mark.parametrize("good", [2, 3], ids=["at the last check", "as the job is set to end"])
async def test_an_outage_after_the_last_task_is_waited_out(stub, clock, start, good):
    stream = start(1, BROKEN, good=good, terminate_job_when_done=True)
    await stream.until(lambda: len(stream.messages) > 8, tick=3)
    assert stream.last.pause.reason == "InternalError"
    stub.answer = healthy
    assert (await stream.end()).summary.terminate_job_when_done


@pytest.mark.parametrize("bad", [["t0"], ids(900)[::100]], ids=["one chunk", "more chunks than lanes"])
async def test_chunks_that_fail_while_batch_takes_others_are_no_outage(start, bad):
    def answer(seen):
        if seen.method == "POST" and any(each["id"] in bad for each in seen.json["value"]):
            return BROKEN(seen)
        return healthy(seen)

    stream = start(1100, answer)
    await stream.until(stream.reading.done, tick=2)
    assert not stream.error
    outcomes = Submitted(stream.messages, ids(1100)).outcomes
    assert set(outcomes[100 * len(bad) :]) == {"CREATED"}
    assert {outcomes[int(each[1:])] for each in bad} == {"UNKNOWN"}


async def test_long_throttling_shows(stub, start):
    stream = start(300, refusal(429, "TooManyRequests", headers={"Retry-After": "40"}), good=1)
    assert (await stream.says(lambda message: message.HasField("pause"))).pause.reason == "THROTTLED"
    stub.answer = healthy
    assert (await stream.end()).summary.created == 300


async def test_a_silent_batch_shows_and_a_silent_caller_is_no_pause(stub, stub_api, clock):
    may_answer = asyncio.Event()

    async def slow(seen):
        await may_answer.wait()
        return all_stored(seen)

    stub.answer = beside_the_job(slow)
    call = stub_api.SubmitTasks()
    await call.write(SubmitTasksRequest(job_id="j", tasks=[task()]))
    await until(lambda: adds(stub))
    clock.advance(15)
    assert (await asyncio.wait_for(call.read(), 10)).pause.reason == "NO_ANSWER"
    may_answer.set()
    assert not (await call.read()).HasField("pause")
    clock.advance(3600)
    await call.done_writing()
    assert (await call.read()).summary.created == 1
