"""What every RPC shares: parsing, the account, the deadline, errors, the log line and the metrics."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import grpc
import structlog
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from grpc import StatusCode

from batchgate_server.batch.account import Account
from batchgate_server.batch.errors import BatchError
from batchgate_server.batch.http import Reply, Request
from batchgate_server.clock import Clock
from batchgate_server.metrics import Metrics
from batchgate_server.rpc.errors import CallError, translate
from batchgate_server.settings import Settings
from batchgate_server.watch.errors import LimitError

log = structlog.get_logger()

DEFAULT_DEADLINE = 120.0
_DEADLINE_MARGIN = 0.05  # Time for our own error to reach the caller, which says more than a timeout.

Context = grpc.aio.ServicerContext[bytes, bytes]


@dataclass(frozen=True)
class Accounts:
    by_alias: Mapping[str, Account]
    default: str  # There may be no such account.

    def find(self, alias: str) -> Account:
        if account := self.by_alias.get(alias or self.default):
            return account
        if not alias:
            raise CallError(
                StatusCode.INVALID_ARGUMENT, "NO_DEFAULT_ACCOUNT", "account is required: there is no default."
            )
        raise CallError(StatusCode.NOT_FOUND, "UNKNOWN_ACCOUNT", f"No account has the alias {alias[:100]!r}.")


class Call:
    """One call in progress, as its handler sees it."""

    __slots__ = ("_accounts", "_clock", "alias", "batch_request_id", "context")

    def __init__(self, context: Context, accounts: Accounts, clock: Clock) -> None:
        self.context = context
        self._accounts = accounts
        self._clock = clock
        self.alias: str | None = None
        self.batch_request_id: str | None = None

    def account(self, alias: str) -> Account:
        account = self._accounts.find(alias)
        self.alias = account.alias
        return account

    def deadline(self) -> float:
        """By when the next request to Batch must be over."""
        remaining = self.context.time_remaining()
        left = DEFAULT_DEADLINE if remaining is None else max(remaining - _DEADLINE_MARGIN, remaining * 0.9)
        return self._clock.monotonic() + left

    async def send(self, account: Account, request: Request) -> Reply:
        reply = await account.send(request, self.deadline())
        self.batch_request_id = reply.request_id
        return reply


Unary = Callable[[Any, Call], Awaitable[bytes]]
Streaming = Callable[[Any, Call], AsyncGenerator[bytes, None]]


@dataclass(frozen=True)
class Handler:
    """Serves one RPC. It takes the parsed request and gives serialized responses, which streams can share."""

    serve: Unary | Streaming
    is_write: bool = False


class Dispatcher:
    def __init__(self, accounts: Accounts, clock: Clock, metrics: Metrics, settings: Settings) -> None:
        self._accounts = accounts
        self._clock = clock
        self._metrics = metrics
        self._settings = settings
        self._streams = 0

    def wrap(self, rpc: MethodDescriptor, handler: Handler) -> "grpc.RpcMethodHandler[bytes, bytes]":
        parse = _parser(rpc)
        serve: Any = handler.serve

        async def unary(data: bytes, call: Call) -> bytes:
            response: bytes = await serve(parse(data), call)
            return response

        async def streaming(data: Any, call: Call) -> None:
            if self._streams >= self._settings.max_streams:
                raise LimitError("max_streams", self._settings.max_streams)
            request = (parse(each) async for each in data) if rpc.client_streaming else parse(data)
            self._streams += 1
            try:
                with self._metrics.streams.labels(rpc.name).track_inprogress():
                    async with aclosing(serve(request, call)) as responses:
                        async for response in responses:
                            await call.context.write(response)
            finally:
                self._streams -= 1

        if rpc.client_streaming:
            return grpc.stream_stream_rpc_method_handler(self._supervise(rpc, handler, streaming))
        if rpc.server_streaming:
            return grpc.unary_stream_rpc_method_handler(self._supervise(rpc, handler, streaming))
        return grpc.unary_unary_rpc_method_handler(self._supervise(rpc, handler, unary))

    def _supervise(
        self, rpc: MethodDescriptor, handler: Handler, run: Callable[[bytes, Call], Awaitable[bytes | None]]
    ) -> Any:
        seconds = None if rpc.server_streaming else self._metrics.call_seconds.labels(rpc.name)

        async def supervised(data: bytes, context: Context) -> bytes | None:
            call = Call(context, self._accounts, self._clock)
            started, code, reason = time.perf_counter(), StatusCode.OK, None
            try:
                return await run(data, call)
            except asyncio.CancelledError:
                code = _why_cancelled(context)
                raise
            except Exception as error:
                if context.done():  # The caller left while a write was pending.
                    code = _why_cancelled(context)
                    return None
                failure = _failure(error, call, is_write=handler.is_write)
                code, reason = failure.code, failure.reason
            finally:
                duration = time.perf_counter() - started
                self._metrics.calls.labels(rpc.name, code.name).inc()
                if seconds:
                    seconds.observe(duration)
                _log(rpc.name, call, code, reason, duration)
            status = failure.to_status()
            trailers = (("grpc-status-details-bin", status.SerializeToString()),)
            return await context.abort(code, status.message, trailers)

        return supervised


def _parser(rpc: MethodDescriptor) -> Callable[[bytes], Any]:
    request_type = GetMessageClass(rpc.input_type)

    def parse(data: bytes) -> Any:
        try:
            return request_type.FromString(data)
        except DecodeError:
            message = f"The request is not a valid {rpc.input_type.name}."
            raise CallError(StatusCode.INVALID_ARGUMENT, "UNREADABLE_REQUEST", message) from None

    return parse


def _why_cancelled(context: Context) -> StatusCode:
    remaining = context.time_remaining()
    expired = remaining is not None and remaining < _DEADLINE_MARGIN
    return StatusCode.DEADLINE_EXCEEDED if expired else StatusCode.CANCELLED


def _failure(error: Exception, call: Call, *, is_write: bool) -> CallError:
    if isinstance(error, BatchError) and error.request_id:
        call.batch_request_id = error.request_id
    if failure := translate(error, is_write=is_write):
        if call.batch_request_id:
            failure.metadata.setdefault("request_id", call.batch_request_id)
        return failure
    log.error("a call hit a bug", exc_info=error)
    return CallError(StatusCode.INTERNAL, "BUG", "The gateway failed; its log has the cause.")


def _log(method: str, call: Call, code: StatusCode, reason: str | None, duration: float) -> None:
    extra = {"reason": reason} if reason else {}
    for name, value in call.context.invocation_metadata() or ():
        if name == "x-request-id":
            extra["request_id"] = str(value)[:128]
    log.info(
        "call",
        method=method,
        account=call.alias,
        status=code.name,
        duration_ms=round(duration * 1000, 1),
        batch_request_id=call.batch_request_id,
        **extra,
    )
