"""Why a workflow ends."""

from batchgate_server.batch.errors import RefusedError


class WorkflowError(Exception):
    """A workflow cannot give its answer. `reason` is the ErrorInfo's."""

    reason: str


class GoneError(WorkflowError):
    """What the call is about is no longer there."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class NeverRunsError(WorkflowError):
    """The task that a call waits for will never start."""

    reason = "TASK_NEVER_RUNS"


class UncertainError(WorkflowError):
    """A resumed wait cannot tell whether a task was deleted while it was away."""

    reason = "RESUME_UNCERTAIN"


class StalledError(WorkflowError):
    """A submit has given up waiting for Batch."""

    reason = "SUBMIT_STALLED"


def is_final(error: Exception) -> bool:
    """Whether Batch would only refuse the same request again."""
    return isinstance(error, RefusedError) and not (error.transient or error.throttled)
