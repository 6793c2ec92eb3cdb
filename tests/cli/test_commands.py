"""submit, wait and tail as real processes, through a gateway to the emulator."""

import asyncio
import base64
import json
import os
import signal
import socket
import subprocess
from contextlib import suppress

import pytest
from click.testing import CliRunner
from grpc import StatusCode

from batchgate.v1 import task_pb2, workflow_pb2
from batchgate.v1.account_service_pb2 import GetGatewayInfoResponse
from batchgate.v1.workflow_service_pb2 import (
    SubmitTasksResponse,
    TailTaskFileResponse,
    WaitForTasksRequest,
    WaitForTasksResponse,
)
from batchgate_cli.submit import submit
from tests.client.scripted import HANG, scripted
from tests.support.api import serve
from tests.support.clock import until
from tests.support.process import BATCHGATE, ENDINGS, FROM_A_SCRIPT, run
from tests.support.workload import job, pool, ready_job, task

INFO = [GetGatewayInfoResponse()]
DONE = TailTaskFileResponse(
    task={
        "state": task_pb2.TASK_STATE_COMPLETED,
        "execution_info": {"result": task_pb2.TASK_EXECUTION_RESULT_SUCCESS},
    }
)
PIECES = [TailTaskFileResponse(data=data) for data in (b"\x1b]0;title\x07\t\xc3", b"\xa9\xff\xc2\x9b\nend")]


@pytest.fixture
async def api(emulator, monkeypatch):
    """On the real clock, with job "j" ready."""
    async with serve(emulator, min_poll_interval=0.05) as running:
        await ready_job(running, emulator, nodes=2)
        monkeypatch.setenv("BATCHGATE_ADDRESS", str(running.gateway.address))
        yield running


async def batchgate(line, *more, **options):
    return await asyncio.to_thread(run, *line.split(), *more, **options)


def lines_of(**commands):
    return "".join(json.dumps({"id": name, "commandLine": line}) + "\n" for name, line in commands.items())


async def on_a_terminal(line, interrupt_at=None, program=BATCHGATE, ending=signal.SIGINT, sent=None):
    """The exit code, and all that reached the screen."""
    ours, theirs = os.openpty()
    os.set_blocking(ours, False)
    screen = bytearray()

    def read():
        with suppress(BlockingIOError):
            screen.extend(os.read(ours, 2**16))
        return screen

    env = os.environ | {"TERM": "xterm", "COLUMNS": "100", "PYTHONIOENCODING": "utf-8"}
    process = await asyncio.create_subprocess_exec(
        *program, *line.split(), stdout=theirs, stderr=theirs, env=env
    )
    try:
        if interrupt_at:
            await until(lambda: interrupt_at in read())
            process.send_signal(ending)
        if sent:
            sent.set()
        return await process.wait(), read().decode()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        os.close(ours)
        os.close(theirs)


async def test_submit_waits_for_just_its_own_tasks(api, emulator, tmp_path):
    await api.CreateTask(job_id="j", task=task("other", "sleep infinity"))
    emulator.set_speed(100)
    (file := tmp_path / "tasks.json").write_text(lines_of(a="true", b="true"), "utf-16", newline="\r\n")
    result = await batchgate("submit j --wait --interval 0 --terminate-job-when-done", str(file))
    assert (result.returncode, result.stdout.splitlines()) == (
        0,
        ["Job j: 2 created; it is set to end with its tasks", "Succeeded: 2 succeeded"],
    )
    assert all(line.startswith("Waiting: ") for line in result.stderr.splitlines())


@pytest.mark.usefixtures("api")
async def test_json_lines_give_each_result_the_summary_and_the_verdict(emulator):
    emulator.set_speed(100)
    result = await batchgate("submit j - --wait --interval 0 --json", input=lines_of(a="exit 7"))
    submitted, summary, *_, last = map(json.loads, result.stdout.splitlines())
    assert (result.returncode, result.stderr) == (1, "")
    assert submitted == {"submitted": {"index": "0", "taskId": "a", "outcome": "SUBMIT_OUTCOME_CREATED"}}
    assert (summary["summary"]["created"], summary["summary"]["rejected"]) == ("1", "0")
    assert last["result"]["failures"][0]["exitCode"] == 7


async def test_a_conflict_or_a_rejection_exits_with_1_and_neither_waits_nor_ends_the_job(api):
    await api.CreateTask(job_id="j", task=task("a", "old"))
    tasks = lines_of(a="new", b="true") + '{"id": "c", "commandLine": "x", "requiredSlots": -1}'
    result = await batchgate("submit j - --wait --terminate-job-when-done", input=tasks)
    *problems, summary = result.stdout.splitlines()
    assert sorted(line.split(":")[0] for line in problems) == ["Task a conflicts", "Task c was rejected"]
    assert summary == "Job j: 1 created, 1 in conflict, 1 rejected; it was not set to end with its tasks"
    assert (result.returncode, result.stderr) == (1, "Not waiting, since not every task was submitted.\n")


