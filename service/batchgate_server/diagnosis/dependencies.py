"""Why the queued tasks of a job are not starting, as far as the tasks themselves explain it."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

from google.protobuf.field_mask_pb2 import FieldMask
from whenever import Instant

from batchgate.v1 import task_pb2
from batchgate.v1.task_pb2 import CloudTask, ExitConditions
from batchgate.v1.task_service_pb2 import GetTaskRequest, ListTasksRequest
from batchgate_server.background import SingleFlight, in_turns
from batchgate_server.batch.reader import MOST_TASKS, Reader, side_by_side
from batchgate_server.diagnosis.graph import Graph, Numbers
from batchgate_server.diagnosis.stages import Stage, TaskState, TaskStates, never_started

_NEEDS = FieldMask(paths=["creation_time", "depends_on", "required_slots"])
_EXIT_CONDITIONS = FieldMask(paths=["exit_conditions"])
_READ_SINGLY = 8  # So few are not worth listing the job's queue for.


@dataclass(frozen=True)
class Diagnosis:
    """About some queued tasks, and the queued tasks that they wait on."""

    blocked: int = 0  # So many wait, directly or not, on a failed task.
    all_blocked: bool = False  # Each of those that were asked about does.
    failed_ids: list[str] = field(default_factory=list)  # Those failed tasks.
    missing_ids: list[str] = field(default_factory=list)  # What they wait on that the job does not have.
    slots: dict[str, int] = field(default_factory=dict)  # By id, where more than one is needed.


class QueueReader:
    """Reads what one job's queued tasks need. That never changes, so each task is read about once."""

    def __init__(self, reader: Reader, job_id: str) -> None:
        self._reader = reader
        self._job_id = job_id
        self._lists = SingleFlight[Mapping[str, int]]()
        self._conditions = SingleFlight[CloudTask | None]()
        # By key: the task's creation time, and the task if it has dependencies or needs several slots.
        self._needs: dict[str, tuple[int, CloudTask | None]] = {}
        self._releases: dict[tuple[str, int], bool] = {}  # By failed task and the time of its failure.

    async def read(self, tasks: TaskStates, *, is_whole_job: bool) -> "Queue":
        queued = tasks.at(Stage.ACTIVE)
        await self._read_needs(queued)
        needs, is_complete = {}, True
        async for key, state in in_turns(queued.items()):
            created, task = self._needs.get(key, (None, None))
            if created != state.created:
                is_complete = False
            elif task:
                needs[key] = task
        async for key in in_turns(list(self._needs) if is_whole_job else ()):
            if key not in queued:
                self._needs.pop(key, None)
        return Queue(self, tasks, needs, is_complete=is_complete)

    def releases_dependants(self, key: str, failed: TaskState) -> bool | None:
        """None until the task's exit conditions have been read."""
        return self._releases.get((key, failed.changed))

    async def read_exit_conditions(self, key: str, failed: TaskState) -> None:
        sample = failed.failure
        assert sample
        if task := await self._conditions.run(lambda: self._find(sample.id, _EXIT_CONDITIONS), key):
            self._releases[key, failed.changed] = _releases(task.exit_conditions, sample.execution_info)

    async def _read_needs(self, queued: Mapping[str, TaskState]) -> None:
        while len(unread := await self._unread(queued)) > _READ_SINGLY:
            # A list that was under way for other tasks may not cover these.
            if await self._lists.run(partial(self._list, unread)) is unread:
                return
        for task in filter(None, await side_by_side(lambda key: self._find(key, _NEEDS), unread)):
            self._keep(task, unread)

    async def _unread(self, queued: Mapping[str, TaskState]) -> dict[str, int]:
        """With their creation times."""
        return {
            key: state.created
            async for key, state in in_turns(queued.items())
            if key not in self._needs or self._needs[key][0] != state.created
        }

    async def _list(self, unread: Mapping[str, int]) -> Mapping[str, int]:
        """Returns what it was asked for."""
        since = Instant.from_timestamp(min(unread.values()) // 10**6).format_iso()
        queued = f"state eq 'active' and creationTime ge DateTime'{since}'"
        request = ListTasksRequest(job_id=self._job_id, filter=queued, read_mask=_NEEDS)
        async with self._reader.scan(request, CloudTask, most=len(unread) + MOST_TASKS) as tasks:
            async for task in tasks:
                self._keep(task, unread)
        return unread

    def _keep(self, task: CloudTask, unread: Mapping[str, int]) -> None:
        key, has_needs = task.id.lower(), task.HasField("depends_on") or task.required_slots > 1
        self._needs[key] = unread.get(key) or task.creation_time.ToMicroseconds(), task if has_needs else None

    async def _find(self, task_id: str, mask: FieldMask) -> CloudTask | None:
        request = GetTaskRequest(job_id=self._job_id, task_id=task_id, read_mask=mask)
        return await self._reader.find(request, CloudTask, "TaskNotFound")


class Queue:
    """The queued tasks among `tasks`, with what they need."""

    def __init__(
        self, reader: QueueReader, tasks: TaskStates, needs: Mapping[str, CloudTask], *, is_complete: bool
    ) -> None:
        self.tasks = tasks
        self.is_complete = is_complete  # If not, Batch did not show some of the tasks.
        self.has_dependencies = any(task.HasField("depends_on") for task in needs.values())
        self._reader = reader
        self._needs = needs
        self._lock = asyncio.Lock()  # One graph at a time, however many ask.
        self._numbers: Numbers | None = None
        self._of_all: Diagnosis | None = None
        self._diagnosing_all = SingleFlight[Diagnosis]()

    async def diagnose(self, keys: Collection[str]) -> Diagnosis:
        """No keys means all."""
        queued = self.tasks.at(Stage.ACTIVE)
        if keys:
            return await self._diagnose([key for key in keys if key in queued])
        self._of_all = self._of_all or await self._diagnosing_all.run(lambda: self._diagnose(queued))
        return self._of_all

    async def _diagnose(self, keys: Collection[str]) -> Diagnosis:
        if not any(key in self._needs for key in keys):
            return Diagnosis()
        diagnosis, unread = await self._analyse(keys)
        if unread:  # No graph is held meanwhile, so that a slow read holds up only those who need it.
            await side_by_side(lambda key: self._reader.read_exit_conditions(key, self.tasks[key]), unread)
            diagnosis, unread = await self._analyse(keys)
        if unread:  # One that was just deleted blocks nothing for good: it can be added again.
            self.is_complete = False
        return diagnosis

    async def _analyse(self, keys: Collection[str]) -> tuple[Diagnosis, list[str]]:
        """Also gives the failed tasks that it left out, since their exit conditions have not been read."""
        async with self._lock:
            self._numbers = self._numbers or await Numbers.of(self.tasks)
            graph = Graph(self.tasks, self._needs, self._numbers)
            await graph.explore(key for key in keys if key in self._needs)
            releases = {key: self._reader.releases_dependants(key, self.tasks[key]) for key in graph.failed}
            blocking = [key for key, free in releases.items() if free is False]
            blocked = await graph.below(blocking)
        ids = sorted(task.id for key in blocking if (task := self.tasks[key].failure))
        diagnosis = Diagnosis(len(blocked), blocked.issuperset(keys), ids, list(graph.missing), graph.slots)
        return diagnosis, [key for key, free in releases.items() if free is None]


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
    elif never_started(run) and conditions.HasField("pre_processing_error"):
        rules.append(conditions.pre_processing_error)
    return (rules or [conditions.default])[0].dependency_action == task_pb2.DEPENDENCY_ACTION_SATISFY
