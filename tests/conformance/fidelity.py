"""A second reading of Batch's JSON, through protobuf's own. It uses neither the codec nor its options."""

import json
import re
from datetime import datetime
from decimal import Decimal
from functools import cache

from google.protobuf.json_format import MessageToJson

UNLIMITED = "P10675199DT2H48M5.4775807S"
LONGEST = Decimal(315_576_000_000)

# The fields that are not Batch's name in snake case.
RENAMED = {"CreateTaskCollectionRequest.value": "tasks", "CreateTaskCollectionResponse.value": "results"}
# Where an empty list means something else than no list, a flag stands for it.
EMPTY_LIST_FLAGS = {"container_host_batch_bind_mounts": "no_host_batch_bind_mounts"}

_INSTANT = re.compile(r"([^.,]+?)(?:[.,](\d+))?(Z|[+-]\d\d:?\d\d)", re.ASCII | re.IGNORECASE)
_DURATION = re.compile(r"(-?)P(?:(\d+)Y)?(?:(\d+)M)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?)?")
_UNITS = 365 * 86400, 30 * 86400, 86400, 3600, 60, 1  # Batch echoes P3Y6M4D as P1279D.


def squash(name):
    return name.replace("_", "").lower()


def instant(text):
    whole, fraction, zone = _INSTANT.fullmatch(text).groups()
    return int(datetime.fromisoformat((whole + zone).upper()).timestamp()) + Decimal(f"0.{fraction or 0}")


def seconds(text):
    sign, *parts = _DURATION.fullmatch(text.upper().replace(",", ".")).groups()
    total = sum(Decimal(part or 0) * unit for part, unit in zip(parts, _UNITS, strict=True))
    return min(total, LONGEST) * (-1 if sign else 1)


def kind_of(field):
    return field.message_type.name if field.message_type else None


def is_model(field):
    return bool(field.message_type) and field.message_type.file.package == "batchgate.v1"


def field_for(name, descriptor):
    name = RENAMED.get(f"{descriptor.name}.{name}", name)
    return _fields(descriptor).get(squash(name))


@cache
def _fields(descriptor):
    return {squash(field.name): field for field in descriptor.fields}


@cache
def value_for(word, enum):
    prefix = enum.values[0].name.removesuffix("UNSPECIFIED")
    return next(
        (value for value in enum.values[1:] if squash(value.name.removeprefix(prefix)) == squash(word)), None
    )


class Comparison:
    """Counts the values that arrived, and names what the contract has no field or enum value for."""

    def __init__(self):
        self.values = 0
        self.left_out = set()

    def check(self, sent, message):
        printed = json.loads(MessageToJson(message, preserving_proto_field_name=True))
        self._object(sent, printed, message.DESCRIPTOR)

    def _object(self, sent, printed, descriptor):
        for name, value in sent.items():
            if "odata." in name or value is None:
                continue
            field = field_for(name, descriptor)
            if field is None:
                self.left_out.add(f"{descriptor.name}.{name}")
            elif value == [] and field.name in EMPTY_LIST_FLAGS:
                assert printed.pop(EMPTY_LIST_FLAGS[field.name])
            elif field.is_repeated:
                assert isinstance(value, list), field.full_name
                for one, got in zip(value, printed.pop(field.name, []), strict=True):
                    self._value(one, got, field)
            else:
                self._value(value, printed.pop(field.name, None), field)
        assert not printed, f"{descriptor.name} has values that Batch did not send"

    def _value(self, sent, got, field):
        if is_model(field):
            assert got is not None, f"{field.full_name} is missing"
            self._object(sent, got, field.message_type)
            return
        if enum := field.enum_type:
            if not (value := value_for(sent, enum)):
                self.left_out.add(f"{enum.name}={sent}")
            unknown = enum.values[0].name if field.is_repeated else None
            sent = value.name if value else unknown
        elif kind_of(field) == "Timestamp":
            sent, got = instant(sent), instant(got)
        elif kind_of(field) == "Duration":
            sent, got = seconds(sent), Decimal(got.removesuffix("s"))
        elif field.type in (field.TYPE_INT32, field.TYPE_INT64):
            sent, got = Decimal(str(sent)), Decimal(got)
        elif field.type == field.TYPE_DOUBLE:
            sent, got = repr(float(str(sent))), repr(float(got))
        assert (got, type(got)) == (sent, type(sent)), field.full_name
        self.values += 1
