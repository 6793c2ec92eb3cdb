"""A call as its handler sees it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import grpc
from google.rpc.status_pb2 import Status
from grpc import StatusCode

from batchgate.v1.options_pb2 import ROLE_CONTRIBUTOR, ROLE_READER, Role
from batchgate_server.batch.account import Account
from batchgate_server.batch.http import Reply, Request
from batchgate_server.fairness import Party
from batchgate_server.rpc.callers import Caller
from batchgate_server.rpc.errors import CallError
from batchgate_server.rpc.memory import CallMemory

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
    started: float  # By `time.perf_counter`.
    deadline: float  # By when a unary call must be over, and a stream's first request.
    peer: str  # Kept for an audit line: it cannot be asked of a call that has ended.
    party: Party  # Who it is counted against.
    memory: CallMemory
    caller: Caller | None = None
    request: Any = None  # The first message; of a write that was turned away, its outline.
    request_size: int = 0
    alias: str | None = None
    sees_secrets: bool = False
    batch_request_id: str | None = None
    scope: asyncio.Timeout | None = None  # Expiring it interrupts a stream.
    interruption: Exception | None = None
    first_write: asyncio.Future[None] | None = None
    code: StatusCode = StatusCode.OK
    reason: str | None = None
    setting: str | None = None  # The limit that had no room for it.
    failure: Status | None = None  # What the caller is told, unless they have left.
    _account: Account | None = None

    def authorize(self, alias: str) -> None:
        """Opens the account to this call, if the caller has the role that the RPC needs."""
        assert self.caller
        alias = alias or self.accounts.default
        if alias in self.accounts.by_alias:
            self.alias = alias
        # The role is checked first, so that a stranger learns no alias.
        self.sees_secrets = self.caller.require(self.role, alias) == ROLE_CONTRIBUTOR
        self._account = self.accounts.find(alias)

    def account(self, alias: str) -> Account:
        """Only the account that was authorized, so that no handler can reach another unchecked."""
        assert self._account
        assert self.alias == (alias or self.accounts.default)
        return self._account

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
        if self.interruption:
            raise self.interruption
        with self.memory.writing(response):
            if self.first_write:
                await self.context.write(response)
            else:  # It carries the headers. Were it cancelled, gRPC would send those again with the status.
                self.first_write = asyncio.ensure_future(self.context.write(response))
                self.first_write.add_done_callback(_note_outcome)
                await asyncio.shield(self.first_write)

    def interrupt(self, error: Exception) -> None:
        """Ends an open stream's handler at once. The error follows any message that is on its way."""
        if self.scope and not self.interruption:
            self.interruption = error
            self.scope.reschedule(0)


def _note_outcome(write: asyncio.Future[None]) -> None:
    """A write fails when its caller has left, by when the handler may be gone. asyncio would log that."""
    if not write.cancelled():
        write.exception()


Unary = Callable[[Any, Call], Awaitable[bytes]]
Streaming = Callable[[Any, Call], Awaitable[None]]


@dataclass(frozen=True)
class Handler:
    """Serves one RPC. From the parsed request it returns a response, or writes a stream, as bytes."""

    serve: Unary | Streaming
    is_write: bool = False
    spans_accounts: bool = False  # With no account named, it covers all that the caller may see.
