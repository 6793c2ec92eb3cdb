"""The official SDK, a bare client for what the SDK hides, and shorthand for setting an account up."""

import json
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import quote, urlencode

import pytest
from azure.batch._patch import BatchSharedKeyAuthPolicy
from azure.batch.aio import BatchClient
from azure.core.credentials import AzureNamedKeyCredential
from azure.core.exceptions import HttpResponseError
from azure.core.pipeline import PipelineContext, PipelineRequest
from azure.core.pipeline.transport import AioHttpTransport
from azure.core.rest import HttpRequest
from yarl import URL

NODE_READY = 10  # Seconds from a pool's creation to idle nodes, without a start task.
MACHINE = {
    "imageReference": {"publisher": "canonical", "offer": "ubuntu-24_04-lts", "sku": "server"},
    "nodeAgentSKUId": "batch.node.ubuntu 24.04",
}


def sdk_client(emulator, *, account=None, key=None, **options):
    credential = AzureNamedKeyCredential(account or emulator.account, key or emulator.key)
    transport = AioHttpTransport(use_env_settings=False)
    return BatchClient(emulator.url, credential, transport=transport, retry_total=0, **options)


def pool_body(id="pool", nodes=1, **fields):
    return {
        "id": id,
        "vmSize": "Standard_D2s_v5",
        "virtualMachineConfiguration": MACHINE,
        "targetDedicatedNodes": nodes,
        **fields,
    }


def job_body(id="job", pool="pool", **fields):
    return {"id": id, "poolInfo": {"poolId": pool}, **fields}


def task_body(id="task", command="work", **fields):
    return {"id": id, "commandLine": command, **fields}


async def set_up(sdk, emulator, *tasks, job=None, **pool):
    """Make "pool" with idle nodes, and "job" on it with these tasks."""
    await sdk.create_pool(pool_body(**pool))
    emulator.advance(NODE_READY)
    await sdk.create_job(job_body(**job or {}))
    for task in tasks:
        await sdk.create_task("job", task)


async def every(pages):
    return [item async for item in pages]


async def task_states(sdk, job="job"):
    return {task.id: task.state for task in await every(sdk.list_tasks(job))}


async def node_states(sdk, pool="pool"):
    return sorted(node.state for node in await every(sdk.list_nodes(pool)))


@contextmanager
def refused(status, code):
    with pytest.raises(HttpResponseError) as caught:
        yield caught
    assert (caught.value.status_code, caught.value.model.code) == (status, code)


@dataclass
class Answer:
    status: int
    headers: dict
    json: dict | None

    @property
    def error(self):
        return self.status, self.json["code"]

    @property
    def values(self):
        return {pair["key"]: pair["value"] for pair in self.json["values"]}

    @property
    def ids(self):
        return [item["id"] for item in self.json["value"]]


class Rest:
    """Signs with the SDK's code, and sends exactly the URL that it signed."""

    def __init__(self, emulator, session):
        self.emulator = emulator
        self.session = session

    def url(self, path, version="2025-06-01", **query):
        odata = ("select", "expand", "filter", "skiptoken")
        query = {f"${name}" if name in odata else name: value for name, value in query.items()}
        if version:
            query["api-version"] = version
        return f"{self.emulator.url}{path}?{urlencode(query, quote_via=quote)}"

    def sign(self, method, url, body=None, headers=None):
        content = {"Content-Type": "application/json; odata=minimalmetadata"} if body else {}
        request = HttpRequest(method, url, headers=content | (headers or {}), content=body)
        policy = BatchSharedKeyAuthPolicy(AzureNamedKeyCredential(self.emulator.account, self.emulator.key))
        policy.on_request(PipelineRequest(request, PipelineContext(None)))
        return dict(request.headers)

    async def send(self, method, url, body=None, headers=None):
        async with self.session.request(
            method, URL(url, encoded=True), data=body, headers=headers, skip_auto_headers=["Content-Type"]
        ) as response:
            text = await response.read()
            return Answer(response.status, response.headers, json.loads(text) if text else None)

    async def call(self, method, url, body=None, headers=None):
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        return await self.send(method, url, body, self.sign(method, url, body, headers))

    async def get(self, path, headers=None, **query):
        return await self.call("GET", self.url(path, **query), headers=headers)

    async def post(self, path, body=None, headers=None, **query):
        return await self.call("POST", self.url(path, **query), body, headers)
