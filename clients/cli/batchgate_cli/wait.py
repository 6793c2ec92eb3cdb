"""batchgate wait."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager

import click
from google.protobuf.timestamp_pb2 import Timestamp

import batchgate
from batchgate.v1 import workflow_pb2
from batchgate.v1.task_pb2 import TaskFailureInformation
from batchgate.v1.workflow_pb2 import FailureGroup, TaskTally
from batchgate.v1.workflow_service_pb2 import WaitForTasksResponse
from batchgate_cli.exits import FAILED_TASKS, SUCCESS, CommandError
from batchgate_cli.options import interval_option, json_option, stop_option, timeout_option
from batchgate_cli.output import Output, as_dict, counted
from batchgate_cli.remote import Remote, remote_options
from batchgate_cli.wait_parts import OnProgress, parts_of, wait_in_parts

_JOB_COMPLETED = workflow_pb2.OBSTACLE_TYPE_JOB_COMPLETED
_VERDICTS = {workflow_pb2.WAIT_OUTCOME_SUCCEEDED: "Succeeded", workflow_pb2.WAIT_OUTCOME_BLOCKED: "Blocked"}


@click.command()
@click.argument("jobs", metavar="JOB...", nargs=-1, required=True)
@click.option(
    "--count", type=click.IntRange(0, 10**12), metavar="N", help="Wait until each job has at least N tasks."
)
@stop_option
@timeout_option
@interval_option
@json_option
@remote_options
def wait(
    remote: Remote,
    jobs: tuple[str, ...],
    count: int | None,
    stop_on_failure: bool,
    timeout: int | None,
    interval: int | None,
    as_json: bool,
) -> None:
    """Wait for the tasks of jobs, and explain what fails or stalls.

    Exits with 0 if all succeed, 1 if any fail, vanish or can never run, and 2 on an error or the timeout.
    """
    output = Output(as_json)

    async def main(client: batchgate.Client) -> int:
        async with giving_up_after(timeout):
            once_each = list({job.lower(): job for job in jobs}.values())
            return await show_wait(client, output, once_each, stop_on_failure, interval, count=count)

    output.run(remote, main)


@asynccontextmanager
async def giving_up_after(seconds: int | None) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise CommandError(f"not done after {seconds} s; the tasks are left as they are") from None


async def show_wait(
    client: batchgate.Client,
    output: Output,
    job_ids: Sequence[str],
    stop_on_failure: bool,
    interval: int | None,
    *,
    count: int | None = None,
    task_ids: Iterable[str] = (),
    job_creation_time: Timestamp | None = None,
) -> int:
    """Waits, and gives the exit code. Any `task_ids` have been submitted."""

    def show(response: WaitForTasksResponse) -> None:
        total = response.progress.total
        if output.as_json:
            output.json({name: value for name, value in as_dict(response).items() if name != "resumeToken"})
        elif response.HasField("result"):
            for line in _report(response):
                output.line(line)
        elif response.HasField("progress"):
            done = total.succeeded + total.failed + total.vanished
            lines = [f"Waiting: {_tally(total)}", *_obstacles(response)]
            output.progress(done, done + total.running + total.active + total.missing, lines)

    async def wait_for(ids: Iterable[str] | None, on_progress: OnProgress) -> None:
        await client.wait(
            *job_ids,
            task_ids=ids,
            tasks_were_added=ids is not None,
            expected_task_count=count,
            job_creation_time=job_creation_time,
            stop_on_failure=stop_on_failure,
            poll_interval=interval,
            on_progress=on_progress,
            on_trouble=output.trouble,
        )

    try:
        if len(parts := parts_of(task_ids)) > 1:
            await wait_in_parts(wait_for, parts, show, stop_on_failure=stop_on_failure)
        else:
            await wait_for(parts[0] if parts else None, show)
    except batchgate.WaitError:
        return FAILED_TASKS
    return SUCCESS


def cause(failure: TaskFailureInformation, exit_code: int | None) -> str:
    code = failure.code or "no reason given"
    return code if exit_code is None else f"exit code {exit_code} ({code})"


def _report(response: WaitForTasksResponse) -> Iterator[str]:
    result, jobs = response.result, response.progress.jobs
    yield f"{_VERDICTS.get(result.outcome, 'Failed')}: {_tally(response.progress.total)}"
    if len(jobs) > 1:
        yield from (f"  job {job.job_id}: {_tally(job)}" for job in jobs)
    yield from _obstacles(response)
    explained = {each.job_id for each in response.obstacles if each.type == _JOB_COMPLETED}
    for job in result.ended_jobs:
        if job.HasField("scheduling_error"):
            yield f"  {job.scheduling_error.code}: {job.scheduling_error.message}"
        elif job.job_id not in explained:
            yield f"Job {job.job_id} was ended ({job.terminate_reason})."
    for group in result.failures:
        yield from _group(group, name_jobs=len(jobs) > 1)
    if unlisted := result.failure_group_count - len(result.failures):
        yield f"and {unlisted:,} more kinds of failure"


def _group(group: FailureGroup, *, name_jobs: bool) -> Iterator[str]:
    exit_code = group.exit_code if group.HasField("exit_code") else None
    yield f"{group.task_count:,} failed with {cause(group.failure_info, exit_code)}"
    if group.failure_info.message:
        yield f"  {group.failure_info.message}"
    tasks = [f"{task.job_id}/{task.task_id}" if name_jobs else task.task_id for task in group.tasks]
    yield f"  tasks: {_some(tasks, group.task_count)}"
    if nodes := [f"{n.node_info.pool_id}/{n.node_info.node_id} ({n.task_count:,})" for n in group.nodes]:
        yield f"  nodes: {_some(nodes, group.node_count)}"


def _obstacles(response: WaitForTasksResponse) -> list[str]:
    return [f"Job {each.job_id} is held up: {each.message}" for each in response.obstacles]


def _tally(tally: TaskTally) -> str:
    counts = counted(
        succeeded=tally.succeeded,
        failed=tally.failed,
        running=tally.running,
        queued=tally.active,
        missing=tally.missing,
        vanished=tally.vanished,
    )
    return counts or "no tasks"


def _some(names: list[str], count: int) -> str:
    return ", ".join(names) + (f" and {count - len(names):,} more" if count > len(names) else "")
