"""The four conditional headers."""

from collections.abc import Mapping

from whenever import Instant

from ..errors import BatchError, bad_header
from ..ticks import SECOND, from_instant

_UNCHANGED = ("If-Match", "If-Unmodified-Since")
_CHANGED = ("If-None-Match", "If-Modified-Since")


def check(method: str, headers: Mapping[str, str], etag: str | None, modified: int) -> None:
    """Only the two headers of one pair may come together, and then the ETag decides."""
    pairs = [pair for pair in (_UNCHANGED, _CHANGED) if any(name in headers for name in pair)]
    if not pairs:
        return
    if len(pairs) > 1:
        message = f"Only {' with '.join(_UNCHANGED)}, or {' with '.join(_CHANGED)}, can be combined."
        raise BatchError("MultipleConditionHeadersNotSupported", message)
    [(tag_header, date_header)] = pairs
    if tag_header not in headers:
        name, unchanged = date_header, modified // SECOND * SECOND <= _date(headers, date_header)
    elif etag is None:
        raise BatchError("UnsupportedHeader", "A file has no ETag to compare.", HeaderName=tag_header)
    else:
        tags = {tag.strip().strip('"') for tag in headers[tag_header].split(",")}
        name, unchanged = tag_header, bool(tags & {etag, "*"})
    if unchanged != (name in _UNCHANGED):
        error = BatchError("ConditionNotMet", f"The {name} condition does not hold.")
        if unchanged and method in ("GET", "HEAD"):
            error.status = 304
            error.headers = {"ETag": etag} if etag else {}
        raise error


def _date(headers: Mapping[str, str], name: str) -> int:
    try:
        return from_instant(Instant.parse_rfc2822(headers[name]))
    except ValueError:
        raise bad_header(name, "expected a date in RFC 1123 form") from None
