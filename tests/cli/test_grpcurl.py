"""The real grpcurl, with nothing but reflection, against `batchgate serve --emulator`."""

import hashlib
import json
import shlex
import subprocess
from pathlib import Path

import pytest
import trustme

from tests.support.outside import program
from tests.support.process import server


@pytest.fixture(scope="module")
def gateway():
    with server("serve", "--emulator", "--listen", "127.0.0.1:0") as running:
        yield running


def command(gateway, *words, data=None):
    return [
        program("grpcurl"),
        "-plaintext",
        *(["-d", json.dumps(data)] if data else []),
        gateway.address,
        *words,
    ]


def grpcurl(gateway, *words, data=None):
    return subprocess.run(command(gateway, *words, data=data), capture_output=True, text=True, check=False)


def test_list_shows_the_services(gateway):
    listed = grpcurl(gateway, "list").stdout.split()
    assert {"batchgate.v1.PoolService", "batchgate.v1.StatisticsService", "grpc.health.v1.Health"} <= set(
        listed
    )


def test_describe_shows_a_model(gateway):
    assert "user_cpu_time" in grpcurl(gateway, "describe", "batchgate.v1.TaskStatistics").stdout


def test_the_line_that_serve_prints_works_when_pasted(gateway):
    name, *words = shlex.split(gateway.first_line.removeprefix("Try:"))
    pools = json.loads(subprocess.check_output([program(name), *words]))["pools"]
    assert [pool["id"] for pool in pools] == ["analytics", "render"]


@pytest.mark.parametrize(("has_certificate", "has_token"), [(False, True), (True, False), (True, True)])
def test_that_line_asks_for_what_a_guarded_gateway_needs(tmp_path, has_certificate, has_token):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    for name, subject in [("tls", "127.0.0.1"), ("me", "me.example")]:
        issued = authority.issue_cert(subject)
        issued.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.crt")
        issued.private_key_pem.write_to_path(tmp_path / f"{name}.key")
    digest = hashlib.sha256(b"mine").hexdigest()
    known_by = f'token_sha256 = "{digest}"' if has_token else 'certificate_name = "me.example"'
    (tmp_path / "batchgate.toml").write_text(f'[callers.me]\n{known_by}\nroles.default = "reader"\n')
    flags = "--listen 127.0.0.1:0 --config batchgate.toml"
    flags += " --tls-cert-file tls.crt --tls-key-file tls.key" + " --client-ca-file ca.crt" * has_certificate
    env = {"PATH": str(Path(program("grpcurl")).parent), "CA_FILE": "ca.crt"}
    env |= {"CERT_FILE": "me.crt", "KEY_FILE": "me.key"} if has_certificate else {}
    env |= {"TOKEN": "mine"} if has_token else {}

    with server("serve", "--emulator", *flags.split(), cwd=tmp_path) as guarded:
        pasted = ["/bin/sh", "-uc", guarded.first_line.removeprefix("Try:")]
        pools = json.loads(subprocess.check_output(pasted, cwd=tmp_path, env=env))["pools"]
    assert [pool["id"] for pool in pools] == ["analytics", "render"]


def test_the_gateway_says_that_it_is_an_emulator(gateway):
    assert json.loads(grpcurl(gateway, "batchgate.v1.AccountService/GetGatewayInfo").stdout)["emulator"]
    assert "embedded emulator" in gateway.log()


def test_an_error_prints_with_its_details(gateway):
    result = grpcurl(gateway, "batchgate.v1.PoolService/GetPool", data={"pool_id": "missing"})
    assert "Code: NotFound" in result.stderr
    assert '"reason": "PoolNotFound"' in result.stderr


@pytest.mark.parametrize(("kind", "data"), [("Pool", {}), ("Task", {"job_id": "frames"})])
def test_a_stream_shows_statistics_and_then_a_change(gateway, kind, data):
    rpc = f"batchgate.v1.StatisticsService/Watch{kind}Statistics"
    with subprocess.Popen(
        command(gateway, rpc, data={**data, "poll_interval": "1s"}), stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            snapshot = read_until(process.stdout, "checkpoint")
            change = read_until(process.stdout, "updated")[-1]
        finally:
            process.kill()
    before = {sample["id"]: sample for message in snapshot for sample in message.get("updated", [])}
    assert snapshot[0]["resync"]
    assert any("stats" in sample for sample in before.values())
    assert "resync" not in change
    assert [sample for sample in change["updated"] if sample != before.get(sample["id"])]


def read_until(stream, field):
    messages = [read_message(stream)]
    while field not in messages[-1]:
        messages.append(read_message(stream))
    return messages


def read_message(stream):
    text = "".join(iter(lambda: stream.readline() or "}\n", "}\n"))
    assert text, "grpcurl has ended"
    return json.loads(text + "}")
