"""What is written straight to standard error, as gRPC's C core does from any thread."""

import faulthandler
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import Thread

_LONGEST_LINE = 2**16


@contextmanager
def diverted(descriptor: int, take: Callable[[str], None]) -> Iterator[None]:
    """While the block runs, each line that is written to the descriptor goes to `take` instead."""
    original, (source, sink) = os.dup(descriptor), os.pipe()
    if sys.platform != "win32":
        os.set_blocking(sink, False)  # A writer that holds the GIL would wait for ever for our thread.
    os.dup2(sink, descriptor)
    os.close(sink)
    reader = Thread(target=_read, args=(source, take), name="standard error", daemon=True)
    reader.start()
    faulthandler.enable(original)  # The thread does not outlive a crash, so that is reported directly.
    try:
        yield
    finally:
        os.dup2(original, descriptor)
        faulthandler.enable(descriptor)
        os.close(original)
        reader.join(1)  # A child process may still hold the pipe open.


def _read(source: int, take: Callable[[str], None]) -> None:
    with open(source, encoding="utf-8", errors="backslashreplace") as pipe:
        for line in iter(partial(pipe.readline, _LONGEST_LINE), ""):
            take(line.rstrip("\n"))
