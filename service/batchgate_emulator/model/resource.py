"""What pools, jobs and tasks have in common."""

from typing import Generic, TypeVar

from ..specs.base import Choice
from .timeline import Timeline

State = TypeVar("State", bound=Choice)


class Resource(Generic[State]):
    """`modified` and `revision` follow a client's edits, never the resource's own progress."""

    __slots__ = (
        "created",
        "id",
        "modified",
        "previous",
        "previous_since",
        "revision",
        "since",
        "state",
        "timeline",
    )

    def __init__(self, timeline: Timeline, id: str, state: State) -> None:
        self.timeline = timeline
        self.id = id
        self.created = self.since = timeline.now
        self.state = state
        self.previous: State | None = None
        self.previous_since: int | None = None
        self._touch()

    def _touch(self) -> None:
        self.modified = self.timeline.now
        self.revision = self.timeline.revision()

    def _enter(self, state: State) -> None:
        self.previous, self.previous_since = self.state, self.since
        self.state, self.since = state, self.timeline.now
