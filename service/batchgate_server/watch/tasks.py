"""The source of one job's task samples."""

from google.protobuf.field_mask_pb2 import FieldMask

from batchgate.v1.job_pb2 import CloudJob
from batchgate.v1.job_service_pb2 import GetJobRequest
from batchgate.v1.sample_pb2 import TaskSample
from batchgate.v1.statistics_service_pb2 import WatchTaskStatisticsResponse
from batchgate.v1.task_service_pb2 import GetTaskRequest, ListTasksRequest
from batchgate_server.watch.details import keep_safe_details
from batchgate_server.watch.entries import Kind
from batchgate_server.watch.ledger import Findings, Ledger
from batchgate_server.watch.reader import ID_ONLY, Reader, note

TASKS = Kind(WatchTaskStatisticsResponse)

_SAMPLE = FieldMask(paths=TaskSample.DESCRIPTOR.fields_by_name)
_JOB = FieldMask(paths=["creation_time"])


class TaskSource:
    kind = TASKS
    gone_code: str | None = "JobNotFound"

    def __init__(self, reader: Reader, job_id: str) -> None:
        self._reader = reader
        self._job_id = job_id
        self._job: CloudJob | None = None

    async def poll(self, held: Ledger) -> Findings:
        reader, job_id = self._reader, self._job_id
        job = await reader.get(GetJobRequest(job_id=job_id, read_mask=_JOB), CloudJob)
        findings = Findings(afresh=not self._job or self._job.creation_time != job.creation_time)
        entries = {} if findings.afresh else held.entries
        seen = set()
        async for sample in reader.each(ListTasksRequest(job_id=job_id, read_mask=_SAMPLE), TaskSample):
            keep_safe_details(sample.execution_info.failure_info)
            seen.add(note(findings, entries, TASKS, sample))
        findings.removed = await reader.absent(
            entries.keys() - seen,
            TaskSample,
            ListTasksRequest(job_id=job_id, read_mask=ID_ONLY),
            lambda key: GetTaskRequest(job_id=job_id, task_id=key, read_mask=ID_ONLY),
            "TaskNotFound",
        )
        self._job = job
        return findings
