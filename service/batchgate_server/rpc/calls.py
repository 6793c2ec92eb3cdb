"""A call as its handler sees it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import grpc
from grpc import StatusCode

from batchgate.v1.options_pb2 import ROLE_CONTRIBUTOR, ROLE_READER, Role
from batchgate_server.batch.account import Account
from batchgate_server.batch.http import Reply, Request
from batchgate_server.rpc.callers import Caller
from batchgate_server.rpc.errors import CallError

Context = grpc.aio.ServicerContext[bytes, bytes]


@dataclass(frozen=True)
class Accounts:
    by_alias: Mapping[str, Account]
    default: str  # There may be no such account.

    def find(self, alias: str) -> Account:
        if account := self.by_alias.get(alias):
            return account
        if alias == self.default:
            raise CallError(
                StatusCode.INVALID_ARGUMENT, "NO_DEFAULT_ACCOUNT", "account is required: there is no default."
            )
        raise CallError(StatusCode.NOT_FOUND, "UNKNOWN_ACCOUNT", f"No account has the alias {alias[:100]!r}.")


@dataclass(slots=True, eq=False)
class Call:
    context: Context
    accounts: Accounts
    role: Role.ValueType  # What the RPC needs.
    deadline: float  # By when a unary call must be over, and a stream's first request.
    peer: str | None  # Kept for an audit line: it cannot be asked of a call that has ended.
    caller: Caller | None = None
    request: Any = None  # The first message.
    alias: str | None = None
    sees_secrets: bool = False
    batch_request_id: str | None = None
    scope: asyncio.Timeout | None = None  # Expiring it interrupts a stream.
    interruption: Exception | None = None
    is_writing: bool = False

    def account(self, alias: str) -> Account:
        """The only way to an account, so that no handler can reach one unchecked."""
        assert self.caller
        alias = alias or self.accounts.default
        if alias in self.accounts.by_alias:
            self.alias = alias
        role = self.caller.require(self.role, alias)  # First, so that a stranger learns no alias.
        self.sees_secrets = role == ROLE_CONTRIBUTOR
        return self.accounts.find(alias)

    def visible_accounts(self) -> list[Account]:
        assert self.caller
        return [
            each
            for alias, each in self.accounts.by_alias.items()
            if self.caller.role_on(alias) >= ROLE_READER
        ]

    async def send(self, account: Account, request: Request) -> Reply:
        reply = await account.send(request, self.deadline)
        self.batch_request_id = reply.request_id
        return reply

    async def write(self, response: bytes) -> None:
        """It is never interrupted: after a cancelled write, gRPC may be unable to send a status."""
        if not self.interruption:
            self.is_writing = True
            await self.context.write(response)
            self.is_writing = False
        if self.interruption:
            raise self.interruption

    def interrupt(self, error: Exception) -> None:
        """Ends an open stream with the error: at once, or after the message that is on its way."""
        if self.scope and not self.interruption:
            self.interruption = error
            if not self.is_writing:
                self.scope.reschedule(0)


Unary = Callable[[Any, Call], Awaitable[bytes]]
Streaming = Callable[[Any, Call], Awaitable[None]]


@dataclass(frozen=True)
class Handler:
    """Serves one RPC. From the parsed request it returns a response, or writes a stream, as bytes."""

    serve: Unary | Streaming
    is_write: bool = False
