"""`maxresults`, and the links between the pages of a list."""

import base64
import hashlib
import re
import zlib
from urllib.parse import quote, unquote

from ..errors import bad_parameter
from .call import Call

_MAX_RESULTS = 1000
_LEAD = base64.b64decode("Aw+/")  # With the length below, it puts each of "^", "/" and "=" in every token.
_TOKEN_BYTES = 251
_AFTER_EMPTY = "$2"  # Ends the token that an empty page gives.


def page_size(call: Call) -> int:
    text = call.query.get("maxresults", str(_MAX_RESULTS))
    if not (re.fullmatch(r"[0-9]{1,4}", text) and 1 <= int(text) <= _MAX_RESULTS):
        raise bad_parameter("maxresults", text, f"expected a number from 1 to {_MAX_RESULTS}")
    return min(int(text), call.short_pages or _MAX_RESULTS)


def last_id(call: Call) -> str:
    """The id on which the previous page ended; empty for the first page."""
    token = call.query.get("$skiptoken")
    if token is None:
        return ""
    try:
        payload = base64.b64decode(token.split(":")[1].replace("^", "+"))
        id = payload.removeprefix(_LEAD).partition(b"\0")[0].decode()
    except (IndexError, ValueError):
        id = ""
    if token.removesuffix(_AFTER_EMPTY) != _token(call, id):
        raise bad_parameter("$skiptoken", token, "it is damaged, or belongs to another list or filter")
    return id


def next_link(call: Call, id: str) -> str:
    kept = [pair for pair in call.raw_query.split("&") if not unquote(pair).lower().startswith("$skiptoken=")]
    return f"{call.url}?{'&'.join(kept)}&$skiptoken={quote(_token(call, id), safe='$:/=')}"


def detour(call: Call) -> str | None:
    """With short pages, the link of an empty page to send before the first and a third of the rest."""
    if not call.short_pages or call.query.get("$skiptoken", "").endswith(_AFTER_EMPTY):
        return None
    id = last_id(call)
    return None if zlib.crc32(id.encode()) % 3 else next_link(call, id) + _AFTER_EMPTY


def _token(call: Call, id: str) -> str:
    """Shaped like the service's, so that a client that mangles one fails here too."""
    head = _LEAD + id.encode() + b"\0"
    scope = f"{call.path.lower()}\n{call.query.get('$filter', '')}\n{id}"
    check = hashlib.shake_256(scope.encode()).digest(max(_TOKEN_BYTES - len(head), 0))
    return f"WATV2:{base64.b64encode(head + check).decode().replace('+', '^')}:1$1"
