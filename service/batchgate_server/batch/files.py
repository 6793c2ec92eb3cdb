"""Files on nodes: their properties come in headers, and their contents as a stream."""

from collections.abc import AsyncGenerator
from urllib.parse import unquote

import aiohttp
from whenever import Instant

from batchgate.v1.file_pb2 import NodeFile
from batchgate_server.batch.http import Reply
from batchgate_server.batch.transport import NETWORK_ERRORS, lost
from batchgate_server.codec import MalformedJsonError

CHUNK_BYTES = 256 * 2**10


def read_file_headers(reply: Reply, name: str, into: NodeFile) -> None:
    into.name = name
    properties = into.properties
    for header in reply.headers:
        value = reply.header(header)
        try:
            match header.lower():
                case "ocp-batch-file-url":  # It comes percent-encoded as a whole, colon and slashes too.
                    into.url = value if "://" in value else unquote(value)
                case "ocp-batch-file-isdirectory":
                    into.is_directory = {"true": True, "false": False}[value.lower()]
                case "ocp-batch-file-mode":
                    properties.file_mode = value
                case "content-type":
                    properties.content_type = value
                case "content-length":
                    properties.content_length = int(value)
                case "last-modified":
                    properties.last_modified.FromSeconds(Instant.parse_rfc2822(value).timestamp())
                case "ocp-creation-time":
                    properties.creation_time.FromSeconds(Instant.parse_rfc2822(value).timestamp())
        except (ValueError, KeyError):
            raise MalformedJsonError(header, "is a malformed header") from None


async def chunks(response: aiohttp.ClientResponse) -> AsyncGenerator[bytes, None]:
    """The body, read only as fast as it is taken."""
    try:
        async for chunk in response.content.iter_chunked(CHUNK_BYTES):
            yield chunk
    except NETWORK_ERRORS as error:
        raise lost(error, response) from error
