"""The `batchgate` command, which on SIGUSR1 prints what its process holds. Linux only."""

import asyncio
import gc
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import aiohttp

from batchgate_server.cli import main
from batchgate_server.watch import hub


def sockets():
    count = 0
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            count += str(descriptor.readlink()).startswith("socket:")
    return count


def report(*_):
    gc.unfreeze()  # Or what start-up made, such as the connector, would not be listed.
    gc.collect()
    pools = [each._conns for each in gc.get_objects() if type(each) is aiohttp.TCPConnector]
    idle = sum(protocol.is_connected() for pool in pools for kept in pool.values() for protocol, _ in kept)
    held = {
        "tasks": len(asyncio.all_tasks()),
        "sockets": sockets() - idle,  # Those kept for the next request to Batch are no leak.
        "blocks": sys.getallocatedblocks(),
        "resident": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE"),
    }
    print(json.dumps(held), flush=True)


if __name__ == "__main__":
    assert hub.LINGER
    hub.LINGER = 0.5  # Or every run would end with a minute's wait for idle pollers.
    signal.signal(signal.SIGUSR1, lambda *_: asyncio.get_running_loop().call_soon_threadsafe(report))
    main(prog_name="batchgate")
