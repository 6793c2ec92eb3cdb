"""The `batchgate` command as a real process."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass

BATCHGATE = [sys.executable, "-m", "batchgate_server"]
# A script's `&` starts a command with SIGINT ignored.
FROM_A_SCRIPT = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *BATCHGATE]
ENDINGS = [(BATCHGATE, signal.SIGINT), (BATCHGATE, signal.SIGTERM), (FROM_A_SCRIPT, signal.SIGTERM)]


def run(*arguments, env=None, **options):
    options = {"capture_output": True, "text": True, "timeout": 60, **options}
    return subprocess.run([*BATCHGATE, *arguments], env={**os.environ, **(env or {})}, check=False, **options)


@dataclass
class Server:
    process: subprocess.Popen
    first_line: str
    log_file: object

    @property
    def address(self):
        return re.search(r"127\.0\.0\.1:\d+", self.first_line)[0]

    def log(self):
        return os.pread(self.log_file.fileno(), 2**26, 0).decode()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(30)


@contextmanager
def server(*arguments, env=None, command=BATCHGATE, cwd=None):
    """Runs until the block ends. A server prints its first line once it listens."""
    clean = {
        name: value for name, value in os.environ.items() if not name.startswith(("AZURE_", "BATCHGATE_"))
    }
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [*command, *arguments],
            env=clean | (env or {}),
            cwd=cwd,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        try:
            running = Server(process, process.stdout.readline(), log)
            assert running.first_line, running.log()
            yield running
        finally:
            process.kill()
