"""The tasks of a file, kept in little memory between being checked and being sent."""

import zlib
from collections.abc import Iterator

from batchgate.v1.task_pb2 import CloudTask
from batchgate.v1.workflow_service_pb2 import SubmitTasksRequest

_PACK_BYTES = 2**18


class PackedTasks:
    """Serialized and compressed. They never go to disk, since a task may hold secrets."""

    def __init__(self) -> None:
        self._count = 0
        self._packs: list[bytes] = []
        self._loose = bytearray()  # Messages that are joined read as one, with all their tasks.

    def add(self, task: CloudTask) -> None:
        self._count += 1
        self._loose += SubmitTasksRequest(tasks=[task]).SerializeToString()
        if len(self._loose) >= _PACK_BYTES:
            self._packs.append(zlib.compress(self._loose, level=1))
            self._loose.clear()

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[CloudTask]:
        for pack in self._packs:
            yield from SubmitTasksRequest.FromString(zlib.decompress(pack)).tasks
        yield from SubmitTasksRequest.FromString(bytes(self._loose)).tasks
