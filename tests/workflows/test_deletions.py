"""Deleting a task never makes a wait succeed that would not have, across a resume too."""

import pytest
from grpc import StatusCode

from batchgate.v1.workflow_pb2 import (
    WAIT_OUTCOME_BLOCKED,
    WAIT_OUTCOME_FAILED,
    WAIT_OUTCOME_SUCCEEDED,
    TaskTally,
)
from tests.support.api import failure, serve
from tests.support.proxy import proxy_to
from tests.support.workload import job, ready_job, task
from tests.workflows.streams import submit
from tests.workflows.waits import goes_on, obstacles, wait

NAMES = ["Good", "Other", "Long"]
each_target = pytest.mark.parametrize(
    "target", [{}, {"task_ids": NAMES}, {"expected_task_count": 3}], ids=["all", "named", "counted"]
)
each_way = pytest.mark.parametrize("resumed", [False, True], ids=["open", "resumed"])


@pytest.fixture
def interrupted(api, emulator, clock, follow):
    """A wait's last message. After its first progress Batch changes, while the wait is open or cut off."""

    async def run(change, target, *, resumed, **fields):
        request = {"jobs": [{"job_id": "j", **target}], **fields}
        stream = follow(api.WaitForTasks(**request))
        seen = await stream.says(lambda message: message.HasField("progress"), tick=0)
        if resumed:
            stream.call.cancel()
        await change()
        emulator.advance(100_000)
        if not resumed:
            return await stream.end()
        assert len(seen.resume_token) < 4000
        async with serve(emulator, clock) as replica:
            return await follow(replica.WaitForTasks(**request, resume_token=seen.resume_token)).end()

    return run


async def three_tasks(api, emulator, other):
    await ready_job(api, emulator, nodes=3)
    await submit(api, [task("Good", "true"), task("Other", other), task("Long", "sleep 600")])
    emulator.advance(60)


def deleting(api, *names):
    async def change():
        for name in names:
            await api.DeleteTask(job_id="j", task_id=name)

    return change


@each_way
@each_target
async def test_a_failure_that_was_seen_outlives_its_task(api, emulator, interrupted, target, resumed):
    await three_tasks(api, emulator, "exit 3")
    last = await interrupted(deleting(api, "other"), target, resumed=resumed)
    assert (last.result.outcome, last.progress.total) == (
        WAIT_OUTCOME_FAILED,
        TaskTally(succeeded=2, failed=1),
    )
    (group,) = last.result.failures
    assert (group.exit_code, group.tasks[0].task_id, group.nodes[0].node_info.pool_id) == (3, "Other", "p")


@each_way
@each_target
async def test_a_success_that_was_seen_outlives_its_task(api, emulator, interrupted, target, resumed):
    await three_tasks(api, emulator, "true")
    last = await interrupted(deleting(api, "good", "other"), target, resumed=resumed)
    assert (last.result.outcome, last.progress.total) == (WAIT_OUTCOME_SUCCEEDED, TaskTally(succeeded=3))


@each_way
@each_target
async def test_a_task_deleted_before_it_finished_has_vanished(api, emulator, interrupted, target, resumed):
    await three_tasks(api, emulator, "sleep 600")
    last = await interrupted(deleting(api, "other"), target, resumed=resumed)
    assert last.result.outcome == WAIT_OUTCOME_BLOCKED
    assert last.progress.total == TaskTally(succeeded=2, vanished=1)
    assert [each.lower() for each in obstacles(last)["TASKS_VANISHED"]] == ["other"]
    assert "unknown outcome" in last.obstacles[0].message


@each_way
@each_target
@pytest.mark.parametrize("command", ["exit 3", "sleep 600"])
async def test_a_task_that_is_created_again_counts_in_its_place(
    api, emulator, interrupted, target, resumed, command
):
    async def change():
        await deleting(api, "other")()
        await submit(api, [task("OTHER", "true")])

    await three_tasks(api, emulator, command)
    last = await interrupted(change, target, resumed=resumed)
    assert (last.result.outcome, last.progress.total) == (WAIT_OUTCOME_SUCCEEDED, TaskTally(succeeded=3))


async def test_a_task_that_was_added_and_deleted_before_the_first_poll_has_vanished(api, emulator, follow):
    await three_tasks(api, emulator, "sleep 600")
    await deleting(api, "other")()
    emulator.advance(600)
    last = await follow(wait(api, task_ids=NAMES, tasks_were_added=True)).end()
    assert (last.result.outcome, obstacles(last)) == (WAIT_OUTCOME_BLOCKED, {"TASKS_VANISHED": ["Other"]})


