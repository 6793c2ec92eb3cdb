"""$filter, $select and paging."""

import random
import re
from datetime import datetime, timedelta
from email.utils import format_datetime

import pytest

from .clients import every, job_body, pool_body, set_up, task_body

TASKS = "/jobs/job/tasks"
BAD_PARAMETER = (400, "InvalidQueryParameterValue")


async def test_pages_are_sorted_by_id_in_any_case(sdk, emulator):
    ids = [f"{'tT'[n % 2]}{n:03}" for n in range(250)]
    await set_up(sdk, emulator, *map(task_body, random.Random(1).sample(ids, len(ids))))
    assert [task.id for task in await every(sdk.list_tasks("job", max_results=50))] == ids
    assert emulator.requests["list_tasks"] == 5


async def test_a_next_link_keeps_the_query_and_is_as_awkward_as_the_services(rest, sdk, emulator):
    await set_up(sdk, emulator, *map(task_body, "abc"))
    url = rest.url(TASKS, maxresults=1, select="id", filter="id ne 'b'")
    link = (await rest.call("GET", url)).json["odata.nextLink"]
    token = link.removeprefix(f"{url}&$skiptoken=")
    assert re.fullmatch(r"WATV2:(?=.*%5E)(?=.*/)[\w/%]{300,}=:1\$1", token)
    last = (await rest.call("GET", link)).json
    assert (last["value"], "odata.nextLink" in last) == ([{"id": "c"}], False)

    for damaged in (
        link.replace("%5E", "%255E"),
        link.replace("=:1", ":1"),
        link.replace("%27b%27", "%27z%27"),
        link.replace(TASKS, "/pools"),
        f"{url}&$skiptoken=",
    ):
        assert (await rest.call("GET", damaged)).error == BAD_PARAMETER


async def test_a_list_goes_on_after_the_last_item_sent_was_deleted(rest, sdk, emulator):
    await set_up(sdk, emulator, *map(task_body, "abd"))
    link = (await rest.get(TASKS, maxresults=2)).json["odata.nextLink"]
    await sdk.delete_task("job", "b")
    await sdk.create_task("job", task_body("c"))
    assert (await rest.call("GET", link)).ids == ["c", "d"]


async def test_every_list_has_pages(sdk, emulator):
    await set_up(sdk, emulator, nodes=2)
    await sdk.create_pool(pool_body("other"))
    await sdk.create_job(job_body("other"))
    lists = {
        "list_pools": sdk.list_pools(max_results=1),
        "list_jobs": sdk.list_jobs(max_results=1),
        "list_nodes": sdk.list_nodes("pool", max_results=1),
        "list_pool_node_counts": sdk.list_pool_node_counts(max_results=1),
    }
    for name, pages in lists.items():
        assert (len(await every(pages)), emulator.requests[name]) == (2, 2)


async def test_select_drops_even_the_id(rest, sdk, emulator):
    await set_up(sdk, emulator)
    pool = (await rest.get("/pools/pool", select="allocationState, resizeErrors, vmSize")).json
    assert pool.keys() == {"odata.metadata", "allocationState", "vmSize"}


async def test_task_filters(rest, sdk, emulator):
    commands = {"A1": "sleep 1", "a2": "sleep 1; exit 3", "b1": "sleep 100", "b2": "sleep 1"}
    await set_up(sdk, emulator, *(task_body(id, command) for id, command in commands.items()))
    emulator.advance(10)
    at = (await rest.get(f"{TASKS}/b1")).json["stateTransitionTime"]
    later = format_datetime(datetime.fromisoformat(at) + timedelta(seconds=1), usegmt=True)
    for source, expected in {
        "state eq 'Running'": "b1",
        "state eq 'preparing'": "",
        "state ne 'completed'": "b1 b2",
        "id eq 'a1' or id eq 'B2' or id eq 'it''s'": "A1 b2",
        "id gt 'A1' and id le 'b1'": "a2 b1",
        "startswith(id,'a')": "A1 a2",
        "executionInfo/result eq 'failure'": "a2",
        "executionInfo/exitCode ge -1": "A1 a2",
        "executionInfo/exitCode ne 0": "a2 b1 b2",
        "id eq 'b2' or startswith(id, 'a') and executionInfo/exitCode eq 0": "A1 b2",
        "(id eq 'b2' or startswith(id, 'a')) and (executionInfo/exitCode eq 0)": "A1",
        f"stateTransitionTime ge DateTime'{at}'": "a2 b1",
        f"stateTransitionTime gt datetime'{at}'": "",
        f"stateTransitionTime gt DateTime'{at}' or state eq 'running'": "b1",
        f"stateTransitionTime lt DateTime'{at}'": "A1 b2",
        f"executionInfo/startTime eq DateTime'{at}'": "b1",
        f"executionInfo/endTime lt DateTime'{later}'": "A1 a2",
        f"lastModifiedTime lt DateTime'{at}' and creationTime lt DateTime'{at}'": "A1 a2 b1 b2",
    }.items():
        assert (await rest.get(TASKS, filter=source)).ids == expected.split(), source


