import uvloop
from aiohttp import web

from benchmarks.standin import account, calls, polls, slow, stored
from benchmarks.standin.serving import serve

app = web.Application(
    client_max_size=2**28,  # A stored job comes in one request.
    middlewares=[account.log_requests],
)
app.add_routes([*account.routes, *calls.routes, *slow.routes, *stored.routes, *polls.routes])
uvloop.run(serve(app))
