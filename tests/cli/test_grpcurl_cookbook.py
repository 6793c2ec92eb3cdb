"""The commands of docs/grpcurl.md, as the page has them, with the real grpcurl and real tasks."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from batchgate_emulator import Emulator
from tests.support.api import serve
from tests.support.outside import ROOT, program
from tests.support.process import server
from tests.support.workload import NODES_READY

PAGE = (ROOT / "docs" / "grpcurl.md").read_text(encoding="utf-8")
*STEPS, GUARD, GUARDED_CALL = re.findall(r"```sh\n(.*?)\n```\n(?:\n```text\n(.*?)```)?", PAGE, re.DOTALL)


@pytest.fixture
def env():
    folders = Path(sys.executable).parent, Path(program("grpcurl")).parent, os.environ["PATH"]
    return {"PATH": os.pathsep.join(map(str, folders))}


def follow(commands, shown, address, **options):
    """A watch is ended at its first checkpoint, as a reader would end it with Ctrl-C."""
    is_watch = "/Watch" in commands
    with subprocess.Popen(
        ["sh", "-ec", "exec " * is_watch + commands.replace("127.0.0.1:50051", str(address))],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    ) as shell:
        printed = ""
        for line in shell.stdout:
            printed += line
            if is_watch and '"checkpoint"' in line:
                shell.kill()
    assert is_watch or shell.returncode == 0, printed
    pattern = re.escape(shown).replace("\\.\\.\\.\\\n", "...").replace(r"\.\.\.", "...").replace("...", ".*")
    assert not shown or re.fullmatch(pattern, printed, re.DOTALL), f"{commands}\n{printed}"


async def test_the_cookbook_does_what_it_says(env, clock):
    async with Emulator(run_tasks=True) as emulator, serve(emulator, clock) as api, clock.skipping_waits(5):
        for commands, shown in STEPS:
            await asyncio.to_thread(follow, commands, shown, api.gateway.address, env=env)
            if "/CreatePool" in commands:
                emulator.advance(NODES_READY)


def test_the_cookbook_guards_a_gateway_and_calls_it(env, tmp_path):
    start = GUARD[0].replace("batchgate serve", "exec batchgate serve") + " --listen 0"
    with server(command=["sh", "-ec", start], env=env, cwd=tmp_path) as gateway:
        follow(*GUARDED_CALL, gateway.address, env=env, cwd=tmp_path)
