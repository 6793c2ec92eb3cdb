"""A request to Batch and its reply, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Self

import msgspec
from whenever import Instant


class Body(Enum):
    NONE = auto()  # Or a file's contents, which can be anything.
    PAGE = auto()  # An object whose `value` is an array.
    RESOURCE = auto()  # An object with the id that was asked for.
    OBJECT = auto()  # Any other object, known by its properties.


@dataclass(frozen=True, slots=True)
class Shape:
    """An operation's reply when it succeeds."""

    status: int
    body: Body
    properties: frozenset[str]  # An OBJECT, or an item of a PAGE, has at least one of these.


@dataclass(slots=True)
class Request:
    operation: str
    method: str
    path: str  # Percent-encoded, exactly as it is signed and sent.
    is_read: bool  # It changes nothing, so it may be sent twice.
    shape: Shape
    time_limit: float  # Seconds after which Batch itself gives up on it.
    resource_id: str  # The last id in the path.
    query: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)  # Names in lower case.
    body: bytes | None = field(default=None, repr=False)
    node: str = ""  # If Batch passes it on to a node: that node's path, or its task's. In lower case.

    def at(self, skiptoken: str) -> Self:
        """The same listing, from where an earlier page ended."""
        return replace(self, query={**self.query, "$skiptoken": skiptoken}) if skiptoken else self


@dataclass(slots=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes = field(repr=False)
    seconds: float = 0  # That Batch took over a success, without any wait for the budget.
    _page: "Page | None" = field(default=None, init=False, repr=False)

    @property
    def request_id(self) -> str:
        return self.header("request-id")

    @property
    def date(self) -> float | None:
        """The time by Batch's clock, which may differ from ours."""
        try:
            return Instant.parse_rfc2822(self.header("date")).timestamp()
        except ValueError:
            return None

    def header(self, name: str) -> str:
        """The value as text that protobuf can carry, or "" if it is absent."""
        return self.headers.get(name, "").encode(errors="replace").decode()

    def page(self) -> "Page":
        """The body as a page of a list. It is parsed once, by `check_shape`, which refuses any other body."""
        if self._page is None:
            self._page = Page.parse(self.body)
        return self._page


class Page(msgspec.Struct):
    """One page of a list, with its items still as JSON."""

    value: list[msgspec.Raw]
    next_link: str | None = msgspec.field(default=None, name="odata.nextLink")
    metadata: str | None = msgspec.field(default=None, name="odata.metadata")

    @classmethod
    def parse(cls, body: bytes) -> Self:
        return msgspec.json.decode(body, type=cls)
