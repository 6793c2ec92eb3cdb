"""What a sample may say of a failure. Batch echoes command lines and signed URLs in its details."""

from collections.abc import MutableSequence

from batchgate.v1.common_pb2 import NameValuePair
from batchgate.v1.node_pb2 import StartTaskInformation
from batchgate.v1.task_pb2 import TaskExecutionInformation

_SAFE_DETAILS = frozenset({"AdditionalErrorCode", "ExitCode", "FilePath", "FilePattern"})


def keep_safe(details: MutableSequence[NameValuePair]) -> None:
    for index in reversed(range(len(details))):
        if details[index].name not in _SAFE_DETAILS:
            del details[index]


def make_safe(run: TaskExecutionInformation | StartTaskInformation) -> None:
    if run.HasField("failure_info"):
        keep_safe(run.failure_info.details)
    if run.HasField("container_info"):
        run.container_info.ClearField("error")  # Docker quotes the command.
