"""Variables, files and addresses as people type them."""

import asyncio
from pathlib import Path

import pytest
from click.testing import CliRunner

from batchgate_server.cli.health import health
from batchgate_server.settings import Address, SettingsError, load
from tests.support.process import run, server


def test_every_command_reads_quoted_variables_as_clean_ones(tmp_path):
    token = run("token")
    config = tmp_path / "gateway.toml"
    config.write_text(f'[callers.me]\n{token.stderr}roles = {{ default = "reader" }}')
    env = {"BATCHGATE_CONFIG": f'"{config}"\r', "BATCHGATE_LISTEN": "'0'", "BATCHGATE_METRICS_LISTEN": '""'}
    with server("serve", "--emulator", env=env) as gateway:
        env = {"BATCHGATE_ADDRESS": f'"{gateway.address}"', "BATCHGATE_TOKEN": f'"{token.stdout.strip()}"'}
        result = run("top", "--interval", "0", env=env)
        assert gateway.stop() == 0
        assert gateway.stop() == 0
        assert '"caller":"me"' in gateway.log()
    assert (result.returncode, result.stderr, "render" in result.stdout) == (0, "", True)


def test_the_path_of_the_file_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "gateway.toml").write_text("max_calls = 7")
    assert load({}, Path("~/gateway.toml"), emulator=True).settings.max_calls == 7


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("CONFG", "CONFIG"),
        ("CONFIG_FILE", "CONFIG"),
        ("TLS_CERT", "TLS_CERT_FILE"),
        ("MAX_CALL", "MAX_CALLS"),
    ],
)
def test_a_misspelt_variable_is_refused_with_the_right_name(monkeypatch, typed, meant):
    monkeypatch.setenv(f"BATCHGATE_{typed}", "1")
    with pytest.raises(SettingsError, match=f"BATCHGATE_{typed} is not a setting; BATCHGATE_{meant} is"):
        load({}, None, emulator=True)


def test_the_variables_of_clients_and_of_kubernetes_are_no_misspellings(monkeypatch):
    clean = load({}, None, emulator=True).settings
    for name in ("ADDRESS", "TOKEN", "PORT", "SERVICE_HOST", "PORT_50051_TCP", "EXPORTER_SERVICE_PORT"):
        monkeypatch.setenv(f"BATCHGATE_{name}", "1")
    assert load({}, None, emulator=True).settings == clean


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ("min-poll-interval = 2", "; min_poll_interval is"),
        ("[account.west]", "; accounts is"),
        ("colour = 1", "'colour' is not a setting"),
    ],
)
def test_a_misspelt_key_is_refused_with_the_right_name_if_one_is_near(tmp_path, text, ending):
    (config := tmp_path / "gateway.toml").write_text(text)
    with pytest.raises(SettingsError, match=f"{ending}$"):
        load({}, config, emulator=True)


@pytest.mark.parametrize(
    ("listen", "dialled"),
    [(":1", "127.0.0.1:1"), ("[::]:1", "localhost:1"), ("[::1]:1", "[::1]:1"), ("10.0.0.0:1", "10.0.0.0:1")],
)
def test_a_server_on_every_interface_is_dialled_on_loopback(listen, dialled):
    assert str(Address.parse(listen).dialled) == dialled


def test_health_names_a_bad_address():
    result = CliRunner().invoke(health, ["--metrics-listen", "http://127.0.0.1:1"])
    assert (result.exit_code, "must be HOST:PORT" in result.stderr) == (1, True)


async def test_health_prints_nothing_of_an_answer_that_is_not_http():
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"\x00\x1b]0;title\x07\n")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as other:
        port = other.sockets[0].getsockname()[1]
        result = await asyncio.to_thread(CliRunner().invoke, health, ["--metrics-listen", str(port)])
    assert result.exit_code == 1
    assert result.stderr == f"Error: 127.0.0.1:{port} does not answer in HTTP: is it the gRPC port?\n"


@pytest.mark.parametrize(("typed", "size"), [("256MiB", 2**28), ("2 GB", 2 * 10**9), ("3000000", 3_000_000)])
def test_a_size_may_have_a_unit(tmp_path, monkeypatch, typed, size):
    (config := tmp_path / "gateway.toml").write_text(f'max_request_memory = "{typed}"')
    monkeypatch.setenv("BATCHGATE_MAX_REPLY_MEMORY", typed)
    settings = load({}, config, emulator=True).settings
    assert (settings.max_request_memory, settings.max_reply_memory) == (size, size)
