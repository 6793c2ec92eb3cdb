"""`run_tasks`. The emulator's clock is frozen; only the processes take real time."""

import asyncio
import os
import shlex
import sys
from datetime import timedelta
from pathlib import Path
from urllib.parse import quote

import pytest

from batchgate_emulator import Emulator

from .clients import every, sdk_client, set_up, task_body
from .test_files import names, read


@pytest.fixture
async def emulator():
    async with Emulator(speed=0, run_tasks=True) as emulator:
        yield emulator


def shell(script):
    return f"/bin/sh -c {shlex.quote(script)}"


async def eventually(probe):
    async with asyncio.timeout(20):
        while not (found := await probe()):  # noqa: ASYNC110 (a process has no event to wait on)
            await asyncio.sleep(0.01)
    return found


async def finished(sdk):
    async def completed():
        task = await sdk.get_task("job", "task", expand=["stats"])
        return task.state == "completed" and task

    return await eventually(completed)


async def test_a_command_leaves_real_output_files_and_an_exit_code(sdk, emulator):
    script = "echo out; echo err >&2; mkdir 'a b'; head -c 600000 /dev/zero > 'a b/100%'; exit 3"
    await set_up(sdk, emulator, task_body(command=shell(script)))
    assert (await finished(sdk)).execution_info.exit_code == 3
    assert (await read(sdk), await read(sdk, "stderr.txt")) == (b"out\n", b"err\n")
    assert await read(sdk, "wd/a b/100%", ocp_range="bytes=1-") == bytes(599_999)
    assert "wd/a b/100%" in await names(sdk.list_task_files("job", "task", recursive=True))
    await sdk.delete_task_file("job", "task", "wd/a b", recursive=True)
    assert await names(sdk.list_task_files("job", "task", recursive=True)) == [
        "stderr.txt",
        "stdout.txt",
        "wd",
    ]


async def test_there_is_no_shell_unless_the_line_starts_one(sdk, emulator):
    await set_up(sdk, emulator, task_body(command="echo $HOME '*  x' ; > y"))
    await finished(sdk)
    assert await read(sdk) == b"$HOME *  x ; > y\n"


async def test_the_environment_is_batchs_and_the_tasks_alone(sdk, emulator, monkeypatch):
    monkeypatch.setenv("PRIVATE", "1")
    common = [{"name": "A", "value": "job"}, {"name": "B", "value": "job"}]
    task = task_body(command="env", environmentSettings=[{"name": "B", "value": "task"}])
    await set_up(sdk, emulator, task, job={"commonEnvironmentSettings": common})
    await finished(sdk)
    found = dict(line.split("=", 1) for line in (await read(sdk)).decode().splitlines())
    own = {name: value for name, value in found.items() if not name.startswith("AZ_BATCH_")}
    assert own == {"PATH": os.environ["PATH"], "A": "job", "B": "task"}
    assert (found["AZ_BATCH_JOB_ID"], found["AZ_BATCH_TASK_ID"]) == ("job", "task")


async def test_cpu_time_is_the_processs_own(sdk, emulator):
    burn = "import time\nwhile time.process_time() < 0.1: pass"
    await set_up(sdk, emulator, task_body(command=shlex.join([sys.executable, "-c", burn])))
    stats = (await finished(sdk)).task_statistics
    assert stats.user_cpu_time + stats.kernel_cpu_time > timedelta(seconds=0.09)


@pytest.mark.parametrize("command", ["no-such-program-here", "echo 'open", " ", "echo \0"])
async def test_a_command_that_cannot_start_fails_its_task(sdk, emulator, command):
    await set_up(sdk, emulator, task_body(command=command))
    info = (await finished(sdk)).execution_info
    assert (info.exit_code, info.failure_info.code) == (None, "CommandLaunchFailed")
    assert (await read(sdk, "stderr.txt")).startswith(b"Cannot start: ")


async def test_a_retry_starts_afresh_and_sees_the_preparation_tasks_work(sdk, emulator):
    task = task_body(command=shell('ls; touch x; cat "$AZ_BATCH_JOB_PREP_WORKING_DIR/p"; exit 1'))
    job = {
        "jobPreparationTask": {"commandLine": shell("echo ready > p")},
        "constraints": {"maxTaskRetryCount": 2},
    }
    await set_up(sdk, emulator, task, job=job)
    assert (await finished(sdk)).execution_info.retry_count == 2
    assert await read(sdk) == b"ready\n"


@pytest.mark.parametrize("ending", ["terminate", "delete", "requeue", "time limit", "stop"])
async def test_an_ended_task_takes_its_whole_process_group(sdk, emulator, tmp_path, ending):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    script = f"exec 3> {shlex.quote(str(pipe))}; sleep 60 & pwd; wait"
    await set_up(sdk, emulator, task_body(command=shell(script), constraints={"maxWallClockTime": "PT1M"}))
    home = Path((await eventually(lambda: read(sdk))).decode().strip())

    async def no_writer_is_left():
        try:
            return os.read(reader, 1) == b""
        except BlockingIOError:
            return False

    assert not await no_writer_is_left()
    match ending:
        case "terminate":
            await sdk.terminate_task("job", "task")
        case "delete":
            await sdk.delete_task("job", "task")
        case "requeue":
            await sdk.begin_disable_job("job", {"disableTasks": "requeue"})
        case "time limit":
            emulator.advance(60)
        case "stop":
            await emulator.stop()
    await eventually(no_writer_is_left)
    os.close(reader)
    assert await asyncio.to_thread(home.exists) == (ending in ("terminate", "time limit"))


async def test_no_path_leaves_the_tasks_directory(sdk, rest, emulator, tmp_path):
    (outside := tmp_path / "outside").write_text("kept")
    script = f"ln -s {shlex.quote(str(tmp_path))} dir; ln -s {shlex.quote(str(outside))} file; mkfifo pipe"
    await set_up(sdk, emulator, task_body(command=shell(script)))
    await finished(sdk)
    assert await names(sdk.list_task_files("job", "task", recursive=True)) == [
        "stderr.txt",
        "stdout.txt",
        "wd",
    ]
    climb = "../" * 20 + str(outside)
    for path in ("wd/dir/outside", "wd/file", "wd/pipe", climb, str(outside), "wd/..", "../task/wd", "a\0"):
        url = rest.url(f"/jobs/job/tasks/task/files/{quote(path, safe='')}")
        assert (await rest.call("GET", url)).error == (404, "FileNotFound")
        assert (await rest.call("DELETE", f"{url}&recursive=true")).error == (404, "FileNotFound")
    assert outside.read_text() == "kept"


async def test_a_script_wins_over_the_command_line(sdk, emulator):
    emulator.script_task("job", "task", duration=0, stdout="scripted")
    await set_up(sdk, emulator, task_body(command="echo real"))
    assert await read(sdk) == b"scripted"


async def test_without_run_tasks_nothing_is_run(monkeypatch):
    launched = []
    monkeypatch.setattr("subprocess.Popen", lambda *args, **_: launched.append(args))
    async with Emulator(speed=0) as emulator, sdk_client(emulator) as sdk:
        await set_up(
            sdk, emulator, task_body(command="true"), job={"jobPreparationTask": {"commandLine": "true"}}
        )
        emulator.advance(60)
        assert [task.execution_info.exit_code for task in await every(sdk.list_tasks("job"))] == [0]
    assert launched == []
