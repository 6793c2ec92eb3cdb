import pytest

from batchgate_server.watch import entries
from tests.streams.rig import Rig
from tests.support.clock import ManualClock
from tests.support.proxy import proxy_to


@pytest.fixture
async def rig(api, emulator, monkeypatch):
    async with proxy_to(emulator) as proxy:
        running = Rig(proxy, emulator, ManualClock(), monkeypatch)
        await running.restart()
        yield running
        await running.stop()


@pytest.fixture
def _small_messages(monkeypatch):
    """Two or three samples fill a message."""
    monkeypatch.setattr(entries, "FRAME_BYTES", 300)
