"""What stands between the gateway and the emulator, to do what only the real service does."""

import inspect
from contextlib import asynccontextmanager
from email.utils import formatdate, parsedate_to_datetime

import aiohttp
from aiohttp import web
from yarl import URL

from tests.support.stub import StubBatch, refusal

# The gateway does not retry a 403, so the poll fails with no wait on the clock.
REFUSAL = refusal(403, "AccountIsDisabled")


class Proxy(StubBatch):
    """Passes reads on. `before(seen)` may answer in the emulator's place; `edit(seen, body)` alters a 200."""

    def __init__(self, emulator, session):
        super().__init__(self.forward)
        self.account, self.key = emulator.account, emulator.key
        self._origin, self._session = emulator.url, session
        self.date_ahead = 0  # Seconds by which the Date of replies runs ahead of Batch's timestamps.
        self.mend()

    def mend(self):
        self.before = lambda _seen: None
        self.edit = lambda _seen, _body: None

    def hide(self, path, resource_id, *, times=1, field="id"):
        """The next listings of the path that would hold the resource skip it."""

        def edit(seen, body):
            nonlocal times
            if times and seen.path == path and any(item[field] == resource_id for item in body["value"]):
                body["value"] = [item for item in body["value"] if item[field] != resource_id]
                times -= 1

        self.edit = edit

    def full_lists(self, path):
        return sum(
            seen.path == path and not {"$filter", "$skiptoken"} & seen.query.keys() for seen in self.requests
        )

    async def forward(self, seen):
        answer = self.before(seen)
        if (answer := await answer if inspect.isawaitable(answer) else answer) is not None:
            return answer
        url = URL(self._origin + seen.raw.raw_path, encoded=True)
        async with self._session.get(url, headers=seen.headers) as reply:
            body = await reply.json()
        if reply.ok:
            self.edit(seen, body)
        date = formatdate(
            parsedate_to_datetime(reply.headers["Date"]).timestamp() + self.date_ahead, usegmt=True
        )
        return web.json_response(body, status=reply.status, headers={"Date": date})


@asynccontextmanager
async def proxy_to(emulator):
    async with aiohttp.ClientSession() as session, Proxy(emulator, session) as proxy:
        yield proxy
