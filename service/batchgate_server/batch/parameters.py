"""The request fields that mean the same in every RPC, and their place in a query or a header."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.descriptor import Descriptor

from batchgate_codec import InvalidFieldError, times, wire_name

MAX_PAGE_SIZE = 1000


@dataclass(slots=True)
class Parameters:
    resource: Descriptor | None  # What the reply holds.
    query: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)


def _read_mask(request: Any, into: Parameters) -> None:
    assert into.resource
    fields = into.resource.fields_by_name
    names = set(request.read_mask.paths)
    if not names or names == {"*"}:
        return
    if unknown := names - set(fields):
        meant = {wire_name(field): name for name, field in fields.items()}.get(min(unknown))
        problem = f"names {min(unknown)!r}, which is no top-level field of {into.resource.name}"
        raise InvalidFieldError("read_mask", problem + (f": write {meant!r}" if meant else ""))
    if "id" in fields:
        names.add("id")
    if getattr(request, "include_stats", False):
        names.add("stats")
    into.query["$select"] = ",".join(sorted(wire_name(fields[name]) for name in names))
    if "stats" in names:
        into.query["$expand"] = "stats"


def _include_stats(_request: Any, into: Parameters) -> None:
    into.query["$expand"] = "stats"


def _filter(request: Any, into: Parameters) -> None:
    into.query["$filter"] = request.filter


def _page_size(request: Any, into: Parameters) -> None:
    if request.page_size < 0:
        raise InvalidFieldError("page_size", "must not be negative")
    into.query["maxresults"] = str(min(request.page_size, MAX_PAGE_SIZE))


def _flag(name: str) -> Callable[[Any, Parameters], None]:
    return lambda _request, into: into.query.update({name: "true"})


def _range(request: Any, into: Parameters) -> None:
    """Batch is not known to take a range with no end, so the download handler supplies the length."""
    for name in ("offset", "length"):
        if getattr(request, name) < 0:
            raise InvalidFieldError(name, "must not be negative")
    if request.length:
        into.headers["ocp-range"] = f"bytes={request.offset}-{request.offset + request.length - 1}"


def _precondition(request: Any, into: Parameters) -> None:
    for condition, value in request.precondition.ListFields():
        path = f"precondition.{condition.name}"
        if condition.message_type:
            try:
                value = times.to_instant(value).format_rfc2822()
            except (ValueError, OverflowError):
                raise InvalidFieldError(path, "is not a valid Timestamp") from None
        elif hasattr(request, "file_path"):
            raise InvalidFieldError(path, "cannot be used: files have no etag")
        elif not (value.isascii() and value.isprintable() and value.strip()):
            raise InvalidFieldError(path, "is not an etag")
        into.headers[condition.name.replace("_", "-")] = value.strip()


# Each runs when its field is set.
PARAMETERS: dict[str, Callable[[Any, Parameters], None]] = {
    "read_mask": _read_mask,
    "include_stats": _include_stats,
    "filter": _filter,
    "page_size": _page_size,
    "precondition": _precondition,
    "force": _flag("force"),
    "recursive": _flag("recursive"),
    "offset": _range,
    "length": _range,
}
