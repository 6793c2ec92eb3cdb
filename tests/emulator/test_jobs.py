import pytest

from .clients import MACHINE, NODE_READY, every, job_body, pool_body, refused, set_up, task_body, task_states

CHORES = {"jobPreparationTask": {"commandLine": "sleep 3"}, "jobReleaseTask": {"commandLine": "sleep 20"}}


def auto_pool(lifetime="job", **fields):
    pool = {"vmSize": "Standard_D2s_v5", "virtualMachineConfiguration": MACHINE, "targetDedicatedNodes": 1}
    return {"autoPoolSpecification": {"poolLifetimeOption": lifetime, "pool": pool, **fields}}


async def ending(sdk, id="job"):
    job = await sdk.get_job(id)
    return job.state, job.execution_info.termination_reason


@pytest.mark.parametrize(
    ("option", "at_once", "soon"),
    [
        ("requeue", "active", "disabled"),
        ("terminate", "completed", "disabled"),
        ("wait", "running", "disabling"),
    ],
)
async def test_disabling_treats_running_tasks_as_asked(sdk, emulator, option, at_once, soon):
    await set_up(sdk, emulator, task_body("a", "sleep 30"), task_body("b"))
    await sdk.begin_disable_job("job", {"disableTasks": option})
    disabling = await sdk.get_job("job")
    assert (disabling.state, (await task_states(sdk))["a"]) == ("disabling", at_once)
    emulator.advance(2)
    assert (await sdk.get_job("job")).state == soon
    emulator.advance(100)
    disabled = await sdk.get_job("job")
    assert (disabled.state, disabled.etag, (await task_states(sdk))["b"]) == (
        "disabled",
        disabling.etag,
        "active",
    )

    await sdk.begin_enable_job("job")
    assert (await sdk.get_job("job")).state == "enabling"
    emulator.advance(100)
    assert await task_states(sdk) == {"a": "completed", "b": "completed"}


async def test_a_terminated_job_ends_running_tasks_and_leaves_queued_ones(sdk, emulator):
    await set_up(sdk, emulator, task_body("a"), task_body("b"))
    await sdk.begin_terminate_job("job", options={"terminateReason": "enough"})
    with refused(409, "JobBeingTerminated"):
        await sdk.create_task("job", task_body())
    emulator.advance(60)
    assert await ending(sdk) == ("completed", "enough")
    assert await task_states(sdk) == {"a": "completed", "b": "active"}
    for call in (
        sdk.create_task("job", task_body()),
        sdk.reactivate_task("job", "a"),
        sdk.update_job("job", {"priority": 1}),
        sdk.begin_enable_job("job"),
        sdk.begin_terminate_job("job"),
    ):
        with refused(409, "JobCompleted"):
            await call


async def test_an_update_keeps_what_it_omits_and_a_replacement_resets_it(rest, sdk, emulator):
    await set_up(sdk, emulator, job={"priority": 5, "displayName": "Kept"})
    await sdk.update_job("job", {"maxParallelTasks": 2})
    job = (await rest.get("/jobs/job")).json
    assert (job["priority"], job["maxParallelTasks"]) == (5, 2)
    del job["priority"]
    assert (await rest.call("PUT", rest.url("/jobs/job"), job)).status == 200
    stale = await rest.call("PUT", rest.url("/jobs/job"), job, {"If-Match": job["eTag"]})
    typo = await rest.call("PUT", rest.url("/jobs/job"), job | {"prority": 1})
    assert (stale.error, typo.error) == ((412, "ConditionNotMet"), (400, "UnsupportedProperty"))
    job = await sdk.get_job("job")
    assert (job.priority, job.max_parallel_tasks, job.display_name) == (0, 2, "Kept")


async def test_only_a_disabled_job_moves_to_another_pool(sdk, emulator):
    await set_up(sdk, emulator, task_body(command="sleep 99"))
    await sdk.create_pool(pool_body("other"))
    with refused(400, "InvalidPropertyValue"):
        await sdk.update_job("job", {"poolInfo": {"poolId": "other"}})
    await sdk.begin_disable_job("job", {"disableTasks": "requeue"})
    emulator.advance(NODE_READY)
    await sdk.update_job("job", {"poolInfo": {"poolId": "other"}})
    await sdk.begin_enable_job("job")
    emulator.advance(1)
    assert (await sdk.get_task("job", "task")).node_info.pool_id == "other"


async def test_a_job_can_end_with_its_last_task_and_that_cannot_be_undone(sdk, emulator):
    await set_up(sdk, emulator, task_body(command="sleep 30"))
    await sdk.update_job("job", {"onAllTasksComplete": "terminatejob"})
    with refused(400, "InvalidPropertyValue"):
        await sdk.update_job("job", {"onAllTasksComplete": "noaction"})
    emulator.advance(29)
    assert await ending(sdk) == ("active", None)
    emulator.advance(4)
    assert await ending(sdk) == ("completed", "AllTasksCompleted")


