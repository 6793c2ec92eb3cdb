"""What the operations that change a resource have in common."""

from functools import cache
from typing import Any, TypeVar

from msgspec import UNSET, defstruct
from msgspec.structs import asdict

from ..errors import bad_parameter
from ..model.resource import Resource
from ..specs.base import Spec
from .call import Call, Reply, version_headers
from .filters import boolean

R = TypeVar("R", bound=Resource[Any])


def checked(call: Call, resource: R) -> R:
    call.check_conditions(resource)
    return resource


def changed(call: Call, status: int, resource: Resource[Any]) -> Reply:
    return Reply(status, headers={**version_headers(resource), "DataServiceId": call.url})


def flag(call: Call, name: str) -> bool:
    text = call.query.get(name, "false")
    try:
        return boolean(text)
    except ValueError as error:
        raise bad_parameter(name, text, str(error)) from None


def patch(call: Call, kind: type[Spec]) -> dict[str, Any]:
    """The fields that the body sets."""
    return {name: value for name, value in asdict(call.parse(kind)).items() if value is not UNSET}


def replacement(call: Call, kind: type[Spec], readable: tuple[str, ...]) -> dict[str, Any]:
    """Every field of `kind`, set or not. What else a read returns may be sent back, and is ignored."""
    body = call.parse(_with_ignored(kind, readable))
    return {name: getattr(body, name) for name in kind.__struct_fields__}


@cache
def _with_ignored(kind: type[Spec], readable: tuple[str, ...]) -> Any:
    names = {*readable, "odata.metadata", "stats@odata.navigationLinkUrl"} - {*kind.__struct_encode_fields__}
    ignored = {f"ignored{number}": name for number, name in enumerate(names)}
    fields = [(field, Any, None) for field in ignored]
    return defstruct(kind.__name__, fields, bases=(kind,), frozen=True, kw_only=True, rename=ignored)
