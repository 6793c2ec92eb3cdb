"""One task's JSON, as people write it and `az` prints it, into a CloudTask."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from batchgate.v1.task_pb2 import CloudTask
from batchgate_server.batch.ids import check_new_id
from batchgate_server.codec import Decoder, InvalidFieldError, MalformedJsonError, encode, rules, wire_name
from batchgate_server.codec.names import wire_values

Steps = tuple[str | int, ...]
"""A way into JSON, by property names and array positions."""

_DURATION = "google.protobuf.Duration"
_AZ_DURATION = re.compile(r"(?:([0-9]+) days?, )?([0-9]+):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)")
_RETIRED = "authenticationtokensettings"  # `az` prints it, as null, for every task.
_SCALARS = {
    FieldDescriptor.TYPE_STRING: "text in double quotes",
    FieldDescriptor.TYPE_BOOL: "true or false",
    FieldDescriptor.TYPE_INT32: "a whole number that fits in 32 bits",
}


class Members(tuple[tuple[str, Any], ...]):
    """A JSON object as it was written, with any name that it repeats."""

    __slots__ = ()

    def find(self, name: str) -> Any:
        return next((value for its, value in self if folded(its) == name), None)

    def once_each(self, at: Steps) -> Iterator[tuple[str, str, Any]]:
        """Each member's folded name, name and value, but for OData's annotations."""
        seen = set()
        for name, value in self:
            if (key := folded(name)) in seen:
                raise BadPropertyError((*at, name), "is given twice")
            seen.add(key)
            if not key.startswith(("odata.", "@odata.")):
                yield key, name, value


class BadPropertyError(Exception):
    """It quotes no value, which may be a secret."""

    def __init__(self, steps: Steps, problem: str) -> None:
        super().__init__(steps, problem)
        self.steps = steps
        self.problem = problem

    def __str__(self) -> str:
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.steps)
        return f"{path.removeprefix('.')} {self.problem}".lstrip()


def folded(name: str) -> str:
    """`az` takes a name in any letter case, and in snake case."""
    return name.lower().replace("_", "")


def to_task(value: Any) -> CloudTask:
    task = CloudTask()
    try:
        _DECODER.fill(task, _object(value, CloudTask.DESCRIPTOR, ()))
        encode(task)
        check_new_id("id", task.id)
    except MalformedJsonError as error:
        steps, field = _resolve(error.path)
        raise BadPropertyError(steps, f"must be {_expected(field)}") from None
    except InvalidFieldError as error:
        raise BadPropertyError(_resolve(error.path)[0], error.problem) from None
    return task


def _refuse_unknown(owner: str, word: str) -> None:
    """The codec would drop it. `_object` gets there first, and knows the place."""
    raise BadPropertyError((), f"{owner} has no {word}")


_DECODER = Decoder(_refuse_unknown)


def _object(value: Any, descriptor: Descriptor, at: Steps) -> dict[str, Any]:
    """What Batch would be sent: its own spelling, without nulls and output-only properties."""
    if not isinstance(value, Members):
        raise BadPropertyError(at, "must be an object in braces")
    fields, json = _fields(descriptor), {}
    for key, name, item in value.once_each(at):
        here, field = (*at, name), fields.get(key)
        if key == _RETIRED and not at:
            if item is not None:
                raise BadPropertyError(here, "is not in the API versions that the gateway speaks")
        elif field is None:
            names = [wire_name(each) for each in fields.values() if not rules(each).output_only]
            raise BadPropertyError(here, f"is no property of {descriptor.name}. {_advice(name, names)}")
        elif item is not None and not rules(field).output_only:
            json[wire_name(field)] = (_array if field.is_repeated else _value)(item, field, here)
    return json


def _array(value: Any, field: FieldDescriptor, at: Steps) -> list[Any]:
    if not isinstance(value, list):
        raise BadPropertyError(at, "must be an array in square brackets")
    return [_value(item, field, (*at, index)) for index, item in enumerate(value)]


def _value(value: Any, field: FieldDescriptor, at: Steps) -> Any:
    if field.message_type and field.message_type.full_name != _DURATION:
        return _object(value, field.message_type, at)
    if field.message_type and isinstance(value, str) and (match := _AZ_DURATION.fullmatch(value)):
        return "P{}DT{}H{}M{}S".format(*match.groups("0"))
    if field.enum_type:
        words = list(wire_values(field.enum_type).values())
        if not isinstance(value, str) or value.lower() not in map(str.lower, words):
            raise BadPropertyError(at, f"has an unknown value. {_advice(str(value), words)}")
    return value


@cache
def _fields(descriptor: Descriptor) -> dict[str, FieldDescriptor]:
    return {folded(wire_name(field)): field for field in descriptor.fields if not rules(field).empty_list}


def _advice(word: str, choices: Iterable[str]) -> str:
    by_key = {folded(choice): choice for choice in choices}
    nearest = get_close_matches(folded(word), by_key, n=1)
    return f"Did you mean {by_key[nearest[0]]}?" if nearest else f"Choose from {', '.join(by_key.values())}."


def _resolve(path: str) -> tuple[Steps, FieldDescriptor]:
    """A path from the codec in Batch's spelling, and the field at its end."""
    steps: list[str | int] = []
    descriptor: Any = CloudTask.DESCRIPTOR
    for word in re.findall(r"\w+", path):
        if word.isdigit():
            steps.append(int(word))
        else:
            field = descriptor.fields_by_name.get(word) or _fields(descriptor)[folded(word)]
            descriptor = field.message_type
            steps.append(wire_name(field))
    return tuple(steps), field


def _expected(field: FieldDescriptor) -> str:
    return 'a duration such as "PT1H30M" or "P7D"' if field.message_type else _SCALARS[field.type]
