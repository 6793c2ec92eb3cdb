"""Log output: coloured lines on a terminal, one JSON object a line anywhere else."""

import logging
import sys

import msgspec
import structlog
from structlog.typing import EventDict, Processor, WrappedLogger
from whenever import Instant

_json = msgspec.json.Encoder(enc_hook=repr)


def _complete(logger: WrappedLogger, level: str, event: EventDict) -> EventDict:
    """The level, the time and any traceback in one step, since every call pays for it."""
    structlog.processors.add_log_level(logger, level, event)
    event["timestamp"] = Instant.now().format_iso(unit="microsecond")
    # Plain tracebacks: local variables hold secrets.
    return structlog.processors.format_exc_info(logger, level, event) if "exc_info" in event else event


def _render_json(_logger: WrappedLogger, _level: str, event: EventDict) -> str:
    return _json.encode(event).decode()


def configure(level: str = "info") -> None:
    """Sends our log, and the warnings of the libraries, to standard error."""
    steps: list[Processor] = [
        _complete,
        structlog.dev.ConsoleRenderer(  # With repr, a caller's escape codes stay text.
            repr_native_str=True, sort_keys=False, exception_formatter=structlog.dev.plain_traceback
        )
        if sys.stderr.isatty()
        else _render_json,
    ]
    structlog.configure(
        processors=steps,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *steps]
        )
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
