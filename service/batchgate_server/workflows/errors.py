"""Why a workflow ends."""

from batchgate_server.batch.errors import RefusedError


class GoneError(Exception):
    """What the call is about is no longer there."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def is_final(error: Exception) -> bool:
    """Whether Batch would only refuse the same request again."""
    return isinstance(error, RefusedError) and not (error.transient or error.throttled)
