"""The handler of the two file downloads."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from copy import copy
from dataclasses import replace
from typing import Any

from aiohttp import ClientResponse
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass
from grpc import StatusCode

from batchgate_server.batch.files import chunks, read_file_headers, read_range, size_of
from batchgate_server.batch.http import Reply
from batchgate_server.batch.routes import Route
from batchgate_server.batch.transport import head_of
from batchgate_server.rpc.calls import Call, Handler
from batchgate_server.rpc.errors import CallError


def download(rpc: MethodDescriptor, route: Route) -> Handler:
    response_type: Any = GetMessageClass(rpc.output_type)

    async def serve(message: Any, call: Call) -> None:
        account, request = call.account(message.account), route.build(message)
        first = response_type(offset=message.offset)

        length = 0
        if message.offset:
            headers = {name: value for name, value in request.headers.items() if name != "ocp-range"}
            head = await call.send(account, replace(request, method="HEAD", headers=headers))
            _describe(head, message, first)
            if first.not_modified or not (length := _length_within(size_of(head), message)):
                await call.write(first.SerializeToString())
                return

        async with account.downloading(request.node, call.deadline) as open_file:

            async def open_range(offset: int, length: int) -> ClientResponse:
                part = copy(message)
                part.offset, part.length = offset, length
                response = await open_file(route.build(part), call.deadline)
                call.batch_request_id = head_of(response).request_id
                return response

            if message.offset:
                await _send(read_range(open_range, message.offset, length), first, call)
            else:
                async with await open_range(0, message.length) as response:
                    _describe(head_of(response), message, first)
                    await _send(chunks(response, message.length), first, call)

    return Handler(serve)


async def _send(body: AsyncGenerator[bytes, None], first: Any, call: Call) -> None:
    """The first response describes the file, and is sent even if the body is empty."""
    offset, pending = first.offset, first
    async with aclosing(body):
        async for chunk in body:
            pending = pending or type(first)(offset=offset)
            pending.data = chunk
            await call.write(pending.SerializeToString())
            offset, pending = offset + len(chunk), None
    if pending:
        await call.write(pending.SerializeToString())


def _describe(reply: Reply, request: Any, into: Any) -> None:
    if reply.status == 304:
        into.Clear()
        into.not_modified = True
        return
    read_file_headers(reply, request.file_path, into.file)
    if request.offset or request.length:
        into.file.properties.ClearField("content_length")


def _length_within(size: int, request: Any) -> int:
    """How much of the range the file has. "The rest" may be empty; a range with a length may not."""
    rest: int = size - request.offset
    if rest < 0 or (request.length and not rest):
        raise CallError(StatusCode.OUT_OF_RANGE, "PAST_END_OF_FILE", f"The file has only {size} bytes.")
    return min(rest, request.length) if request.length else rest
