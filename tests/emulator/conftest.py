import aiohttp
import pytest

from batchgate_emulator import Emulator

from .clients import Rest, sdk_client


@pytest.fixture
async def emulator():
    async with Emulator(speed=0) as emulator:
        yield emulator


@pytest.fixture
async def sdk(emulator):
    async with sdk_client(emulator) as client:
        yield client


@pytest.fixture
async def rest(emulator):
    async with aiohttp.ClientSession() as session:
        yield Rest(emulator, session)
