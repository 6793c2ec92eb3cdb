"""The gateway's own TLS. A renewed certificate serves each new connection; open ones keep theirs."""

from typing import Any

import grpc

from batchgate_server.renewal import Renewals
from batchgate_server.settings import File, Followed, Settings, SettingsError

_MIN_RSA_BITS = 2048


def server_credentials(settings: Settings, renewals: Renewals) -> grpc.ServerCredentials | None:
    files = list(filter(None, (settings.tls_cert_file, settings.tls_key_file, settings.client_ca_file)))
    if not files:
        return None
    followed = Followed("the TLS certificates", files, _configuration)
    renewals.repeat(followed.what, followed.look)
    served = followed.value

    def if_renewed() -> grpc.ServerCertificateConfiguration | None:  # gRPC calls it, on a thread of its own.
        nonlocal served
        if served is followed.value:
            return None
        served = followed.value
        return served

    fetcher: Any = if_renewed  # The stubs lack the None that means "no change".
    return grpc.dynamic_ssl_server_credentials(served, fetcher, bool(settings.client_ca_file))


def _configuration(
    chain: File, key: File, authorities: File | None = None
) -> grpc.ServerCertificateConfiguration:
    """Checked first, since gRPC would only log a bad pair and then refuse every connection."""
    _check_pair(chain.ascii(), key.ascii())
    try:
        if authorities:
            authorities.as_authorities()
    except ValueError as error:
        raise SettingsError(f"client_ca_file {error}") from None
    return grpc.ssl_server_certificate_configuration(
        [(key.ascii(), chain.ascii())], authorities.ascii() if authorities else None
    )


def _check_pair(chain: bytes, key: bytes) -> None:
    """The `ssl` module checks a pair only on disk, where a key from a pipe must not go."""
    from cryptography import exceptions, x509  # It is slow to import.
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    try:
        certificates = x509.load_pem_x509_certificates(chain)
        public = serialization.load_pem_private_key(key, password=None).public_key()
        is_whole = len(certificates) >= chain.count(b"-----BEGIN CERTIFICATE-----")
        is_pair = is_whole and certificates[0].public_key() == public
    except (ValueError, TypeError, exceptions.UnsupportedAlgorithm, x509.InvalidVersion):
        is_pair = False
    if not is_pair:
        raise SettingsError(
            "tls_cert_file and tls_key_file must be a PEM certificate and its own unencrypted key"
        )
    if isinstance(public, rsa.RSAPublicKey) and public.key_size < _MIN_RSA_BITS:
        raise SettingsError(f"tls_key_file is too weak: an RSA key needs {_MIN_RSA_BITS} bits")
