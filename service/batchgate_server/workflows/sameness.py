"""Whether the task that Batch has is the one that was sent. Both are compared as the JSON of a write."""

from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import parse_qsl

from batchgate_server.codec.times import UNLIMITED_TEXT

RETRY_COUNT = "constraints.maxTaskRetryCount"
_NOT_RETURNED = {"containerSettings.registry.password"}
_ANY_CASE = {"id", "dependsOn.taskIds", "applicationPackageReferences.applicationId"}
_URLS = ("httpUrl", "storageContainerUrl", "containerUrl")
# What a storage signature is made of. A second run signs afresh, with other times.
_SIGNATURE = frozenset(
    "sig sv ss sr srt sp st se si sip spr sdd ses skoid sktid skt ske sks skv saoid suoid scid".split()  # noqa: SIM905
)

# What Batch may hold in place of a value that was not sent.
_DEFAULTS: dict[str, Collection[object]] = {
    "constraints.maxWallClockTime": [UNLIMITED_TEXT],
    "constraints.retentionTime": ["P7D", UNLIMITED_TEXT],
    "containerSettings.workingDirectory": ["taskWorkingDirectory"],
    "multiInstanceSettings.numberOfInstances": [1],
    "requiredSlots": [1],
    "userIdentity.autoUser.elevationLevel": ["nonadmin"],
    "userIdentity.autoUser.scope": ["pool"],
}


def first_difference(sent: dict[str, Any], stored: dict[str, Any], job_retry_count: int) -> str | None:
    """The path of a value that differs. A task takes its job's retry count unless it has its own."""
    defaults = _DEFAULTS | {RETRY_COUNT: [0, job_retry_count]}
    return _differ(sent, stored, "", defaults)


def _differ(sent: Any, stored: Any, path: str, defaults: Mapping[str, Collection[object]]) -> str | None:
    if isinstance(sent, dict) or isinstance(stored, dict):
        sent, stored = sent or {}, stored or {}
        pairs = [(sent.get(name), stored.get(name), f"{path}.{name}".lstrip(".")) for name in sent | stored]
    elif isinstance(sent, list) and isinstance(stored, list) and len(sent) == len(stored):
        pairs = [(one, other, path) for one, other in zip(sent, stored, strict=True)]
    elif path in _NOT_RETURNED or (sent is None and stored in defaults.get(path, ())):
        return None
    else:
        return None if _plain(sent, path) == _plain(stored, path) else path
    return next((found for pair in pairs if (found := _differ(*pair, defaults))), None)


def _plain(value: Any, path: str) -> Any:
    if not isinstance(value, str):
        return value
    if path.endswith(_URLS):
        address, _, query = value.partition("?")
        pairs = parse_qsl(query, keep_blank_values=True)
        signed = any(name == "sig" for name, _ in pairs)
        return address, [pair for pair in pairs if not (signed and pair[0] in _SIGNATURE)]
    return (value.lower() if path in _ANY_CASE else value) or None  # Batch returns no empty string.
