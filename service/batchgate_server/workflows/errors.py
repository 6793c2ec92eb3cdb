"""Why a workflow ends, other than by Batch's word."""


class GoneError(Exception):
    """What the call is about is no longer there."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
