"""The commands of docs/guide.md, as the page has them, with real processes and real tasks."""

import asyncio
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import grpc

from batchgate.v1.node_pb2 import COMPUTE_NODE_STATE_REIMAGING
from tests.support.api import Api
from tests.support.clock import until
from tests.support.outside import ROOT, program
from tests.support.process import server
from tests.support.workload import NODES_READY

PAGE = (ROOT / "docs" / "guide.md").read_text(encoding="utf-8")
STEPS = re.findall(r"```sh\n(.*?)\n```\n(?:\n```text\n(.*?)```)?", PAGE, re.DOTALL)


def on_a_free_port(command):
    """With `exec`, so that ending the shell ends the server."""
    return command.replace("batchgate ", "exec batchgate ") + " --listen 0"


async def test_the_guide_does_what_it_says(tmp_path):
    (emulate, _), (serve, _), create, *steps = STEPS
    folders = Path(sys.executable).parent, Path(program("grpcurl")).parent, os.environ["PATH"]
    env = {"PATH": os.pathsep.join(map(str, folders))}
    account_file = tmp_path / "account.env"

    def start(command):
        shell = ["sh", "-c", command]
        return stack.enter_context(server(command=shell, env=env, cwd=tmp_path))

    def follow(commands, shown):
        result = subprocess.run(
            ["sh", "-ec", commands.replace("127.0.0.1:50051", gateway.address)],
            env=os.environ | env | {"BATCHGATE_ADDRESS": gateway.address},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=30,
            check=False,
        )
        assert result.returncode == 0, result.stderr
        assert not shown or re.fullmatch(re.escape(shown).replace(r"\.\.\.", ".+"), result.stdout), result
        return result.stdout

    with ExitStack() as stack:
        stack.callback(start(f"echo started; {on_a_free_port(emulate)}").stop)
        await until(lambda: account_file.exists() and account_file.read_text().count("\n") == 3)
        account = dict(re.findall(r"export AZURE_BATCH_(\w+)=(.*)", account_file.read_text()))
        gateway = start(on_a_free_port(serve))
        follow(*create)
        async with aiohttp.ClientSession(account["ENDPOINT"], raise_for_status=True) as controls:
            headers = {"Emulator-Key": account["ACCESS_KEY"]}
            await controls.post("/_emulator/advance", json={"seconds": NODES_READY}, headers=headers)
        printed = "".join([await asyncio.to_thread(follow, *step) for step in steps])

        async with grpc.aio.insecure_channel(gateway.address) as channel:
            api = Api(channel)
            node_id = (await api.GetTask(job_id="first", task_id="broken")).task.node_info.node_id
            nodes = (await api.ListNodes(pool_id="workers")).nodes

    assert f"nodes: workers/{node_id} (1)\n" in printed
    assert f"reimaging {node_id}\n" in printed
    assert [node.id for node in nodes if node.state == COMPUTE_NODE_STATE_REIMAGING] == [node_id]
    assert float(re.search(r"used (\S+) s of CPU", printed)[1]) > 0
