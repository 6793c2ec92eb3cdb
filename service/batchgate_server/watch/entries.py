"""Samples as bytes.

An entry is a serialized watch response that holds one sample or one removed id. Protobuf messages merge
when they are joined, so any run of entries is a valid response, and no subscriber serializes anything.
"""

import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableMapping
from functools import lru_cache
from typing import Any, Generic, TypeVar

S = TypeVar("S")  # A sample.

FRAME_BYTES = 64 * 2**10  # A stalled reader pins about three copies of one frame.
_SMALL_FRAME_BYTES = 2 * 2**10  # A waiting stream pins the message that it sent last.

_WORTH_PACKING = 256
_DEFLATED = b"\0"  # No protobuf message begins so.
_WINDOW = -11  # 2 KiB, and no header.
_KEPT_UNPACKED = 4096  # A poll's changes are unpacked once for all who read them.


class Kind(Generic[S]):
    """The entries of one RPC's response type."""

    def __init__(self, response_type: Any) -> None:
        self.response_type = response_type

    def entry(self, sample: S) -> bytes:
        return bytes(self.response_type(updated=[sample]).SerializeToString())

    def removal(self, resource_id: str) -> bytes:
        return bytes(self.response_type(removed_ids=[resource_id]).SerializeToString())

    def sample(self, entry: bytes) -> S:
        sample: S = self.response_type.FromString(entry).updated[0]
        return sample

    def id_of(self, entry: bytes) -> str:
        response = self.response_type.FromString(entry)
        return str(response.updated[0].id if response.updated else response.removed_ids[0])


class Entries(MutableMapping[str, bytes]):
    """Entries by key, held deflated: a task's sample names its node four times, and shrinks by half."""

    def __init__(self, packed: dict[str, bytes] | None = None) -> None:
        self.packed = packed or {}

    @staticmethod
    def of(entries: Mapping[str, bytes]) -> "Entries":
        if isinstance(entries, Entries):
            return entries
        (result := Entries()).update(entries)
        return result

    def __getitem__(self, key: str) -> bytes:
        return _unpack(self.packed[key])

    def __setitem__(self, key: str, entry: bytes) -> None:
        is_small = len(entry) < _WORTH_PACKING
        self.packed[key] = entry if is_small else _DEFLATED + zlib.compress(entry, 1, _WINDOW)

    def __delitem__(self, key: str) -> None:
        del self.packed[key]

    def __contains__(self, key: object) -> bool:
        return key in self.packed

    def __iter__(self) -> Iterator[str]:
        return iter(self.packed)

    def __len__(self) -> int:
        return len(self.packed)


class Excerpt(Collection[bytes]):
    """Values of `Entries.packed`, each unpacked only when it is reached."""

    def __init__(self, packed: list[bytes]) -> None:
        self._packed = packed

    def __contains__(self, entry: object) -> bool:
        return any(each == entry for each in self)

    def __iter__(self) -> Iterator[bytes]:
        return map(_unpack, self._packed)

    def __len__(self) -> int:
        return len(self._packed)


@lru_cache(_KEPT_UNPACKED)
def _unpack(packed: bytes) -> bytes:
    return zlib.decompress(packed[1:], _WINDOW) if packed.startswith(_DEFLATED) else packed


def frames(entries: Iterable[bytes], may_write: Callable[[int], bool]) -> Iterator[tuple[bytes, bool]]:
    """Joins entries into messages, each with whether it is the last. There is always a small last.

    They are all small while the reader may not be written that many bytes.
    """
    frame: list[bytes] = []
    size = limit = 0
    for entry in entries:
        if frame and size + len(entry) > limit:
            joined, frame, size = b"".join(frame), [], 0
            yield joined, False
        if not frame:
            limit = FRAME_BYTES if may_write(FRAME_BYTES) else _SMALL_FRAME_BYTES
        frame.append(entry)
        size += len(entry)
    if size > _SMALL_FRAME_BYTES:
        joined, frame = b"".join(frame), []
        yield joined, False
    yield b"".join(frame), True
