"""List pages: their tokens, and the cut that keeps a response within gRPC's default limit."""

from dataclasses import dataclass
from typing import Any, Self

import msgspec
from grpc import StatusCode

from batchgate_server import tokens
from batchgate_server.batch.errors import BadReplyError
from batchgate_server.batch.http import Page, Request
from batchgate_server.codec import Decoder, InvalidFieldError, MalformedJsonError
from batchgate_server.rpc.errors import CallError

MAX_RESPONSE_BYTES = 4 * 2**20
_ITEM_BYTES = MAX_RESPONSE_BYTES - 32 * 2**10  # The rest is for the token.
_KEYS = ("id", "name", "node_id", "pool_id", "node_agent_sku_id")


class _Token(msgspec.Struct, array_like=True, tag=1):
    """Callers store these. A new layout takes a new tag, and this one must stay readable."""

    request: bytes
    skiptoken: str
    after: str


@dataclass(frozen=True, slots=True)
class Position:
    """Where a caller is in a list."""

    request: bytes  # A digest of the listing.
    skiptoken: str = ""  # Batch's page.
    after: str = ""  # The last item sent from that page, if it was cut.

    @classmethod
    def of(cls, page_token: str, alias: str, request: Request) -> Self:
        query = sorted(item for item in request.query.items() if item[0] != "maxresults")
        digest = tokens.digest(alias, request.path.lower(), query)
        if not page_token:
            return cls(digest)
        token = tokens.unpack(page_token, _Token)
        if token is None:
            raise InvalidFieldError("page_token", "is not a token from this gateway")
        if token.request != digest:
            raise InvalidFieldError("page_token", "belongs to another request; only page_size may change")
        return cls(digest, token.skiptoken, token.after)

    def fill(self, items: Any, body: bytes, decoder: Decoder) -> str:
        """Fills a response's list from Batch's page, and returns the next page token."""
        page = Page.parse(body)
        for index, item in enumerate(page.value):
            try:
                decoder.decode(item, items.add())
            except MalformedJsonError as error:
                raise error.under(f"value[{index}]") from None
        if self.after:
            del items[: _already_sent(items, self.after)]
        # Protobuf is smaller than JSON, but not always: a list of zeros in a Struct grows sixfold.
        if len(body) * 8 > _ITEM_BYTES and (count := _fitting(items)) < len(items):
            del items[count:]
            return self._token(self.skiptoken, _key(items[-1]))
        skiptoken = page.skiptoken()
        if skiptoken and skiptoken == self.skiptoken:
            raise BadReplyError("links back to the same page")
        # New items, or a smaller page size, can push the cut into a later page.
        return self._token(skiptoken, "" if items else self.after) if skiptoken else ""

    def _token(self, skiptoken: str, after: str) -> str:
        return tokens.pack(_Token(self.request, skiptoken, after))


def _key(item: Any) -> str:
    return next((str(getattr(item, name)).lower() for name in _KEYS if hasattr(item, name)), "")


def _already_sent(items: Any, after: str) -> int:
    keys = [_key(item) for item in items]
    if after in keys:
        return keys.index(after) + 1
    return next((index for index, key in enumerate(keys) if key > after), len(keys))  # Batch sorts by id.


def _fitting(items: Any) -> int:
    size = 0
    for count, item in enumerate(items):
        size += item.ByteSize() + 6
        if size > _ITEM_BYTES:
            if count and _key(items[count - 1]):
                return count
            message = "An item of this list is too large for one response; leave fields out with read_mask."
            raise CallError(StatusCode.RESOURCE_EXHAUSTED, "ITEM_TOO_LARGE", message)
    return len(items)
