import asyncio

import pytest

from batchgate_server.batch.account import Account
from tests.support.api import serve
from tests.workflows.streams import Stream


@pytest.fixture
async def stub_api(no_task_left_behind, stub, clock):
    """It skips the pauses between attempts, but not the time that a submit gives Batch."""
    async with serve(stub, clock) as api, clock.skipping_waits(longest=5):
        yield api


@pytest.fixture
def in_flight(monkeypatch):
    """The requests to Batch that have not ended yet."""
    requests, attempt = [], Account._attempt

    async def noted(account, request, *more):
        requests.append(request)
        try:
            return await attempt(account, request, *more)
        finally:
            requests.remove(request)

    monkeypatch.setattr(Account, "_attempt", noted)
    return requests


@pytest.fixture
async def follow(no_task_left_behind, clock, in_flight):
    """Makes a Stream of a call, and hangs up at the end of the test."""
    streams = []

    def start(call):
        streams.append(Stream(call, clock, in_flight))
        return streams[-1]

    yield start
    for stream in streams:
        stream.call.cancel()
    await asyncio.gather(*(stream.reading for stream in streams), return_exceptions=True)
