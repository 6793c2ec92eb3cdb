"""A gateway as a real process, in front of a stub or an emulator that runs in the test's own loop."""

import asyncio
import json
from contextlib import ExitStack, asynccontextmanager

import grpc

from tests.support.api import Api
from tests.support.process import BATCHGATE, server


def environment(batch, **settings):
    return {
        "AZURE_BATCH_ENDPOINT": batch.url,
        "AZURE_BATCH_ACCOUNT": batch.account,
        "AZURE_BATCH_ACCESS_KEY": batch.key,
        **{f"BATCHGATE_{name.upper()}": str(value) for name, value in {"listen": 0, **settings}.items()},
    }


@asynccontextmanager
async def gateway_process(batch, command=BATCHGATE, **settings):
    with ExitStack() as stack:
        starting = server("serve", env=environment(batch, **settings), command=command)
        yield await asyncio.to_thread(stack.enter_context, starting)


@asynccontextmanager
async def connected(address, **options):
    """On a connection of its own."""
    options = {"use_local_subchannel_pool": 1, **options}
    async with grpc.aio.insecure_channel(
        address, [(f"grpc.{name}", value) for name, value in options.items()]
    ) as channel:
        yield Api(channel)


def log_lines(gateway, event=None):
    lines = [json.loads(line) for line in gateway.log().split("\n")[:-1]]
    return [line for line in lines if event in (None, line["event"])]
