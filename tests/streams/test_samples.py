"""What samples say, and what they must not."""

import pytest

from batchgate.v1 import task_pb2
from tests.support.workload import job, ready_job, task

SECRET = "sig=hunter2"


@pytest.fixture(autouse=True)
async def _job(api, emulator):
    await ready_job(api, emulator)


async def test_a_task_that_fails_without_output_carries_its_result_and_failure(rig, api, emulator):
    emulator.script_task("j", "t", duration=5, exit_code=3, stdout="", stderr="")
    await api.CreateTask(job_id="j", task=task())
    tasks = await rig.watch("tasks")
    await rig.tick(batch=10)
    run = tasks.samples["t"].execution_info
    assert (run.result, run.exit_code) == (task_pb2.TASK_EXECUTION_RESULT_FAILURE, 3)
    assert (run.failure_info.code, bool(run.failure_info.message)) == ("FailureExitCode", True)


async def test_statistics_are_unset_until_batch_has_them_and_then_carry_its_time(rig, api):
    await api.CreateJob(job=job("short", "nowhere"))
    await api.CreateTask(job_id="short", task=task())
    jobs, tasks = await rig.watch("jobs"), await rig.watch("tasks", job_id="short")
    assert not jobs.samples["short"].HasField("stats")
    assert not tasks.samples["t"].HasField("stats")
    assert not tasks.samples["t"].execution_info.HasField("exit_code")
    assert jobs.samples["short"].task_counts.active == 1
    await rig.tick(batch=3600)
    stats = (await api.GetJob(job_id="short", read_mask={"paths": ["stats"]})).job.stats
    assert jobs.samples["short"].stats.last_update_time == stats.last_update_time
    assert stats.last_update_time.seconds > jobs.messages[-1].checkpoint.read_time.seconds > 0


async def test_a_reactivated_task_lowers_the_failed_count(rig, api):
    await api.CreateTask(job_id="j", task=task("t", "sleep 5; exit 1"))
    jobs, tasks = await rig.watch("jobs"), await rig.watch("tasks")
    await rig.tick(2, batch=100)
    assert (jobs.samples["j"].pool_id, jobs.samples["j"].task_counts.failed) == ("p", 1)
    await api.ReactivateTask(job_id="j", task_id="t")
    await rig.tick(batch=1)
    assert (jobs.samples["j"].task_counts.failed, jobs.samples["j"].task_slot_counts.running) == (0, 1)
    assert not tasks.samples["t"].execution_info.HasField("failure_info")


async def test_a_job_that_completed_long_ago_is_counted_once_in_each_full_list_interval(rig, api, emulator):
    await rig.restart(full_list_interval=30)
    await api.CreateTask(job_id="j", task=task("t", "sleep 5"))
    emulator.advance(10)
    await api.TerminateJob(job_id="j")
    emulator.advance(600)
    jobs = await rig.watch("jobs")
    await rig.tick(5)
    assert (emulator.requests["get_job_task_counts"], jobs.samples["j"].task_counts.succeeded) == (1, 1)
    await rig.tick(6)
    assert emulator.requests["get_job_task_counts"] == 2


async def test_a_node_watch_follows_tasks_and_departures(rig, api):
    nodes = await rig.watch("nodes")
    (node_id,) = nodes.samples
    await api.CreateTask(job_id="j", task=task())
    await rig.tick(batch=5)
    assert nodes.samples[node_id].running_tasks_count == 1
    await rig.tick(batch=60)
    assert (nodes.samples[node_id].running_tasks_count, nodes.samples[node_id].total_tasks_succeeded) == (
        0,
        1,
    )
    await api.ResizePool(pool_id="p", target_dedicated_nodes=0)
    await rig.tick(batch=60)
    assert nodes.messages[-1].removed_ids == [node_id]


@pytest.mark.parametrize("watch", [("tasks",), ("tasks", "t"), ("nodes",)], ids="-".join)
async def test_no_sample_holds_a_command_line_or_a_signed_url(rig, api, watch):
    details = [
        {"name": name, "value": SECRET} for name in ("CommandLine", "BlobSource", "Message", "NewName")
    ]
    details.insert(2, {"name": "FilePath", "value": "input.csv"})
    run = {
        "failureInfo": {"code": "BlobAccessDenied", "details": details},
        "containerInfo": {"error": SECRET},
    }
    on_node = {"startTaskInfo": run, "errors": [{"code": "MountFailed", "errorDetails": details}]}

    def leak(seen, body):
        for item in body.get("value", [body]):
            if "/tasks" in seen.path:
                item["executionInfo"] = run
            elif "/nodes" in seen.path:
                item.update(on_node)

    await api.CreateTask(job_id="j", task=task("t", f"curl {SECRET}"))
    rig.proxy.edit = leak
    sent = b"".join(message.SerializeToString() for message in (await rig.watch(*watch)).messages)
    assert SECRET.encode() not in sent
    assert b"BlobAccessDenied" in sent
    assert b"input.csv" in sent


async def test_a_job_says_whether_it_ended_early_and_why(rig, api, emulator):
    await api.CreateJob(job=job("finished"))
    await api.CreateTask(job_id="finished", task=task("t", "sleep 1"))
    await api.UpdateJob(
        job_id="finished", job={"on_all_tasks_complete": "ON_ALL_TASKS_COMPLETE_TERMINATE_JOB"}
    )
    await api.CreateJob(job=job("stopped"))
    await api.TerminateJob(job_id="stopped", terminate_reason="Wrong input")
    emulator.advance(60)
    jobs = (await rig.watch("jobs")).samples
    assert {key: each.ended_early for key, each in jobs.items()} == {
        "j": False,
        "finished": False,
        "stopped": True,
    }
    assert (jobs["stopped"].terminate_reason, jobs["j"].HasField("terminate_reason")) == (
        "Wrong input",
        False,
    )
    assert not any(each.HasField("scheduling_error") for each in jobs.values())


async def test_a_job_whose_tasks_all_succeeded_did_not_end_early(rig, api, emulator):
    manager = {"id": "m", "command_line": "sleep 1"}
    await api.CreateJob(job=job("managed", job_manager_task=manager))
    commands = {"tidied": ["sleep 1"], "cut": ["sleep 1", "sleep 9999"]}
    for job_id, lines in commands.items():
        await api.CreateJob(job=job(job_id))
        tasks = [task(f"t{index}", line) for index, line in enumerate(lines)]
        await api.CreateTaskCollection(job_id=job_id, tasks=tasks)
    emulator.advance(60)
    for job_id in commands:
        await api.TerminateJob(job_id=job_id)
    emulator.advance(60)
    jobs = (await rig.watch("jobs", "managed", *commands)).samples
    assert {key: (each.terminate_reason, each.ended_early) for key, each in jobs.items()} == {
        "managed": ("JMComplete", False),
        "tidied": ("UserTerminate", False),
        "cut": ("UserTerminate", True),
    }


async def test_a_job_that_could_not_be_scheduled_has_the_error_and_no_secret(rig):
    def over_quota(seen, body):
        error = {
            "code": "AutoPoolCreationFailedWithQuotaReached",
            "details": [{"name": "Url", "value": SECRET}],
        }
        if seen.path == "/jobs":
            body["value"][0] |= {"state": "completed", "executionInfo": {"schedulingError": error}}

    rig.proxy.edit = over_quota
    sample = (await rig.watch("jobs")).samples["j"]
    assert (sample.ended_early, sample.scheduling_error.code) == (
        True,
        "AutoPoolCreationFailedWithQuotaReached",
    )
    assert not sample.scheduling_error.details
