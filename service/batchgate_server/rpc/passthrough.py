"""The one handler of every unary RPC that has a route."""

from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass

from batchgate_server.batch.errors import RefusedError
from batchgate_server.batch.files import read_file_headers
from batchgate_server.batch.routes import Route
from batchgate_server.codec import Decoder
from batchgate_server.rpc.calls import Call, Handler
from batchgate_server.rpc.pages import Position
from batchgate_server.rpc.redaction import redact


def passthrough(rpc: MethodDescriptor, route: Route, decoder: Decoder) -> Handler:
    response_type: Any = GetMessageClass(rpc.output_type)
    fill = _fill_page if route.is_list else _fill

    async def serve(message: Any, call: Call) -> bytes:
        response = response_type()
        await fill(response, route, message, call, decoder)
        if not call.sees_secrets and redact(response):
            response.redacted = True
        return bytes(response.SerializeToString())

    return Handler(serve, is_write=not route.is_read)


async def _fill(response: Any, route: Route, message: Any, call: Call, decoder: Decoder) -> None:
    try:
        reply = await call.send(call.account(message.account), route.build(message))
    except RefusedError as error:
        if error.status != 404 or not hasattr(response, "exists"):
            raise
        call.batch_request_id = error.request_id
        return
    if hasattr(response, "exists"):
        response.exists = True
    if hasattr(response, "etag"):
        response.etag = reply.header("etag")
    if reply.status == 304 and hasattr(response, "not_modified"):
        response.not_modified = True
    elif route.reply and route.method == "HEAD":
        read_file_headers(reply, message.file_path, getattr(response, route.reply))
    elif route.reply:
        decoder.decode(reply.body, response if route.reply == "*" else getattr(response, route.reply))


async def _fill_page(response: Any, route: Route, message: Any, call: Call, decoder: Decoder) -> None:
    account = call.account(message.account)
    request = route.build(message)
    position = Position.of(message.page_token, account.alias, request)
    reply = await call.send(account, request.at(position.skiptoken))
    response.next_page_token = position.fill(getattr(response, route.reply), reply.body, decoder)
