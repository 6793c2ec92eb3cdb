"""Simpler queries, for when Batch refuses one of the gateway's own. Each gives the same items, or more."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

import structlog

from batchgate_server.batch.errors import RefusedError
from batchgate_server.batch.http import Reply, Request
from batchgate_server.clock import Clock

log = structlog.get_logger()

_REMEMBERED_SECONDS = 600
_HARMLESS = (("$filter",), ("$select",), ("$filter", "$select"))
_LAST_RESORT = ("$filter", "$select", "$expand")  # It loses the statistics.


class _Refusal(NamedTuple):
    operation: str
    names: set[str]  # Of the parameters to leave out.
    until: float


class Queries:
    """A refusal is remembered for its path alone: it may be about that one job or task."""

    def __init__(self, clock: Clock, *, needs_stats: bool) -> None:
        self._clock = clock
        self._choices = _HARMLESS if needs_stats else (*_HARMLESS, _LAST_RESORT)
        self._refused: dict[str, _Refusal] = {}  # By path, oldest first.
        self._logged: dict[str, _Refusal] = {}  # By operation.

    def left_out(self, operation: str) -> set[str]:
        """Of the operation's requests, for any path."""
        self._forget_old()
        return {name for each in self._refused.values() if each.operation == operation for name in each.names}

    async def send(
        self, request: Request, send: Callable[[Request], Awaitable[Reply]]
    ) -> tuple[Request, Reply]:
        """The form of the request that Batch answered, and its reply. If it takes none, its first refusal."""
        self._forget_old()
        known = self._refused[request.path].names if request.path in self._refused else set()
        request = _without(request, known)
        try:
            return request, await send(request)
        except RefusedError as error:
            if error.status != 400:
                raise
            choices = dict.fromkeys(frozenset(request.query).intersection(each) for each in self._choices)
            for names in filter(None, choices):
                try:
                    reply = await send(simpler := _without(request, set(names)))
                except RefusedError as other:
                    if other.status != 400:
                        raise
                else:
                    self._remember(request, known | names, error)
                    return simpler, reply
            raise

    def _remember(self, request: Request, names: set[str], error: RefusedError) -> None:
        now = self._clock.monotonic()
        self._refused.pop(request.path, None)
        self._refused[request.path] = refusal = _Refusal(request.operation, names, now + _REMEMBERED_SECONDS)
        logged = self._logged.get(request.operation)
        if not (logged and logged.names == names and now < logged.until):
            self._logged[request.operation] = refusal
            log.warning(
                "Batch refused a query, so a simpler one is used",
                operation=request.operation,
                without=" ".join(sorted(names)),
                reason=error.reason,
                request_id=error.request_id,
            )

    def _forget_old(self) -> None:
        while (
            self._refused
            and self._refused[oldest := next(iter(self._refused))].until <= self._clock.monotonic()
        ):
            del self._refused[oldest]


def _without(request: Request, names: set[str]) -> Request:
    if not names:
        return request
    return replace(request, query={name: value for name, value in request.query.items() if name not in names})
