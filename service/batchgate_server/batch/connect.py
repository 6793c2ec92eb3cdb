"""From an account's settings to a client of it."""

import ssl

from batchgate_server.batch.account import Account
from batchgate_server.batch.budget import Budget
from batchgate_server.batch.shared_key import Credential, SharedKey
from batchgate_server.batch.transport import Transport
from batchgate_server.clock import Clock
from batchgate_server.metrics import Metrics
from batchgate_server.settings import AccountSettings, SettingsError


def connect(
    alias: str, settings: AccountSettings, api_version: str, clock: Clock, metrics: Metrics
) -> Account:
    tls = _tls(alias, settings)
    transport = Transport(settings.endpoint, _credential(alias, settings, clock), api_version, tls)
    budget = Budget(clock, settings.max_requests_in_flight, settings.max_requests_per_second)
    return Account(alias, settings.endpoint, transport, budget, clock, metrics)


def _credential(alias: str, settings: AccountSettings, clock: Clock) -> Credential:
    if settings.credential:
        from batchgate_server.batch.entra import Entra  # azure-identity is slow to import.

        return Entra(alias, settings, clock)
    assert settings.name
    return SharedKey(settings.name, settings.read_key())


def _tls(alias: str, settings: AccountSettings) -> ssl.SSLContext | None:
    try:
        return ssl.create_default_context(cafile=settings.ca_file) if settings.ca_file else None
    except ssl.SSLError:
        raise SettingsError(f"the ca_file of account {alias} holds no PEM certificate") from None
