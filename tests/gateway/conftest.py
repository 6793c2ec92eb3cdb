import pytest

from batchgate_emulator import Emulator
from tests.support.api import serve


@pytest.fixture
async def emulator():
    async with Emulator(speed=0) as server:
        yield server


@pytest.fixture
async def api(no_task_left_behind, emulator, clock):
    """A gateway in front of `emulator`. Both clocks stand still."""
    async with serve(emulator, clock) as running:
        yield running
