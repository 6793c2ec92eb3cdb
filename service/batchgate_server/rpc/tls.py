"""The gateway's own TLS. A renewed certificate serves each new connection; open ones keep theirs."""

import ssl
from typing import Any, NamedTuple

import grpc

from batchgate_server.renewal import Renewals
from batchgate_server.settings import Settings, SettingsError


class _Pem(NamedTuple):
    key: bytes
    chain: bytes
    client_authorities: bytes | None

    def configuration(self) -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([(self.key, self.chain)], self.client_authorities)


def server_credentials(settings: Settings, renewals: Renewals) -> grpc.ServerCredentials | None:
    if not settings.tls_cert_file:
        return None
    renewed = renewals.follow("the TLS certificates", lambda: _read(settings))
    served = renewed.value

    def if_renewed() -> grpc.ServerCertificateConfiguration | None:  # gRPC calls it, on a thread of its own.
        nonlocal served
        if served is renewed.value:
            return None
        served = renewed.value
        return served.configuration()

    fetcher: Any = if_renewed  # The stubs lack the None that means "no change".
    return grpc.dynamic_ssl_server_credentials(served.configuration(), fetcher, bool(settings.client_ca_file))


def _read(settings: Settings) -> _Pem:
    """Checked first, since gRPC would only log a bad pair and then refuse every connection."""
    chain, key, authorities = settings.tls_cert_file, settings.tls_key_file, settings.client_ca_file
    assert chain
    assert key

    def contents() -> _Pem:
        return _Pem(key.read_bytes(), chain.read_bytes(), authorities.read_bytes() if authorities else None)

    pem = contents()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(chain, key, password=lambda: b"")
    except ssl.SSLError:
        raise SettingsError(
            "tls_cert_file and tls_key_file must be a PEM certificate and its own unencrypted key"
        ) from None
    try:
        if authorities:
            context.load_verify_locations(authorities)
    except ssl.SSLError:
        raise SettingsError("client_ca_file holds no PEM certificate") from None
    return pem if pem == contents() else _read(settings)  # What was checked must be what was read.
