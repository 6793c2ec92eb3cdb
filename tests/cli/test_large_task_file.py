"""`batchgate submit` with a file of many tasks."""

import asyncio
import json
import subprocess
import sys

import pytest

from tests.cli.test_commands import on_a_terminal
from tests.cli.test_wait_in_parts import gateway

# The child's own peak: its `ru_maxrss` would start at that of this process.
WITH_PEAK = """
import atexit, pathlib, re, sys
from batchgate_server.cli import main
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1]))
main()
"""


def tasks(count, command="render"):
    return [json.dumps({"id": f"t{n}", "commandLine": f"{command} {n}"}) for n in range(count)]


async def submit(content, address):
    """The peak of resident memory in bytes, and the lines of stderr."""
    command = [sys.executable, "-c", WITH_PEAK, "submit", "j", "-", "--wait", "--address", address]
    result = await asyncio.to_thread(subprocess.run, command, input=content, capture_output=True, check=True)
    return int(result.stdout.split()[-1]) * 1024, result.stderr.decode().splitlines()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
async def test_a_large_file_shows_progress_and_takes_less_memory_than_its_size():
    many = tasks(10_000, "render " * 300)
    files = [
        f"[{','.join(many)}]".encode(),
        "\n".join(many).encode(),
        f'{{"value": [{",".join(many)}]}}'.encode("utf-16"),
    ]
    async with gateway(lambda _: {"result": {"outcome": "WAIT_OUTCOME_SUCCEEDED"}}) as address:
        (least, _), *runs = await asyncio.gather(
            *(submit(each, address) for each in [many[0].encode(), *files])
        )
    for content, (peak, remarks) in zip(files, runs, strict=True):
        assert peak - least < len(content)
        assert remarks == ["Checking: 10,000 tasks"]


async def test_on_a_terminal_the_reading_is_drawn_and_a_refusal_gives_the_cursor_back(tmp_path):
    (file := tmp_path / "tasks.json").write_text("\n".join([*tasks(1000), "{}"]))
    code, screen = await on_a_terminal(f"submit j {file}")
    assert (code, "Checking: 1,000 tasks, 100% of the file" in screen) == (2, True)
    assert screen.index("\x1b[?25h") < screen.index("line 1001, task 1001")
