"""The proto files that reflection serves, serialized once.

They come from the stubs, which have no comments. `make stubs` writes the contract's to comments.json.
"""

import importlib
import json
import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import resources

from google.protobuf import text_format
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, EnumValueDescriptorProto, FileDescriptorProto
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2

import batchgate.v1
from batchgate_server.rpc.symbols import Symbol, symbols


class Descriptors:
    """Files, and the ways to look them up. It must be given each file after those that the file imports."""

    def __init__(self, files: Iterator[FileDescriptorProto], comments: Mapping[str, str]) -> None:
        self.serialized: dict[str, bytes] = {}
        self.imports: dict[str, list[str]] = {}  # Direct or not.
        self.file_of: dict[str, str] = {}  # By symbol.
        self.extensions: dict[str, dict[int, str]] = {}  # For every message, its extensions' files by number.
        self.services: list[str] = []
        for file in files:
            for symbol in list(symbols(file)):
                self._index(symbol, file.name)
                if comment := comments.get(symbol.name):
                    # Readers insist on a span, though there is no source for it to point into.
                    file.source_code_info.location.add(
                        path=symbol.path, span=(0, 0, 0), leading_comments=comment
                    )
            self.serialized[file.name] = file.SerializeToString()
            imports = (name for direct in file.dependency for name in (*self.imports[direct], direct))
            self.imports[file.name] = list(dict.fromkeys(imports))
            self.services += [f"{file.package}.{service.name}" for service in file.service]

    def _index(self, symbol: Symbol, file_name: str) -> None:
        self.file_of[symbol.name] = file_name
        declared = symbol.declaration
        if isinstance(declared, EnumValueDescriptorProto):  # To protoc, a value is a sibling of its enum.
            scope, _enum, value = symbol.name.rsplit(".", 2)
            self.file_of[f"{scope}.{value}"] = file_name
        elif isinstance(declared, DescriptorProto):
            self.extensions.setdefault(symbol.name, {})
        elif extendee := getattr(declared, "extendee", ""):
            self.extensions.setdefault(extendee.removeprefix("."), {})[declared.number] = file_name


@cache
def served() -> Descriptors:
    comments = json.loads(resources.files("batchgate_server.rpc").joinpath("comments.json").read_bytes())
    return Descriptors(_files(), comments)


def _files() -> Iterator[FileDescriptorProto]:
    contract = [
        importlib.import_module(module.name)
        for module in pkgutil.iter_modules(batchgate.v1.__path__, "batchgate.v1.")
        if module.name.endswith("_pb2")
    ]
    seen = set[str]()
    for module in (*contract, error_details_pb2, status_pb2, health_pb2, reflection_pb2):
        yield from _after_its_imports(module.DESCRIPTOR, seen)
    yield _reflection_v1()


def _after_its_imports(file: FileDescriptor, seen: set[str]) -> Iterator[FileDescriptorProto]:
    if file.name not in seen:
        seen.add(file.name)
        for imported in file.dependencies:
            yield from _after_its_imports(imported, seen)
        yield FileDescriptorProto.FromString(file.serialized_pb)


def _reflection_v1() -> FileDescriptorProto:
    """The library has only v1alpha, which declares the same under another name."""
    v1alpha = FileDescriptorProto.FromString(reflection_pb2.DESCRIPTOR.serialized_pb)
    v1alpha.ClearField("options")  # They call it deprecated.
    renamed = text_format.MessageToString(v1alpha).replace("v1alpha", "v1")
    return text_format.Parse(renamed, FileDescriptorProto())
