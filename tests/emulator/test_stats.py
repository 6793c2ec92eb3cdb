from datetime import timedelta

import pytest

from .clients import pool_body, set_up, task_body


async def task_stats(sdk, id="task"):
    return (await sdk.get_task("job", id, expand=["stats"])).task_statistics


async def test_task_statistics_grow_from_its_start_to_its_end(sdk, emulator):
    await set_up(sdk, emulator, task_body("first", "sleep 8"), task_body(command="sleep 20"))
    assert await task_stats(sdk) is None
    emulator.advance(18)
    halfway = await task_stats(sdk)
    emulator.advance(100)
    final = await task_stats(sdk)
    emulator.advance(100)

    assert await task_stats(sdk) == final
    assert [stats.wall_clock_time.seconds for stats in (halfway, final)] == [10, 20]
    assert final.wait_time == timedelta(seconds=8)
    assert final.last_update_time - final.start_time == timedelta(seconds=28)
    assert timedelta() < halfway.user_cpu_time < final.user_cpu_time < final.wall_clock_time
    assert 0 < halfway.read_iops < final.read_iops


async def test_job_statistics_add_up_its_tasks(sdk, emulator):
    tasks = (
        task_body("a", "sleep 20"),
        task_body("b", "sleep 10; exit 1", constraints={"maxTaskRetryCount": 2}),
    )
    await set_up(sdk, emulator, *tasks)
    emulator.advance(60)
    job = (await sdk.get_job("job", expand=["stats"])).job_statistics
    a, b = [await task_stats(sdk, id) for id in "ab"]
    assert (job["numSucceededTasks"], job["numFailedTasks"], job["numTaskRetries"]) == ("1", "1", "2")
    assert job.wall_clock_time == a.wall_clock_time + b.wall_clock_time == timedelta(seconds=50)
    assert job.user_cpu_time == a.user_cpu_time + b.user_cpu_time


async def test_pool_statistics_come_with_each_roll_up(rest, emulator):
    await rest.post("/pools", pool_body(nodes=3, targetLowPriorityNodes=1))
    seen = []
    for seconds in (4, 1, 4, 1):
        emulator.advance(seconds)
        stats = (await rest.get("/pools/pool", expand="stats")).json.get("stats")
        seen.append(stats and stats["usageStats"]["dedicatedCoreTime"])
    assert seen == [None, "PT18S", "PT18S", "PT48S"]  # Three nodes of two cores, from the second second.


async def test_work_shows_in_a_pools_resource_statistics(sdk, emulator):
    await set_up(sdk, emulator)
    idle = (await sdk.get_pool("pool", expand=["stats"])).pool_statistics.resource_statistics
    await sdk.create_task("job", task_body(command="sleep 60"))
    emulator.advance(60)
    busy = (await sdk.get_pool("pool", expand=["stats"])).pool_statistics.resource_statistics
    assert idle.avg_cpu_percentage < busy.avg_cpu_percentage <= 100
    assert idle.avg_memory_gib < busy.avg_memory_gib <= busy.peak_memory_gib
    assert int(idle["diskReadIOps"]) < int(busy["diskReadIOps"])


@pytest.mark.parametrize(("version", "usage"), [("2025-06-01", True), ("2026-10-01", False)])
async def test_usage_statistics_end_with_the_latest_api(rest, sdk, emulator, version, usage):
    await set_up(sdk, emulator)
    stats = (await rest.get("/pools/pool", version=version, expand="stats")).json["stats"]
    assert ("usageStats" in stats, "resourceStats" in stats) == (usage, True)


@pytest.mark.parametrize(
    ("query", "sent"),
    [
        ({}, False),
        ({"expand": "stats"}, True),
        ({"select": "id,stats"}, True),
        ({"select": "id,state", "expand": "stats"}, False),
    ],
)
async def test_statistics_are_sent_only_when_asked_for(rest, sdk, emulator, query, sent):
    await set_up(sdk, emulator, task_body())
    emulator.advance(10)
    for path in ("/pools", "/jobs", "/jobs/job/tasks"):
        [item] = (await rest.get(path, **query)).json["value"]
        assert (
            ("stats" in item) == ("stats" in (await rest.get(f"{path}/{item['id']}", **query)).json) == sent
        )
