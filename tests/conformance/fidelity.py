"""Compares Batch's JSON with a message as protobuf prints it. It uses neither the codec nor its options."""

import json
import re
from calendar import timegm
from decimal import Decimal
from time import strptime

from google.protobuf.json_format import MessageToJson

UNLIMITED = "P10675199DT2H48M5.4775807S"


def squash(name):
    return name.replace("_", "").lower()


def instant(text):
    whole, _, fraction = text.removesuffix("Z").partition(".")
    return timegm(strptime(whole, "%Y-%m-%dT%H:%M:%S")) + Decimal(f"0.{fraction or 0}")


def seconds(text):
    if text == UNLIMITED:
        return Decimal(315_576_000_000)
    sign, *parts = re.fullmatch(r"(-?)P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?)?", text).groups()
    total = sum(Decimal(part or 0) * unit for part, unit in zip(parts, (86400, 3600, 60, 1), strict=True))
    return -total if sign else total


class Comparison:
    """Counts the values that arrived, and names what the contract has no field or enum value for."""

    def __init__(self):
        self.values = 0
        self.left_out = set()

    def check(self, sent, message):
        printed = json.loads(MessageToJson(message, preserving_proto_field_name=True))
        self._object(sent, printed, message.DESCRIPTOR)

    def _object(self, sent, printed, descriptor):
        fields = {squash(field.name): field for field in descriptor.fields}
        for name, value in sent.items():
            if "odata." in name:
                continue
            field = fields.get(squash(name))
            if field is None:
                self.left_out.add(f"{descriptor.name}.{name}")
            elif field.is_repeated:
                for one, got in zip(value, printed.pop(field.name, []), strict=True):
                    self._value(one, got, field)
            else:
                self._value(value, printed.pop(field.name, None), field)
        assert not printed, f"{descriptor.name} has values that Batch did not send"

    def _value(self, sent, got, field):
        kind = field.message_type.name if field.message_type else None
        if field.enum_type:
            prefix = field.enum_type.values[0].name.removesuffix("UNSPECIFIED")
            known = {squash(value.name.removeprefix(prefix)): value.name for value in field.enum_type.values}
            if squash(sent) not in known:
                self.left_out.add(f"{field.enum_type.name}={sent}")
            sent = known.get(squash(sent))
        elif kind == "Timestamp":
            sent, got = instant(sent), instant(got)
        elif kind == "Duration":
            sent, got = seconds(sent), Decimal(got.removesuffix("s"))
        elif kind and kind != "Struct":
            assert got is not None, f"{field.full_name} is missing"
            return self._object(sent, got, field.message_type)
        elif field.type == field.TYPE_INT64:
            sent, got = int(sent), int(got)
        assert got == sent, field.full_name
        self.values += 1
        return None
