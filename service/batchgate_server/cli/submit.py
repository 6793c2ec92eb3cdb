"""batchgate submit."""

from collections.abc import Iterable

import click

import batchgate
from batchgate.v1 import workflow_pb2
from batchgate.v1.task_pb2 import CloudTask
from batchgate.v1.workflow_pb2 import SubmitResult, SubmitSummary
from batchgate_server.cli.exits import ERROR, FAILED_TASKS, SUCCESS, CommandError
from batchgate_server.cli.options import interval_option, json_option, stop_option, timeout_option
from batchgate_server.cli.output import Output, as_dict, counted
from batchgate_server.cli.remote import Remote, remote_options
from batchgate_server.cli.task_file import TaskFileError, read_tasks
from batchgate_server.cli.wait import giving_up_after, show_wait

_STORED = workflow_pb2.SUBMIT_OUTCOME_CREATED, workflow_pb2.SUBMIT_OUTCOME_ALREADY_SUBMITTED
_FATES = {
    workflow_pb2.SUBMIT_OUTCOME_CONFLICT: "conflicts",
    workflow_pb2.SUBMIT_OUTCOME_REJECTED: "was rejected",
}
_TASKS_PER_REDRAW, _TASKS_PER_LINE = 100, 5000
_ID_BYTES_PER_WAIT = 4_000_000  # Under gRPC's usual limit on a message, which a proxy may have too.
_AGAIN = "It is safe to run the same command again."


@click.command()
@click.argument("job")
@click.argument("file")
@click.option("--wait", is_flag=True, help="Then wait for these tasks.")
@click.option("--terminate-job-when-done", is_flag=True, help="Let the job end once its tasks have.")
@stop_option
@timeout_option
@interval_option
@json_option
@remote_options
def submit(
    remote: Remote,
    job: str,
    file: str,
    wait: bool,
    terminate_job_when_done: bool,
    stop_on_failure: bool,
    timeout: int | None,
    interval: int | None,
    as_json: bool,
) -> None:
    """Add the tasks in a JSON file to a job. Running it again adds none twice.

    FILE, or - for standard input, holds what `az batch task create --json-file` takes, or JSON Lines.

    Exits with 0 on success, 1 if a task is rejected, conflicts, fails or can never run, and 2 on an error.
    """
    if not wait and (stop_on_failure or timeout or interval is not None):
        raise click.UsageError("--stop-on-failure, --timeout and --interval go with --wait.")
    tasks, output = _load(file), Output(as_json)

    async def main(client: batchgate.Client) -> int:
        code = await _show_submit(client, output, job, tasks, terminate_job_when_done)
        if code != SUCCESS and wait:
            output.remark("Not waiting, since not every task was submitted.")
        if code != SUCCESS or not wait:
            return code
        parts = _parts(tasks)
        async with giving_up_after(timeout):
            for number, ids in enumerate(parts, 1):
                if len(parts) > 1:
                    output.remark(f"Waiting for part {number} of {len(parts)}: {len(ids):,} tasks.")
                code = max(code, await show_wait(client, output, [job], ids, stop_on_failure, interval))
                if code != SUCCESS and stop_on_failure:
                    break
        return code

    output.run(remote, main)


def _load(file: str) -> dict[str, bytes]:
    name = "standard input" if file == "-" else file
    try:
        with click.open_file(file, "rb") as stream:
            return read_tasks(stream.read())
    except OSError as error:
        raise CommandError(f"cannot read {name}: {error.strerror}") from None
    except TaskFileError as error:
        raise CommandError(f"{name}: {error}") from None


async def _show_submit(
    client: batchgate.Client, output: Output, job: str, tasks: dict[str, bytes], terminate: bool
) -> int:
    done, code = 0, SUCCESS

    def show(result: SubmitResult) -> None:
        nonlocal done
        done += 1
        if output.as_json:
            output.json({"submitted": as_dict(result)})
        elif result.outcome not in _STORED:
            output.line(_refusal(result))
        if done % (_TASKS_PER_REDRAW if output.is_live else _TASKS_PER_LINE) == 0:
            output.progress(done, len(tasks), [f"Submitting: {done:,} of {len(tasks):,}"])

    if output.is_live:
        output.progress(0, len(tasks), [f"Submitting: 0 of {len(tasks):,}"])
    try:
        each = map(CloudTask.FromString, tasks.values())
        summary = await client.submit(job, each, terminate_job_when_done=terminate, on_result=show)
    except batchgate.SubmitError as error:
        summary, code = error.summary, ERROR if error.summary.unknown else FAILED_TASKS
    except batchgate.Error:
        if done:
            output.remark(f"Stopped after {done:,} of {len(tasks):,} tasks. {_AGAIN}")
        raise
    _show_summary(output, job, summary, terminate)
    return code


def _show_summary(output: Output, job: str, summary: SubmitSummary, terminate: bool) -> None:
    if output.as_json:
        output.json({"summary": as_dict(summary)})
    else:
        counts = counted(
            created=summary.created,
            already_submitted=summary.already_submitted,
            in_conflict=summary.conflict,
            rejected=summary.rejected,
            unknown=summary.unknown,
        )
        ending = "will end" if summary.terminate_job_when_done else "was not set to end"
        output.line(f"Job {job}: {counts}" + (f"; it {ending} with its tasks" if terminate else ""))
    if summary.unknown:
        output.remark(f"Some tasks may or may not be there. {_AGAIN}")


def _refusal(result: SubmitResult) -> str:
    error = result.error
    message = " ".join(error.message.value.splitlines())
    details = "".join(f" [{each.key}: {each.value}]" for each in error.values)
    fate = _FATES.get(result.outcome, "may not be there")
    return f"Task {result.task_id} {fate}: {error.code}: {message}{details}"


def _parts(task_ids: Iterable[str]) -> list[list[str]]:
    """As many ids to a part as one request can name."""
    parts: list[list[str]] = []
    room = 0
    for task_id in task_ids:
        size = len(task_id) + 2
        if size > room:
            parts.append([])
            room = _ID_BYTES_PER_WAIT
        parts[-1].append(task_id)
        room -= size
    return parts
