"""The services of batchgate.v1, found from the generated stubs."""

import importlib
import pkgutil
from functools import cache

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor

import batchgate.v1


@cache
def services() -> list[ServiceDescriptor]:
    return [
        service
        for module in pkgutil.iter_modules(batchgate.v1.__path__, "batchgate.v1.")
        if module.name.endswith("_service_pb2")
        for service in importlib.import_module(module.name).DESCRIPTOR.services_by_name.values()
    ]


def methods() -> list[MethodDescriptor]:
    return [method for service in services() for method in service.methods]
