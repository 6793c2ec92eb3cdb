"""Runs each client's conformance program against a real gateway, and holds all to the same output."""

import asyncio
import json
import os
import signal
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from batchgate_emulator import Emulator
from batchgate_server.rpc.callers import token_digest
from tests.support.api import serve
from tests.support.clock import until
from tests.support.process import server
from tests.support.stub import StubBatch, drop_connection
from tests.support.tls import Authority
from tests.support.workload import task

HERE = Path(__file__).parent
TOKEN = "conformance-token"
CONFIG = """
default_account = "emulator"
tls_cert_file = "tls.pem"
tls_key_file = "tls.pem"

[accounts.emulator]
endpoint = "{emulator.url}"
name = "{emulator.account}"
key_env = "EMULATOR_KEY"

[accounts.exact]
endpoint = "{exact.url}"
name = "{exact.account}"
key_env = "EXACT_KEY"

[callers.client]
token_sha256 = "{digest}"
roles = {{ "*" = "contributor" }}
"""
EXACT_TASK = {
    "id": "t",
    "constraints": {"maxWallClockTime": "P10675199DT2H48M5.4775807S"},
    "executionInfo": {"retryCount": 0},
    "nodeInfo": {"nodeId": "tvmps_exact_d"},
    "stats": {
        "readIOps": "9007199254740993",
        "startTime": "2026-01-02T03:04:05.1234567Z",
        "userCPUTime": "P1DT1H1M1.0000001S",
    },
}


class Stage:
    """A gateway process that can be restarted at the same address."""

    def __init__(self, stack, folder, emulator, exact):
        self._stack = stack
        self.authority = Authority(folder)
        self.authority.ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            folder / "tls.pem"
        )
        self._config = folder / "batchgate.toml"
        self._config.write_text(CONFIG.format(emulator=emulator, exact=exact, digest=token_digest(TOKEN)))
        self._keys = {"EMULATOR_KEY": emulator.key, "EXACT_KEY": exact.key}
        self.address = "127.0.0.1:0"
        self.start()

    def start(self):
        arguments = "serve", "--config", self._config, "--listen", self.address
        self.gateway = self._stack.enter_context(server(*arguments, env=self._keys))
        self.address = self.gateway.address

    def ended_watches(self):
        lines = map(json.loads, (line for line in self.gateway.log().splitlines() if line.endswith("}")))
        return [line["status"] for line in lines if line.get("method") == "WatchTaskStatistics"]


async def follow(program, stage, emulator):
    lines = []
    async for raw in program.stdout:
        lines.append(line := raw.decode().strip())
        if line.startswith("completed="):
            assert stage.gateway.stop() == 0
            async with serve(emulator) as side_door:
                await side_door.DeleteTask(job_id="j", task_id="t2")
                await side_door.CreateTask(job_id="j", task=task("t6", "sleep 1"))
            stage.start()
        elif line == "left=watch":
            await until(lambda: stage.ended_watches() == ["CANCELLED"])
            program.stdin.write(b"go on\n")
    return lines


@pytest.mark.timeout(180)
@pytest.mark.parametrize("language", ["python", "go", "typescript", "java"])
async def test_a_client_follows_the_scenario(language, tmp_path):
    async with (
        Emulator(speed=20) as emulator,
        StubBatch(lambda seen: drop_connection(seen) if seen.method == "DELETE" else EXACT_TASK) as exact,
    ):
        with ExitStack() as stack:
            stage = Stage(stack, tmp_path, emulator, exact)
            env = {
                "BATCHGATE_ADDRESS": stage.address,
                "BATCHGATE_CA_FILE": stage.authority.file,
                "BATCHGATE_TOKEN": TOKEN,
            }
            program = await asyncio.create_subprocess_exec(
                *("make", "--silent", "--no-print-directory", "-C", HERE.parent / language, "conformance"),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env=os.environ | env,
                start_new_session=True,
            )
            try:
                async with asyncio.timeout(90):
                    lines = await follow(program, stage, emulator)
                    await program.wait()
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(program.pid, signal.SIGKILL)

    assert (lines, program.returncode) == ((HERE / "expected.txt").read_text().splitlines(), 0)
    assert (emulator.requests["reimage_node"], emulator.requests["create_task"]) == (1, 6)
    assert [seen.path for seen in exact.requests if seen.method == "DELETE"] == ["/pools/lost"]
