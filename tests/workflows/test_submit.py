import asyncio
import itertools

import pytest
from grpc import StatusCode

from batchgate.v1 import job_pb2
from batchgate.v1.task_pb2 import CloudTask
from batchgate.v1.workflow_service_pb2 import SubmitTasksRequest
from tests.support.api import failure
from tests.support.clock import until
from tests.support.stub import refusal
from tests.support.workload import job, ready_job, task
from tests.workflows.streams import Submitted, adds, all_stored, beside_the_job, submit

ADD = "create_task_collection"


@pytest.fixture
async def api(api, clock):
    await api.CreateJob(job=job())
    async with clock.skipping_waits(longest=10):
        yield api


def tasks(count, start=0, **fields):
    return [task(f"t{number}", **fields) for number in range(start, start + count)]


def padded(task_id, size):
    return task(task_id, environment_settings=[{"name": "PAD", "value": "x" * size}])


async def ends_with_its_tasks(api):
    stored = (await api.GetJob(job_id="j")).job
    return stored.on_all_tasks_complete == job_pb2.ON_ALL_TASKS_COMPLETE_TERMINATE_JOB


async def stored_count(api):
    return (await api.GetJobTaskCounts(job_id="j")).task_counts.active


async def test_a_task_is_the_same_with_the_retry_count_that_its_job_has_now(api):
    call, responses = api.SubmitTasks(), []
    for retries in 3, 5:
        await api.UpdateJob(job_id="j", job={"constraints": {"max_task_retry_count": retries}})
        await call.write(SubmitTasksRequest(job_id="j", tasks=2 * tasks(1, start=retries)))
        responses += [await call.read(), await call.read()]
    await call.done_writing()
    done = Submitted([*responses, await call.read()], ["t3", "t3", "t5", "t5"])
    assert done.outcomes == 2 * ["CREATED", "ALREADY_SUBMITTED"]


async def test_tasks_are_split_by_count_and_bytes_and_an_oversized_one_fails_alone(api, emulator):
    large = [padded(f"large{number}", 20_000) for number in range(100)]
    done = await submit(
        api, [*tasks(250), *large[:50], padded("huge", 2_000_000), *large[50:]], per_message=301
    )

    assert done.outcomes == ["CREATED"] * 300 + ["REJECTED"] + ["CREATED"] * 50
    assert done.results[300].error.code == "RequestBodyTooLarge"
    assert await stored_count(api) == 350
    assert (
        api.metric(
            "batchgate_batch_requests_total",
            account="default",
            operation="CreateTaskCollection",
            status="413",
        )
        == 1
    )
    assert emulator.requests[ADD] <= 9


@pytest.mark.parametrize(("status", "code"), [(413, "RequestBodyTooLarge"), (400, "InvalidRequestBody")])
async def test_a_chunk_that_is_refused_whole_is_halved_until_the_cause_stands_alone(
    stub, stub_api, status, code
):
    def answer(seen):
        if seen.method == "GET":
            return refusal(404, "TaskNotFound")(seen)
        return refusal(status, code)(seen) if b'"t7"' in seen.body else all_stored(seen)

    stub.answer = beside_the_job(answer)
    done = await submit(stub_api, tasks(16))

    assert done.outcomes == ["CREATED"] * 7 + ["REJECTED"] + ["CREATED"] * 8
    assert done.results[7].error.code == code
    assert len(adds(stub)) == 1 + 2 * 4


async def test_a_lost_reply_makes_no_duplicate_and_no_false_conflict(api, emulator):
    emulator.inject("lost_reply", operation=ADD)
    done = await submit(api, tasks(20), terminate=True)

    assert done.outcomes == ["ALREADY_SUBMITTED"] * 20
    assert await stored_count(api) == 20
    assert done.summary.terminate_job_when_done


@pytest.mark.parametrize("kind", ["throttle", "error"])
async def test_a_request_that_was_not_applied_is_sent_again(api, emulator, kind):
    emulator.inject(kind, operation=ADD, times=3)
    assert (await submit(api, tasks(5))).outcomes == ["CREATED"] * 5


async def test_only_tasks_with_a_server_error_or_no_answer_are_sent_again(stub, stub_api):
    first = [
        {"status": "ServerError", "taskId": "t1", "error": {"code": "InternalError"}},
        {"status": "Success", "taskId": "T0"},
    ]
    stub.answer_in_turn({"value": first}, all_stored)
    stub.answer = beside_the_job(stub.answer)

    assert (await submit(stub_api, tasks(3))).outcomes == ["CREATED"] * 3
    assert [each["id"] for each in adds(stub)[1].json["value"]] == ["t1", "t2"]


@pytest.mark.parametrize("answered", [["t0"], ["t0", "t0"], ["t0", "other"]])
async def test_successes_count_only_for_the_tasks_that_they_name(stub, stub_api, answered):
    stub.answer_in_turn({"value": [{"status": "Success", "taskId": each} for each in answered]}, all_stored)
    stub.answer = beside_the_job(stub.answer)

    assert (await submit(stub_api, tasks(2))).outcomes == ["CREATED"] * 2
    assert [each["id"] for each in adds(stub)[1].json["value"]] == ["t1"]


