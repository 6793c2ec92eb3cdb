"""Samples as bytes.

An entry is a serialized watch response that holds one sample or one removed id. Protobuf messages merge
when they are joined, so any run of entries is a valid response, and no subscriber serializes anything.
"""

from collections.abc import Iterable, Iterator
from typing import Any

FRAME_BYTES = 256 * 2**10


class Kind:
    """The entries of one RPC's response type."""

    def __init__(self, response_type: Any) -> None:
        self.response_type = response_type

    def entry(self, sample: Any) -> bytes:
        return bytes(self.response_type(updated=[sample]).SerializeToString())

    def removal(self, resource_id: str) -> bytes:
        return bytes(self.response_type(removed_ids=[resource_id]).SerializeToString())

    def sample(self, entry: bytes) -> Any:
        return self.response_type.FromString(entry).updated[0]

    def id_of(self, entry: bytes) -> str:
        response = self.response_type.FromString(entry)
        return str(response.updated[0].id if response.updated else response.removed_ids[0])


def frames(entries: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Joins entries into messages, each with whether it is the last. There is always a last."""
    frame: list[bytes] = []
    size = 0
    for entry in entries:
        if frame and size + len(entry) > FRAME_BYTES:
            yield b"".join(frame), False
            frame, size = [], 0
        frame.append(entry)
        size += len(entry)
    yield b"".join(frame), True
