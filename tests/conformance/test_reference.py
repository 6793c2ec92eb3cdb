"""The generator of docs/api, on the real protos and on one that it has never seen."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.api import METHODS
from tests.support.outside import ROOT

NEW_PROTO = """
// Shelves.
syntax = "proto3";
package batchgate.v1;
import "batchgate/v1/options.proto";
import "batchgate/v1/task.proto";

service ShelfService {
  // Swaps shelves.
  rpc Swap(stream Shelf) returns (stream Shelf.Label);
}

message Shelf {
  message Label {}
  // <a> or `b|c`,
  // wrapped.
  optional string key = 1 [(batch) = {required: true, secret: true, wire_name: "KEY"}];
  map<string, CloudTask> tasks = 2 [(batch).output_only = true];
  oneof place {
    Label label = 3 [deprecated = true];
  }
}
"""


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    protos, out = tmp_path_factory.mktemp("protos"), tmp_path_factory.mktemp("api")
    shutil.copytree(ROOT / "protos", protos, dirs_exist_ok=True)
    (protos / "batchgate/v1/shelf_service.proto").write_text(NEW_PROTO)
    (out / "gone.md").write_text(
        "<!-- Generated from the protos by scripts/generate-reference. Do not edit. -->"
    )
    (out / "notes.md").write_text("Mine.")
    subprocess.run([sys.executable, ROOT / "scripts/generate-reference", out, "--protos", protos], check=True)
    return {page.name: page.read_text(encoding="utf-8") for page in out.iterdir()}


def test_each_proto_file_gets_a_page_and_only_stale_generated_pages_go(pages):
    expected = {f"{proto.stem}.md" for proto in (ROOT / "protos").rglob("*.proto")}
    assert pages.keys() == expected | {"README.md", "shelf_service.md", "notes.md"}


def test_the_index_names_every_method(pages):
    assert [name for name in [*METHODS, "Swap"] if f"[{name}](" not in pages["README.md"]] == []
    assert "`GET /pools/{pool_id}`" in pages["pool_service.md"]


def test_every_link_leads_to_one_heading(pages):
    headings = {
        name: [heading.replace(".", "").lower() for heading in re.findall(r"^## (.+)", text, re.MULTILINE)]
        for name, text in pages.items()
    }
    links = [
        (page or name, heading)
        for name, text in pages.items()
        for page, heading in re.findall(r"\]\((\w+\.md)?#(\w+)\)", text)
    ]
    assert len(links) > len(METHODS)
    assert [(page, heading) for page, heading in links if headings[page].count(heading) != 1] == []


def test_a_new_file_shows_its_streams_types_marks_and_comments(pages):
    assert {
        "stream of [Shelf](#shelf) → stream of [Shelf.Label](#shelflabel)",
        r"| `key` | optional string | required, secret | \<a> or `b\|c`, wrapped. Batch's name: `KEY`. |",
        "| `tasks` | map from string to [CloudTask](task.md#cloudtask) | output only |  |",
        "| `label` | [Shelf.Label](#shelflabel) | deprecated, one of `place` |  |",
    } <= set(pages["shelf_service.md"].splitlines())
