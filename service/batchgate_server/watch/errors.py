"""Why a watch ends, other than by Batch's word."""


class ShuttingDownError(Exception):
    """The gateway is stopping."""
