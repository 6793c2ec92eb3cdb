"""The envelope of page and resume tokens: URL-safe text around a MessagePack array."""

import hashlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import TypeVar

import msgspec

T = TypeVar("T", bound=msgspec.Struct)


def pack(token: msgspec.Struct) -> str:
    return urlsafe_b64encode(msgspec.msgpack.encode(token)).decode().rstrip("=")


def unpack(text: str, kind: type[T]) -> T | None:
    try:
        return msgspec.msgpack.decode(urlsafe_b64decode(text + "=="), type=kind)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def digest(*parts: object) -> bytes:
    """Ties a token to its request, against mistakes. A forged token gains nothing, so there is no key."""
    return hashlib.blake2b(msgspec.json.encode(parts), digest_size=8).digest()
