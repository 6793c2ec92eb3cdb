import asyncio

import pytest

from tests.workflows.streams import Stream


@pytest.fixture
async def follow(no_task_left_behind, clock):
    """Makes a Stream of a call, and hangs up at the end of the test."""
    streams = []

    def start(call):
        streams.append(Stream(call, clock))
        return streams[-1]

    yield start
    for stream in streams:
        stream.call.cancel()
    await asyncio.gather(*(stream.reading for stream in streams), return_exceptions=True)
