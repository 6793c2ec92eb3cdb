"""The error table."""

import pytest
from grpc import StatusCode

from tests.support.api import failure
from tests.support.stub import drop_connection, plain, refusal
from tests.support.workload import job, task


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [
        (405, "UnsupportedHttpVerb", StatusCode.INTERNAL),
        (400, "InvalidPropertyValue", StatusCode.INVALID_ARGUMENT),
        (401, "InvalidAuthenticationToken", StatusCode.FAILED_PRECONDITION),
        (403, "AuthenticationFailed", StatusCode.FAILED_PRECONDITION),
        (404, "JobNotFound", StatusCode.NOT_FOUND),
        (409, "JobExists", StatusCode.ALREADY_EXISTS),
        (409, "ActiveJobAndScheduleQuotaReached", StatusCode.RESOURCE_EXHAUSTED),
        (409, "JobCompleted", StatusCode.FAILED_PRECONDITION),
        (412, "ConditionNotMet", StatusCode.ABORTED),
        (413, "RequestBodyTooLarge", StatusCode.INVALID_ARGUMENT),
        (416, "InvalidRange", StatusCode.OUT_OF_RANGE),
        (503, "TooManyEnableAutoScaleRequests", StatusCode.UNAVAILABLE),
    ],
)
async def test_a_refusal_keeps_batchs_code_and_details(stub, stub_api, status, code, expected):
    stub.answer = refusal(status, code, "No.", PropertyName="priority")
    error = await failure(stub_api.CreateJob(job=job()))
    assert (error.code, error.reason, error.domain) == (expected, code, "batch.azure.com")
    assert error.message.endswith("No. (PropertyName: priority)")
    assert error.metadata == {
        "applied": "no",
        "http_status": str(status),
        "request_id": "stub-request",
        "PropertyName": "priority",
    }
    assert (error.retry_after, len(stub.requests)) == (None, 1)


@pytest.mark.parametrize(
    "answer", [refusal(500, "OperationTimedOut"), plain(502, b"<html>"), plain(503), drop_connection]
)
async def test_a_failed_read_is_unavailable_and_a_failed_write_unknown(stub, stub_api, answer):
    stub.answer = answer
    write = await failure(stub_api.CreateTask(job_id="j", task=task()))
    assert (write.code, write.metadata["applied"], len(stub.requests)) == (StatusCode.UNKNOWN, "unknown", 1)
    read = await failure(stub_api.GetJob(job_id="j"))
    assert (read.code, "applied" in read.metadata) == (StatusCode.UNAVAILABLE, False)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (plain(200, b"<html>"), "not a JSON object"),
        (plain(200, b'{"id": "\xff"}'), "not a JSON object"),
        ({"executionInfo": {"startTime": "soon"}}, "executionInfo.startTime"),
        ({"metadata": [{"name": "a"}, {"name": 7}]}, "metadata[1].name"),
        (plain(307, location="http://127.0.0.1:9/"), "redirect"),
    ],
)
async def test_a_reply_that_cannot_be_read_is_internal(stub, stub_api, answer, words):
    stub.answer = answer
    error = await failure(stub_api.GetJob(job_id="j"))
    assert (error.code, error.reason, len(stub.requests)) == (StatusCode.INTERNAL, "BAD_REPLY", 1)
    assert words in error.message


@pytest.mark.parametrize("letter", ["x", "%", "語", "\x1b"])
async def test_a_huge_error_stays_under_4_kb(stub, stub_api, letter):
    stub.answer = refusal(400, "InvalidInput", letter * 20_000, **{f"k{n}": letter * 3000 for n in range(50)})
    error = await failure(stub_api.CreateJob(job=job()))
    assert (error.code, error.metadata["request_id"]) == (StatusCode.INVALID_ARGUMENT, "stub-request")
    assert error.size < 4000
    assert error.message.isprintable()


async def test_unknown_fields_and_enum_values_read_as_unset_and_are_counted(stub, stub_api):
    stub.answer = {"id": "j", "state": "hibernating", "novel": {"a": 1}, "odata.metadata": "x"}
    read = (await stub_api.GetJob(job_id="j")).job
    assert [field.name for field, _ in read.ListFields()] == ["id"]
    assert [
        stub_api.metric("batchgate_unknown_values_total", type=name) for name in ("CloudJob", "JobState")
    ] == [1, 1]
