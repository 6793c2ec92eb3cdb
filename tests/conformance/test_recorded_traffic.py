"""Replies of the real service, replayed through a running gateway."""

import json
import re
from collections import defaultdict
from urllib.parse import unquote

import pytest
from aiohttp import web
from grpc import StatusCode

from batchgate_server.batch.routes import routes
from tests.conformance.fidelity import Comparison
from tests.support.api import failure
from tests.support.outside import recordings

# What old versions of the API sent, and the contract has no place for.
RETIRED = {
    "CloudPool.currentNodeCommunicationMode",
    "CloudPool.resourceTags",
    "CloudPool.targetNodeCommunicationMode",
    "CloudServiceConfiguration.currentOSVersion",
    "CloudServiceConfiguration.targetOSVersion",
    "CloudTask.authenticationTokenSettings",
    "ComputeNode.certificateReferences",
    "DataDisk.storageAccountType",
    "PoolSpecification.certificateReferences",
    "PoolSpecification.cloudServiceConfiguration",
    "PoolSpecification.maxTasksPerNode",
    "PoolState=upgrading",
    "ResourceFile.blobSource",
}

STATUS_OF = {
    "Forbidden": StatusCode.FAILED_PRECONDITION,
    "InternalError": StatusCode.UNKNOWN,
    "InvalidApplicationPackageReferences": StatusCode.FAILED_PRECONDITION,
    "InvalidPropertyValue": StatusCode.INVALID_ARGUMENT,
    "InvalidQueryParameterValue": StatusCode.INVALID_ARGUMENT,
    "OperationNotValidOnNode": StatusCode.FAILED_PRECONDITION,
    "OperationTimedOut": StatusCode.UNKNOWN,
    "PoolBeingDeleted": StatusCode.FAILED_PRECONDITION,
    "PoolExists": StatusCode.ALREADY_EXISTS,
    "PoolNotFound": StatusCode.NOT_FOUND,
    "TaskNotFound": StatusCode.NOT_FOUND,
    "UnsupportedProperty": StatusCode.INVALID_ARGUMENT,
}

# A reply does not depend on the body here, and two of the recorders kept none.
BODIES = {
    "CreatePool": {"pool": {"id": "p", "vm_size": "small"}},
    "CreateJob": {"job": {"id": "j", "pool_info": {}}},
    "CreateTask": {"task": {"id": "t", "command_line": "true"}},
}


def exchanges_of(route):
    operation = f"{route.method} {re.sub(r'{[a-z_]+}', '{id}', route.path)}"
    return [each for each in recordings() if each["operation"] == operation]


def ids_in(exchange, route):
    pairs = zip(route.path.split("/"), exchange["path"].split("/"), strict=True)
    return {name.strip("{}"): unquote(value) for name, value in pairs if name.startswith("{")}


async def replay(exchange, route, stub, api, comparison):
    text, headers = exchange["response_text"], exchange["response_headers"]
    stub.answer = lambda _: web.Response(
        status=exchange["status"], body=(text or "").encode(), headers=headers
    )
    call = getattr(api, route.name)(**ids_in(exchange, route), **BODIES.get(route.name, {}))
    sent = json.loads(text) if text else None
    if exchange["status"] >= 400:
        error = await failure(call)
        assert (error.code, error.reason) == (STATUS_OF[sent["code"]], sent["code"])
        assert error.metadata["request_id"] == headers["request-id"]
        assert sent["message"]["value"].splitlines()[0] in error.message
        for detail in sent.get("values", []):
            assert error.metadata[detail["key"]] == detail["value"]
        return
    response = await call
    assert unquote(stub.requests[-1].path) == unquote(exchange["path"])
    if hasattr(response, "etag"):
        assert response.etag == headers.get("etag", "")
    if route.is_list:
        assert bool(response.next_page_token) == ("odata.nextLink" in sent)
        for item, message in zip(sent["value"], getattr(response, route.reply), strict=True):
            comparison.check(item, message)
    elif route.reply:
        comparison.check(sent, getattr(response, route.reply))


async def test_every_recorded_reply_arrives_with_all_its_values(stub, stub_api):
    comparison, replayed = Comparison(), defaultdict(int)
    for route in routes().values():
        for exchange in exchanges_of(route):
            await replay(exchange, route, stub, stub_api, comparison)
            replayed[route.name] += 1
    print(f"{sum(replayed.values())} exchanges, {comparison.values} values")
    assert replayed.keys() == routes().keys()
    assert comparison.left_out == RETIRED


async def test_a_recorded_next_link_is_followed_with_its_exact_skiptoken(stub, stub_api):
    pages = [each for each in exchanges_of(routes()["ListPools"]) if "nextLink" in each["response_text"]]
    assert pages
    for page in pages:
        stub.answer_in_turn(reply := json.loads(page["response_text"]), {"value": []})
        first = await stub_api.ListPools(page_size=1)
        await stub_api.ListPools(page_size=1, page_token=first.next_page_token)
        assert stub.requests[-1].query["$skiptoken"] == unquote(
            reply["odata.nextLink"].split("$skiptoken=")[1]
        )


@pytest.mark.parametrize(
    ("operation", "rpc", "ids", "resource", "not_in_it"),
    [
        ("GET /lifetimepoolstats", "GetPool", {"pool_id": "p"}, "pool", set()),
        (
            "GET /lifetimejobstats",
            "GetTask",
            {"job_id": "j", "task_id": "t"},
            "task",
            {f"TaskStatistics.{name}" for name in ("numSucceededTasks", "numFailedTasks", "numTaskRetries")},
        ),
    ],
)
async def test_statistics_take_the_value_formats_of_the_recorded_lifetime_statistics(
    stub, stub_api, operation, rpc, ids, resource, not_in_it
):
    """No recording holds a task's statistics. The account-wide ones have the same fields."""
    comparison = Comparison()
    for exchange in recordings():
        if exchange["operation"] == operation:
            stub.answer = {"stats": json.loads(exchange["response_text"])}
            comparison.check(stub.answer, getattr(await getattr(stub_api, rpc)(**ids), resource))
    assert comparison.values > 100
    assert comparison.left_out == not_in_it
