"""One signed HTTP exchange with Batch: no retry, no redirect."""

import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from email.utils import formatdate
from functools import lru_cache
from urllib.parse import quote
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from batchgate_server import __version__
from batchgate_server.batch.errors import BadReplyError, NoReplyError
from batchgate_server.batch.http import Reply, Request
from batchgate_server.batch.shared_key import Credential

MAX_REPLY_BYTES = 128 * 2**20

# Batch gives up on a request after 30 s, and then says so.
_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=10, sock_read=45)
_NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class Transport:
    def __init__(
        self, endpoint: str, credential: Credential, api_version: str, tls: ssl.SSLContext | None = None
    ) -> None:
        self._endpoint = endpoint
        self._credential = credential
        self._api_version = api_version
        url = URL(endpoint)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls or True),  # The budget is the limit.
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"user-agent": f"batchgate/{__version__}"},
            middlewares=[_send_once],
            proxy=_proxy_for(url),
            skip_auto_headers=["content-type"],  # It is signed, and aiohttp would add one to an empty POST.
            timeout=_TIMEOUT,
        )

    async def open(self, request: Request) -> aiohttp.ClientResponse:
        """Sends the request and returns at the reply's headers. The caller releases the response."""
        query = {"api-version": self._api_version, **request.query}
        headers = {"accept": "application/json", "ocp-date": _http_date(int(time.time())), **request.headers}
        if request.method not in ("GET", "HEAD"):
            headers["content-length"] = str(len(request.body or b""))
        if request.body is not None:
            headers["content-type"] = "application/json; odata=minimalmetadata"
        headers["authorization"] = await self._credential.authorize(
            request.method, request.path, query, headers
        )
        query_text = "&".join([f"{name}={quote(value, safe='')}" for name, value in query.items()])
        url = URL(f"{self._endpoint}{request.path}?{query_text}", encoded=True)  # As signed, to the byte.
        with network_errors():
            return await self._session.request(
                request.method, url, headers=headers, data=request.body, allow_redirects=False
            )

    async def close(self) -> None:
        await self._session.close()
        await self._credential.close()


async def read_reply(response: aiohttp.ClientResponse) -> Reply:
    chunks, size = [], 0
    request_id = Reply(response.status, response.headers, b"").request_id
    try:
        with network_errors(request_id):
            while chunk := await response.content.readany():
                chunks.append(chunk)
                if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                    raise BadReplyError(f"is over {MAX_REPLY_BYTES // 2**20} MiB", request_id=request_id)
    finally:
        response.release()
    return Reply(response.status, response.headers, b"".join(chunks))


@contextmanager
def network_errors(request_id: str = "") -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, TimeoutError) as error:
        raise _no_reply(error, request_id) from error


def _no_reply(error: Exception, request_id: str = "") -> NoReplyError:
    if isinstance(error, _NOT_CONNECTED):
        cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
        return NoReplyError("NO_CONNECTION", f"Batch cannot be reached: {cause}", maybe_applied=False)
    return NoReplyError(
        "REPLY_LOST",
        f"Batch's reply did not arrive whole ({type(error).__name__}).",  # Its text would quote the request.
        request_id=request_id,
        maybe_applied=True,
    )


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp sends a PUT or DELETE again when it sees these errors, though Batch may have applied it."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _no_reply(error) from error


def _proxy_for(url: URL) -> str | None:
    """Read once: aiohttp's `trust_env` would look in a thread for each request, and read ~/.netrc too."""
    proxy = None if proxy_bypass(url.authority) else getproxies().get(url.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


@lru_cache(maxsize=1)
def _http_date(second: int) -> str:
    return formatdate(second, usegmt=True)
