"""Starting and stopping the servers."""

import json
import socket

import aiohttp
import grpc
import pytest

from batchgate_server.settings import Address, account_from_environment
from tests.support.api import Api, failure
from tests.support.process import run, server

ACCOUNT = {
    "AZURE_BATCH_ENDPOINT": "http://127.0.0.1:9",
    "AZURE_BATCH_ACCOUNT": "name",
    "AZURE_BATCH_ACCESS_KEY": "a2V5",
}


def assert_one_line(result, *words):
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (1, "", 1), result.stderr
    assert all(word in result.stderr for word in words), result.stderr


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        (["serve"], {}, ["AZURE_BATCH_ENDPOINT", "--emulator"]),
        (["serve"], {**ACCOUNT, "AZURE_BATCH_ACCESS_KEY": ""}, ["partly", "AZURE_BATCH_ACCESS_KEY"]),
        (["serve"], {**ACCOUNT, "AZURE_BATCH_ACCESS_KEY": "hunter2!"}, ["AZURE_BATCH_ACCESS_KEY", "base64"]),
        (["serve"], {**ACCOUNT, "AZURE_BATCH_ENDPOINT": "ftp://x/y"}, ["AZURE_BATCH_ENDPOINT"]),
        (["serve", "--listen", "0.0.0.0:0"], ACCOUNT, ["loopback", "--insecure"]),
        (["serve"], {**ACCOUNT, "BATCHGATE_LISTEN": "nowhere"}, ["BATCHGATE_LISTEN", "HOST:PORT"]),
        (["serve", "--min-poll-interval", "0"], ACCOUNT, ["--min-poll-interval"]),
        (["serve", "--export-labels", "a b", "--export-labels", "a-b"], ACCOUNT, ["'a b' and 'a-b'"]),
        (["emulator", "--key", "hunter2!"], {}, ["--key", "base64"]),
        (["emulator", "--account", "a b"], {}, ["--account"]),
    ],
)
def test_a_bad_setting_is_one_line_that_names_the_cause(arguments, env, words):
    result = run(*arguments, env=env)
    assert_one_line(result, *words)
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["serve", "--emulator", "--listen"],
        ["serve", "--emulator", "--metrics-listen"],
        ["emulator", "--listen"],
    ],
)
def test_a_busy_port_is_one_line(arguments):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as busy:
        address = f"127.0.0.1:{busy.getsockname()[1]}"
        assert_one_line(run(*arguments, address), address, "in use")


@pytest.mark.parametrize(
    "typed", ["a.b.batch.example", "https://a.b.batch.example/", ' "https://A.b.batch.example:443"\r']
)
def test_an_account_as_people_type_it_equals_a_clean_one(monkeypatch, typed):
    for name, value in zip(ACCOUNT, (typed, "'name'\r", " a2V5\r\n"), strict=True):
        monkeypatch.setenv(name, value)
    account = account_from_environment()
    assert (account.endpoint, account.name) == ("https://a.b.batch.example", "name")
    assert account.key.get_secret_value() == "a2V5"


@pytest.mark.parametrize(
    ("typed", "address", "loopback"),
    [
        ("50051", "127.0.0.1:50051", True),
        ("localhost:1", "127.0.0.1:1", True),
        ("[::1]:1", "[::1]:1", True),
        (":1", "0.0.0.0:1", False),
        ("127.0.0.1.example:1", "127.0.0.1.example:1", False),
    ],
)
def test_addresses(typed, address, loopback):
    assert (str(Address.parse(typed)), Address.parse(typed).is_loopback) == (address, loopback)


async def test_the_gateway_serves_a_separate_emulator_logs_json_and_stops_cleanly():
    with server("emulator", "--listen", "0", "--demo", "--pace") as emulator:
        lines = [emulator.first_line, emulator.process.stdout.readline(), emulator.process.stdout.readline()]
        env = dict(line.strip().removeprefix("export ").split("=", 1) for line in lines)
        async with aiohttp.request("GET", f"{env['AZURE_BATCH_ENDPOINT']}/_emulator/status") as status:
            assert (await status.json())["paced"]
        with server("serve", "--listen", "0", env=env | {"BATCHGATE_LISTEN": "a flag beats this"}) as gateway:
            async with grpc.aio.insecure_channel(gateway.address) as channel:
                assert not (await Api(channel).GetGatewayInfo()).emulator
                stream = Api(channel).WatchPoolStatistics()
                assert (await stream.read()).updated
                assert gateway.stop() == 0
                error = await failure(stream)
            assert (error.code, error.reason) == (grpc.StatusCode.UNAVAILABLE, "SHUTTING_DOWN")
            events = [json.loads(line) for line in gateway.log().splitlines()]
            assert [each["status"] for each in events if each["event"] == "call"] == ["OK", "UNAVAILABLE"]
        assert emulator.stop() == 0
