"""Shared Key authentication: an HMAC of the request under the account's key."""

import hmac
from base64 import b64encode
from collections.abc import Callable, Mapping
from typing import Protocol

# Their order is part of the signature.
_SIGNED_HEADERS = (
    "content-encoding",
    "content-language",
    "content-length",
    "content-md5",
    "content-type",
    "date",
    "if-modified-since",
    "if-match",
    "if-none-match",
    "if-unmodified-since",
    "range",
)


class Credential(Protocol):
    async def authorize(
        self, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> str:
        """The Authorization header for a request with an encoded path and lower-case header names."""

    async def close(self) -> None: ...


class SharedKey:
    def __init__(self, account: str, key: Callable[[], bytes]) -> None:
        self._account = account
        self._key = key

    async def authorize(
        self, method: str, path: str, query: Mapping[str, str], headers: Mapping[str, str]
    ) -> str:
        lines = [
            method,
            *[headers.get(name, "") for name in _SIGNED_HEADERS],
            *[f"{name}:{headers[name]}" for name in sorted(headers) if name.startswith("ocp-")],
            f"/{self._account}{path}",
            *[f"{name}:{query[name]}" for name in sorted(query)],
        ]
        signature = hmac.digest(self._key(), "\n".join(lines).encode(), "sha256")
        return f"SharedKey {self._account}:{b64encode(signature).decode()}"

    async def close(self) -> None:
        pass
