"""Failures of the HTTP layer that a test asks for."""

import math
from dataclasses import dataclass, field
from random import Random
from typing import Literal, get_args

from .errors import STATUSES, BatchError

Kind = Literal["throttle", "error", "lost_reply"]

_USUAL_CODES = {
    400: "InvalidInput",
    401: "AuthenticationFailed",
    403: "Forbidden",
    404: "ResourceNotFound",
    408: "OperationTimedOut",
    409: "OperationInvalidForCurrentState",
    412: "ConditionNotMet",
    413: "RequestBodyTooLarge",
    429: "TooManyRequests",
    503: "ServerBusy",
    504: "OperationTimedOut",
}


@dataclass
class Fault:
    """It strikes the next `times` requests or, given a `rate`, that share of all."""

    kind: Kind
    operation: str | None
    times: int
    rate: float | None
    random: Random
    status: int | None
    code: str | None
    retry_after: float | None

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise ValueError(f"the kind must be one of {', '.join(get_args(Kind))}, not {self.kind!r}")
        if self.times < 1:
            raise ValueError(f"times must be one or more, not {self.times}")
        if self.rate is not None and not 0 <= self.rate <= 1:
            raise ValueError(f"the rate must be from 0 to 1, not {self.rate}")
        if self.retry_after is not None and not 0 <= self.retry_after < math.inf:
            raise ValueError(f"retry_after must be zero or more seconds, not {self.retry_after}")
        if self.status is not None and not 400 <= self.status <= 599:
            raise ValueError(f"the status must be from 400 to 599, not {self.status}")
        if self.status is None and self.code is not None and self.code not in STATUSES:
            raise ValueError(f"{self.code!r} is not one of Batch's codes, so it needs a status")
        if self.kind == "lost_reply" and (self.status, self.code, self.retry_after) != (None, None, None):
            raise ValueError("a lost reply has no status, code or retry_after")

    def error(self) -> BatchError:
        status = self.status or STATUSES.get(self.code or "", 429 if self.kind == "throttle" else 500)
        error = BatchError("InternalError", "This failure was injected.")
        error.status, error.code = status, self.code or _USUAL_CODES.get(status, "InternalError")
        if self.retry_after is not None:
            error.headers["Retry-After"] = str(math.ceil(self.retry_after))
        return error


@dataclass
class Faults:
    pending: list[Fault] = field(default_factory=list)
    page_size: int | None = None

    def draw(self, operation: str) -> Fault | None:
        """The oldest fault that strikes this request."""
        for position, fault in enumerate(self.pending):
            if fault.operation not in (None, operation):
                continue
            if fault.rate is None:
                fault.times -= 1
                return fault if fault.times else self.pending.pop(position)
            if fault.random.random() < fault.rate:
                return fault
        return None