@pytest.mark.parametrize(
    ("deleted", "outcome", "lost"),
    [
        ([], WAIT_OUTCOME_SUCCEEDED, 0),
        (["done0", "done299"], WAIT_OUTCOME_SUCCEEDED, 0),
        (["queued299"], WAIT_OUTCOME_BLOCKED, 1),
        (["done0", "queued0", "queued298", "queued99"], WAIT_OUTCOME_BLOCKED, 3),
    ],
)
async def test_a_token_with_room_for_few_ids_counts_the_rest(
    api, emulator, interrupted, deleted, outcome, lost
):
    async def change():
        await deleting(api, *deleted)()
        await submit(api, [task(f"new{number}") for number in range(5)])

    await ready_job(api, emulator, nodes=2)
    await submit(api, [task(f"done{number}", "true") for number in range(300)])
    emulator.advance(3600)
    await submit(api, [task(f"queued{number}") for number in range(300)])
    emulator.advance(1)
    last = await interrupted(change, {}, resumed=True)
    assert (last.result.outcome, last.progress.total) == (
        outcome,
        TaskTally(succeeded=605 - lost, vanished=lost),
    )


async def test_more_failures_than_a_token_has_ids_for_stay_counted(api, emulator, interrupted):
    names = [f"bad{number}" for number in range(230)]
    await ready_job(api, emulator, nodes=2)
    await submit(api, [task("long", "sleep 50000"), *(task(name, "exit 3") for name in names)])
    emulator.advance(3600)
    last = await interrupted(deleting(api, *names), {}, resumed=True)
    assert (last.result.outcome, last.progress.total) == (
        WAIT_OUTCOME_FAILED,
        TaskTally(succeeded=1, failed=230),
    )


@pytest.mark.parametrize("is_deleted", [False, True])
async def test_a_task_that_was_never_seen_does_not_stand_in_for_a_deleted_one(
    api, emulator, clock, follow, is_deleted
):
    await ready_job(api, emulator, nodes=2)
    await submit(api, [task(f"queued{number}") for number in range(300)])
    async with proxy_to(emulator) as proxy, serve(proxy, clock) as far:
        proxy.hide("/jobs/j/tasks", "queued7", times=2)  # As when it lands behind a list that is under way.
        seen = await follow(wait(far)).says(lambda message: message.resume_token, tick=0)
    await deleting(api, *["queued99"] * is_deleted)()
    emulator.advance(100_000)
    resumed = follow(api.WaitForTasks(jobs=[{"job_id": "j"}], resume_token=seen.resume_token))
    failed = await resumed.failure()
    assert (failed.code, failed.reason) == (StatusCode.FAILED_PRECONDITION, "RESUME_UNCERTAIN")


@pytest.mark.parametrize("other", [task("t", "true"), task("t", "exit 3"), task("t", required_slots=2)])
async def test_a_resumed_wait_does_not_need_a_job_that_has_its_verdict(api, emulator, follow, other):
    await three_tasks(api, emulator, "true")
    await api.CreateJob(job=job("k"))
    await submit(api, [other], "k")
    emulator.advance(60)
    await api.TerminateJob(job_id="k")
    emulator.advance(60)
    jobs = [{"job_id": "j"}, {"job_id": "k"}]
    stream = follow(api.WaitForTasks(jobs=jobs))
    token = (await goes_on(stream, emulator)).resume_token
    await api.DeleteJob(job_id="k")
    emulator.advance(600)
    unbroken, resumed = (
        await stream.end(),
        await follow(api.WaitForTasks(jobs=jobs, resume_token=token)).end(),
    )
    for last in unbroken, resumed:  # A token keeps only the ids of a failure's node.
        for group in last.result.failures:
            group.ClearField("nodes")
    assert (resumed, resumed.result.ended_jobs[0].job_id) == (unbroken, "k")


async def test_a_token_that_is_damaged_or_from_another_wait_is_refused(api, emulator, follow):
    await three_tasks(api, emulator, "exit 3")
    token = (await follow(wait(api)).says(lambda message: message.resume_token)).resume_token
    cases = [
        ({}, "x"),
        ({}, token[:-4]),
        ({"task_ids": ["good"]}, token),
        ({"job_id": "k"}, token),
        ({"expected_task_count": 9}, token),
    ]
    for target, text in cases:
        failed = await failure(api.WaitForTasks(jobs=[{"job_id": "j", **target}], resume_token=text))
        assert (failed.code, failed.metadata["field"]) == (StatusCode.INVALID_ARGUMENT, "resume_token")


async def test_a_wait_for_some_of_a_large_watched_job_checks_them_without_a_list_of_its_ids(
    api, emulator, follow
):
    await api.CreateJob(job=job())
    await submit(api, [task(f"t{number}") for number in range(1100)])
    emulator.advance(600)
    watch = follow(api.WatchTaskStatistics(job_id="j"))
    await watch.says(lambda message: message.HasField("checkpoint"))
    await api.DeleteTask(job_id="j", task_id="t0")
    await api.CreateTask(job_id="j", task=task("instead"))  # So the job's total is as it was.
    emulator.reset_counts()

    waiting = follow(wait(api, task_ids=[f"t{number}" for number in range(30)]))
    first = await waiting.says(lambda message: message.progress.total.active)
    assert (first.progress.total.active, first.progress.total.missing) == (29, 1)
    assert emulator.requests["get_task"] >= 30