async def test_a_job_ends_at_its_time_limit(sdk, emulator):
    limit = {"constraints": {"maxWallClockTime": "PT1M"}}
    await set_up(sdk, emulator, task_body(command="sleep infinity"), job=limit)
    emulator.advance(61)
    assert await ending(sdk) == ("completed", "MaxWallClockTimeExpiry")
    assert await task_states(sdk) == {"task": "completed"}


@pytest.mark.parametrize(("kill", "end"), [(True, ("completed", "JMComplete")), (False, ("active", None))])
async def test_a_job_manager_has_its_node_to_itself_and_may_end_the_job(sdk, emulator, kill, end):
    manager = task_body("boss", killJobOnCompletion=kill)
    await set_up(sdk, emulator, task_body(), job={"jobManagerTask": manager}, taskSlotsPerNode=2)
    assert await task_states(sdk) == {"boss": "running", "task": "active"}
    assert (await sdk.get_task("job", "boss")).etag == "0x701CE1722770000"
    emulator.advance(60)
    assert await ending(sdk) == end


async def test_preparation_comes_before_tasks_and_release_before_the_jobs_end(sdk, emulator):
    await set_up(sdk, emulator, task_body(), job=CHORES, nodes=2)
    assert await task_states(sdk) == {"task": "preparing"}
    assert (await sdk.get_job_task_counts("job")).task_counts.running == 1
    with refused(409, "TaskIdSameAsJobPreparationTask"):
        await sdk.create_task("job", task_body("JobPreparation"))
    emulator.advance(3)
    assert await task_states(sdk) == {"task": "running"}

    await sdk.begin_terminate_job("job")
    emulator.advance(19)
    running = "jobReleaseTaskExecutionInfo/state eq 'running'"
    [status] = await every(sdk.list_job_preparation_and_release_task_status("job", filter=running))
    assert status.job_preparation_task_execution_info.exit_code == 0
    assert await ending(sdk) == ("terminating", None)
    emulator.advance(1)
    assert await ending(sdk) == ("completed", "UserTerminate")


async def test_force_does_without_the_release_task(sdk, emulator):
    await set_up(sdk, emulator, task_body(), job=CHORES)
    emulator.advance(60)
    await sdk.begin_delete_job("job")
    emulator.advance(10)
    assert (await sdk.get_job("job")).state == "deleting"
    await sdk.begin_delete_job("job", force=True)
    assert await every(sdk.list_jobs()) == []


async def test_a_failed_preparation_bars_the_node_until_it_is_reimaged(sdk, emulator):
    emulator.script_task("job", "jobpreparation", exit_code=1)
    await set_up(sdk, emulator, task_body(), job=CHORES)
    emulator.advance(60)
    [status] = await every(sdk.list_job_preparation_and_release_task_status("job"))
    assert status.job_preparation_task_execution_info.result == "failure"
    assert await task_states(sdk) == {"task": "active"}
    emulator.script_task("job", "jobpreparation", exit_code=0)
    await sdk.begin_reimage_node("pool", status.node_id)
    emulator.advance(60)
    assert await task_states(sdk) == {"task": "completed"}


async def test_a_job_without_preparation_has_no_status_list(sdk):
    await sdk.create_job(job_body())
    with refused(409, "JobPreparationTaskOrReleaseTaskNotSpecified"):
        await every(sdk.list_job_preparation_and_release_task_status("job"))


@pytest.mark.parametrize("keep", [False, True])
async def test_an_auto_pool_lasts_as_long_as_its_job_unless_kept(sdk, emulator, keep):
    info = auto_pool(autoPoolIdPrefix="auto", keepAlive=keep)
    await sdk.create_job(job_body(poolInfo=info, onAllTasksComplete="terminatejob"))
    await sdk.create_task("job", task_body())
    [pool] = await every(sdk.list_pools())
    assert pool.id.startswith("auto_")
    assert (await sdk.get_job("job")).execution_info.pool_id == pool.id
    emulator.advance(60)
    assert await task_states(sdk) == {"task": "completed"}
    assert len(await every(sdk.list_pools())) == keep


async def test_quotas_count_unfinished_jobs_and_auto_pools(sdk, emulator):
    emulator.set_quota(active_jobs=1, pools=0)
    await sdk.create_job(job_body(poolInfo=auto_pool()))
    with refused(409, "ActiveJobAndScheduleQuotaReached"):
        await sdk.create_job(job_body("next"))
    emulator.advance(1)
    assert (await sdk.get_job("job")).execution_info.scheduling_error.code == "PoolQuotaReached"
    await sdk.create_job(job_body("next"))
