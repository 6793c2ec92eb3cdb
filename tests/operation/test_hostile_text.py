"""What a caller types stays text, wherever the gateway puts it."""

import json
import re
from urllib.parse import unquote

import pytest
from prometheus_client import generate_latest
from structlog.testing import capture_logs

from batchgate_server.logs.lines import as_json, for_terminal, line_of
from tests.operation.wire import wire
from tests.support.api import failure
from tests.support.stub import refusal

HOSTILE = 'hostile\r\nx-forged: 1\n{"audit":true}\x1b[2J\x9b\u202e\0"} 9#?a=b&c=%2e%s'


@pytest.fixture
def logged():
    """Gives a function that renders, as the real log does, what the test has logged."""
    with capture_logs() as events:
        yield (
            lambda render: (
                b"".join(line_of(render, each.pop("log_level"), each) for each in events)
                .decode()
                .split("\n")[:-1]
            )
        )


async def test_ids_and_filters_reach_batch_as_one_value_and_forge_no_header(stub, stub_api):
    await stub_api.ListTasks(job_id=HOSTILE, filter=HOSTILE, metadata=[("x-request-id", "hostile")])
    (seen,) = stub.requests
    assert [unquote(part) for part in seen.path.split("/")] == ["", "jobs", HOSTILE, "tasks"]
    assert seen.query.keys() == {"api-version", "$filter"}
    assert seen.query["$filter"] == HOSTILE
    assert "x-forged" not in seen.headers
    assert "hostile" not in str(seen.headers)

    failed = await failure(stub_api.DeletePool(pool_id="p", precondition={"if_match": "a\r\nx-forged: 1"}))
    assert (failed.reason, len(stub.requests)) == ("INVALID_FIELD", 1)


async def test_no_text_of_a_caller_or_of_batch_becomes_a_metric_label(stub, stub_api):
    stub.answer_in_turn({HOSTILE: 1, "state": HOSTILE}, refusal(409, HOSTILE, HOSTILE))
    await stub_api.GetPool(pool_id=HOSTILE, metadata=[("x-request-id", "hostile")])
    for call in (
        stub_api.DeletePool(pool_id=HOSTILE),
        stub_api.ListPools(account=HOSTILE),
        stub_api.channel.unary_unary("/batchgate.v1.PoolService/hostile")(b""),
    ):
        assert (await failure(call)).message.isprintable()
    exposed = generate_latest(stub_api.gateway.metrics.registry)
    assert b'operation="DeletePool",status="409"' in exposed
    assert b"hostile" not in exposed


async def hostile_write(stub, api):
    stub.answer = refusal(409, HOSTILE)
    async with wire(api.gateway.address) as bare:
        metadata = [(b"x-request-id", b"\xff\x1b[2J\n"), (b"authorization", b"Bearer secret\xff")]
        bare.call("DeletePool", metadata, pool_id=HOSTILE)
        await bare.headers(last=True)


async def test_a_hostile_write_is_one_json_line_with_no_token(stub, stub_api, logged):
    await hostile_write(stub, stub_api)
    (line,) = map(json.loads, logged(as_json))
    assert (line["target"], line["reason"]) == ({"pool_id": HOSTILE}, HOSTILE)
    assert line["request_id"].endswith("\x1b[2J\n")
    assert "secret" not in str(line)


async def test_a_hostile_write_is_one_printable_line_on_a_terminal(stub, stub_api, logged):
    await hostile_write(stub, stub_api)
    (line,) = logged(for_terminal())
    assert re.sub(r"\x1b\[\d+m", "", line).isprintable()
    assert repr(HOSTILE) in line
