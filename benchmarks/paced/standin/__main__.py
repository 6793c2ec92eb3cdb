import uvloop
from aiohttp import web

from benchmarks.paced.standin.account import Account
from benchmarks.standin.serving import serve

account, app = Account(), web.Application()
app.add_routes(account.routes())
uvloop.run(serve(app))
