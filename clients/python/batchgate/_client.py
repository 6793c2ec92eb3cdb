"""Connecting, and all that a connection offers."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from google.protobuf.timestamp_pb2 import Timestamp
from grpc import aio

from batchgate import _workflows
from batchgate._channel import File, open_channel, tls_credentials
from batchgate._pages import items, scanned
from batchgate._watch import OnTrouble, Snapshot, set_poll_interval, watch
from batchgate.v1.account_pb2 import ApplicationSummary, ImageInformation
from batchgate.v1.account_service_pb2 import (
    ListApplicationsRequest,
    ListPoolNodeCountsRequest,
    ListSupportedImagesRequest,
)
from batchgate.v1.account_service_pb2_grpc import AccountServiceStub
from batchgate.v1.file_pb2 import NodeFile
from batchgate.v1.file_service_pb2 import ListNodeFilesRequest, ListTaskFilesRequest
from batchgate.v1.file_service_pb2_grpc import FileServiceStub
from batchgate.v1.job_pb2 import CloudJob
from batchgate.v1.job_schedule_pb2 import CloudJobSchedule
from batchgate.v1.job_schedule_service_pb2 import ListJobSchedulesRequest
from batchgate.v1.job_schedule_service_pb2_grpc import JobScheduleServiceStub
from batchgate.v1.job_service_pb2 import (
    ListJobPreparationAndReleaseTaskStatusRequest,
    ListJobsFromScheduleRequest,
    ListJobsRequest,
)
from batchgate.v1.job_service_pb2_grpc import JobServiceStub
from batchgate.v1.node_extension_pb2 import NodeVMExtension
from batchgate.v1.node_pb2 import ComputeNode
from batchgate.v1.node_service_pb2 import ListNodeExtensionsRequest, ListNodesRequest
from batchgate.v1.node_service_pb2_grpc import NodeServiceStub
from batchgate.v1.pool_pb2 import CloudPool, PoolNodeCounts
from batchgate.v1.pool_service_pb2 import ListPoolsRequest
from batchgate.v1.pool_service_pb2_grpc import PoolServiceStub
from batchgate.v1.sample_pb2 import JobSample, NodeSample, PoolSample, TaskSample
from batchgate.v1.special_task_status_pb2 import (
    JobPreparationAndReleaseTaskExecutionInformation,
    SubtaskInformation,
)
from batchgate.v1.statistics_service_pb2 import (
    WatchJobStatisticsRequest,
    WatchNodeStatisticsRequest,
    WatchPoolStatisticsRequest,
    WatchTaskStatisticsRequest,
)
from batchgate.v1.statistics_service_pb2_grpc import StatisticsServiceStub
from batchgate.v1.task_pb2 import CloudTask
from batchgate.v1.task_service_pb2 import ListSubtasksRequest, ListTasksRequest
from batchgate.v1.task_service_pb2_grpc import TaskServiceStub
from batchgate.v1.workflow_pb2 import SubmitResult, SubmitSummary, WaitProgress
from batchgate.v1.workflow_service_pb2 import (
    ScanTasksRequest,
    TailTaskFileRequest,
    TailTaskFileResponse,
    WaitForTasksRequest,
    WaitForTasksResponse,
)
from batchgate.v1.workflow_service_pb2_grpc import WorkflowServiceStub


class Client:
    """A connection, from `connect`: a stub for each service, workflows, watches and whole lists."""

    def __init__(self, channel: aio.Channel) -> None:
        self.pools = PoolServiceStub(channel)
        self.nodes = NodeServiceStub(channel)
        self.jobs = JobServiceStub(channel)
        self.job_schedules = JobScheduleServiceStub(channel)
        self.tasks = TaskServiceStub(channel)
        self.files = FileServiceStub(channel)
        self.accounts = AccountServiceStub(channel)
        self.statistics = StatisticsServiceStub(channel)
        self.workflows = WorkflowServiceStub(channel)

    async def submit(
        self,
        job_id: str,
        tasks: Iterable[CloudTask] | AsyncIterable[CloudTask],
        *,
        terminate_job_when_done: bool = False,
        on_result: Callable[[SubmitResult], object] | None = None,
        on_trouble: OnTrouble | None = None,
    ) -> SubmitSummary:
        """Adds tasks to a job, taking them only as fast as Batch does. `on_result` gets each one's fate.

        It returns only if the job has every task, and otherwise raises `SubmitError` once all were tried.
        After any failure it is safe to call again with the same tasks. `on_trouble` is told of a pause.
        """
        return await _workflows.submit(
            self.workflows, job_id, tasks, terminate_job_when_done, on_result, on_trouble
        )

    async def wait(
        self,
        *job_ids: str,
        task_ids: Iterable[str] | None = None,
        expected_task_count: int | None = None,
        job_creation_time: Timestamp | None = None,
        tasks_were_added: bool = False,
        stop_on_failure: bool = False,
        poll_interval: float | None = None,
        on_progress: Callable[[WaitForTasksResponse], object] | None = None,
        on_trouble: OnTrouble | None = None,
    ) -> WaitProgress:
        """Returns once the jobs' tasks have all succeeded. Raises `WaitError` if some failed or cannot run.

        `task_ids` and `expected_task_count` apply to each job. `on_progress` gets each message, the last
        too. It outlives outages as a watch does, so put it in `asyncio.timeout` to give it an end.
        `job_creation_time`, from a submit's summary, holds a wait for one job to that very job.
        With `tasks_were_added`, a named task that is absent counts as deleted, not as still to come.
        """
        ids = [] if task_ids is None else list(_ids(task_ids))
        if task_ids is not None and not ids:
            raise ValueError("task_ids is empty; pass None to wait for all tasks")
        if job_creation_time is not None and len(job_ids) > 1:
            raise ValueError("job_creation_time is for a wait on one job")
        request = WaitForTasksRequest(stop_on_failure=stop_on_failure)
        for job_id in job_ids:
            request.jobs.add(
                job_id=job_id,
                task_ids=ids,
                expected_task_count=expected_task_count,
                job_creation_time=job_creation_time,
                tasks_were_added=tasks_were_added,
            )
        ids.clear()  # The request has them, in less memory.
        set_poll_interval(request, poll_interval)
        return await _workflows.wait(self.workflows, request, on_progress, on_trouble)

    def tail(
        self,
        job_id: str,
        task_id: str,
        file_path: str = "stdout.txt",
        *,
        follow: bool = True,
        offset: int = 0,
        last_bytes: int | None = None,
        poll_interval: float | None = None,
        on_trouble: OnTrouble | None = None,
    ) -> AsyncGenerator[TailTaskFileResponse, None]:
        """Yields a task's file in pieces, a mark if it starts again, and last the task with its result.

        It outlives outages as a watch does, and goes on at the byte that it had reached in that run.
        """
        request = TailTaskFileRequest(
            job_id=job_id,
            task_id=task_id,
            file_path=file_path,
            follow=follow,
            offset=offset,
            last_bytes=last_bytes,
        )
        set_poll_interval(request, poll_interval)
        return _workflows.tail(self.workflows, request, on_trouble)

    def watch_pools(
        self,
        pool_ids: Iterable[str] = (),
        *,
        include_load: bool = False,
        poll_interval: float | None = None,
        on_trouble: OnTrouble | None = None,
    ) -> AsyncGenerator[Snapshot[PoolSample], None]:
        """Yields the named pools, or all, after each poll; and the last set again when it goes stale.

        The watch outlives outages, and reports each to `on_trouble`, or else to the log. It ends when you
        leave the loop, when `on_trouble` raises, or with an `Error` that waiting cannot mend.
        `poll_interval` asks for that many seconds between polls. `include_load` adds each pool's busy slots
        and queued tasks, for which the gateway also polls every job and the busy pools' nodes.
        """
        request = WatchPoolStatisticsRequest(pool_ids=_ids(pool_ids), include_load=include_load)
        return watch(self.statistics.WatchPoolStatistics, request, poll_interval, on_trouble)

    def watch_jobs(
        self,
        job_ids: Iterable[str] = (),
        *,
        poll_interval: float | None = None,
        on_trouble: OnTrouble | None = None,
    ) -> AsyncGenerator[Snapshot[JobSample], None]:
        """As `watch_pools`, for the named jobs or all."""
        request = WatchJobStatisticsRequest(job_ids=_ids(job_ids))
        return watch(self.statistics.WatchJobStatistics, request, poll_interval, on_trouble)

    def watch_nodes(
        self, pool_id: str, *, poll_interval: float | None = None, on_trouble: OnTrouble | None = None
    ) -> AsyncGenerator[Snapshot[NodeSample], None]:
        """As `watch_pools`, for a pool's nodes. Raises NOT_FOUND once the pool is gone."""
        request = WatchNodeStatisticsRequest(pool_id=pool_id)
        return watch(self.statistics.WatchNodeStatistics, request, poll_interval, on_trouble)

    def watch_tasks(
        self,
        job_id: str,
        task_ids: Iterable[str] = (),
        *,
        poll_interval: float | None = None,
        on_trouble: OnTrouble | None = None,
    ) -> AsyncGenerator[Snapshot[TaskSample], None]:
        """As `watch_pools`, for a job's named tasks or all. Raises NOT_FOUND once the job is gone."""
        request = WatchTaskStatisticsRequest(job_id=job_id, task_ids=_ids(task_ids))
        return watch(self.statistics.WatchTaskStatistics, request, poll_interval, on_trouble)

    def list_pools(self, request: ListPoolsRequest | None = None) -> AsyncIterator[CloudPool]:
        return items(self.pools.ListPools, request or ListPoolsRequest(), lambda page: page.pools)

    def list_nodes(self, request: ListNodesRequest) -> AsyncIterator[ComputeNode]:
        return items(self.nodes.ListNodes, request, lambda page: page.nodes)

    def list_node_extensions(self, request: ListNodeExtensionsRequest) -> AsyncIterator[NodeVMExtension]:
        return items(self.nodes.ListNodeExtensions, request, lambda page: page.extensions)

    def list_jobs(self, request: ListJobsRequest | None = None) -> AsyncIterator[CloudJob]:
        return items(self.jobs.ListJobs, request or ListJobsRequest(), lambda page: page.jobs)

    def list_jobs_from_schedule(self, request: ListJobsFromScheduleRequest) -> AsyncIterator[CloudJob]:
        return items(self.jobs.ListJobsFromSchedule, request, lambda page: page.jobs)

    def list_job_preparation_and_release_task_status(
        self, request: ListJobPreparationAndReleaseTaskStatusRequest
    ) -> AsyncIterator[JobPreparationAndReleaseTaskExecutionInformation]:
        return items(self.jobs.ListJobPreparationAndReleaseTaskStatus, request, lambda page: page.statuses)

    def list_job_schedules(
        self, request: ListJobSchedulesRequest | None = None
    ) -> AsyncIterator[CloudJobSchedule]:
        return items(
            self.job_schedules.ListJobSchedules,
            request or ListJobSchedulesRequest(),
            lambda page: page.job_schedules,
        )

    def list_tasks(self, request: ListTasksRequest) -> AsyncIterator[CloudTask]:
        return items(self.tasks.ListTasks, request, lambda page: page.tasks)

    def scan_tasks(self, request: ScanTasksRequest) -> AsyncGenerator[CloudTask, None]:
        """As `list_tasks`, in no set order, and many times faster for a large job.

        If it raises, the tasks so far are only some of the job's.
        """
        return scanned(self.workflows.ScanTasks, request)

    def list_subtasks(self, request: ListSubtasksRequest) -> AsyncIterator[SubtaskInformation]:
        return items(self.tasks.ListSubtasks, request, lambda page: page.subtasks)

    def list_task_files(self, request: ListTaskFilesRequest) -> AsyncIterator[NodeFile]:
        return items(self.files.ListTaskFiles, request, lambda page: page.files)

    def list_node_files(self, request: ListNodeFilesRequest) -> AsyncIterator[NodeFile]:
        return items(self.files.ListNodeFiles, request, lambda page: page.files)

    def list_applications(
        self, request: ListApplicationsRequest | None = None
    ) -> AsyncIterator[ApplicationSummary]:
        return items(
            self.accounts.ListApplications,
            request or ListApplicationsRequest(),
            lambda page: page.applications,
        )

    def list_supported_images(
        self, request: ListSupportedImagesRequest | None = None
    ) -> AsyncIterator[ImageInformation]:
        return items(
            self.accounts.ListSupportedImages,
            request or ListSupportedImagesRequest(),
            lambda page: page.images,
        )

    def list_pool_node_counts(
        self, request: ListPoolNodeCountsRequest | None = None
    ) -> AsyncIterator[PoolNodeCounts]:
        return items(
            self.accounts.ListPoolNodeCounts,
            request or ListPoolNodeCountsRequest(),
            lambda page: page.pool_node_counts,
        )


@asynccontextmanager
async def connect(
    address: str = "127.0.0.1:50051",
    *,
    account: str = "",
    token: str | None = None,
    tls: bool = False,
    ca_file: File | None = None,
    cert_file: File | None = None,
    key_file: File | None = None,
) -> AsyncIterator[Client]:
    """A client of the gateway at HOST:PORT. It dials at its first call; leaving the block cancels open calls.

    `account` is for requests that name none. `tls` trusts gRPC's usual authorities, and `ca_file` only
    those in it. Any of the PEM files turns TLS on. A bad argument raises ValueError or OSError.
    """
    files = ca_file, cert_file, key_file
    credentials = tls_credentials(*files) if tls or any(file is not None for file in files) else None
    async with open_channel(address.strip(), account, token, credentials) as channel:
        yield Client(channel)


def _ids(ids: Iterable[str]) -> Iterable[str]:
    """A lone string is one id, not one for each letter."""
    return [ids] if isinstance(ids, str) else ids
