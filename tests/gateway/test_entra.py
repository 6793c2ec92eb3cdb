"""Entra ID, with every credential pointed at a token endpoint of our own on loopback."""

import asyncio
import json
import time
from urllib.parse import parse_qs

import pytest
from grpc import StatusCode

from batchgate_server.settings import AccountSettings
from tests.support.api import failure, serve
from tests.support.clock import until
from tests.support.stub import StubBatch, plain, refusal
from tests.support.tls import Authority
from tests.support.watcher import Watcher

SCOPE = "https://batch.core.windows.net//.default"


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
async def batch(authority):
    async with StubBatch(ssl_context=authority.server_context()) as server:
        yield server


@pytest.fixture
async def issuer(authority, monkeypatch):
    async with StubBatch(ssl_context=authority.server_context()) as server:
        server.life = 3600
        server.answer = lambda _: {
            "access_token": f"token-{len(server.requests)}",
            "token_type": "Bearer",
            "expires_in": server.life,
            "expires_on": int(time.time()) + server.life,
            "resource": "https://batch.core.windows.net/",
        }
        for name, value in {
            "AZURE_AUTHORITY_HOST": server.url,
            "AZURE_TENANT_ID": "tenant",
            "AZURE_CLIENT_ID": "client",
            "AZURE_CLIENT_SECRET": "hunter2",
            "IDENTITY_ENDPOINT": f"{server.url}/managed",  # With these two, no metadata address is tried.
            "IDENTITY_HEADER": "header",
        }.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def gateway(batch, issuer, authority, clock):
    def start(credential, **more):
        account = AccountSettings(endpoint=batch.url, credential=credential, ca_file=authority.file, **more)
        return serve({"default": account}, clock)

    return start


@pytest.mark.parametrize("credential", ["entra", "service-principal"])
@pytest.mark.parametrize("scope", [None, "https://batch.sovereign.example//.default"])
async def test_a_service_principal_signs_in_for_the_scope(gateway, batch, issuer, credential, scope):
    async with gateway(credential, scope=scope) as api:
        await api.ListPools()
    form = parse_qs(issuer.requests[0].body.decode())
    assert (form["scope"], form["client_secret"]) == ([scope or SCOPE], ["hunter2"])
    assert batch.requests[0].headers["authorization"] == "Bearer token-1"


async def test_a_workload_identity_trades_its_token_file(gateway, batch, issuer, tmp_path, monkeypatch):
    (tmp_path / "federated").write_text("assertion")
    monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(tmp_path / "federated"))
    async with gateway("workload-identity") as api:
        await api.ListPools()
    assert parse_qs(issuer.requests[0].body.decode())["client_assertion"] == ["assertion"]
    assert batch.requests[0].headers["authorization"] == "Bearer token-1"


async def test_a_managed_identity_asks_its_endpoint(gateway, batch, issuer):
    async with gateway("managed-identity", client_id="mine") as api:
        await api.ListPools()
    assert (issuer.requests[0].path, issuer.requests[0].query["client_id"]) == ("/managed", "mine")
    assert batch.requests[0].headers["authorization"] == "Bearer token-1"


async def test_the_azure_cli_is_asked_for_its_token(gateway, batch, tmp_path, monkeypatch):
    reply = json.dumps({"accessToken": "from-az", "expires_on": int(time.time()) + 3600})
    (tmp_path / "az").write_text(f"#!/bin/sh\necho '{reply}'\n")
    (tmp_path / "az").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    async with gateway("azure-cli") as api:
        await api.ListPools()
    assert batch.requests[0].headers["authorization"] == "Bearer from-az"


async def test_short_tokens_get_one_early_refresh_shared_by_all(gateway, batch, issuer, clock):
    issuer.life = 5
    issued_at = {}

    def judge(seen):
        age = clock.elapsed - issued_at.setdefault(seen.headers["authorization"], clock.elapsed)
        return {} if age < 5 else refusal(401, "InvalidAuthenticationToken")(seen)

    batch.answer = judge
    async with gateway("service-principal") as api:
        watcher = Watcher(api.WatchPoolStatistics(poll_interval={"seconds": 1}))
        await watcher.checkpoint()
        for renewals in range(1, 4):
            clock.advance(3)
            await asyncio.gather(*(api.ListJobs() for _ in range(100)))
            while batch.requests[-1].headers["authorization"] != f"Bearer token-{renewals + 1}":
                await api.ListJobs()
            assert len(issuer.requests) == renewals + 1
        assert not api.metric(
            "batchgate_batch_requests_total", account="default", operation="ListPools", status="401"
        )
        assert not watcher.call.done()


async def test_a_failed_refresh_keeps_the_old_token_until_it_runs_out(gateway, batch, issuer, clock):
    async with gateway("service-principal") as api:
        await api.ListPools()
        issuer.answer = plain(400, b'{"error": "invalid_client"}', **{"content-type": "application/json"})
        clock.advance(2000)
        await api.ListPools()
        await until(lambda: len(issuer.requests) == 2)
        clock.advance(2000)
        error = await failure(api.DeletePool(pool_id="p"))
    assert (error.code, error.reason, error.metadata) == (
        StatusCode.FAILED_PRECONDITION,
        "NO_TOKEN",
        {"applied": "no"},
    )
    assert len(batch.requests) == 2
