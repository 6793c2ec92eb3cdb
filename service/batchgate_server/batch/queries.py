"""Simpler queries, for when Batch refuses one of the gateway's own. Each gives the same items, or more."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

import structlog

from batchgate_server.batch.errors import RefusedError
from batchgate_server.batch.http import Reply, Request
from batchgate_server.clock import Clock

log = structlog.get_logger()

_REMEMBERED_SECONDS = 600
_LEFT_OUT = (("$filter",), ("$select",), ("$filter", "$select"), ("$filter", "$select", "$expand"))


class Queries:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._refused: dict[str, tuple[set[str], float]] = {}  # By operation: parameters, and until when.

    def left_out(self, operation: str) -> set[str]:
        names, until = self._refused.get(operation, (set(), 0))
        return names if self._clock.monotonic() < until else set()

    async def send(
        self, request: Request, send: Callable[[Request], Awaitable[Reply]]
    ) -> tuple[Request, Reply]:
        """The form of the request that Batch answered, and its reply. If it takes none, its first refusal."""
        known = self.left_out(request.operation)
        request = _without(request, known)
        try:
            return request, await send(request)
        except RefusedError as error:
            if error.status != 400:
                raise
            choices = dict.fromkeys(frozenset(request.query).intersection(each) for each in _LEFT_OUT)
            for names in filter(None, choices):
                try:
                    reply = await send(simpler := _without(request, set(names)))
                except RefusedError as other:
                    if other.status != 400:
                        raise
                else:
                    self._remember(request.operation, known | names, error)
                    return simpler, reply
            raise

    def _remember(self, operation: str, names: set[str], error: RefusedError) -> None:
        if names != self.left_out(operation):
            log.warning(
                "Batch refused a query, so a simpler one is used",
                operation=operation,
                without=" ".join(sorted(names)),
                reason=error.reason,
                request_id=error.request_id,
            )
        self._refused[operation] = names, self._clock.monotonic() + _REMEMBERED_SECONDS


def _without(request: Request, names: set[str]) -> Request:
    if not names:
        return request
    return replace(request, query={name: value for name, value in request.query.items() if name not in names})
