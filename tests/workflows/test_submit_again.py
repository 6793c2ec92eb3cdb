"""A submit whose tasks are already there compares them through lists."""

import pytest

from tests.support.workload import job, task
from tests.workflows.streams import submit


@pytest.fixture
async def api(api, clock):
    await api.CreateJob(job=job())
    async with clock.skipping_waits(longest=10):
        yield api


@pytest.fixture
def stored(api, emulator):
    async def store(count):
        tasks = [task(f"Task-{number:05}") for number in range(count)]
        await submit(api, tasks)
        emulator.reset_counts()
        return tasks

    return store


async def test_the_same_tasks_again_cost_no_read_each(api, emulator, stored):
    done = await submit(api, await stored(1500))

    assert done.outcomes == ["ALREADY_SUBMITTED"] * 1500
    assert emulator.requests["get_task"] < 50  # A last chunk may be alone, and too small for a list.
    assert 0 < emulator.requests["list_tasks"] <= 2 * 15


async def test_changed_and_new_tasks_among_them_are_told_apart(api, emulator, stored):
    tasks = await stored(90)
    tasks[7]["command_line"] = "another"
    tasks[8]["id"] = tasks[8]["id"].upper()
    done = await submit(api, [*tasks, task("new")])

    assert done.outcomes == ["ALREADY_SUBMITTED"] * 7 + ["CONFLICT"] + ["ALREADY_SUBMITTED"] * 82 + [
        "CREATED"
    ]
    assert "commandLine" in done.results[7].error.message.value
    assert emulator.requests["get_task"] == 1


async def test_a_few_tasks_are_read_singly(api, emulator, stored):
    done = await submit(api, (await stored(300))[:15])

    assert done.outcomes == ["ALREADY_SUBMITTED"] * 15
    assert (emulator.requests["get_task"], emulator.requests["list_tasks"]) == (15, 0)


@pytest.mark.parametrize(("chosen", "most_reads"), [(slice(700, 730), 0), (slice(None, None, 110), 30)])
async def test_a_large_job_is_not_listed_whole_for_a_small_part(api, emulator, stored, chosen, most_reads):
    done = await submit(api, (await stored(3300))[chosen])

    assert done.outcomes == ["ALREADY_SUBMITTED"] * 30
    assert emulator.requests["list_tasks"] <= 2  # One page, and one that was read ahead.
    assert emulator.requests["get_task"] <= most_reads


async def test_where_ranges_are_refused_the_job_is_listed_without(api, emulator, stored):
    tasks = await stored(300)
    emulator.inject("error", operation="list_tasks", status=400, code="InvalidQueryParameterValue")

    assert (await submit(api, tasks[100:200])).outcomes == ["ALREADY_SUBMITTED"] * 100
    assert (emulator.requests["get_task"], emulator.requests["list_tasks"]) == (0, 2)


@pytest.mark.parametrize("status", [403, 500])
async def test_where_lists_keep_failing_the_tasks_are_read_singly(api, emulator, stored, status):
    tasks = await stored(40)
    emulator.inject("error", operation="list_tasks", status=status, code="Whatever", rate=1)

    assert (await submit(api, tasks)).outcomes == ["ALREADY_SUBMITTED"] * 40
    assert emulator.requests["get_task"] == 40


async def test_a_task_that_its_job_lacks_is_not_taken_for_stored(api, emulator, stored):
    tasks = await stored(40)
    await api.TerminateJob(job_id="j")
    emulator.advance(60)
    done = await submit(api, [*tasks, task("late")])

    assert done.outcomes == ["ALREADY_SUBMITTED"] * 40 + ["REJECTED"]
    assert emulator.requests["get_task"] == 1


async def test_a_job_that_batch_will_not_count_is_listed_all_the_same(api, emulator, stored):
    tasks = await stored(90)
    emulator.inject("error", operation="get_job_task_counts", status=409, code="Whatever", rate=1)

    assert (await submit(api, tasks)).outcomes == ["ALREADY_SUBMITTED"] * 90
    assert emulator.requests["get_task"] == 0
