"""Our Shared Key signature against the official SDK's, for the request that really went over the wire."""

import pytest
from azure.batch._patch import BatchSharedKeyAuthPolicy
from azure.core.credentials import AzureNamedKeyCredential
from azure.core.pipeline import PipelineContext, PipelineRequest
from azure.core.rest import HttpRequest

from tests.support.workload import task


@pytest.mark.parametrize(
    ("rpc", "request_"),
    [
        ("ListPools", {}),
        (
            "ListTasks",
            {"job_id": "s:job-1 (ü)", "filter": "id eq 'a+b&ü'", "page_size": 3, "include_stats": True},
        ),
        (
            "GetPool",
            {"pool_id": "p", "precondition": {"if_none_match": "0x1", "if_modified_since": {"seconds": 9}}},
        ),
        (
            "DeletePool",
            {"pool_id": "p", "precondition": {"if_match": "0x1", "if_unmodified_since": {"seconds": 9}}},
        ),
        ("CreateTask", {"job_id": "j", "task": task(command_line="echo 語")}),
        ("ReimageNode", {"pool_id": "p", "node_id": "n"}),
    ],
)
async def test_our_signature_equals_the_sdks(stub, stub_api, rpc, request_):
    await getattr(stub_api, rpc)(**request_)
    (seen,) = stub.requests
    ours = seen.headers.pop("authorization")
    same = HttpRequest(seen.method, stub.url + seen.raw.raw_path, headers=seen.headers)
    policy = BatchSharedKeyAuthPolicy(AzureNamedKeyCredential(stub.account, stub.key))
    policy.on_request(PipelineRequest(same, PipelineContext(None)))
    assert ours == same.headers["Authorization"]
