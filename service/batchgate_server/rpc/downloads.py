"""The handler of the two file downloads."""

from contextlib import aclosing
from dataclasses import replace
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass
from grpc import StatusCode

from batchgate_server.batch.errors import BadReplyError
from batchgate_server.batch.files import chunks, read_file_headers
from batchgate_server.batch.http import Reply
from batchgate_server.batch.routes import Route
from batchgate_server.batch.transport import head_of
from batchgate_server.rpc.calls import Call, Handler
from batchgate_server.rpc.errors import CallError


def download(rpc: MethodDescriptor, route: Route) -> Handler:
    response_type: Any = GetMessageClass(rpc.output_type)

    async def serve(message: Any, call: Call) -> None:
        account = call.account(message.account)
        request = route.build(message)
        first = response_type(offset=message.offset)
        if message.offset and not message.length:
            head = await call.send(account, replace(request, method="HEAD"))
            _describe(head, message, first)
            message.length = _rest(first, head, message.offset)
            if not message.length:
                await call.write(first.SerializeToString())
                return
            request = route.build(message)

        async with await account.open(request, call.deadline) as response:
            reply = head_of(response)
            call.batch_request_id = reply.request_id
            _describe(reply, message, first)
            _check_length(response.content_length or 0, message)
            offset, pending = message.offset, first
            async with aclosing(chunks(response)) as body:
                async for chunk in body:
                    _check_length(offset + len(chunk) - message.offset, message)
                    pending = pending or response_type(offset=offset)
                    pending.data = chunk
                    await call.write(pending.SerializeToString())
                    offset, pending = offset + len(chunk), None
            if pending:
                await call.write(pending.SerializeToString())

    return Handler(serve)


def _check_length(size: int, request: Any) -> None:
    if request.length and size > request.length:
        raise BadReplyError("is longer than the range that was asked for")


def _describe(reply: Reply, request: Any, into: Any) -> None:
    if reply.status == 304:
        into.Clear()
        into.not_modified = True
        return
    read_file_headers(reply, request.file_path, into.file)
    if request.offset or request.length:
        into.file.properties.ClearField("content_length")


def _rest(first: Any, head: Reply, offset: int) -> int:
    if first.not_modified:
        return 0
    size = int(head.header("content-length") or 0)
    if offset > size:
        raise CallError(StatusCode.OUT_OF_RANGE, "PAST_END_OF_FILE", f"The file has only {size} bytes.")
    return size - offset