async def test_a_field_that_the_contract_lacks_is_counted_in_a_success_too(stub, stub_api):
    stub.answer = {"value": [{"status": "Success", "taskId": "t0", "newField": 1}]}
    assert (await submit(stub_api, tasks(1))).outcomes == ["CREATED"]
    assert stub_api.metric("batchgate_unknown_values_total", type="TaskAddResult") == 1


async def test_tasks_that_can_be_neither_stored_nor_found_are_unknown(api, emulator):
    await api.CreateTask(job_id="j", task=task("t0"))
    emulator.inject("error", operation=ADD, rate=1)
    done = await submit(api, tasks(2), terminate=True)

    assert done.outcomes == ["ALREADY_SUBMITTED", "UNKNOWN"]
    assert done.results[1].error.code == "InternalError"
    assert not done.summary.terminate_job_when_done
    assert not await ends_with_its_tasks(api)


async def test_a_task_that_exists_and_cannot_be_read_is_unknown_and_not_a_conflict(api, emulator):
    await submit(api, tasks(1))
    emulator.inject("error", operation="get_task", rate=1)
    assert (await submit(api, tasks(1))).outcomes == ["UNKNOWN"]


async def test_a_second_run_on_a_completed_job_finds_its_tasks(api, emulator):
    await api.DeleteJob(job_id="j")
    emulator.advance(60)
    await ready_job(api, emulator)
    await submit(api, tasks(3), terminate=True)
    emulator.advance(600)
    assert (await api.GetJob(job_id="j")).job.state == job_pb2.JOB_STATE_COMPLETED

    again = await submit(api, tasks(3), terminate=True)
    assert again.outcomes == ["ALREADY_SUBMITTED"] * 3
    assert again.summary.terminate_job_when_done

    more = await submit(api, [task("t0", "other"), task("new")])
    assert more.outcomes == ["CONFLICT", "REJECTED"]
    assert more.results[1].error.code == "JobCompleted"


async def test_a_repeated_id_is_judged_against_its_first_use(stub, stub_api):
    stored, may_store = {}, asyncio.Event()

    async def answer(seen):
        if seen.method == "GET":
            return stored.get(seen.path.rpartition("/")[2].lower(), {})
        if "t0" in (each["id"] for each in seen.json["value"]):  # A later chunk would overtake this one.
            await may_store.wait()
        results = []
        for each in seen.json["value"]:
            is_new = stored.setdefault(each["id"].lower(), each) is each
            refused = {"status": "ClientError", "error": {"code": "TaskExists"}}
            results.append({"taskId": each["id"], **({"status": "Success"} if is_new else refused)})
        return {"value": results}

    stub.answer = beside_the_job(answer)
    sent = [task("a", "first"), *tasks(100), task("A", "second"), task("a", "first")]
    running = asyncio.create_task(submit(stub_api, sent))
    await until(lambda: "t99" in stored)
    may_store.set()

    assert (await running).outcomes == ["CREATED"] * 101 + ["CONFLICT", "ALREADY_SUBMITTED"]
    assert stored["a"]["commandLine"] == "first"


async def test_invalid_tasks_are_rejected_among_good_ones_and_keep_the_job_open(api):
    from_a_newer_contract = CloudTask.FromString(
        CloudTask(**task("newer")).SerializeToString() + b"\xf8\x7f\x01"
    )
    bad = [
        task("has space"),
        {"id": "idle"},
        from_a_newer_contract,
        task("b", depends_on={"task_ids": ["t0"]}),
    ]
    done = await submit(api, [task("t0"), *bad, task("t1")], terminate=True)

    assert done.outcomes == ["CREATED", *["REJECTED"] * 4, "CREATED"]
    errors = [result.error for result in done.results[1:5]]
    assert [error.code for error in errors] == [*["INVALID_FIELD"] * 3, "TaskDependenciesNotSpecifiedOnJob"]
    assert errors[0].message.value.startswith("task.id must be")
    assert errors[1].message.value == "task.command_line is required."
    assert not done.summary.terminate_job_when_done
    assert not await ends_with_its_tasks(api)


async def test_a_job_is_set_to_end_only_after_the_last_of_its_slowly_arriving_tasks(api, emulator):
    call, responses = api.SubmitTasks(), []
    for start in range(0, 2000, 100):
        assert emulator.requests["update_job"] == 0
        await call.write(
            SubmitTasksRequest(job_id="j", tasks=tasks(100, start), terminate_job_when_done=start == 1900)
        )
        while sum(len(response.results) for response in responses) < start + 100:
            responses.append(await call.read())
    assert not await ends_with_its_tasks(api)
    emulator.inject("lost_reply", operation="update_job")
    await call.done_writing()
    done = Submitted([*responses, await call.read(), await call.read()], [each["id"] for each in tasks(2000)])

    assert (done.summary.created, done.summary.terminate_job_when_done) == (2000, True)
    assert await ends_with_its_tasks(api)


