"""Starting, stopping and staying connected."""

import asyncio
import signal
from contextlib import AsyncExitStack
from types import SimpleNamespace

import aiohttp
import pytest
from click.testing import CliRunner
from grpc import StatusCode
from grpc_health.v1 import health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse, HealthListRequest
from structlog.testing import capture_logs

from batchgate_server import gateway as gateway_module
from batchgate_server.cli.health import health as health_command
from tests.operation.running import connected, gateway_process, log_lines
from tests.operation.wire import wire
from tests.support.api import failure, request_type, serve
from tests.support.clock import until
from tests.support.process import run
from tests.support.stub import plain, refusal
from tests.support.watcher import Watcher

SERVING, NOT_SERVING = HealthCheckResponse.SERVING, HealthCheckResponse.NOT_SERVING
FILE = {"job_id": "j", "task_id": "t", "file_path": "out"}


@pytest.fixture
def write(stub):
    """Batch holds every DELETE until `write.finish` is set."""
    state = SimpleNamespace(arrived=asyncio.Event(), finish=asyncio.Event())

    async def answer(seen):
        if seen.method == "DELETE":
            state.arrived.set()
            await state.finish.wait()
        return plain(body=b"x" * 1000)(seen) if "/files/" in seen.path else {}

    stub.answer = answer
    return state


def metrics_address(gateway):
    return log_lines(gateway, "serving")[0]["metrics_listen"]


async def http_status(address, path):
    async with aiohttp.request("GET", f"http://{address}{path}") as response:
        return response.status


async def test_sigterm_ends_streams_finishes_a_write_and_waits_for_no_reader(stub, write):
    async with (
        gateway_process(stub, metrics_listen=0) as gateway,
        connected(gateway.address) as api,
        wire(gateway.address, stalled=True) as stalled_download,
        wire(gateway.address, stalled=True) as stalled_health,
    ):
        health, metrics = health_pb2_grpc.HealthStub(api.channel), metrics_address(gateway)
        health_watch = health.Watch(HealthCheckRequest())
        assert (await health_watch.read()).status == SERVING
        assert await http_status(metrics, "/readyz") == 200
        stalled_download.call("DownloadTaskFile", **FILE)
        stalled_health.start("/grpc.health.v1.Health/Watch")
        await stalled_download.headers()
        await stalled_health.headers()
        submit = api.SubmitTasks()
        await submit.write(request_type("SubmitTasks")(job_id="j"))
        watcher = Watcher(api.WatchPoolStatistics())
        await watcher.checkpoint()
        deleting = api.DeletePool(pool_id="p")
        await write.arrived.wait()

        gateway.process.send_signal(signal.SIGTERM)
        assert (await asyncio.wait_for(health_watch.read(), 10)).status == NOT_SERVING
        assert (await health.Check(HealthCheckRequest())).status == NOT_SERVING
        assert [await http_status(metrics, path) for path in ("/readyz", "/healthz")] == [503, 200]
        for call in (watcher.call, submit, api.WatchPoolStatistics(), api.DeleteJob(job_id="j")):
            failed = await failure(call)
            assert (failed.code, failed.reason) == (StatusCode.UNAVAILABLE, "SHUTTING_DOWN")
        assert failed.metadata["applied"] == "no"

        write.finish.set()
        await deleting
        async with asyncio.timeout(15):  # Well under the grace.
            while gateway.process.poll() is None:
                gateway.process.send_signal(signal.SIGTERM)  # An impatient supervisor changes nothing.
                await asyncio.sleep(0.005)
        assert gateway.process.returncode == 0, gateway.log()
        assert [line for line in log_lines(gateway) if line["level"] != "info"] == []


async def test_a_health_watch_hears_of_the_shutdown_though_another_has_left(stub):
    async with AsyncExitStack() as stack:
        address = (await stack.enter_async_context(serve(stub))).gateway.address
        async with connected(str(address)) as api:
            health = health_pb2_grpc.HealthStub(api.channel)
            leaving, staying = health.Watch(HealthCheckRequest()), health.Watch(HealthCheckRequest())
            assert [(await each.read()).status for each in (leaving, staying)] == [SERVING, SERVING]
            leaving.cancel()
            assert (await failure(health.Check(HealthCheckRequest(service="x")))).code == StatusCode.NOT_FOUND
            stopping = asyncio.create_task(stack.aclose())
            try:
                assert (await staying.read()).status == NOT_SERVING
                staying.cancel()
            finally:
                await stopping


