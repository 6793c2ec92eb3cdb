"""python -m benchmarks.peers NAME BATCH_URL: serves one peer, and prints its address."""

import asyncio
import sys
from collections.abc import Callable
from typing import Any

import aiohttp
import grpc
import uvloop

from batchgate.v1.task_service_pb2 import GetTaskRequest, GetTaskResponse
from batchgate_server.cli.process import calm_the_collector

Handlers = dict[str, "grpc.RpcMethodHandler[bytes, bytes]"]


def _bare(batch_url: str) -> Handlers:
    """Hands on Batch's JSON as it is, and signs nothing."""
    session = aiohttp.ClientSession()

    async def get_task(data: bytes, _context: Any) -> bytes:
        request = GetTaskRequest.FromString(data)
        path = f"/jobs/{request.job_id}/tasks/{request.task_id}"
        async with session.get(f"{batch_url}{path}?api-version=2025-06-01&$expand=stats") as reply:
            return await reply.read()

    return {"GetTask": grpc.unary_unary_rpc_method_handler(get_task)}


def _wrapper(batch_url: str) -> Handlers:
    """Gives the gateway's response, from the SDK's model."""
    from benchmarks.peers.sdk import copy, read_all, sdk_client  # The bare peers do without its weight.

    client = sdk_client(batch_url)

    async def get_task(data: bytes, _context: Any) -> bytes:
        request, response = GetTaskRequest.FromString(data), GetTaskResponse()
        task = await client.get_task(request.job_id, request.task_id, expand=["stats"])
        copy(read_all(task), response.task)
        return response.SerializeToString()

    return {"GetTask": grpc.unary_unary_rpc_method_handler(get_task)}


def _broadcast(batch_url: str) -> Handlers:
    """Writes what is published to every subscriber at once. An empty message says that one has joined."""
    news, message = asyncio.Event(), b""

    async def subscribe(_data: bytes, context: Any) -> None:
        await context.write(b"")
        while True:
            await news.wait()
            await context.write(message)

    async def publish(data: bytes, _context: Any) -> bytes:
        nonlocal message
        message = data
        news.set()
        news.clear()
        return b""

    return _bare(batch_url) | {
        "Subscribe": grpc.unary_stream_rpc_method_handler(subscribe),
        "Publish": grpc.unary_unary_rpc_method_handler(publish),
    }


_PEERS: dict[str, Callable[[str], Handlers]] = {"bare": _bare, "wrapper": _wrapper, "broadcast": _broadcast}


async def _serve(name: str, batch_url: str) -> None:
    server = grpc.aio.server()
    handlers = grpc.method_handlers_generic_handler("batchgate.v1.TaskService", _PEERS[name](batch_url))
    server.add_generic_rpc_handlers([handlers])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    calm_the_collector()  # As the gateway does.
    print(f"127.0.0.1:{port}", flush=True)
    await server.wait_for_termination()


uvloop.run(_serve(*sys.argv[1:]))
