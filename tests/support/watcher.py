"""The plainest correct reader of a statistics stream."""

import asyncio


class Watcher:
    def __init__(self, call):
        self.call = call
        self.samples = {}
        self.history = []

    async def read(self):
        async with asyncio.timeout(20):
            message = await self.call.read()
        self.history.append(message)
        if message.resync:
            self.samples.clear()
        self.samples.update({sample.id: sample for sample in message.updated})
        for removed in message.removed_ids:
            self.samples.pop(removed, None)
        return message

    async def until(self, field):
        while not (message := await self.read()).HasField(field):
            pass
        return message

    async def checkpoint(self):
        return await self.until("checkpoint")
