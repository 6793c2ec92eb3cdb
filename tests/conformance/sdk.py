"""What the installed SDK knows of Batch, read from its classes and signatures."""

import inspect
import itertools
import re
import typing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import Enum
from functools import cache

from azure.batch import BatchClient, models

# Methods of the client that are not one REST operation.
HELPERS = {"close", "send_request", "create_tasks"}
SCALARS = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    datetime: "date-time",
    timedelta: "duration",
    dict: "object",
}


@dataclass(frozen=True)
class Field:
    name: str  # On the wire.
    attribute: str
    type: str  # A model, an enum, one of SCALARS, or "quoted integer".
    repeated: bool
    required: bool
    read_only: bool


@dataclass(frozen=True)
class Operation:
    request: str | None  # The model of the body.
    response: str | None  # The model of the reply, or of a list's items.
    paged: bool


@dataclass
class Surface:
    operations: dict[str, Operation]  # By the name of the RPC.
    models: dict[str, list[Field]]
    enums: dict[str, list[str]]


def pascal(name):
    return name.title().replace("_", "")


@cache
def methods():
    """The client's method for each operation, by the name of its RPC."""
    return {
        pascal(name.removeprefix("begin_")): method
        for name, method in inspect.getmembers(BatchClient, inspect.isfunction)
        if not name.startswith("_") and name not in HELPERS
    }


def parameters(rpc):
    """A method's parameters with their types, by name."""
    found = inspect.signature(methods()[rpc]).parameters
    return {name: each.annotation for name, each in found.items() if name not in ("self", "kwargs")}


def model_in(annotation):
    """The name of the model or enum that an annotation mentions."""
    found = re.search(r"models\.(?:_\w+\.)?(\w+)", str(annotation))
    return found and found[1]


def _field(attribute, annotation, rest):
    optional = type(None) in typing.get_args(annotation)
    inner = typing.get_args(annotation)[0] if optional else annotation
    repeated = typing.get_origin(inner) is list
    inner = typing.get_args(inner)[0] if repeated else inner
    kind = model_in(annotation) or SCALARS[typing.get_origin(inner) or inner]
    kind = f"quoted {kind}" if rest._format == "str" else kind
    return Field(rest._rest_name, attribute, kind, repeated, not optional, rest._visibility == ["read"])


@cache
def surface():
    found = Surface({}, {}, {})
    for name in models.__all__:
        kind = getattr(models, name)
        if issubclass(kind, Enum):
            found.enums[name] = [member.value for member in kind]
        elif hasattr(kind, "as_dict"):
            fields = kind()._attr_to_rest_field.items()
            found.models[name] = [_field(each, kind.__annotations__[each], rest) for each, rest in fields]
    for rpc, method in methods().items():
        returned = inspect.signature(method).return_annotation
        body = next(filter(None, map(model_in, parameters(rpc).values())), None)
        reply = model_in(returned)
        # BatchFileProperties is made from headers, and is no JSON model.
        found.operations[rpc] = Operation(
            body, reply if reply in found.models else None, "Paged" in str(returned)
        )
    return found


class Values:
    """Fills the SDK's models. No two values are alike, and each `turn` moves every enum and flag on."""

    def __init__(self, turn, *, read_only=False):
        self.turn = turn
        self.read_only = read_only
        self._count = itertools.count(1)

    def model(self, name):
        fields = [field for field in surface().models[name] if self.read_only or not field.read_only]
        model = getattr(models, name)()
        for field in fields:
            setattr(model, field.attribute, self._field(field))
        return model

    def _field(self, field):
        return [self._value(field, 0), self._value(field, 1)] if field.repeated else self._value(field, 0)

    def _value(self, field, index):
        number = next(self._count)
        if field.type in surface().models:
            return self.model(field.type)
        if words := surface().enums.get(field.type):
            return words[(self.turn + index) % len(words)]
        return {
            "string": f"id-{number}" if field.name == "id" else f'"ü語" \\ {number}',
            "boolean": bool((self.turn + number) % 2),
            "integer": number,
            "quoted integer": 2**53 + number,
            "number": number / 7,
            "date-time": datetime(2026, 1, 2, tzinfo=UTC)
            + timedelta(hours=number, milliseconds=250 * self.turn),
            "duration": timedelta(days=self.turn, seconds=number * 61, milliseconds=250 * self.turn),
            "object": {"camelCase": str(number), "snake_case": ""},
        }[field.type]


def turns(name):
    """How many it takes to use every value of every enum under a model, and both values of a flag."""
    if name in surface().enums:
        return len(surface().enums[name])
    return max([2, *(turns(field.type) for field in surface().models.get(name, []))])
