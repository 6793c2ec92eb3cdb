import asyncio
import io
import os
import socket
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from grpc import StatusCode
from rich.console import Console, Group

from batchgate import Trouble
from batchgate.v1.sample_pb2 import JobSample, PoolSample
from batchgate_cli.top_frame import Board, WatchState, frame
from tests.client.scripted import scripted
from tests.support.api import serve
from tests.support.clock import until
from tests.support.process import ENDINGS, run
from tests.support.workload import ready_job, task

NOW = datetime(2026, 1, 1, tzinfo=UTC)
UNUSABLE = {"type": "POOL_CONDITION_TYPE_NODES_UNUSABLE", "message": "One node is unusable."}


def job(job_id="j", state="ACTIVE", active=0, running=0, succeeded=0, failed=0, **fields):
    counts = {"active": active, "running": running, "succeeded": succeeded, "failed": failed}
    return JobSample(
        id=job_id,
        state=f"JOB_STATE_{state}",
        task_counts=counts | {"completed": succeeded + failed},
        **fields,
    )


def draw(pools=(), jobs=(), *, width=100, height=None, age=0, trouble=None, received=0, loads=None):
    states = (WatchState({each.id: each for each in samples}, received, trouble) for samples in (pools, jobs))
    loads = loads or WatchState({each.id: each for each in pools}, received, trouble)
    console = Console(file=io.StringIO(), width=1000, color_system=None)
    console.print(Group(*frame(Board("here", 5, *states, loads), width, height, now=NOW, monotonic=age)))
    return console.file.getvalue().splitlines()


def row(lines, name):
    return next(line.split()[1:] for line in lines if line.startswith(f"{name} "))


async def top(*arguments, **options):
    return await asyncio.to_thread(run, "top", *arguments, **options)


def test_names_are_shown_as_text_never_as_markup_or_escape_codes():
    name = "[red]a[/b]:smile:\x1b]0;x\x07\x9b2J\r\n\u202eé"
    lines = draw(
        [PoolSample(id=name, conditions=[{"message": name}])],
        [
            JobSample(id=name, pool_id=name, ended_early=True, terminate_reason=name),
            JobSample(id="refused", ended_early=True, scheduling_error={"code": name, "message": name}),
        ],
        width=400,
        trouble=Trouble(name, name, NOW, True),
    )
    assert all(line.isprintable() for line in lines)
    assert "".join(lines).count(r"[red]a[/b]:smile:\x1b]0;x\x07\x9b2J\r\n\u202eé") == 11


def test_an_absent_figure_is_a_dash_and_a_zero_is_a_zero():
    zeros = PoolSample(
        id="zeros",
        current_dedicated_nodes=0,
        usable_slots=0,
        node_counts={"dedicated": {"running": 0, "idle": 0, "total": 0}},
    )
    lines = draw(
        [PoolSample(id="bare", allocation_state=99), zeros], [JobSample(id="uncounted"), job("empty")]
    )
    assert row(lines, "bare") == ["-", "-/-", "-/-", "-", "-", "-", "-"]
    assert row(lines, "zeros") == ["-", "0/-", "-/-", "0", "0", "0", "0"]
    assert row(lines, "uncounted") == ["-"] * 9
    assert row(lines, "empty") == ["-", "active", "no", "tasks", "-", "0", "0", "0", "0", "-"]


@pytest.mark.parametrize(
    ("counts", "bar", "done"),
    [
        ({"succeeded": 8, "failed": 2, "running": 4, "active": 6}, "████████▓▓▒▒▒▒░░░░░░", "50%"),
        ({"succeeded": 99_999, "active": 1}, "█" * 19 + "░", "99%"),
        ({"succeeded": 99_999, "failed": 1}, "█" * 19 + "▓", "100%"),
    ],
)
def test_a_bar_is_full_only_when_all_is_done_and_hides_no_failure(counts, bar, done):
    assert row(draw(jobs=[job(**counts)]), "j")[2:4] == [bar, done]


@pytest.mark.parametrize(
    ("usable", "load", "cells"),
    [
        (8, {"busy_slots": 6, "queued_tasks": 1200, "queued_slots": 2400}, ["75%", "1,200"]),
        (8, {"busy_slots": 0, "queued_tasks": 0}, ["0%", "0"]),
        (1000, {"busy_slots": 999}, ["99%", "-"]),
        (1000, {"busy_slots": 1}, ["<1%", "-"]),
        (0, {"busy_slots": 0, "queued_tasks": 3}, ["-", "3"]),
        (8, {"queued_tasks": 3}, ["-", "3"]),
        (None, {}, ["-", "-"]),
    ],
)
def test_a_pool_shows_its_utilisation_and_backlog(usable, load, cells):
    lines = draw([PoolSample(id="p", usable_slots=usable, load=load)])
    assert (row(lines, "POOL")[-2:], row(lines, "p")[-2:]) == (["BUSY", "QUEUED"], cells)


def test_a_gateway_that_sends_no_load_gets_no_columns_for_it():
    assert row(draw([PoolSample(id="p", usable_slots=8)]), "POOL")[-1] == "SLOTS"


