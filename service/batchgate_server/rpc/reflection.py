"""gRPC reflection. The library's own finds no method by name, has no comments and does not serve v1."""

from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc import StatusCode
from grpc_reflection.v1alpha.reflection_pb2 import (
    ErrorResponse,
    ExtensionNumberResponse,
    FileDescriptorResponse,
    ListServiceResponse,
    ServerReflectionRequest,
    ServerReflectionResponse,
    ServiceResponse,
)

from batchgate_server.rpc import descriptors

# The two versions are the same on the wire.
_PATHS = {
    f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo" for version in ("v1", "v1alpha")
}


class Reflection(grpc.GenericRpcHandler):
    def __init__(self) -> None:
        self._served = descriptors.served()
        self._services = ListServiceResponse(
            service=[ServiceResponse(name=name) for name in sorted(self._served.services)]
        )
        self._handler: Any = grpc.stream_stream_rpc_method_handler(
            self._converse, ServerReflectionRequest.FromString, ServerReflectionResponse.SerializeToString
        )

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        return self._handler if handler_call_details.method in _PATHS else None

    async def _converse(
        self, requests: AsyncIterator[ServerReflectionRequest], _: Any
    ) -> AsyncIterator[ServerReflectionResponse]:
        sent = set[str]()
        async for request in requests:
            try:
                response = self._answer(request, sent)
            except KeyError:
                response = _error(StatusCode.NOT_FOUND, "The gateway has no such file, symbol or extension.")
            response.valid_host = request.host
            response.original_request.CopyFrom(request)
            yield response

    def _answer(self, request: ServerReflectionRequest, sent: set[str]) -> ServerReflectionResponse:
        served = self._served
        match request.WhichOneof("message_request"):
            case "list_services":
                return ServerReflectionResponse(list_services_response=self._services)
            case "file_by_filename":
                return self._file(request.file_by_filename, sent)
            case "file_containing_symbol":
                return self._file(served.file_of[request.file_containing_symbol], sent)
            case "file_containing_extension":
                wanted = request.file_containing_extension
                return self._file(served.extensions[wanted.containing_type][wanted.extension_number], sent)
            case "all_extension_numbers_of_type":
                name = request.all_extension_numbers_of_type
                numbers = sorted(served.extensions[name])
                found = ExtensionNumberResponse(base_type_name=name, extension_number=numbers)
                return ServerReflectionResponse(all_extension_numbers_response=found)
            case _:
                return _error(StatusCode.INVALID_ARGUMENT, "The request asks for nothing.")

    def _file(self, name: str, sent: set[str]) -> ServerReflectionResponse:
        """The file, and then those of its imports that this stream has not had yet."""
        names = [name, *(each for each in self._served.imports[name] if each not in sent)]
        sent.update(names)
        files = FileDescriptorResponse(
            file_descriptor_proto=[self._served.serialized[each] for each in names]
        )
        return ServerReflectionResponse(file_descriptor_response=files)


def _error(code: StatusCode, message: str) -> ServerReflectionResponse:
    return ServerReflectionResponse(
        error_response=ErrorResponse(error_code=code.value[0], error_message=message)
    )
