"""The bodies of job schedule operations."""

from datetime import UTC, datetime

from msgspec import UNSET
from msgspec.structs import force_setattr

from ..errors import bad_property
from ..ticks import MINUTE, Duration
from .base import DisplayName, Id, Maybe, Spec
from .common import MetadataItem
from .job import JobTemplate


class Timetable(Spec, frozen=True):
    """Its times are held in UTC, which is also what a time without a zone means."""

    do_not_run_until: Maybe[datetime] = UNSET
    do_not_run_after: Maybe[datetime] = UNSET
    start_window: Maybe[Duration] = UNSET
    recurrence_interval: Maybe[Duration] = UNSET

    def __post_init__(self) -> None:
        for name, span in (
            ("startWindow", self.start_window),
            ("recurrenceInterval", self.recurrence_interval),
        ):
            if span and span.ticks < MINUTE:
                raise bad_property(name, "the least is one minute")
        for name in "do_not_run_until", "do_not_run_after":
            if time := getattr(self, name):
                try:
                    force_setattr(self, name, time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC))
                except OverflowError:
                    raise bad_property("schedule", f"{time} is out of range") from None


class ScheduleReplacement(Spec, frozen=True):
    job_specification: JobTemplate
    schedule: Maybe[Timetable] = UNSET
    metadata: Maybe[tuple[MetadataItem, ...]] = UNSET


class ScheduleUpdate(Spec, frozen=True):
    job_specification: Maybe[JobTemplate] = UNSET
    schedule: Maybe[Timetable] = UNSET
    metadata: Maybe[tuple[MetadataItem, ...]] = UNSET


class ScheduleSpec(Spec, frozen=True):
    id: Id
    job_specification: JobTemplate
    schedule: Maybe[Timetable]  # Required here, though a replacement may remove it.
    display_name: Maybe[DisplayName] = UNSET
    metadata: Maybe[tuple[MetadataItem, ...]] = UNSET