@pytest.mark.parametrize(
    ("received", "trouble"), [(0, Trouble("ServerBusy", "Later.", NOW, True)), (-60, None)]
)
def test_pools_stay_fresh_while_only_their_load_is_stale(received, trouble):
    old = PoolSample(id="p", usable_slots=4, load={"busy_slots": 4, "queued_tasks": 9})
    lines = draw([PoolSample(id="p", usable_slots=8)], loads=WatchState({"p": old}, received, trouble))
    assert row(lines, "p")[-3:] == ["8", "-", "-"]
    assert "pools 0s old" in lines[0]
    assert ("ServerBusy" in lines[1]) == bool(trouble)


def test_the_last_load_stays_through_an_outage():
    pool = PoolSample(id="p", usable_slots=4, load={"busy_slots": 4, "queued_tasks": 9})
    lines = draw([pool], trouble=Trouble("ServerBusy", "Later.", NOW, True))
    assert row(lines, "p")[-2:] == ["100%", "9"]
    assert "pools STALE" in lines[0]


@pytest.mark.parametrize(
    ("state", "rest", "waiting"),
    [("DISABLED", "░", "3"), ("TERMINATING", "·", "0"), ("COMPLETED", "·", "0"), ("DELETING", "·", "0")],
)
def test_a_job_that_has_ended_has_no_waiting_tasks(state, rest, waiting):
    lines = draw(
        jobs=[job(state=state, active=3, succeeded=1), JobSample(id="k", state=f"JOB_STATE_{state}")]
    )
    assert row(lines, "j")[2:5] == ["█" * 5 + rest * 15, "25%", waiting]
    assert row(lines, "k")[4] == "-"


def test_a_job_that_ended_early_says_why_in_80_columns():
    error = {"code": "PoolQuotaReached", "message": "The account has too many pools."}
    jobs = [
        job("stopped", "COMPLETED", active=7, ended_early=True, terminate_reason="Wrong input"),
        job("refused", "COMPLETED", ended_early=True, scheduling_error=error, creation_time={"seconds": 1}),
        job("finished", "COMPLETED", succeeded=1, terminate_reason="AllTasksComplete"),
    ]
    lines = draw(jobs=jobs, width=80)
    assert (row(lines, "stopped")[:2], row(lines, "finished")[0]) == (["ended", "early"], "completed")
    assert lines[-3:] == [
        "ENDED EARLY  LEFT  WHY",
        "refused         0  PoolQuotaReached: The account has too many pools.",
        "stopped         7  Wrong input",
    ]


@pytest.mark.parametrize(("height", "jobs_shown", "endings_shown"), [(24, 11, 3), (60, 20, 11)])
def test_jobs_that_ended_early_do_not_crowd_out_the_others(height, jobs_shown, endings_shown):
    jobs = [job(f"live{n}", running=1) for n in range(20)]
    jobs += [job(f"over{n}", "COMPLETED", ended_early=True, terminate_reason="Stop") for n in range(20)]
    lines = draw(jobs=jobs, height=height)
    assert len(lines) == height
    assert [sum(mark in line for line in lines) for mark in ("live", "Stop")] == [jobs_shown, endings_shown]


@pytest.mark.parametrize("width", [1, 20, 40, 80, 200])
@pytest.mark.parametrize("height", [1, 8, 13, 24])
def test_a_frame_fits_the_terminal(width, height):
    pools = [
        PoolSample(id=f"{n}" + "池" * 60, conditions=[UNUSABLE], load={"queued_tasks": 10**9})
        for n in range(30)
    ]
    ended = {"ended_early": True, "terminate_reason": "池" * 200}
    jobs = [job(f"{n}" + "j" * 60, active=1_000_000, **ended if n % 2 else {}) for n in range(30)]
    states = (WatchState({each.id: each for each in kind}, 0) for kind in (pools, jobs, pools))
    board = Board("here", 5, *states)
    lines = frame(board, width, height, now=NOW, monotonic=0)
    assert len(lines) == height
    assert max(line.cell_len for line in lines) <= width


def test_a_short_terminal_keeps_trouble_and_active_jobs_and_counts_the_rest():
    pools = [*(PoolSample(id=f"fine{n}") for n in range(20)), PoolSample(id="sick", conditions=[UNUSABLE])]
    jobs = [job(f"done{n}", "COMPLETED", failed=1) for n in range(20)]
    jobs += [job("busy", running=1), job("failing", running=1, failed=1), job("idle")]
    lines = draw(pools, jobs, height=16)
    names = [line.split("  ")[0] for line in lines[1:] if line]
    assert names == [
        *("POOL", "sick", "fine0", "fine1", "and 18 more"),
        *("POOL", "sick"),
        *("JOB", "failing", "busy", "idle", "and 20 more"),
    ]


def test_a_narrow_terminal_drops_columns_and_cuts_no_figure():
    lines = draw(jobs=[job("j" * 64, running=1_234_567, failed=7_654_321)], width=44)
    assert lines[-1].split() == ["j" * 15 + "…", "86%", "1,234,567", "7,654,321"]


