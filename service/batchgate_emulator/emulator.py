"""The emulator as a program sees it: a server to start, and a clock to move."""

import asyncio
import base64
import math
import re
import time
from collections import Counter
from typing import Self

from aiohttp import web

from .demo import WARM_UP, start_demo
from .model.account import Account
from .model.script import Script
from .model.timeline import Timeline
from .rest.server import Server
from .ticks import DAY, from_seconds

DEFAULT_ACCOUNT = "emulator"
DEFAULT_KEY = base64.b64encode(b"batchgate emulator: not a secret").decode()

_END_OF_TIME = 2_900_000 * DAY  # Shortly before the year 10000, which no date format can hold.
_IDLE_CATCH_UP = 60  # Seconds. It spares the first request after a quiet week a week of events.
_MAX_URL = 65_536


class Emulator:
    """A Batch account on a local port. Call its methods from the event loop that runs it.

    Its clock starts at the real time and runs at `speed` times the real one; 0 freezes it.
    `requests` counts what arrived, refused or not, by operation name or as "unknown".
    """

    def __init__(
        self,
        *,
        account: str = DEFAULT_ACCOUNT,
        key: str = DEFAULT_KEY,
        demo: bool = False,
        speed: float = 1.0,
    ) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", account):
            raise ValueError(f"the account name must be letters and digits, not {account!r}")
        if not 0 <= speed < math.inf:
            raise ValueError(f"the speed must be zero or more, not {speed}")
        self.account = account
        self.key = key
        self.requests = Counter[str]()
        self._speed = speed
        self._origin = time.time_ns() // 100
        self._began = time.monotonic()
        self._model = Account(Timeline(self._origin - (WARM_UP if demo else 0)))
        self._server = Server(self._model, account, _decode_key(key), self._catch_up, self.requests)
        self._runner: web.AppRunner | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._url: str | None = None
        if demo:
            start_demo(self._model)
        self._catch_up()

    @property
    def url(self) -> str:
        """The account's endpoint, without a trailing slash. It stays readable after `stop`."""
        if self._url is None:
            raise RuntimeError("the emulator has not been started")
        return self._url

    async def start(self, host: str = "127.0.0.1", port: int = 0) -> None:
        """Listen, on a free port if it is 0. Raises OSError if the address cannot be had."""
        if self._runner:
            raise RuntimeError("the emulator is already running")
        runner = web.AppRunner(
            self._server.application(), access_log=None, shutdown_timeout=1, max_line_size=_MAX_URL
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port, reuse_port=False).start()
        except BaseException:
            await runner.cleanup()
            raise
        self._runner = runner
        address, port = runner.addresses[0][:2]
        address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        self._url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        self._keep_up()

    async def stop(self) -> None:
        """Close the port. The account keeps its state for another `start`."""
        if self._idle_timer:
            self._idle_timer.cancel()
        runner, self._runner = self._runner, None
        if runner:
            await runner.cleanup()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    def advance(self, seconds: float) -> None:
        """Move the clock forward, and run all that falls due."""
        if not (seconds >= 0 and self._model.timeline.now + from_seconds(seconds) < _END_OF_TIME):
            raise ValueError(f"the clock cannot move by {seconds} seconds")
        self._origin += from_seconds(seconds)
        self._catch_up()

    def script_task(
        self, job_id: str, task_id: str, *, duration: float | None = None, exit_code: int = 0
    ) -> None:
        """Fix the seconds and the exit code of each run of a task, which need not exist yet.

        A run in progress follows the script too, counted from its start. Without a `duration`, the command
        line decides that part.
        """
        if duration is not None and not duration >= 0:
            raise ValueError(f"the duration must be zero or more seconds, not {duration}")
        if not -(2**31) <= exit_code < 2**31:
            raise ValueError(f"the exit code must fit in 32 bits, unlike {exit_code}")
        self._catch_up()
        script = Script(None if duration is None else from_seconds(duration), exit_code)
        self._model.script_task(job_id, task_id, script)

    def _catch_up(self) -> None:
        elapsed = from_seconds((time.monotonic() - self._began) * self._speed)
        self._model.timeline.run_until(min(self._origin + elapsed, _END_OF_TIME))

    def _keep_up(self) -> None:
        self._catch_up()
        self._idle_timer = asyncio.get_running_loop().call_later(_IDLE_CATCH_UP, self._keep_up)


def _decode_key(key: str) -> bytes:
    try:
        secret = base64.b64decode(key.strip(), validate=True)
    except ValueError:
        raise ValueError("the key is not base64") from None
    if not secret:
        raise ValueError("the key is empty")
    return secret
