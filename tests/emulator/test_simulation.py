"""Seeded random use of an account, after each step of which its figures must agree."""

import random
from collections import Counter

import pytest

from .clients import job_body, pool_body, task_body

OPTIONS = ("requeue", "terminate", "taskcompletion", "retaineddata")


async def act(rest, chance, nodes):
    job, task = chance.choice("ab"), f"t{chance.randrange(25)}"
    option = chance.choice(OPTIONS)
    limits = {"maxTaskRetryCount": chance.randrange(3), "retentionTime": "PT20S", "maxWallClockTime": "PT25S"}
    command = f"sleep {chance.randrange(20)}; exit {chance.randrange(2)}"
    size = {"targetDedicatedNodes": chance.randrange(4), "targetLowPriorityNodes": chance.randrange(2)}
    node = chance.choice(nodes)["id"] if nodes else "none"
    chore = {"commandLine": "sleep 4"}
    chores = chance.choice(({}, {"jobPreparationTask": chore, "jobReleaseTask": chore}))
    steps = [
        (3, "POST", "/pools", pool_body(nodes=2, taskSlotsPerNode=3, startTask={"commandLine": "sleep 1"})),
        (3, "POST", "/jobs", job_body(job, maxParallelTasks=chance.choice((-1, 2)), **chores)),
        (
            20,
            "POST",
            f"/jobs/{job}/tasks",
            task_body(task, command, requiredSlots=chance.randint(1, 3), constraints=limits),
        ),
        (5, "DELETE", f"/jobs/{job}/tasks/{task}", None),
        (2, "POST", "/pools/pool/resize", size | {"nodeDeallocationOption": option}),
        (2, "POST", f"/pools/pool/nodes/{node}/reimage", {"nodeReimageOption": option}),
        (1, "POST", f"/pools/pool/nodes/{node}/reboot", {"nodeRebootOption": option}),
        (4, "POST", f"/jobs/{job}/tasks/{task}/terminate", None),
        (6, "POST", f"/jobs/{job}/tasks/{task}/reactivate", None),
        (
            1,
            "POST",
            f"/jobs/{job}/disable",
            {"disableTasks": chance.choice(("requeue", "terminate", "wait"))},
        ),
        (3, "POST", f"/jobs/{job}/enable", None),
        (0.2, "POST", f"/jobs/{job}/terminate", None),
        (0.4, "DELETE", f"/jobs/{job}", None),
        (0.4, "DELETE", "/pools/pool", None),
    ]
    [(_, method, path, body)] = chance.choices(steps, [step[0] for step in steps])
    assert (await rest.call(method, rest.url(path), body)).status in (200, 201, 202, 204, 404, 409)


async def check(rest):
    nodes = (await rest.get("/pools/pool/nodes")).json.get("value", [])
    busy = Counter()
    for job in (await rest.get("/jobs")).json["value"]:
        tasks = (await rest.get(f"/jobs/{job['id']}/tasks")).json["value"]
        for task in tasks:
            task["state"] = task["state"].replace("preparing", "running")
        counts = (await rest.get(f"/jobs/{job['id']}/taskcounts")).json["taskCounts"]
        states = Counter(task["state"] for task in tasks)
        assert {
            state: counts[state] for state in ("active", "running", "completed") if counts[state]
        } == states
        assert counts["succeeded"] + counts["failed"] == counts["completed"]
        for task in tasks:
            if task["state"] == "running":
                busy[task["nodeInfo"]["nodeId"]] += task["requiredSlots"]
            elif (
                task["state"] == "active"
                and job["state"] == "active"
                and counts["running"] != job["maxParallelTasks"]
            ):
                ready = [node for node in nodes if node["state"] in ("idle", "running")]
                assert all(node["runningTaskSlotsCount"] + task["requiredSlots"] > 3 for node in ready)
    assert busy == Counter({node["id"]: node["runningTaskSlotsCount"] for node in nodes})
    assert max(busy.values(), default=0) <= 3

    counted = Counter()
    for pool in (await rest.get("/nodecounts")).json["value"]:
        for kind in ("dedicated", "lowPriority"):
            counted.update({state.lower(): count for state, count in pool[kind].items()})
    assert counted == Counter((node["state"] for node in nodes), total=len(nodes))
    return nodes


@pytest.mark.parametrize("seed", range(2))
async def test_counts_agree_with_lists_and_no_task_waits_beside_room_for_it(rest, emulator, seed):
    chance, nodes = random.Random(seed), []
    for _ in range(150):
        await act(rest, chance, nodes)
        emulator.advance(chance.choice((0, 0, 1, 5)))
        nodes = await check(rest)
    emulator.advance(3600)
    await check(rest)
    assert (await rest.get("/pools", filter="allocationState eq 'resizing'")).ids == []
    assert (await rest.get("/jobs", filter="state eq 'terminating' or state eq 'deleting'")).ids == []
    assert (await rest.get("/pools/pool/nodes", filter="state eq 'running'")).json.get("value", []) == []
