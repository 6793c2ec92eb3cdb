"""From an account's settings to a client of it."""

import ssl
from urllib.request import getproxies, proxy_bypass

import structlog
from yarl import URL

from batchgate.v1.account_service_pb2 import ListApplicationsRequest
from batchgate_server.batch.account import Account
from batchgate_server.batch.budget import Budget
from batchgate_server.batch.errors import BatchError, NoTokenError, RefusedError
from batchgate_server.batch.routes import request_for
from batchgate_server.batch.shared_key import Credential, SharedKey
from batchgate_server.batch.transport import Transport
from batchgate_server.clock import Clock
from batchgate_server.fairness import Limits
from batchgate_server.metrics import Metrics
from batchgate_server.renewal import Renewals
from batchgate_server.settings import (
    AccountSettings,
    Address,
    File,
    Followed,
    Settings,
    SettingsError,
    decode_key,
)

log = structlog.get_logger()


def connect(
    alias: str,
    account: AccountSettings,
    settings: Settings,
    limits: Limits,
    clock: Clock,
    metrics: Metrics,
    renewals: Renewals,
) -> Account:
    tls = _tls(alias, account.ca_file, renewals) if account.ca_file else None
    transport = Transport(
        account.endpoint,
        _credential(alias, account, clock, renewals),
        settings.api_version,
        settings.max_reply_bytes,
        tls,
        proxy_for(account.endpoint),
    )
    budget = Budget(clock, account.max_requests_in_flight, account.max_requests_per_second)
    return Account(alias, account.endpoint, transport, budget, limits, clock, metrics)


async def log_whether_usable(account: Account) -> None:
    """One cheap read, so that wrong credentials show at start-up and not at the first call."""
    try:
        await account.poll(request_for(ListApplicationsRequest(page_size=1)))
    except BatchError as error:
        refused = isinstance(error, NoTokenError) or (
            isinstance(error, RefusedError) and error.status in (401, 403)
        )
        event = "the account's credentials do not work" if refused else "Batch cannot be read"
        log.error(event, account=account.alias, reason=error.reason, error=str(error))
    else:
        log.info("the account's credentials work", account=account.alias)


def proxy_for(endpoint: str) -> URL | None:
    """Read once: aiohttp's `trust_env` would look in a thread for each request, and read ~/.netrc too."""
    url = URL(endpoint)
    is_local = url.host == "localhost" or Address(url.host or "", 0).is_loopback
    text = None if is_local or proxy_bypass(url.authority) else getproxies().get(url.scheme)
    if not text:
        return None
    try:
        proxy = URL(text if "://" in text else f"http://{text}")
        if proxy.scheme in ("http", "https") and proxy.host and proxy.path == "/":
            return proxy
    except ValueError:
        pass
    raise SettingsError(
        f"{url.scheme.upper()}_PROXY must be http://HOST:PORT, with any password percent-encoded"
    )


def _credential(alias: str, account: AccountSettings, clock: Clock, renewals: Renewals) -> Credential:
    if account.credential:
        from batchgate_server.batch.entra import Entra  # azure-identity is slow to import.

        return Entra(alias, account, clock)
    assert account.name
    if account.key_file:
        followed = Followed(f"the key of account {alias}", [account.key_file], _key)
        renewals.repeat(followed.what, followed.look)
        return SharedKey(account.name, lambda: followed.value)
    key = account.read_key()
    return SharedKey(account.name, lambda: key)


def _key(file: File) -> bytes:
    try:
        return decode_key(file.text())
    except ValueError as error:
        raise SettingsError(f"{file.path} {error}") from None


def _tls(alias: str, first: File, renewals: Renewals) -> ssl.SSLContext:
    what = f"the ca_file of account {alias}"

    def trust(file: File) -> ssl.SSLContext:
        if file != first:
            raise SettingsError(f"{file.path} has changed, which needs a restart")
        try:
            return file.as_authorities()
        except ValueError as error:
            raise SettingsError(f"{what} {error}") from None

    followed = Followed(what, [first], trust)
    renewals.repeat(followed.what, followed.look)
    return followed.value