async def test_health_lists_the_services_and_keeps_a_watch_of_any_other_open(stub_api):
    health = health_pb2_grpc.HealthStub(stub_api.channel)
    statuses = (await health.List(HealthListRequest())).statuses
    assert statuses[""].status == statuses["batchgate.v1.PoolService"].status == SERVING
    watch = health.Watch(HealthCheckRequest(service="x"))
    assert (await watch.read()).status == HealthCheckResponse.SERVICE_UNKNOWN
    await health.Check(HealthCheckRequest())
    assert watch.cancel()


async def test_a_reader_stalled_at_its_first_message_is_told_why_when_it_reads_on(stub, write, caplog):
    async with AsyncExitStack() as stack:
        address = (await stack.enter_async_context(serve(stub))).gateway.address
        async with connected(str(address)) as api, wire(address, stalled=True) as stalled:
            stalled.call("DownloadTaskFile", **FILE)
            await stalled.headers()
            deleting, watch = api.DeletePool(pool_id="p"), api.WatchPoolStatistics()
            await asyncio.gather(write.arrived.wait(), watch.read())
            stopping = asyncio.create_task(stack.aclose())
            try:
                await failure(watch)
                stalled.resume()
                assert b"shutting down" in await stalled.headers(last=True)
            finally:
                write.finish.set()
                await asyncio.gather(deleting, stopping)
    assert caplog.records == []


async def test_a_write_that_outlasts_the_grace_does_not_hold_the_gateway(stub, write, monkeypatch):
    monkeypatch.setattr(gateway_module, "SHUTDOWN_GRACE", 0.01)
    async with AsyncExitStack() as stack:
        address = (await stack.enter_async_context(serve(stub))).gateway.address
        async with connected(str(address)) as api:
            deleting = api.DeletePool(pool_id="p")
            await write.arrived.wait()
            await stack.aclose()
            assert "applied" not in (await failure(deleting)).metadata


async def test_the_connection_age_moves_new_calls_and_cuts_none_short(stub, write):
    async with serve(stub, max_connection_age=0.1, min_poll_interval=0.05) as api:
        with capture_logs() as lines:
            deleting, watcher = api.DeletePool(pool_id="p"), Watcher(api.WatchPoolStatistics())
            await write.arrived.wait()
            while len({line["peer"] for line in lines if line.get("audit")}) < 4:
                await api.EnableJob(job_id="j")
                await asyncio.sleep(0.02)
        assert not watcher.call.done()
        watcher.call.cancel()
        write.finish.set()
        await deleting


async def test_wrong_credentials_show_at_start_up_and_no_outage_fails_health(stub):
    stub.answer = refusal(403, "AuthenticationFailed")
    async with gateway_process(stub, metrics_listen=0) as gateway, connected(gateway.address) as api:
        await until(lambda: log_lines(gateway, "the account's credentials do not work"))
        assert stub.key not in gateway.log()
        stub.answer = plain(503)
        assert (await failure(api.DeletePool(pool_id="p"))).reason == "HTTP_503"
        assert (await health_pb2_grpc.HealthStub(api.channel).Check(HealthCheckRequest())).status == SERVING
        result = await asyncio.to_thread(run, "health", "--metrics-listen", metrics_address(gateway))
        assert (result.returncode, result.stdout) == (0, "serving\n")


async def test_the_health_command_fails_for_a_gateway_that_is_not_ready(stub):
    stub.answer = plain(503)
    arguments = ["--metrics-listen", stub.url.removeprefix("http://")]
    result = await asyncio.to_thread(CliRunner().invoke, health_command, arguments)
    assert (result.exit_code, stub.requests[0].path) == (1, "/readyz")
    assert "is not serving" in result.output
