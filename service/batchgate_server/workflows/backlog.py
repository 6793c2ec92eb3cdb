"""A submit's tasks from when they are read until they have results, and their cutting into chunks."""

import asyncio
from collections import deque
from collections.abc import Callable

from batchgate_server.fairness import Hold
from batchgate_server.workflows.storing import CHUNK_BYTES, CHUNK_TASKS, Item

_COPIES = 2  # Of a task's JSON: alone, and in its chunk's request.
_TASK_BYTES = 1000  # Beside its JSON: its id, its error and its result.
_LEAST_HELD = _COPIES * CHUNK_BYTES
_MOST_HELD = 96 * 2**20


class Backlog:
    """A chunk is whatever waits when a lane comes free."""

    def __init__(self, memory: Hold, on_news: Callable[[], object]) -> None:
        self._memory = memory  # Counts the tasks until they are settled.
        self._on_news = on_news
        self._held = 0
        self._items: deque[Item] = deque()  # Not yet sent.
        self._bytes = 0  # Of their JSON.
        # A repeated id waits its turn: Batch answers by id, and the first in the input must win.
        self._under_way: set[str] = set()
        self._closed = False
        self._has_room = asyncio.Event()

    @property
    def is_spent(self) -> bool:
        return self._closed and not self._items

    def put(self, item: Item) -> bool:
        """Returns whether there is room for another."""
        self._items.append(item)
        self._bytes += len(item.json)
        self._count(1, len(item.json))
        self._on_news()
        return not self._is_full()

    async def until_room(self) -> None:
        while self._is_full():
            self._has_room.clear()
            await self._has_room.wait()

    def close(self) -> None:
        self._closed = True
        self._on_news()

    def has_chunk(self, *, may_be_short: bool) -> bool:
        if not self._items or self._items[0].key in self._under_way:
            return False
        return may_be_short or self._closed or len(self._items) >= CHUNK_TASKS or self._bytes > CHUNK_BYTES

    def take(self) -> list[Item]:
        chunk: list[Item] = []
        size = 0
        while self._items and len(chunk) < CHUNK_TASKS:
            item = self._items[0]
            if item.key in self._under_way or (chunk and size + len(item.json) > CHUNK_BYTES):
                break
            self._under_way.add(item.key)
            chunk.append(self._items.popleft())
            size += len(item.json)
        self._bytes -= size
        self._has_room.set()
        return chunk

    def settle(self, chunk: list[Item]) -> None:
        self._under_way.difference_update(item.key for item in chunk)
        self._count(-len(chunk), -sum(len(item.json) for item in chunk))
        self._has_room.set()

    def _is_full(self) -> bool:
        """Where memory is short, it holds about one chunk, sent or not."""
        if len(self._items) >= 4 * CHUNK_TASKS or self._bytes >= 4 * CHUNK_BYTES or self._held >= _MOST_HELD:
            return True
        return self._held >= _LEAST_HELD and not self._memory.has_plenty(0)

    def _count(self, tasks: int, json_bytes: int) -> None:
        self._held += _TASK_BYTES * tasks + _COPIES * json_bytes
        self._memory.set(self._held)
