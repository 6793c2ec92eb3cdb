"""An update that reads before it writes, when another writer or a failure comes between."""

import asyncio

import pytest
from grpc import StatusCode

from tests.gateway.updates import (
    RETRIES,
    methods,
)
from tests.support.api import failure, serve
from tests.support.stub import drop_connection, plain, refusal
from tests.support.workload import job, pool

HELD_JOB = {"eTag": "0x1", "constraints": {"maxWallClockTime": "PT1H", "maxTaskRetryCount": 0}}
MOVED = refusal(412, "ConditionNotMet")


async def test_a_merge_is_made_again_from_the_new_version_when_the_etag_has_moved(stub, stub_api):
    newer = {"eTag": "0x2", "constraints": {"maxWallClockTime": "PT2H"}}
    stub.answer_in_turn(HELD_JOB, MOVED, newer, {})
    await stub_api.UpdateJob(job_id="j", job=RETRIES)
    assert [seen.headers.get("if-match") for seen in stub.requests] == [None, "0x1", None, "0x2"]
    assert stub.requests[3].json == {"constraints": {"maxWallClockTime": "PT2H", "maxTaskRetryCount": 3}}


@pytest.mark.parametrize(("precondition", "attempts"), [({}, 10), ({"if_match": "0x1"}, 1)])
async def test_attempts_are_bounded_and_a_precondition_allows_one(stub, stub_api, precondition, attempts):
    stub.answer = lambda seen: HELD_JOB if seen.method == "GET" else MOVED(seen)
    error = await failure(stub_api.UpdateJob(job_id="j", job=RETRIES, precondition=precondition))
    assert (error.code, error.metadata["applied"]) == (StatusCode.ABORTED, "no")
    assert methods(stub) == ["GET", "PATCH"] * attempts


async def test_updates_at_the_same_time_all_take_effect(api):
    await api.CreatePool(pool=pool(start_task={"command_line": "old"}))
    changes = {"command_line": "new", "max_task_retry_count": 4, "wait_for_success": False}
    await asyncio.gather(
        *(api.UpdatePool(pool_id="p", pool={"start_task": {k: v}}) for k, v in changes.items())
    )
    read = (await api.GetPool(pool_id="p")).pool.start_task
    assert {name: getattr(read, name) for name in changes} == changes


async def test_every_precondition_means_for_a_merge_what_it_means_for_a_plain_write(api):
    await api.CreateJob(job=job())
    past, future = {"seconds": 1_000_000_000}, {"seconds": 4_000_000_000}
    for precondition, code in [
        ({"if_match": "CURRENT"}, StatusCode.OK),
        ({"if_match": "0x1"}, StatusCode.ABORTED),
        ({"if_none_match": "0x1"}, StatusCode.OK),
        ({"if_none_match": "CURRENT"}, StatusCode.ABORTED),
        ({"if_modified_since": past}, StatusCode.OK),
        ({"if_modified_since": future}, StatusCode.ABORTED),
        ({"if_unmodified_since": future}, StatusCode.OK),
        ({"if_unmodified_since": past}, StatusCode.ABORTED),
        ({"if_match": "CURRENT", "if_unmodified_since": past}, StatusCode.OK),
        ({"if_none_match": "0x1", "if_modified_since": future}, StatusCode.OK),
        ({"if_match": "CURRENT", "if_none_match": "0x1"}, StatusCode.INVALID_ARGUMENT),
    ]:
        for patch in {"priority": 1}, RETRIES:
            etag = (await api.GetJob(job_id="j")).etag
            condition = {name: etag if value == "CURRENT" else value for name, value in precondition.items()}
            assert await api.UpdateJob(job_id="j", job=patch, precondition=condition).code() == code
            assert ((await api.GetJob(job_id="j")).etag != etag) == (code == StatusCode.OK)


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (drop_connection, StatusCode.UNAVAILABLE),
        (refusal(500, "InternalError"), StatusCode.UNAVAILABLE),
        (refusal(404, "JobNotFound"), StatusCode.NOT_FOUND),
        (plain(200, b"<html>"), StatusCode.INTERNAL),
        ({"eTag": "0x1", "constraints": "malformed"}, StatusCode.INTERNAL),
        ({"constraints": {}}, StatusCode.INTERNAL),  # With no ETag, it could overwrite another writer.
    ],
)
async def test_when_the_read_fails_the_write_was_not_applied(stub, stub_api, answer, code):
    stub.answer = answer
    error = await failure(stub_api.UpdateJob(job_id="j", job=RETRIES))
    assert (error.code, error.metadata["applied"], set(methods(stub))) == (code, "no", {"GET"})


async def test_when_the_writes_reply_is_lost_it_is_not_sent_again(stub, stub_api):
    stub.answer_in_turn(HELD_JOB, drop_connection)
    error = await failure(stub_api.UpdateJob(job_id="j", job=RETRIES))
    assert (error.code, error.metadata, methods(stub)) == (
        StatusCode.UNKNOWN,
        {"applied": "unknown"},  # And not the read's request id.
        ["GET", "PATCH"],
    )


@pytest.mark.parametrize(("hangs", "applied"), [("GET", "no"), ("PATCH", "unknown")])
async def test_the_read_and_the_write_share_the_deadline(no_task_left_behind, stub, clock, hangs, applied):
    async def slowly(seen):
        if seen.method == hangs:
            await asyncio.Event().wait()
        clock.advance(deadline - 0.1)
        return HELD_JOB

    stub.answer, deadline = slowly, 0.1 if hangs == "GET" else 1000
    async with serve(stub, clock, default_deadline=deadline) as api:
        error = await failure(api.UpdateJob(job_id="j", job=RETRIES))
    assert (error.reason, error.metadata["applied"]) == ("TIMED_OUT", applied)
