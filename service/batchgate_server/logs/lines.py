"""An event as a line: coloured on a terminal, one JSON object anywhere else."""

import reprlib
from collections.abc import Callable

import msgspec
import structlog
from structlog.typing import EventDict
from whenever import Instant

Render = Callable[[EventDict], bytes]

as_json: Render = msgspec.json.Encoder(enc_hook=repr).encode

_careful = reprlib.Repr()  # It survives a cycle, and a `__repr__` that raises.
_careful.maxstring = _careful.maxother = 10_000


def for_terminal() -> Render:
    console = structlog.dev.ConsoleRenderer(  # With repr, a caller's escape codes stay text.
        repr_native_str=True, sort_keys=False, exception_formatter=structlog.dev.plain_traceback
    )
    return lambda event: console(None, "", dict(event)).encode()


def line_of(render: Render, level: str, event: EventDict) -> bytes:
    event["level"] = level
    event["timestamp"] = Instant.now().format_iso(unit="microsecond")
    if "exc_info" in event:  # Plain tracebacks: local variables hold secrets.
        event = structlog.processors.format_exc_info(None, level, event)
    try:
        return render(event) + b"\n"
    except Exception:  # Such as a lone surrogate, from a file name that is not UTF-8.
        return render({key: _renderable(value) for key, value in event.items()}) + b"\n"


def _renderable(value: object) -> object:
    if isinstance(value, bool | int | float | None):
        return value
    text = value if isinstance(value, str) else _careful.repr(value)
    return text.encode(errors="backslashreplace").decode()
