"""The gRPC server: the contract's services, with health and reflection."""

from collections.abc import Mapping

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from batchgate_server import contract
from batchgate_server.rpc.calls import Handler
from batchgate_server.rpc.dispatch import Dispatcher
from batchgate_server.settings import Address, Settings

_OPTIONS = [
    ("grpc.so_reuseport", 0),  # Or a second gateway would share the port without a word.
    # By default gRPC turns away most of a burst of reconnecting streams before we see them.
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 100_000),
    # Tolerate clients' pings, and find the clients that have gone without a word.
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.keepalive_time_ms", 120_000),
    ("grpc.keepalive_timeout_ms", 20_000),
]
_LAST_WORDS = 1.0  # Seconds for final statuses to leave. A reader that has stalled is not waited for.


class RpcServer:
    def __init__(self, dispatcher: Dispatcher, handlers: Mapping[str, Handler], settings: Settings) -> None:
        self._dispatcher = dispatcher
        self._server = grpc.aio.server(
            options=[
                *_OPTIONS,
                ("grpc.max_receive_message_length", settings.max_request_bytes),
                # gRPC adds 10% of jitter. With no limit on the grace, what is open runs to its end.
                ("grpc.max_connection_age_ms", round(settings.max_connection_age * 1000)),
            ]
        )
        self._health = health.aio.HealthServicer()
        self._names = [service.full_name for service in contract.services()]
        self._server.add_generic_rpc_handlers(
            [
                grpc.method_handlers_generic_handler(
                    service.full_name,
                    {rpc.name: dispatcher.wrap(rpc, handlers[rpc.name]) for rpc in service.methods},
                )
                for service in contract.services()
            ]
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection(
            [*self._names, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server
        )

    async def start(self, address: Address, tls: grpc.ServerCredentials | None) -> Address:
        server = self._server
        port = server.add_secure_port(str(address), tls) if tls else server.add_insecure_port(str(address))
        for name in self._names:
            await self._health.set(name, health_pb2.HealthCheckResponse.SERVING)
        await self._server.start()
        return Address(address.host, port)

    async def stop(self, grace: float) -> None:
        await self._health.enter_graceful_shutdown()
        await self._dispatcher.drain(grace)
        await self._server.stop(_LAST_WORDS)
