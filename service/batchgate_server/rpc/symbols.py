"""The names that a proto file declares."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from google.protobuf.descriptor_pb2 import FileDescriptorProto

# The fields of descriptor.proto that hold declarations.
_DECLARATIONS = (
    "enum_type",
    "extension",
    "field",
    "message_type",
    "method",
    "nested_type",
    "oneof_decl",
    "service",
    "value",
)


class Symbol(NamedTuple):
    name: str  # In full. An enum's value is named under its enum.
    path: tuple[int, ...]  # As in SourceCodeInfo.Location.
    declaration: Any


def symbols(file: FileDescriptorProto) -> Iterator[Symbol]:
    return _within(Symbol(file.package, (), file))


def _within(parent: Symbol) -> Iterator[Symbol]:
    for field, declarations in parent.declaration.ListFields():
        if field.name in _DECLARATIONS:
            for index, each in enumerate(declarations):
                symbol = Symbol(f"{parent.name}.{each.name}", (*parent.path, field.number, index), each)
                yield symbol
                yield from _within(symbol)