@pytest.mark.usefixtures("api")
async def test_nothing_of_a_bad_file_is_sent(emulator):
    result = await batchgate("submit j -", input=lines_of(a="true") + '{"id": "b", "comandLine\\u001b": ""}')
    assert (result.returncode, result.stdout, emulator.requests["create_task_collection"]) == (2, "", 0)
    assert result.stderr == (
        'Error: standard input: line 2, task 2 ("b"): '
        "comandLine\\x1b is no property of CloudTask. Did you mean commandLine?\n"
    )


@pytest.mark.parametrize(
    "ending", [SubmitTasksResponse(summary={"created": 1, "unknown": 1}), StatusCode.UNAVAILABLE]
)
async def test_a_submit_of_unknown_fate_is_an_error_that_says_to_run_it_again(ending):
    first = SubmitTasksResponse(results=[{"outcome": workflow_pb2.SUBMIT_OUTCOME_CREATED}])
    async with scripted(INFO, [first, ending]) as server:
        result = await batchgate(f"submit j - --address {server.address}", input=lines_of(a="x", b="x"))
    assert (result.returncode, "safe to run the same command again" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("line", "words"),
    [("j no-such.json", "cannot read no-such.json: No such file"), ("j - --timeout 5", "go with --wait")],
)
def test_a_bad_argument_exits_with_2(line, words):
    result = CliRunner().invoke(submit, line)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


@pytest.mark.usefixtures("api")
async def test_a_missing_job_is_an_error_and_not_a_failed_task():
    result = await batchgate("wait j missing")
    assert (result.returncode, result.stdout) == (2, "")
    assert "NOT_FOUND" in result.stderr.splitlines()[-1]


async def test_a_gateway_that_was_never_there_is_not_waited_for():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = await batchgate(f"wait j --address 127.0.0.1:{unused.getsockname()[1]}")
    assert (result.returncode, result.stderr.startswith("Error: cannot reach the gateway")) == (2, True)


async def test_wait_reports_each_job_and_what_blocks_it(api, emulator):
    await api.CreateTask(job_id="j", task=task("fine", "true"))
    await api.CreateJob(job=job("k", uses_task_dependencies=True))
    await api.CreateTask(job_id="k", task=task("a", "exit 3"))
    await api.CreateTask(job_id="k", task=task("b", depends_on={"task_ids": ["a"]}))
    emulator.advance(60)
    result = await batchgate("wait j k j --interval 0")
    lines = result.stdout.splitlines()
    assert (result.returncode, lines[0]) == (1, "Blocked: 1 succeeded, 1 failed, 1 queued")
    assert lines[1:3] == ["  job j: 1 succeeded", "  job k: 1 failed, 1 queued"]
    assert lines[3].startswith("Job k is held up: ")
    assert {"1 failed with exit code 3 (FailureExitCode)", "  tasks: k/a"} <= set(lines)


async def test_wait_says_why_a_job_ended(api, emulator):
    emulator.set_quota(pools=0)
    machines = {name: value for name, value in pool().items() if name != "id"}
    automatic = {"pool_lifetime_option": "POOL_LIFETIME_OPTION_JOB", "pool": machines}
    await api.CreateJob(job={"id": "k", "pool_info": {"auto_pool_specification": automatic}})
    await api.CreateTask(job_id="j", task=task())
    await api.TerminateJob(job_id="j", terminate_reason="over budget")
    emulator.advance(60)
    result = await batchgate("wait j k --interval 0")
    assert (result.returncode, result.stdout.splitlines()[0]) == (1, "Blocked: 1 failed")
    assert "Job j was ended (over budget)." in result.stdout
    assert "The job could not be scheduled (PoolQuotaReached)" in result.stdout


@pytest.mark.parametrize("option", ["", "--wait --interval 0"])
async def test_submit_says_that_a_job_with_a_task_that_cannot_run_stays_active(api, emulator, option):
    await api.CreateJob(job=job("k", uses_task_dependencies=True))
    emulator.set_speed(100)
    tasks = lines_of(a="exit 1") + '{"id": "b", "commandLine": "x", "dependsOn": {"taskIds": ["a"]}}'
    result = await batchgate(f"submit k - --terminate-job-when-done {option}", input=tasks)
    said = result.stdout + result.stderr
    assert ("stays active" in said, "TerminateJob" in said, "will end" in said) == (True, True, False)


async def test_a_tail_of_a_task_that_will_never_run_exits_with_1(api, emulator):
    await api.CreateTask(job_id="j", task=task(required_slots=2))
    await api.TerminateJob(job_id="j")
    emulator.advance(60)
    result = await batchgate("tail j t --interval 0", timeout=10)
    assert (result.returncode, "will never run" in result.stderr) == (1, True)


async def test_submit_says_once_that_it_is_paused_and_keeps_that_out_of_its_json():
    paused = SubmitTasksResponse(pause={"reason": "InternalError", "message": "It went wrong."})
    async with scripted(INFO, [paused, paused, SubmitTasksResponse(summary={"created": 1})]) as server:
        result = await batchgate(f"submit j - --json --address {server.address}", input=lines_of(a="true"))
    assert (result.returncode, json.loads(result.stdout)["summary"]["created"]) == (0, "1")
    assert result.stderr == "Paused after 0 of 1 tasks; still trying. InternalError: It went wrong.\n"


