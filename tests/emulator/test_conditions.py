from email.utils import format_datetime, parsedate_to_datetime

import pytest

from .clients import NODE_READY, pool_body

POOL = "/pools/pool"
LONG_AGO = "Mon, 01 Jan 2001 00:00:00 GMT"


@pytest.fixture
async def version(rest, emulator):
    headers = (await rest.post("/pools", pool_body())).headers
    emulator.advance(NODE_READY)
    date = format_datetime(parsedate_to_datetime(headers["Last-Modified"]), usegmt=True)
    return {"etag": headers["ETag"], "date": date}


@pytest.mark.parametrize(
    ("headers", "read", "write"),
    [
        ({"If-Match": "{etag}"}, 200, 200),
        ({"If-Match": '"0x1", "{etag}"'}, 200, 200),
        ({"If-Match": "*"}, 200, 200),
        ({"If-Match": "0x1"}, 412, 412),
        ({"If-None-Match": "0x1"}, 200, 200),
        ({"If-None-Match": "{etag}"}, 304, 412),
        ({"If-None-Match": "*"}, 304, 412),
        ({"If-Modified-Since": LONG_AGO}, 200, 200),
        ({"If-Modified-Since": "{date}"}, 304, 412),
        ({"If-Unmodified-Since": "{date}"}, 200, 200),
        ({"If-Unmodified-Since": LONG_AGO}, 412, 412),
        ({"If-Match": "{etag}", "If-Unmodified-Since": LONG_AGO}, 200, 200),
        ({"If-None-Match": "0x1", "If-Modified-Since": "{date}"}, 200, 200),
        ({"If-Match": "{etag}", "If-None-Match": "0x1"}, 400, 400),
        ({"If-Modified-Since": "yesterday"}, 400, 400),
    ],
)
async def test_a_condition_decides_a_read_and_a_write(rest, version, headers, read, write):
    headers = {name: value.format(**version) for name, value in headers.items()}
    for method in ("GET", "HEAD"):
        assert (await rest.call(method, rest.url(POOL), headers=headers)).status == read
    patch = {"metadata": [{"name": "a", "value": "b"}]}
    assert (await rest.call("PATCH", rest.url(POOL), patch, headers)).status == write
    assert ("metadata" in (await rest.get(POOL)).json) == (write == 200)


async def test_a_stale_etag_stops_every_conditional_write(rest, version):
    for method, path, body in [
        ("DELETE", "", None),
        ("POST", "/resize", {"targetDedicatedNodes": 2}),
        ("POST", "/stopresize", None),
        ("POST", "/removenodes", {"nodeList": ["node"]}),
        ("POST", "/enableautoscale", {"autoScaleFormula": "a=1"}),
    ]:
        answer = await rest.call(method, rest.url(POOL + path), body, {"If-Match": "0x1"})
        assert answer.error == (412, "ConditionNotMet"), path
    unchanged = await rest.get(POOL, {"If-None-Match": version["etag"]})
    assert (unchanged.status, unchanged.json, unchanged.headers["ETag"]) == (304, None, version["etag"])
