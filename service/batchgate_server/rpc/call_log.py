"""The one log line of each call. A write's is its audit line too. No body is ever logged."""

from typing import Any

import structlog

from batchgate_server.rpc.calls import Call

log = structlog.get_logger()

_IDS = ("pool_id", "node_id", "job_schedule_id", "job_id", "task_id", "user_name", "file_path")
_CREATED = {"pool": "id", "job": "id", "job_schedule": "id", "task": "id", "user": "name"}
_LONGEST = 256


def log_call(
    method: str, call: Call, status: str, reason: str | None, seconds: float, *, audit: bool
) -> None:
    extra: dict[str, Any] = {"reason": reason[:_LONGEST]} if reason else {}
    if call.caller and call.caller.name:
        extra["caller"] = call.caller.name
    if audit:
        extra |= {"audit": True, "peer": call.peer, "target": _target(call.request)}
    for name, value in call.context.invocation_metadata() or ():
        if name == "x-request-id":
            extra["request_id"] = str(value)[:_LONGEST]
    log.info(
        "call",
        method=method,
        account=call.alias,
        status=status,
        duration_ms=round(seconds * 1000, 1),
        batch_request_id=call.batch_request_id,
        **extra,
    )


def _target(request: Any) -> dict[str, str]:
    """The ids that a request names, and that of what it creates."""
    names = {name: getattr(request, name, "") for name in _IDS}
    for holder, name in _CREATED.items():
        if created := getattr(getattr(request, holder, None), name, ""):
            names[f"{holder}_{name}"] = created
    return {name: value[:_LONGEST] for name, value in names.items() if value}
