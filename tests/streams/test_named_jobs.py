"""However many watchers name jobs, their polls cost Batch little more than one read of each job."""

from itertools import combinations

import pytest

from tests.support.workload import job, ready_job

JOBS = [f"j{number}" for number in range(9)]


@pytest.fixture(autouse=True)
async def _jobs(api, emulator):
    await ready_job(api, emulator)
    for job_id in JOBS:
        await api.CreateJob(job=job(job_id))


async def jobs_read_in_a_round(rig):
    await rig.tick()
    rig.proxy.requests.clear()
    await rig.tick()
    return sum(seen.path.endswith("/taskcounts") for seen in rig.proxy.requests)


async def test_a_watch_joins_a_poller_that_has_its_jobs_and_outlives_its_first_watcher(rig, api):
    first, *others = [await rig.watch("jobs", *ids) for ids in (JOBS[:3], JOBS[:2], JOBS[:1])]
    assert await jobs_read_in_a_round(rig) == 3
    await first.cut()
    await api.DeleteJob(job_id="j1")
    await rig.tick(batch=600)
    assert [list(each.samples) for each in others] == [["j0"], ["j0"]]
    assert await jobs_read_in_a_round(rig) == 1


async def test_overlapping_sets_share_one_poller_once_their_caller_has_its_share(rig):
    sets = list(combinations(JOBS, 8))
    clients = [await rig.watch("jobs", *ids) for ids in sets]
    assert await jobs_read_in_a_round(rig) == 48 + len(JOBS)
    assert [tuple(sorted(each.samples)) for each in clients] == sets
    for client in clients:
        await client.cut()
    await rig.watch("jobs", *JOBS)
    await rig.watch("jobs", "j0")
    assert await jobs_read_in_a_round(rig) == len(JOBS) + 1
