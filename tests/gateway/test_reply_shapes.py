"""A reply is believed only if it has its operation's status and body."""

import asyncio

import pytest
from grpc import StatusCode

from batchgate_server.batch.routes import routes
from batchgate_server.settings import AccountSettings
from tests.conformance.bodies import request_with, smallest_body
from tests.support.api import failure, serve
from tests.support.clock import until
from tests.support.stub import StubBatch, plain, stray
from tests.support.watcher import Watcher
from tests.support.workload import task
from tests.workflows.streams import all_stored, submit

STRAYS = {
    "an empty object": stray(200, b"{}"),
    "some other object": stray(200, b'{"status": "ok", "id": "health-7"}'),
    "some other list": stray(200, b'{"value": [{"host": "edge-7"}]}'),
    "an empty list": stray(200, b'{"value": []}'),
    "an array": stray(200, b"[]"),
    "nothing": stray(200),
    "another success": stray(203),
    "a 304 that nothing asked for": plain(304),
    "another server's 404": stray(404, b"<h1>Not Found</h1>"),
}


@pytest.mark.parametrize("name", STRAYS)
async def test_no_operation_believes_a_stray_reply(stub, stub_api, name):
    stub.answer = STRAYS[name]
    for route in routes().values():
        if route.is_read or "304" not in name:  # To a write, a 304 is a missed precondition.
            request = request_with(route, smallest_body(route), **dict.fromkeys(route.ids, "x"))
            failed = await failure(getattr(stub_api, route.name)(request))
            assert (failed.code, failed.reason) == (StatusCode.INTERNAL, "BAD_REPLY"), route.name


async def test_no_write_believes_its_own_status_from_another_server(stub, stub_api):
    for route in routes().values():
        if not route.is_read:
            body = b'{"value": [{"taskId": "x"}], "numberOfFilesUploaded": 0}' if route.reply else b""
            stub.answer = stray(route.shape.status, body)
            request = request_with(route, smallest_body(route), **dict.fromkeys(route.ids, "x"))
            failed = await failure(getattr(stub_api, route.name)(request))
            assert (failed.reason, failed.metadata["applied"]) == ("BAD_REPLY", "unknown"), route.name


@pytest.mark.parametrize(
    ("rpc", "answer"),
    [
        ("DeleteJob", plain(200)),
        ("DeleteJob", plain(202, b"{}")),
        ("GetJob", plain(200, b'{"id": "another"}')),
        ("GetJob", plain(200, b'{"value": []}')),
        ("GetJobTaskCounts", plain(200, b'{"id": "j"}')),
        ("ListTasks", plain(200, b'{"id": "j"}')),
        ("ListTasks", plain(200, b'{"value": {}}')),
    ],
)
async def test_another_operations_reply_is_not_believed_though_batch_sent_it(stub, stub_api, rpc, answer):
    stub.answer = answer
    failed = await failure(getattr(stub_api, rpc)(job_id="j"))
    assert failed.reason == "BAD_REPLY"
    assert failed.metadata.get("applied") == ("unknown" if rpc == "DeleteJob" else None)


async def test_a_stray_200_empties_no_watch(stub, stub_api):
    stub.answer = {"value": [{"id": f"p{number}", "poolId": "p"} for number in range(30)]}
    watcher = Watcher(stub_api.WatchPoolStatistics())
    await watcher.checkpoint()
    stub.answer = STRAYS["an empty object"]
    while not (message := await watcher.read()).HasField("poll_failure"):
        assert not message.removed_ids
    assert (message.poll_failure.reason, len(watcher.samples)) == ("BAD_REPLY", 30)
    watcher.call.cancel()


@pytest.mark.parametrize("status", [403, 407])
async def test_a_proxy_that_refuses_a_tunnel_is_named(no_task_left_behind, monkeypatch, status):
    async with StubBatch(stray(status)) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("//", "//user:hunter2@"))
        far = AccountSettings(endpoint="https://batch.invalid", name="a", key=proxy.key)
        async with serve({"default": far}) as api:
            failed = await failure(api.DeleteJob(job_id="j"))
    assert (failed.code, failed.reason) == (StatusCode.FAILED_PRECONDITION, f"HTTP_{status}")
    assert (failed.metadata["applied"], len(proxy.requests)) == ("no", 1)
    assert f"proxy {proxy.url.removeprefix('http://')}" in failed.message
    assert "hunter2" not in failed.message


async def test_a_bulk_add_gets_the_two_minutes_that_batch_may_take(
    no_task_left_behind, stub, clock, monkeypatch
):
    loop, adds = asyncio.get_running_loop(), []

    async def answer(seen):
        if seen.method != "POST":
            return {}
        adds.append(seen)
        if len(adds) == 1:  # aiohttp's timeouts follow the event loop's clock.
            real = loop.time
            monkeypatch.setattr(loop, "time", lambda: real() + 119)
            turns = iter(range(20))
            await until(lambda: next(turns, None) is None)
        return all_stored(seen)

    stub.answer = answer
    async with serve(stub, clock) as api:
        assert ((await submit(api, [task()])).outcomes, len(adds)) == (["CREATED"], 1)