async def test_a_monitors_filter_finds_what_a_full_list_shows(rest, sdk, emulator):
    chance = random.Random(7)
    tasks = [task_body(f"t{chance.getrandbits(32)}", f"sleep {chance.randint(1, 9)}") for _ in range(60)]
    await set_up(sdk, emulator, *tasks, nodes=2, taskSlotsPerNode=3)
    for _ in range(8):
        emulator.advance(chance.randint(1, 9))
        await sdk.delete_task("job", tasks.pop(chance.randrange(len(tasks)))["id"])
        everything = (await rest.get(TASKS)).json["value"]
        since = chance.choice(everything)["stateTransitionTime"]
        expected = [
            t["id"] for t in everything if t["stateTransitionTime"] > since or t["state"] == "running"
        ]
        source = f"stateTransitionTime gt DateTime'{since}' or state eq 'running'"
        assert [
            task.id for task in await every(sdk.list_tasks("job", filter=source, max_results=7))
        ] == expected


async def test_pool_job_and_node_filters(rest, sdk, emulator):
    await set_up(sdk, emulator, task_body(), nodes=3)
    await sdk.create_pool(pool_body("new", vmSize="Standard_F4", enableInterNodeCommunication=True))
    await sdk.create_job(job_body("other", pool="new"))
    assert (await rest.get("/pools", filter="allocationState eq 'steady'")).ids == ["pool"]
    assert (await rest.get("/pools", filter="vmSize eq 'STANDARD_F4'")).ids == ["new"]
    assert (await rest.get("/pools", filter="enableInterNodeCommunication ne true")).ids == ["pool"]
    assert (await rest.get("/jobs", filter="executionInfo/poolId eq 'NEW' and state eq 'active'")).ids == [
        "other"
    ]
    assert len((await rest.get("/pools/pool/nodes", filter="state eq 'idle'")).ids) == 2
    assert [
        counts.pool_id for counts in await every(sdk.list_pool_node_counts(filter="poolId eq 'new'"))
    ] == ["new"]


async def test_a_bad_query_is_refused_with_its_reason(rest, sdk, emulator):
    await set_up(sdk, emulator)
    for path, name, value, reason in [
        (TASKS, "filter", "State eq 'active'", "found 'State'"),
        (TASKS, "filter", "lastModified gt DateTime'2026-01-01T00:00:00Z'", "lastModifiedTime"),
        (TASKS, "filter", "nodeInfo/nodeId eq 'n'", "found 'nodeInfo/nodeId'"),
        (TASKS, "filter", "state gt 'active'", "only eq, ne"),
        (TASKS, "filter", "state eq 'done'", "one of active"),
        (TASKS, "filter", "state = 'active'", "found '='"),
        (TASKS, "filter", "id eq a", "single quotes"),
        (TASKS, "filter", "id eq 'a", "single quotes"),
        (TASKS, "filter", "id eq 'a' and", "found the end"),
        (TASKS, "filter", "(id eq 'a'", "expected ')'"),
        (TASKS, "filter", "id eq 'a')", "expected the end"),
        (TASKS, "filter", "(" * 3000, "nest"),
        (TASKS, "filter", "creationTime gt '2026-01-01T00:00:00Z'", "DateTime'"),
        (TASKS, "filter", "creationTime gt DateTime'2026-01-01T00:00:00'", "creationTime cannot be compared"),
        (TASKS, "filter", "executionInfo/exitCode eq '0'", "whole number"),
        ("/pools", "filter", "allocationState ne 'steady'", "only eq"),
        ("/pools", "filter", "enableAutoScale eq 1", "true or false"),
        ("/pools/pool/nodes", "filter", "id eq 'n'", "found 'id'"),
        ("/nodecounts", "filter", "startswith(poolId,'p')", "only eq"),
        (TASKS, "select", "id,executionInfo/exitCode", "top-level"),
        (TASKS, "expand", "nodeInfo", "only stats"),
        (TASKS, "maxresults", "0", "1 to 1000"),
        (TASKS, "maxresults", "1001", "1 to 1000"),
        (TASKS, "maxresults", "many", "1 to 1000"),
    ]:
        answer = await rest.get(path, **{name: value})
        assert answer.error == BAD_PARAMETER, value
        assert answer.values["QueryParameterValue"] == value
        assert reason in answer.values["Reason"]


@pytest.mark.parametrize("seed", range(2))
async def test_a_jumbled_filter_is_answered_or_refused(rest, sdk, emulator, seed):
    await set_up(sdk, emulator, task_body())
    chance = random.Random(seed)
    words = [
        "(",
        "startswith(",
        "id",
        ",",
        "'t'",
        ")",
        "or",
        "creationTime",
        "gt",
        "DateTime'2026-01-01T00:00Z'",
        ")",
    ]
    statuses = set()
    for _ in range(100):
        jumbled = [
            chance.choice([*words, "'", "é", "\0"]) if chance.random() < 0.1 else word for word in words
        ]
        statuses.add((await rest.get(TASKS, filter=" ".join(jumbled))).status)
    assert statuses == {200, 400}
