"""The ways in which people name their tasks."""

import uuid
from collections.abc import Callable
from hashlib import blake2b

_SHAPES = "prep_{}", "Render-{:06}", "render_{:05}-B", "{:x}-merge", "Z-{}_{}"

FAMILIES: dict[str, Callable[[int], str]] = {
    "padded numbers": "frame-{:07}".format,
    "plain numbers": str,
    "GUIDs": lambda number: str(uuid.UUID(bytes=blake2b(b"%d" % number, digest_size=16).digest())),
    "mixed families": lambda number: _SHAPES[number % 5].format(number // 5, number % 7),
}


def ids_of(family: str, count: int) -> list[str]:
    return list(map(FAMILIES[family], range(count)))
