"""A bad request gets a clear error, and Batch hears nothing of it."""

import grpc
import pytest
from grpc import StatusCode

from tests.support.api import failure, request_type
from tests.support.workload import job, pool, task

NEXT = {"value": [], "odata.nextLink": "https://elsewhere.example/x?$skiptoken=a"}


@pytest.mark.parametrize(
    ("rpc", "request_", "field"),
    [
        ("GetPool", {}, "pool_id"),
        *[("DeletePool", {"pool_id": bad}, "pool_id") for bad in ("..", ".", " ", "a/b", "a\\b", "x" * 3000)],
        ("GetTask", {"job_id": "j"}, "task_id"),
        ("GetTask", {"job_id": "..", "task_id": "t"}, "job_id"),
        ("CreatePool", {}, "pool"),
        ("CreatePool", {"pool": {"vm_size": "small"}}, "pool.id"),
        *[("CreateJob", {"job": job(bad)}, "job.id") for bad in ("", "..", "a b", "é", "x" * 65, "a\n")],
        ("CreateTask", {"job_id": "j", "task": {"id": "t"}}, "task.command_line"),
        (
            "CreateTask",
            {"job_id": "j", "task": task(environment_settings=[{"name": "A"}, {"value": "b"}])},
            "task.environment_settings[1].name",
        ),
        ("CreatePool", {"pool": pool(resize_timeout={"seconds": 1, "nanos": -1})}, "pool.resize_timeout"),
        ("ReimageNode", {"pool_id": "p", "node_id": "n", "node_reimage_option": 99}, "node_reimage_option"),
        ("ListPools", {"page_size": -1}, "page_size"),
        *[
            ("ListPools", {"page_token": bad}, "page_token")
            for bad in ("abc", "é", "https://a.example/?x", "kQE")
        ],
        ("ListPools", {"read_mask": {"paths": ["stats.url"]}}, "read_mask"),
        ("GetPool", {"pool_id": "p", "precondition": {"if_match": "a\r\nb: c"}}, "precondition.if_match"),
        ("WatchTaskStatistics", {}, "job_id"),
        ("WatchTaskStatistics", {"job_id": ".."}, "job_id"),
        ("WatchPoolStatistics", {"pool_ids": ["a", ""]}, "pool_ids[1]"),
        ("WatchPoolStatistics", {"poll_interval": {"seconds": -1}}, "poll_interval"),
    ],
)
async def test_a_bad_field_is_named(stub, stub_api, rpc, request_, field):
    error = await failure(getattr(stub_api, rpc)(**request_))
    assert (error.code, error.domain, error.metadata["field"]) == (
        StatusCode.INVALID_ARGUMENT,
        "batchgate",
        field,
    )
    assert error.message.startswith(f"{field} ")
    assert not stub.requests


@pytest.mark.parametrize(
    ("rpc", "request_"),
    [
        ("ListJobs", {}),
        ("ListTasks", {"job_id": "other"}),
        ("ListTasks", {"job_id": "j", "filter": "id eq 'a'"}),
    ],
)
async def test_a_page_token_is_bound_to_its_request(stub, stub_api, rpc, request_):
    stub.answer = NEXT
    token = (await stub_api.ListTasks(job_id="j")).next_page_token
    error = await failure(getattr(stub_api, rpc)(page_token=token, **request_))
    assert (error.code, len(stub.requests)) == (StatusCode.INVALID_ARGUMENT, 1)
    assert "another request" in error.message


async def test_an_account_is_an_alias_never_a_url(stub, stub_api):
    error = await failure(stub_api.ListPools(account=stub.url))
    assert (error.code, error.reason, stub.requests) == (StatusCode.NOT_FOUND, "UNKNOWN_ACCOUNT", [])


async def test_a_write_with_a_field_from_a_newer_contract_is_refused(stub, stub_api):
    request = request_type("CreateTask")(job_id="j", task=task())
    request.task.constraints.MergeFromString(b"\xf8\x07\x01")
    error = await failure(stub_api.CreateTask(request))
    assert error.message == "task.constraints has field number 127, unknown to this gateway."
    assert not stub.requests


async def test_bytes_that_are_no_request_are_refused(stub_api):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await stub_api.channel.unary_unary("/batchgate.v1.PoolService/GetPool")(b"\xff\xff")
    assert caught.value.code() == StatusCode.INVALID_ARGUMENT


async def test_ids_and_filters_stay_text_in_the_url(stub, stub_api):
    await stub_api.ListTasks(job_id="s:job-1?x#%2e", filter="id eq 'a&b=c+ü'")
    (seen,) = stub.requests
    assert seen.path == "/jobs/s%3Ajob-1%3Fx%23%252e/tasks"
    assert seen.query == {"api-version": "2025-06-01", "$filter": "id eq 'a&b=c+ü'"}
