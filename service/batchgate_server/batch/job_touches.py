"""When callers last wrote to each job or named it, for those who would otherwise leave it unread."""

from dataclasses import dataclass
from math import inf
from urllib.parse import unquote
from weakref import WeakValueDictionary

from batchgate_server.batch.http import Request
from batchgate_server.clock import Clock

_JOBS = "/jobs/"


@dataclass(slots=True, weakref_slot=True)
class Touches:
    """Of one job, by the monotonic clock."""

    written_at: float = -inf
    named_at: float = -inf  # A write names it too.


class JobTouches:
    """Of one account. Only the jobs that someone follows are noted, so callers' ids cannot fill memory."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._followed: WeakValueDictionary[str, Touches] = WeakValueDictionary()

    def follow(self, key: str) -> Touches:
        """It is kept up to date for as long as it is held."""
        return self._followed.setdefault(key, Touches())

    def note(self, job_id: str, *, is_write: bool = False) -> None:
        if touches := self._followed.get(job_id.lower()):
            touches.named_at = self._clock.monotonic()
            if is_write:
                touches.written_at = touches.named_at

    def note_request(self, request: Request) -> None:
        """Once it is over, however it ended: a write whose reply was lost may have been applied."""
        if self._followed and request.path.startswith(_JOBS):
            self.note(unquote(request.path.split("/", 3)[2]), is_write=not request.is_read)
