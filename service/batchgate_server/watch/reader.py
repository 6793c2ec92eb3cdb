"""The reads that every source makes."""

from collections.abc import AsyncIterator, Callable, Collection, Mapping
from typing import Any, TypeVar

from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message

from batchgate_server.batch.account import Account
from batchgate_server.batch.errors import RefusedError
from batchgate_server.batch.routes import request_for
from batchgate_server.codec import Decoder, MalformedJsonError
from batchgate_server.watch.entries import Kind
from batchgate_server.watch.ledger import Findings

M = TypeVar("M", bound=Message)

ID_ONLY = FieldMask(paths=["id"])
_CONFIRM_SINGLY = 20


class Reader:
    """Reads an account at a poll's priority. Its arguments are pass-through RPCs' requests."""

    def __init__(self, account: Account, decoder: Decoder) -> None:
        self.account = account
        self.decoder = decoder

    async def get(self, request: Message, model: type[M]) -> M:
        self.decoder.decode((await self.account.poll(request_for(request))).body, result := model())
        return result

    async def find(self, request: Message, model: type[M], absent_code: str) -> M | None:
        try:
            return await self.get(request, model)
        except RefusedError as error:
            if error.code == absent_code:
                return None
            raise

    async def each(self, request: Message, model: type[M]) -> AsyncIterator[M]:
        async for page, _ in self.account.poll_pages(request_for(request)):
            for item in page.value:
                self.decoder.decode(item, result := model())
                yield result

    async def absent(
        self, keys: Collection[str], model: Any, listing: Any, get: Callable[[str], Message], absent_code: str
    ) -> set[str]:
        """Which of the keys that a listing lacked are really gone. Paging is not atomic, and can skip."""
        if len(keys) <= _CONFIRM_SINGLY:
            return {key for key in keys if await self.find(get(key), model, absent_code) is None}
        gone = set(keys)
        async for item in self.each(listing, model):
            gone.discard(key_of(item))
        return gone


def key_of(resource: Any) -> str:
    if not resource.id:
        raise MalformedJsonError("id", "is missing")
    return str(resource.id.lower())


def note(findings: Findings, held: Mapping[str, bytes], kind: Kind, sample: Any) -> str:
    """Adds the sample to the findings if it is news, and returns its key."""
    key, entry = key_of(sample), kind.entry(sample)
    if held.get(key) == entry:
        findings.updated.pop(key, None)
    else:
        findings.updated[key] = entry
    return key
