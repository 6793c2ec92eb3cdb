"""The handlers of StatisticsService."""

from collections.abc import AsyncGenerator, Callable
from typing import Any

from batchgate_server.batch.account import Account
from batchgate_server.batch.ids import path_segment
from batchgate_server.codec import InvalidFieldError
from batchgate_server.rpc.calls import Call, Handler
from batchgate_server.watch.subscription import Subscription
from batchgate_server.watch.watches import Joined, Watches


def statistics_handlers(watches: Watches) -> dict[str, Handler]:
    return {
        "WatchPoolStatistics": _watch("pool_ids", lambda account, _, wish: watches.pools(account, wish)),
        "WatchTaskStatistics": _watch(
            "task_ids", lambda account, request, wish: watches.tasks(account, request.job_id, wish)
        ),
    }


def poll_wish(request: Any) -> float | None:
    if not request.HasField("poll_interval"):
        return None
    seconds: float = request.poll_interval.seconds + request.poll_interval.nanos / 1e9
    if seconds < 0:
        raise InvalidFieldError("poll_interval", "must not be negative")
    return seconds


def _watch(ids_field: str | None, join: Callable[[Account, Any, float | None], Joined]) -> Handler:
    async def serve(request: Any, call: Call) -> AsyncGenerator[bytes, None]:
        account = call.account(request.account)
        ids = getattr(request, ids_field) if ids_field else ()
        for index, each in enumerate(ids):
            path_segment(f"{ids_field}[{index}]", each)
        with join(account, request, poll_wish(request)) as poller:
            async for message in Subscription(poller, ids, request.resume_token).messages():
                yield message

    return Handler(serve)
