"""A list's pages as one run of items."""

import asyncio
import copy
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from typing import Any, Protocol, TypeVar

from grpc import aio

from batchgate.v1.task_pb2 import CloudTask
from batchgate.v1.workflow_service_pb2 import ScanTasksRequest

_ITEMS_PER_TURN = 50  # The next page's call gets under way only while the event loop has a turn.


class _Page(Protocol):
    @property
    def next_page_token(self) -> str: ...


Page = TypeVar("Page", bound=_Page)
Item = TypeVar("Item")


async def items(
    method: Callable[[Any], "aio.UnaryUnaryCall[Any, Page]"],
    request: Any,
    items_of: Callable[[Page], Sequence[Item]],
) -> AsyncIterator[Item]:
    """Fetches one page ahead. If that fails, the error comes after the items before it."""
    request = copy.deepcopy(request)
    call = method(request)
    try:
        while True:
            page = await call
            if page.next_page_token:
                request.page_token = page.next_page_token
                call = method(request)
            listed = items_of(page)
            for start in range(0, len(listed), _ITEMS_PER_TURN):
                await asyncio.sleep(0)
                for item in listed[start : start + _ITEMS_PER_TURN]:
                    yield item
            if not page.next_page_token:
                return
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and not task.cancelling():
            raise aio.UsageError("Channel is closed.") from None  # It cancelled the call that was ahead.
        raise
    finally:
        call.cancel()


async def scanned(method: Callable[[Any], Any], request: ScanTasksRequest) -> AsyncGenerator[CloudTask, None]:
    call = method(request)
    try:
        async for response in call:
            for task in response.tasks:
                yield task
    finally:
        call.cancel()
