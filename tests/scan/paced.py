"""A job whose lists take their time on a manual clock, in any order and under any collation."""

import asyncio
import json
import re
import uuid
from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass, field
from random import Random

from batchgate_server.batch.errors import RefusedError
from batchgate_server.batch.http import Reply

REQUEST_SECONDS = 0.05
ID_SECONDS = 0.0008
TASK_SECONDS = 0.0035

COLLATIONS = {
    "lower case": str.lower,
    "upper case": str.upper,
    "punctuation first": lambda id: [("_-".find(c) % 3, c) for c in id.lower()],
    "hyphens last to count": lambda id: (id.lower().replace("-", "").replace("_", " "), id.lower()),
    "punctuation last to count": lambda id: (re.sub("[-_]", "", id.lower()), id.lower()),
}
UNLIKELY_COLLATIONS = {
    "capitals first": str,
    "numbers by value": lambda id: ([p.zfill(20) for p in re.findall(r"\d+|\D", id.lower())], id.lower()),
    "digits last": lambda id: [(c.isdigit(), c) for c in id.lower()],
}


def _families(count, _random):
    shapes = ["prep_{}", "Render-{:06}", "render_{:05}-B", "{:x}-merge", "Z-{}_{}"]
    return [shapes[n % 5].format(n // 5, n % 7) for n in range(count)]


def _jumble(count, random):
    ids = {}
    while len(ids) < count:
        id = "".join(random.choices("aAbZ019_-", k=random.randint(1, 9)))
        ids[id.lower()] = id
    return list(ids.values())


IDS = {
    "padded": lambda count, _: [f"frame-{n:07}" for n in range(count)],
    "plain": lambda count, _: [str(n) for n in range(count)],
    "guids": lambda count, random: [str(uuid.UUID(int=random.getrandbits(128))) for _ in range(count)],
    "families": _families,
    "shots": lambda count, _: [f"shot{n // 230:03}-frame{n % 230:04}" for n in range(count)],
    "jumble": _jumble,
}


@dataclass
class PacedJob:
    clock: object
    collation: object = str.lower  # By which filters compare.
    order: object = None  # Of lists. By default, the collation's.
    ranges: str = "honoured"  # Or "refused", or the operators to ignore.
    is_capped: bool = False  # It serves one request at a time.
    page_size: object = int  # From what was asked for.
    before_reply: object = lambda: None
    requests: list = field(default_factory=list)
    in_flight: int = 0
    most_in_flight: int = 0
    _rows: list = field(default_factory=list)  # Each task's place in lists and in filters, and its id.
    _places: dict = field(default_factory=dict)  # Of deleted tasks too, since links name them.
    _free_at: float = 0

    @property
    def ids(self):
        return [id for *_, id in self._rows]

    def add(self, *ids):
        for id in ids:
            self._places[id] = (self.order or self.collation)(id), self.collation(id), id
            insort(self._rows, self._places[id])
        return self

    def delete(self, id):
        del self._rows[bisect_left(self._rows, self._places[id])]

    async def send(self, request):
        """In the place of an account's `poll`."""
        status, body, seconds = await self.serve(request.query)
        reply = Reply(status, {}, json.dumps(body).encode(), seconds)
        if status != 200:
            raise RefusedError(reply, "GET")
        return reply

    async def serve(self, query):
        self.requests.append(query)
        status, body = self.page(query)
        each = ID_SECONDS if query.get("$select") == "id" else TASK_SECONDS
        now = self.clock.monotonic()
        start = max(now, self._free_at) if self.is_capped else now
        self._free_at = end = start + REQUEST_SECONDS + each * len(body.get("value", ()))
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await self.clock.sleep(end - now)
        finally:
            self.in_flight -= 1
        self.before_reply()
        return status, body, end - now

    def page(self, query):
        bounds = dict(re.findall(r"id (ge|lt) '([\w-]+)'", query.get("$filter", "")))
        if bounds and self.ranges == "refused":
            return 400, {"code": "InvalidQueryParameterValue"}
        low, high = (
            self.collation(bounds[word]) if word in bounds and word not in self.ranges else None
            for word in ("ge", "lt")
        )
        after, size = (
            query.get("$skiptoken", "").partition(".")[0],
            self.page_size(query.get("maxresults", 1000)),
        )
        rows, ids = self._rows, []
        first, last = bisect_right(rows, self._places[after]) if after else 0, len(rows)
        if not self.order:
            first = max(first, bisect_left(rows, (low,))) if low is not None else first
            last = bisect_left(rows, (high,)) if high is not None else last
        for place in range(first, last):
            _, key, id = rows[place]
            if (low is None or key >= low) and (high is None or key < high):
                if len(ids) == size:
                    token = f"{ids[-1] if ids else after}.{len(self.requests)}"
                    return 200, {"value": _tasks(ids), "odata.nextLink": f"http://b/?$skiptoken={token}"}
                ids.append(id)
        return 200, {"value": _tasks(ids)}


def _tasks(ids):
    return [{"id": id} for id in ids]


def ids_of(family, count, seed=0):
    return IDS[family](count, Random(seed))


def plain_seconds(count):
    return count * TASK_SECONDS + -(-count // 1000) * REQUEST_SECONDS


async def run_on(clock, work):
    """Moves the clock whenever all the work is waiting for it."""
    task, loop = asyncio.ensure_future(work), asyncio.get_running_loop()
    while not task.done():
        await asyncio.sleep(0)
        if not (loop._ready or task.done()):
            clock.advance(max(0, clock.next_deadline() - clock.elapsed) + 1e-9)
    return task.result()
