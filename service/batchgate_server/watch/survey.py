"""One poll's comparison of what Batch has with what is held."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message

from batchgate_server.codec import MalformedJsonError
from batchgate_server.watch.entries import Kind
from batchgate_server.watch.ledger import Findings, Ledger
from batchgate_server.watch.reader import Reader, side_by_side

_ID_ONLY = FieldMask(paths=["id"])
_CONFIRM_SINGLY = 20


@dataclass(frozen=True)
class Lookups:
    """How to read a collection: whole, or one member by its key. Both take a read mask."""

    model: Any
    listing: Callable[[FieldMask], Message]
    member: Callable[[str, FieldMask], Message]
    absent_code: str


class Survey:
    def __init__(self, kind: Kind, ledger: Ledger, *, afresh: bool = False) -> None:
        self._kind = kind
        self.held = {} if afresh else ledger.entries
        self.findings = Findings(afresh=afresh)

    def __len__(self) -> int:
        """How many samples there will be once the findings are applied."""
        arrivals = sum(key not in self.held for key in self.findings.updated)
        return len(self.held) + arrivals - len(self.findings.removed)

    def earlier(self, resource: Any) -> Any:
        """The held sample of this very resource, and not of an older one under its id."""
        sample = (entry := self.held.get(key_of(resource))) and self._kind.sample(entry)
        return sample if sample and sample.creation_time == resource.creation_time else None

    def see(self, sample: Any) -> str:
        key, entry = key_of(sample), self._kind.entry(sample)
        if self.held.get(key) == entry:
            self.findings.updated.pop(key, None)
        else:
            self.findings.updated[key] = entry
        return key

    def drop(self, keys: Collection[str]) -> None:
        for key in keys:
            self.findings.updated.pop(key, None)
        self.findings.removed = [key for key in keys if key in self.held]

    async def drop_if_absent(self, keys: set[str], reader: Reader, lookups: Lookups) -> None:
        """For keys that a listing lacked. Paging is not atomic and can skip one, so look again."""

        async def is_absent(key: str) -> bool:
            return (
                await reader.find(lookups.member(key, _ID_ONLY), lookups.model, lookups.absent_code) is None
            )

        if len(keys) > _CONFIRM_SINGLY:
            async for item in reader.each(lookups.listing(_ID_ONLY), lookups.model):
                keys.discard(key_of(item))
        if len(keys) <= _CONFIRM_SINGLY:
            keys = {
                key for key, absent in zip(keys, await side_by_side(is_absent, keys), strict=True) if absent
            }
        self.drop(keys)


def key_of(resource: Any) -> str:
    if not resource.id:
        raise MalformedJsonError("id", "is missing")
    return str(resource.id.lower())


def copy_shared(resource: Any, sample_type: Any) -> Any:
    """A sample with the fields that it has in common with the resource."""
    shared = sample_type.DESCRIPTOR.fields_by_name
    return sample_type(
        **{field.name: value for field, value in resource.ListFields() if field.name in shared}
    )


def mask_for(sample_type: Any, model: Any, *more: str) -> FieldMask:
    known = model.DESCRIPTOR.fields_by_name
    return FieldMask(
        paths=[*(name for name in sample_type.DESCRIPTOR.fields_by_name if name in known), *more]
    )
