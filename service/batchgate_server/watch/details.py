"""What a sample may say of a failure. Batch echoes command lines and signed URLs in its details."""

from batchgate.v1.task_pb2 import TaskFailureInformation

_SAFE_DETAILS = frozenset({"AdditionalErrorCode", "ExitCode", "FilePath", "FilePattern"})


def keep_safe_details(failure: TaskFailureInformation) -> None:
    for index in reversed(range(len(failure.details))):
        if failure.details[index].name not in _SAFE_DETAILS:
            del failure.details[index]
