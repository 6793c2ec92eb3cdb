"""The processes under measurement: a fresh gateway in front of a fresh stand-in, on loopback."""

import asyncio
import base64
import json
import os
import re
import secrets
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import aiohttp
import grpc
import msgspec

from benchmarks.job import Job
from benchmarks.standin import Poll

SHORTEST_INTERVAL = 0.05
_PATIENCE = 1800  # Seconds, for all that is done with one rig.
_ROOT = Path(__file__).parent.parent


@dataclass
class Rig:
    address: str
    batch_url: str
    _metrics_url: str
    _pid: int
    _http: aiohttp.ClientSession
    _stack: AsyncExitStack

    async def connect(self, *options: tuple[str, int]) -> grpc.aio.Channel:
        """A channel with a connection of its own."""
        own = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0), *options]
        return await self._stack.enter_async_context(grpc.aio.insecure_channel(self.address, own))

    async def add(self, job: Job) -> Job:
        async with self._http.post(f"{self.batch_url}/control/jobs", json=asdict(job)):
            return job

    async def polls(self, job: Job) -> list[Poll]:
        """The last may be under way."""
        async with self._http.get(f"{self.batch_url}/control/jobs/{job.id}/polls") as reply:
            return msgspec.json.decode(await reply.read(), type=list[Poll])

    async def until_open(self, streams: int) -> None:
        """Returns when the gateway has exactly so many streams. Asking often would slow their opening."""
        pause = 0.01
        while True:
            async with self._http.get(self._metrics_url) as reply:
                gauges = re.findall(r"^batchgate_open_streams\S* (\S+)", await reply.text(), re.MULTILINE)
            if sum(map(float, gauges)) == streams:
                return
            await asyncio.sleep(pause := min(2 * pause, 1))

    def memory(self, *, peak: bool = False) -> int:
        """The gateway's resident bytes."""
        status = dict(line.split(":", 1) for line in self._proc("status").splitlines())
        return int(status["VmHWM" if peak else "VmRSS"].split()[0]) * 1024

    def cpu_seconds(self) -> float:
        user, system = self._proc("stat").rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def _proc(self, name: str) -> str:
        return Path(f"/proc/{self._pid}/{name}").read_text()


@asynccontextmanager
async def start_rig() -> AsyncIterator[Rig]:
    async with asyncio.timeout(_PATIENCE), AsyncExitStack() as stack:
        log = stack.enter_context(TemporaryFile())  # noqa: SIM115 (the stack closes it)
        _, batch_url = await stack.enter_async_context(_process("benchmarks.standin"))
        settings = {
            "AZURE_BATCH_ENDPOINT": batch_url,
            "AZURE_BATCH_ACCOUNT": "contosorender",
            "AZURE_BATCH_ACCESS_KEY": base64.b64encode(secrets.token_bytes(64)).decode(),
            "BATCHGATE_LISTEN": "127.0.0.1:0",
            "BATCHGATE_METRICS_LISTEN": "127.0.0.1:0",
            "BATCHGATE_MIN_POLL_INTERVAL": str(SHORTEST_INTERVAL),
        }
        pid, _ = await stack.enter_async_context(_process("batchgate_server", "serve", log=log, **settings))
        serving = next(json.loads(line) for line in _head(log).splitlines() if '"serving"' in line)
        http = await stack.enter_async_context(aiohttp.ClientSession(raise_for_status=True))
        yield Rig(
            serving["listen"], batch_url, f"http://{serving['metrics_listen']}/metrics", pid, http, stack
        )


@asynccontextmanager
async def _process(
    module: str, *arguments: str, log: IO[bytes] | None = None, **settings: str
) -> AsyncIterator[tuple[int, str]]:
    """Gives a server's process id and first line. It sees none of the user's accounts and proxies."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AZURE_", "BATCHGATE_")) and not name.lower().endswith("_proxy")
    }
    command = sys.executable, "-m", module, *arguments
    process = await asyncio.create_subprocess_exec(
        *command, env=inherited | settings, cwd=_ROOT, stdout=asyncio.subprocess.PIPE, stderr=log
    )
    try:
        if not (line := process.stdout and await process.stdout.readline()):
            raise RuntimeError(f"{module} did not start. {_head(log)}")
        yield process.pid, line.decode().strip()
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


def _head(log: IO[bytes] | None) -> str:
    return os.pread(log.fileno(), 2**16, 0).decode() if log else ""
