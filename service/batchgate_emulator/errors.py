"""Batch's error codes, and the one exception that carries them."""

_STATUS = {
    "InvalidAuthenticationInfo": 400,
    "InvalidHeaderValue": 400,
    "InvalidPropertyValue": 400,
    "InvalidQueryParameterValue": 400,
    "InvalidRequestBody": 400,
    "InvalidUri": 400,
    "MissingRequiredProperty": 400,
    "MissingRequiredQueryParameter": 400,
    "NotEmulated": 400,  # Our own code. A 5xx would invite retries.
    "UnsupportedProperty": 400,
    "UnsupportedQueryParameter": 400,
    "UnsupportedRequestVersion": 400,
    "AuthenticationFailed": 403,
    "JobNotFound": 404,
    "NodeNotFound": 404,
    "PoolNotFound": 404,
    "TaskNotFound": 404,
    "JobBeingDeleted": 409,
    "JobExists": 409,
    "NodeBeingCreated": 409,
    "NodeBeingReimaged": 409,
    "NodeBeingStarted": 409,
    "OperationNotValidOnNode": 409,
    "PoolBeingDeleted": 409,
    "PoolBeingResized": 409,
    "PoolExists": 409,
    "TaskExists": 409,
    "RequestBodyTooLarge": 413,
}


class BatchError(Exception):
    """A refusal. The keyword arguments become the key/value details of the reply."""

    def __init__(self, code: str, message: str, **values: str) -> None:
        super().__init__(message)
        self.code = code
        self.status = _STATUS[code]
        self.values = values


def not_emulated(what: str) -> BatchError:
    return BatchError("NotEmulated", f"The emulator does not model {what}.")


def bad_property(name: str, reason: str) -> BatchError:
    return BatchError("InvalidPropertyValue", f"Bad {name}: {reason}.", PropertyName=name, Reason=reason)


def unknown_property(name: str) -> BatchError:
    return BatchError("UnsupportedProperty", f"This request cannot hold {name}.", PropertyName=name)


def bad_parameter(name: str, value: str, reason: str) -> BatchError:
    return BatchError(
        "InvalidQueryParameterValue",
        f"Bad {name}: {reason}.",
        QueryParameterName=name,
        QueryParameterValue=value,
        Reason=reason,
    )