async def test_submit_waits_on_the_very_job_that_it_added_to():
    summary = SubmitTasksResponse(summary={"created": 1, "job_creation_time": {"seconds": 7}})
    done = WaitForTasksResponse(result={"outcome": "WAIT_OUTCOME_SUCCEEDED"})
    async with scripted(INFO, [summary], [done]) as server:
        await batchgate(f"submit j - --wait --address {server.address}", input=lines_of(a="x"))
    (target,) = WaitForTasksRequest.FromString(server.requests[-1]).jobs
    assert (target.job_creation_time.seconds, target.tasks_were_added) == (7, True)


async def test_wait_takes_a_count_of_tasks(api):
    assert (await batchgate("wait j --count 0")).stdout == "Succeeded: no tasks\n"


async def test_wait_stops_at_a_failure_if_asked_and_otherwise_at_its_timeout(api, emulator):
    await api.CreateTask(job_id="j", task=task("a", "exit 3"))
    await api.CreateTask(job_id="j", task=task("b", "sleep infinity"))
    emulator.advance(60)
    stopped, late = await asyncio.gather(
        batchgate("wait j --stop-on-failure"), batchgate("wait j --timeout 1")
    )
    assert (stopped.returncode, stopped.stdout.splitlines()[0]) == (1, "Failed: 1 failed, 1 running")
    assert (late.returncode, late.stdout) == (2, "")
    assert late.stderr.endswith("Error: not done after 1 s; the tasks are left as they are\n")


async def test_ctrl_c_spares_a_command_that_a_script_shields_from_it():
    under_way = WaitForTasksResponse(progress={"total": {"succeeded": 1, "active": 1}})
    done = WaitForTasksResponse(
        progress={"total": {"succeeded": 2}}, result={"outcome": "WAIT_OUTCOME_SUCCEEDED"}
    )
    async with scripted(INFO, [under_way, sent := asyncio.Event(), done]) as server:
        line = f"wait j --address {server.address}"
        code, screen = await on_a_terminal(line, "━".encode(), FROM_A_SCRIPT, signal.SIGINT, sent)
    assert code == 0, screen


@pytest.mark.parametrize(("program", "ending"), ENDINGS)
async def test_on_a_terminal_progress_is_drawn_as_text_and_ctrl_c_gives_the_cursor_back(program, ending):
    held = WaitForTasksResponse(
        progress={"total": {"succeeded": 1, "active": 1}},
        obstacles=[{"job_id": "j", "message": "[red]\x1b]0;title\x07"}],
    )
    async with scripted(INFO, [StatusCode.UNAVAILABLE], [held, HANG]) as server:
        code, screen = await on_a_terminal(
            f"wait j --address {server.address}", "━".encode(), program, ending
        )
    assert code == 130
    assert "Traceback" not in screen
    assert "The call broke; still trying. UNAVAILABLE" in screen
    assert "Waiting: 1 succeeded, 1 queued\r\nJob j is held up: [red]\\x1b]0;title\\x07" in screen
    assert screen.rindex("\x1b[?25h") > screen.rindex("\x1b[?25l")


async def test_tail_gives_a_pipe_the_bytes_and_a_terminal_only_text():
    async with scripted(*[INFO, [*PIECES, DONE]] * 3) as server:
        line = f"tail j t --address {server.address}"
        piped, as_json = await batchgate(line, text=False), await batchgate(line, "--json")
        assert await on_a_terminal(line) == (0, "\\x1b]0;title\\x07\té\\xff\\x9b\r\nend\r\n")
    content = b"".join(piece.data for piece in PIECES)
    assert (piped.returncode, piped.stdout, piped.stderr) == (0, content, b"")
    assert (
        b"".join(base64.b64decode(json.loads(each)["data"]) for each in as_json.stdout.splitlines())
        == content
    )


async def test_tail_without_following_prints_what_is_there(api, emulator):
    emulator.script_task("j", "t", duration=1000, stderr="0123456789")
    await api.CreateTask(job_id="j", task=task())
    emulator.advance(550)
    result = await batchgate("tail j t stderr.txt --no-follow")
    assert (result.returncode, result.stdout, result.stderr) == (0, "01234", "")


async def test_a_reader_that_leaves_is_not_taken_for_a_failed_task():
    reading, writing = os.pipe()
    os.close(reading)
    async with scripted(INFO, [TailTaskFileResponse(restarted=True), *PIECES, HANG]) as server:
        options = {"capture_output": False, "stdout": writing, "stderr": subprocess.PIPE}
        result = await batchgate(f"tail j t --address {server.address}", **options)
    os.close(writing)
    assert result.returncode == 141
    assert result.stderr == "stdout.txt starts again: the task ran again, or the file shrank.\n"