def test_old_figures_are_marked_stale_even_with_no_word_from_the_gateway():
    assert draw(age=6)[0].endswith("pools 6s old  jobs 6s old")
    assert draw(age=61)[0].endswith("pools STALE, 1m01s old  jobs STALE, 1m01s old")


def test_no_figures_yet_is_not_shown_as_an_empty_account():
    assert draw()[-1] == "no jobs"
    lines = draw(received=None, trouble=Trouble("ServerBusy", "Later.", NOW, True))
    assert lines[1] == "The gateway cannot poll Batch; trying again. ServerBusy: Later."
    assert lines[-1] == "no figures yet"


async def test_off_a_terminal_it_prints_one_plain_frame_in_the_outputs_encoding(api, emulator, clock):
    await ready_job(api, emulator)
    for name, command in {"a": "sleep 1", "b": "sleep 600"}.items():
        await api.CreateTask(job_id="j", task=task(name, command))
    emulator.advance(30)
    async with clock.skipping_waits(1):
        result = await top(env={"BATCHGATE_ADDRESS": str(api.gateway.address), "PYTHONIOENCODING": "ascii"})
    assert (result.returncode, result.stderr) == (0, "")
    lines = result.stdout.splitlines()
    assert row(lines, "p") == ["steady", "1/1", "0/0", "1", "0", "0", "1", "100%", "0"]
    assert row(lines, "j")[:-1] == ["p", "active", "#" * 10 + ">" * 10, "50%", "0", "1", "1", "0"]


@pytest.mark.parametrize(
    ("arguments", "has_load"), [(["--job", "j"], False), (["--job", "j", "--load"], True)]
)
async def test_a_view_of_named_jobs_polls_the_others_only_if_asked_for_load(
    api, emulator, clock, arguments, has_load
):
    await ready_job(api, emulator)
    async with clock.skipping_waits(1):
        result = await top("--address", str(api.gateway.address), *arguments)
    assert ("QUEUED" in result.stdout, "list_jobs" in emulator.requests) == (has_load, has_load)
    assert row(result.stdout.splitlines(), "p")[0] == "steady"


async def test_ids_may_stand_between_commas(api, emulator, clock):
    await ready_job(api, emulator)
    async with clock.skipping_waits(1):
        result = await top("--address", str(api.gateway.address), "--pool", "x, p", "--job", "j,y")
    assert [row(result.stdout.splitlines(), each)[0] for each in "pj"] == ["steady", "p"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--account", "nobody"], "NOT_FOUND"),
        (["--tls"], "cannot reach the gateway at 127.0.0.1:"),
        (["--ca-file", "no\x1bfile"], r"cannot read no\x1bfile: No such file"),
    ],
)
async def test_a_failure_is_one_line_and_exit_code_2(api, arguments, message):
    result = await top("--address", str(api.gateway.address), *arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_one_frame_does_not_wait_for_a_gateway_that_is_gone():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = run("top", "--once", "--address", f"127.0.0.1:{unused.getsockname()[1]}")
    assert result.returncode == 2
    assert result.stderr.startswith("Error: cannot reach the gateway at")


async def test_a_token_file_as_an_editor_saves_it_beats_the_environment(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbffrom-file\r\n")
    async with scripted(*[[StatusCode.UNAUTHENTICATED]] * 2) as server:
        env = {"BATCHGATE_TOKEN": "from-environment"}
        result = await top("--address", server.address, "--token-file", tmp_path / "token", env=env)
    assert result.stderr == "Error: UNAUTHENTICATED: scripted\n"
    assert server.metadata[0]["authorization"] == "Bearer from-file"


@pytest.mark.parametrize(("program", "ending"), ENDINGS)
async def test_on_a_terminal_it_outlives_failing_job_polls_and_the_gateway_and_gives_the_screen_back(
    emulator, program, ending
):
    ours, theirs = os.openpty()
    os.set_blocking(ours, False)
    screen = bytearray()

    def shows(text):
        with suppress(BlockingIOError):
            screen.extend(os.read(ours, 2**16))
        return text in screen

    async with serve(emulator) as api:
        emulator.inject("error", operation="list_jobs", rate=1, status=403, code="AccountIsDisabled")
        command = *program, "top", "--address", str(api.gateway.address), "--interval", "0"
        env = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "12"}
        process = await asyncio.create_subprocess_exec(*command, stdout=theirs, stderr=theirs, env=env)
        await until(lambda: shows(b"no pools") and shows(b"AccountIsDisabled"))
        emulator.clear_faults()
        await until(lambda: shows(b"no jobs"))
    try:
        await until(lambda: shows(b"STALE") and shows(b"No stream from the gateway"))
        process.send_signal(ending)
        await until(lambda: shows(b"\x1b[?1049l"))
        assert await process.wait() == 130
        assert not shows(b"Traceback")
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        os.close(ours)
        os.close(theirs)
