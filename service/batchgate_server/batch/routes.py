"""Routes: each pass-through RPC's `route` option, checked and compiled."""

from dataclasses import dataclass
from functools import cache
from string import Formatter
from typing import Any

import msgspec
from google.protobuf.descriptor import Descriptor, FieldDescriptor, MethodDescriptor
from google.protobuf.descriptor_pb2 import MethodOptions

from batchgate.v1 import options_pb2
from batchgate_codec import refuse_unknown_fields, rules, wire_name
from batchgate_server import contract
from batchgate_server.batch.bodies import body_of
from batchgate_server.batch.current import Current
from batchgate_server.batch.http import Body, Request, Shape
from batchgate_server.batch.ids import path_segment
from batchgate_server.batch.parameters import PARAMETERS, Parameters

_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"}
_USUAL_TIME_LIMIT = 30
_READ_ELSEWHERE = {"account", "page_token", "update_mask"}
_FILLED_ELSEWHERE = {"etag", "not_modified", "next_page_token", "exists", "redacted"}


class RouteError(Exception):
    """The contract has a route that the gateway cannot serve as written."""


@dataclass(frozen=True, slots=True)
class Route:
    name: str
    method: str
    path: str
    is_read: bool
    request: Descriptor
    ids: tuple[str, ...]  # The request fields in the path.
    body: tuple[FieldDescriptor, ...]  # The request fields in the body.
    body_is_field: bool  # The body is the value of its one field, not an object around it.
    reply: str  # The response field that takes the reply: see options.proto.
    resource: Descriptor | None  # That field's type.
    is_list: bool
    is_download: bool
    shape: Shape
    time_limit: float
    read_first: str  # The RPC that gives `build` its `current`, where it needs that.
    reaches_node: bool

    def build(self, message: Any, current: Current | None = None) -> Request:
        """The HTTP request for an RPC's request. Raises InvalidFieldError, or an error of current.py."""
        path = self.path.format_map({name: path_segment(name, getattr(message, name)) for name in self.ids})
        if not self.is_read:
            refuse_unknown_fields(message)
        parameters = Parameters(self.resource)
        for field, _ in message.ListFields():
            if apply := PARAMETERS.get(field.name):
                apply(message, parameters)
        if self.is_download:
            parameters.headers |= {"accept": "application/octet-stream", "accept-encoding": "identity"}
        json = body_of(message, self.body, current, is_field=self.body_is_field) if self.body else None
        body = None if json is None else msgspec.json.encode(json)
        return Request(
            self.name,
            self.method,
            path,
            self.is_read,
            self.shape,
            self.time_limit,
            getattr(message, self.ids[-1]) if self.ids else "",
            parameters.query,
            parameters.headers,
            body,
            "/".join(path.lower().split("/", 5)[:5]) if self.reaches_node else "",
        )


def compile_route(rpc: MethodDescriptor) -> Route:
    """Every field of the request and response must have a place, so that none is silently ignored."""
    option = rpc.GetOptions().Extensions[options_pb2.route]
    inputs, outputs = rpc.input_type.fields_by_name, rpc.output_type.fields_by_name

    def require(holds: object, problem: str) -> None:
        if not holds:
            raise RouteError(f"{rpc.full_name}: {problem}")

    ids = tuple(name for _, name, _, _ in Formatter().parse(option.path) if name)
    require(option.method in _METHODS and option.path.startswith("/"), "no such HTTP method or path")
    require({"account", *ids} <= set(inputs), "the request lacks `account` or a field of the path")

    rest = [name for name in inputs if name not in {*ids, *PARAMETERS, *_READ_ELSEWHERE}]
    require(option.body == "*" or rest == [option.body] * bool(option.body), f"no place for {rest}")
    require(option.body not in inputs or rules(inputs[option.body]).required, "the body must be required")
    if "update_mask" in inputs or any(rules(field).zero_if_unset for field in inputs.values()):
        can_read = option.read_first in rpc.containing_service.methods_by_name and "precondition" in inputs
        require(can_read, "it needs `read_first` and a `precondition`")

    filled = _FILLED_ELSEWHERE | ({"offset", "file"} if rpc.server_streaming else set())
    unfilled = [name for name in outputs if name not in filled]
    require(
        option.reply == "*" or unfilled == [option.reply] * bool(option.reply), f"nothing fills {unfilled}"
    )
    reply = outputs.get(option.reply)
    is_list = "next_page_token" in outputs
    require(is_list == ("page_token" in inputs), "a list needs both `page_token` and `next_page_token`")
    require(not is_list or (reply and reply.is_repeated), "a list's reply must be a repeated field")

    return Route(
        name=rpc.name,
        method=option.method,
        path=option.path,
        is_read=option.method in ("GET", "HEAD")
        or rpc.GetOptions().idempotency_level == MethodOptions.NO_SIDE_EFFECTS,
        request=rpc.input_type,
        ids=ids,
        body=tuple(inputs[name] for name in rest),
        body_is_field=option.body not in ("", "*"),
        reply=option.reply,
        resource=reply.message_type if reply else None,
        is_list=is_list,
        is_download=rpc.server_streaming,
        shape=_shape(rpc, option),
        time_limit=option.time_limit_seconds or _USUAL_TIME_LIMIT,
        read_first=option.read_first,
        reaches_node=option.reaches_node,
    )


def _shape(rpc: MethodDescriptor, option: options_pb2.Route) -> Shape:
    status, reply = option.status or 200, rpc.output_type.fields_by_name.get(option.reply)
    if not option.reply or option.method == "HEAD" or rpc.server_streaming:
        return Shape(status, Body.NONE, frozenset())
    model = reply.message_type if reply and reply.message_type else rpc.output_type
    fields = {wire_name(field): field for field in model.fields}
    if reply and reply.is_repeated:
        return Shape(status, Body.PAGE, frozenset(fields))
    if "value" in fields and (item := fields["value"].message_type):
        return Shape(status, Body.PAGE, frozenset(map(wire_name, item.fields)))
    return Shape(status, Body.RESOURCE if "id" in fields else Body.OBJECT, frozenset(fields))


@cache
def routes() -> dict[str, Route]:
    """All routes, by the name of their RPC."""
    return {
        rpc.name: compile_route(rpc)
        for rpc in contract.methods()
        if rpc.GetOptions().HasExtension(options_pb2.route)
    }


def request_for(message: Any) -> Request:
    """The HTTP request for any pass-through RPC's request message that needs no read first."""
    return routes()[message.DESCRIPTOR.name.removesuffix("Request")].build(message)
