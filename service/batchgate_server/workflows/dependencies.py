"""Why the queued tasks of a job are not starting, as far as the tasks themselves explain it."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from google.protobuf.field_mask_pb2 import FieldMask
from whenever import Instant

from batchgate.v1 import task_pb2
from batchgate.v1.sample_pb2 import TaskSample
from batchgate.v1.task_pb2 import CloudTask, ExitConditions, TaskDependencies
from batchgate.v1.task_service_pb2 import GetTaskRequest, ListTasksRequest
from batchgate_server.watch.reader import Reader, side_by_side
from batchgate_server.workflows.tally import Stage, Tally

_NEEDS = FieldMask(paths=["depends_on", "required_slots"])
_EXIT_CONDITIONS = FieldMask(paths=["exit_conditions"])


@dataclass
class Diagnosis:
    """About the awaited tasks that are queued."""

    blocked: set[str] = field(default_factory=set)  # They wait, directly or not, on a failed task.
    failed_ids: list[str] = field(default_factory=list)  # Those failed tasks.
    missing_ids: list[str] = field(default_factory=list)  # What they wait on that the job does not have.
    slots: dict[str, int] = field(default_factory=dict)  # By id, where more than one is needed.


class Queue:
    """Remembers what queued tasks need, which never changes, so that each is read about once."""

    def __init__(self, reader: Reader, job_id: str, tally: Tally) -> None:
        self._reader = reader
        self._job_id = job_id
        self._tally = tally
        self._needs: dict[str, CloudTask] = {}  # Only of tasks with dependencies or several slots.
        self._releases: dict[tuple[str, int], bool] = {}  # By failed task and the time of its failure.
        self._last = -1, Diagnosis()

    async def diagnose(self) -> Diagnosis:
        tally = self._tally
        if self._last[0] != tally.revision:
            await self._read_needs()
            self._last = tally.revision, await self._diagnose()
        return self._last[1]

    async def _read_needs(self) -> None:
        if self._tally.queued_since is None:
            return
        since = Instant.from_timestamp(self._tally.queued_since).format_iso()
        queued = f"state eq 'active' and creationTime ge DateTime'{since}'"
        async for task in self._reader.each(
            ListTasksRequest(job_id=self._job_id, filter=queued, read_mask=_NEEDS), CloudTask
        ):
            self._needs.pop(task.id.lower(), None)
            if task.HasField("depends_on") or task.required_slots > 1:
                self._needs[task.id.lower()] = task
        self._tally.queued_since = None

    async def _diagnose(self) -> Diagnosis:
        tally, found = self._tally, Diagnosis()
        graph = _Graph(tally.stages)
        waiters: defaultdict[str, list[str]] = defaultdict(list)
        missing: dict[str, None] = {}
        # From the awaited tasks, up through all that they wait on.
        pending = [key for key in self._needs if tally.awaits(key)]
        reached = set(pending)
        while pending:
            task = self._needs.get(key := pending.pop())
            if not task or tally.stages.get(key) is not Stage.ACTIVE:
                continue
            if task.required_slots > 1:
                found.slots[task.id] = task.required_slots
            missing |= dict.fromkeys(graph.missing(task.depends_on))
            for parent in graph.unmet(task.depends_on):
                waiters[parent].append(key)
                if parent not in reached:
                    reached.add(parent)
                    pending.append(parent)

        failed = [tally.failures[key] for key in waiters if key in tally.failures]
        releases = await side_by_side(self._releases_dependants, failed)
        found.failed_ids = sorted(
            sample.id for sample, free in zip(failed, releases, strict=True) if not free
        )
        found.missing_ids = list(missing)
        # And down again from the failures.
        pending = [each.lower() for each in found.failed_ids]
        while pending:
            newly = [key for key in waiters[pending.pop()] if key not in found.blocked]
            found.blocked.update(newly)
            pending += newly
        return found

    async def _releases_dependants(self, failed: TaskSample) -> bool:
        key = failed.id, failed.state_transition_time.ToNanoseconds()
        if key not in self._releases:
            request = GetTaskRequest(job_id=self._job_id, task_id=failed.id, read_mask=_EXIT_CONDITIONS)
            task = await self._reader.find(request, CloudTask, "TaskNotFound")
            # One that was just deleted blocks nothing for good: it can be added again.
            self._releases[key] = not task or _releases(task.exit_conditions, failed.execution_info)
        return self._releases[key]


def _releases(conditions: ExitConditions, run: task_pb2.TaskExecutionInformation) -> bool:
    """The first rule that fits decides."""
    rules = []
    if run.HasField("exit_code"):
        rules += [rule.exit_options for rule in conditions.exit_codes if rule.code == run.exit_code]
        rules += [
            rule.exit_options
            for rule in conditions.exit_code_ranges
            if rule.start <= run.exit_code <= rule.end
        ]
    if run.failure_info.code.startswith("FileUpload") and conditions.HasField("file_upload_error"):
        rules.append(conditions.file_upload_error)
    elif not run.HasField("exit_code") and conditions.HasField("pre_processing_error"):
        rules.append(conditions.pre_processing_error)
    return (rules or [conditions.default])[0].dependency_action == task_pb2.DEPENDENCY_ACTION_SATISFY


class _Graph:
    """Resolves dependencies to tasks. A range costs its unfinished members, not its width."""

    def __init__(self, stages: Mapping[str, Stage]) -> None:
        self._stages = stages
        numbered = sorted((int(key), key) for key in stages if key.isdecimal())  # "007" is in 5 to 9.
        self._numbers = sorted({number for number, _ in numbered})
        self._unmet = [pair for pair in numbered if stages[pair[1]] is not Stage.SUCCEEDED]

    def unmet(self, needs: TaskDependencies) -> Iterator[str]:
        for key in map(str.lower, needs.task_ids):
            if self._stages.get(key, Stage.SUCCEEDED) is not Stage.SUCCEEDED:
                yield key
        for span in needs.task_id_ranges:
            first, end = (bisect_left(self._unmet, (number, "")) for number in (span.start, span.end + 1))
            yield from (key for _, key in self._unmet[first:end])

    def missing(self, needs: TaskDependencies) -> Iterator[str]:
        """Of a range, only the first number that is missing."""
        yield from (each for each in needs.task_ids if each.lower() not in self._stages)
        for span in needs.task_id_ranges:
            first, end = bisect_left(self._numbers, span.start), bisect_right(self._numbers, span.end)
            if end - first <= span.end - span.start:
                present = self._numbers[first:end]
                yield str(
                    next(
                        (n for n, has in enumerate(present, span.start) if n != has),
                        span.start + len(present),
                    )
                )
