"""A bounded queue of lines, and the thread that writes them. Only that thread waits for the reader."""

import os
import select
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Event, RLock, Thread

import prometheus_client

DROPPED_LINES = prometheus_client.Counter(
    "batchgate_log_lines_dropped_total",
    "Log lines that were dropped because standard error did not take them.",
    ["kind"],
    registry=None,
)
UNWRITTEN_BYTES = prometheus_client.Gauge(
    "batchgate_log_unwritten_bytes",
    "Bytes of log lines that standard error has not taken yet.",
    registry=None,
)
_DROPPED = {True: DROPPED_LINES.labels("audit"), False: DROPPED_LINES.labels("other")}

# In bytes that wait. As many again may be on their way out.
_ROOM = 4 * 2**20
_ROOM_FOR_AUDIT = 8 * 2**20
_PIECE = 2**18  # The most in one write, so that a slow reader can be told from a stalled one.

# In seconds.
_GATHERING = 0.05  # Waking the thread for each line would cost more than the line.
_RETRY_AFTER = 0.1
_PATIENCE = 2.0


class Output:
    """`notice` makes the line that says how many lines were dropped, and how many were audit lines."""

    def __init__(self, descriptor: int, notice: Callable[[int, int], bytes]) -> None:
        self._descriptor = descriptor
        self._notice = notice
        # The lock and the bell are reentrant, since a finalizer can log in the middle of anything.
        self._lock = RLock()
        self._bell: SimpleQueue[bool] = SimpleQueue()  # True asks for a write at once.
        self._waiting = bytearray()
        self._is_hurried = False
        self._dropped: Counter[bool] = Counter()  # Since the last notice, by whether they were audit lines.
        self._flushes: list[Event] = []
        self._bytes_written = self._bytes_in_hand = 0
        UNWRITTEN_BYTES.set_function(lambda: len(self._waiting) + self._bytes_in_hand)
        Thread(target=self._run, name="log", daemon=True).start()

    def put(self, line: bytes, *, is_audit: bool) -> None:
        with self._lock:
            size = len(self._waiting)
            if size < (_ROOM_FOR_AUDIT if is_audit else _ROOM):
                self._waiting += line
                if is_audit or size >= _PIECE:
                    self._hurry()
                elif not size:
                    self._bell.put(False)
                return
            self._dropped[is_audit] += 1
        _DROPPED[is_audit].inc()

    def flush(self) -> bool:
        """Waits for the lines so far, as long as the reader takes some. Returns whether all are out."""
        done, written = Event(), -1
        with self._lock:
            self._flushes.append(done)
            self._hurry()
        while written != self._bytes_written:
            written = self._bytes_written
            if done.wait(_PATIENCE):
                return True
        return False

    def _hurry(self) -> None:
        if not self._is_hurried:
            self._is_hurried = True
            self._bell.put(True)

    def _run(self) -> None:
        while True:
            if not self._bell.get():
                with suppress(Empty):
                    self._bell.get(timeout=_GATHERING)
            with suppress(Exception):  # There is nowhere to report it, and later lines need this thread.
                self._write_waiting()

    def _write_waiting(self) -> None:
        with self._lock:
            self._is_hurried = False
            lines, self._waiting = self._waiting, bytearray()
            dropped, self._dropped = self._dropped, Counter()
            flushes, self._flushes = self._flushes, []
        self._write(memoryview(lines))
        if dropped:
            self._write(memoryview(self._notice(dropped.total(), dropped[True])))
        for each in flushes:
            each.set()

    def _write(self, rest: memoryview) -> None:
        """A failure counts as a stall: a disk may get room again, and a named pipe a new reader."""
        self._bytes_in_hand = len(rest)
        while rest:
            try:
                count = os.write(self._descriptor, rest[:_PIECE])
            except BlockingIOError:
                select.select([], [self._descriptor], [])
            except OSError:
                time.sleep(_RETRY_AFTER)
            else:
                rest = rest[count:]
                self._bytes_written, self._bytes_in_hand = self._bytes_written + count, len(rest)