async def test_a_cancelled_submit_leaves_the_job_open_and_can_be_run_again(api):
    call = api.SubmitTasks()
    await call.write(SubmitTasksRequest(job_id="j", tasks=tasks(5)))
    await call.read()
    call.cancel()
    await until(lambda: not api.metric("batchgate_open_streams", method="SubmitTasks"))

    assert not await ends_with_its_tasks(api)
    assert (await submit(api, tasks(8))).outcomes == ["ALREADY_SUBMITTED"] * 5 + ["CREATED"] * 3


async def test_cancelling_a_submit_cancels_its_requests(stub, stub_api):
    stub.answer = beside_the_job(lambda _: asyncio.Event().wait())
    call = stub_api.SubmitTasks()
    await call.write(SubmitTasksRequest(job_id="j", tasks=tasks(300), terminate_job_when_done=True))
    await until(lambda: len(adds(stub)) == 3)
    call.cancel()

    await until(lambda: all(seen.raw.transport is None for seen in adds(stub)))
    assert [seen.method for seen in stub.requests] == ["GET", *["POST"] * 3]


@pytest.mark.parametrize(
    ("messages", "field"),
    [
        ([], "job_id"),
        ([{"job_id": "../j"}], "job_id"),
        ([{"job_id": "j"}, {"job_id": "other"}], "job_id"),
        ([{"job_id": "j"}, {"account": "other"}], "account"),
        ([{"job_id": "j", "terminate_job_when_done": True}, {}], "terminate_job_when_done"),
    ],
)
async def test_messages_that_contradict_each_other_are_refused(stub, stub_api, messages, field):
    failed = await failure(stub_api.SubmitTasks(SubmitTasksRequest(**fields) for fields in messages))
    assert (failed.code, failed.metadata["field"], stub.requests) == (StatusCode.INVALID_ARGUMENT, field, [])


@pytest.mark.parametrize(
    ("status", "reason", "code"),
    [
        (404, "JobNotFound", StatusCode.NOT_FOUND),
        (403, "AuthenticationFailed", StatusCode.FAILED_PRECONDITION),
        (400, "UnsupportedRequestVersion", StatusCode.INVALID_ARGUMENT),
    ],
)
async def test_a_refusal_that_no_task_can_get_past_ends_the_call(stub, stub_api, status, reason, code):
    stub.answer = refusal(status, reason)
    failed = await failure(stub_api.SubmitTasks(iter([SubmitTasksRequest(job_id="j", tasks=tasks(2))])))
    assert (failed.code, failed.reason) == (code, reason)


async def settled(count):
    """A count, once it has stopped growing."""
    last = -1
    while last != (last := count()):  # noqa: ASYNC110 - only a pause can show that nothing happens
        await asyncio.sleep(0.15)
    return last


async def test_input_is_not_read_far_ahead_of_a_stalled_batch(stub, stub_api):
    stub.answer = beside_the_job(lambda _: asyncio.Event().wait())
    written = 0

    def endless():
        nonlocal written
        while True:
            written += 100
            yield SubmitTasksRequest(job_id="j", tasks=tasks(100, written, command_line="x" * 2000))

    call = stub_api.SubmitTasks(endless())
    await until(lambda: len(adds(stub)) == 62)
    ahead = await settled(lambda: written) - sum(len(seen.json["value"]) for seen in adds(stub))
    assert ahead < 9_200  # 18 MB, most of it gRPC's window.
    assert len(adds(stub)) == 62
    call.cancel()


async def test_tasks_are_not_stored_far_ahead_of_a_stalled_reader(stub, stub_api):
    def answer(seen):  # Long results, to fill gRPC's window with few.
        if seen.method == "GET":
            return refusal(404, "TaskNotFound")(seen)
        error = {"code": "InvalidPropertyValue", "message": {"value": "x" * 300_000}}
        return {
            "value": [
                {"status": "ClientError", "taskId": each["id"], "error": error} for each in seen.json["value"]
            ]
        }

    def stored():
        return sum(seen.method == "POST" for seen in stub.requests)

    stub.answer = beside_the_job(answer)
    endless = (SubmitTasksRequest(job_id="j", tasks=[padded(f"t{n}", 500_000)]) for n in itertools.count())
    call = stub_api.SubmitTasks(endless)
    await until(lambda: stored() > 8)
    before = await settled(stored)
    assert before < 100

    for _ in range(before + 1):
        await call.read()
    assert stored() > before
    call.cancel()


async def test_long_errors_are_spread_over_messages_that_fit(stub, stub_api):
    error = {"code": "InvalidPropertyValue", "message": {"value": "x" * 500_000}}
    refused = {"value": [{"status": "ClientError", "taskId": f"t{n}", "error": error} for n in range(10)]}
    stub.answer_in_turn(refused, refusal(404, "TaskNotFound"))
    stub.answer = beside_the_job(stub.answer)
    assert (await submit(stub_api, tasks(10))).outcomes == ["REJECTED"] * 10
