"""Command lines as local processes. Nothing else in the emulator starts one."""

import asyncio
import atexit
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..ticks import from_seconds

_POLL_SECONDS = 0.025


@dataclass(slots=True)
class Measured:
    """What processes really used: CPU time in ticks, and disk blocks of 512 bytes."""

    user: int = 0
    kernel: int = 0
    reads: int = 0
    writes: int = 0

    def add(self, other: "Measured") -> None:
        self.user += other.user
        self.kernel += other.kernel
        self.reads += other.reads
        self.writes += other.writes


OnExit = Callable[[int | None, Measured], None]  # There is no exit code if the runner was closed first.


class Runner:
    """Polls its processes from the event loop, so a group is only signalled while its id is still ours."""

    def __init__(self, catch_up: Callable[[], None]) -> None:
        if os.name != "posix":
            raise ValueError("running tasks needs Linux or macOS")
        self._catch_up = catch_up
        self._live: dict[int, tuple[subprocess.Popen[bytes], OnExit]] = {}
        self._root: tempfile.TemporaryDirectory[str] | None = None
        self._next_poll: asyncio.TimerHandle | None = None

    def make_directory(self) -> Path:
        if not self._root:
            self._root = tempfile.TemporaryDirectory(prefix="batchgate-", ignore_cleanup_errors=True)
            atexit.register(self.close)
        return Path(tempfile.mkdtemp(prefix="node-", dir=self._root.name)).resolve()

    def launch(self, command_line: str, home: Path, environment: Mapping[str, str], on_exit: OnExit) -> int:
        """Start a process group in `home`/wd and return its id. Raises OSError or ValueError."""
        words = shlex.split(command_line)
        if not words:
            raise ValueError("the command line is blank")
        with (home / "stdout.txt").open("wb") as stdout, (home / "stderr.txt").open("wb") as stderr:
            process = subprocess.Popen(
                words,
                cwd=home / "wd",
                env={"PATH": os.environ.get("PATH", os.defpath), **environment},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        self._live[process.pid] = process, on_exit
        self._keep_polling()
        return process.pid

    def kill(self, pid: int) -> None:
        if pid in self._live:
            _kill_group(pid)

    def _keep_polling(self) -> None:
        if self._live and not self._next_poll:
            with suppress(RuntimeError):  # No loop runs yet; a later launch starts the polling.
                self._next_poll = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._poll)

    def close(self) -> None:
        """Kill every process and delete every file."""
        for pid in list(self._live):
            _kill_group(pid)
            self._reap(pid, closing=True)
        if self._next_poll:
            self._next_poll.cancel()
            self._next_poll = None
        if self._root:
            self._root.cleanup()
            self._root = None
            atexit.unregister(self.close)

    def _poll(self) -> None:
        self._next_poll = None
        self._keep_polling()
        self._catch_up()
        if [pid for pid in list(self._live) if self._reap(pid)]:
            self._catch_up()

    def _reap(self, pid: int, *, closing: bool = False) -> bool:
        ended, status, used = os.wait4(pid, 0 if closing else os.WNOHANG)
        if not ended:
            return False
        _kill_group(pid)  # What it left in the background.
        process, on_exit = self._live.pop(pid)
        process.returncode = code = os.waitstatus_to_exitcode(status)
        cpu = from_seconds(used.ru_utime), from_seconds(used.ru_stime)
        exit_code = code if code >= 0 else 128 - code
        on_exit(None if closing else exit_code, Measured(*cpu, used.ru_inblock, used.ru_oublock))
        return True


def _kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
