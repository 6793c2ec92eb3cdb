"""What Batch's reply to a request must look like. A proxy or a wrong endpoint can answer 200 to anything."""

from typing import Any

import msgspec

from batchgate_server.batch.errors import BadReplyError
from batchgate_server.batch.http import Body, Reply, Request

_CACHE_CONDITIONS = {"if-none-match", "if-modified-since"}


class _Resource(msgspec.Struct, gc=False):
    id: Any = None


_parse_resource = msgspec.json.Decoder(_Resource).decode
_parse_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def check_shape(request: Request, reply: Reply) -> None:
    """Raises BadReplyError for a success that is not this operation's. A download's body is not read yet."""
    try:
        problem = (
            _status_problem(request, reply) or _body_problem(request, reply) or _id_problem(request, reply)
        )
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        problem = "is not a page of a list" if request.shape.body is Body.PAGE else "is not a JSON object"
    if problem:
        raise BadReplyError(problem, request_id=reply.request_id)


def _status_problem(request: Request, reply: Reply) -> str | None:
    fits = (
        reply.status == request.shape.status
        or (reply.status == 304 and not _CACHE_CONDITIONS.isdisjoint(request.headers))
        or (reply.status == 206 and "ocp-range" in request.headers)
    )
    return None if fits else f"is HTTP {reply.status}, where {request.operation} gives {request.shape.status}"


def _body_problem(request: Request, reply: Reply) -> str | None:
    shape = request.shape
    match Body.NONE if reply.status == 304 else shape.body:
        case Body.NONE if reply.body:
            return f"has a body, where {request.operation} gives none"
        case Body.PAGE if items := reply.page().value:
            first = _parse_object(items[0])  # It is empty if it has none of the selected properties.
            if first and shape.properties.isdisjoint(first):
                return f"lists something other than {request.operation} gives"
        case Body.PAGE if not (reply.request_id or reply.page().metadata):
            return "is an empty list with neither a request-id header nor odata.metadata"
        case Body.RESOURCE if str(_parse_resource(reply.body).id).lower() != request.resource_id.lower():
            return "does not have the id that was asked for"
        case Body.OBJECT if shape.properties.isdisjoint(_parse_object(reply.body)):
            return f"has none of the properties that {request.operation} gives"
    return None


def _id_problem(request: Request, reply: Reply) -> str | None:
    """Only a read's JSON can vouch for a reply that lacks the header."""
    needs_id = not request.is_read or (request.shape.body is Body.NONE and reply.status != 304)
    return "has no request-id header" if needs_id and not reply.request_id else None
