"""The SDK drives every job, schedule, task and file operation, and gets the statuses of the service."""

from collections import defaultdict

from batchgate_emulator.rest.server import OPERATIONS

from .clients import every, job_body, sdk_client, set_up, task_body

# Each is the status of that operation's successful exchanges in the recordings.
RECORDED = {
    200: """
        get_job list_jobs update_job replace_job get_job_task_counts
        list_job_preparation_and_release_task_status
        get_job_schedule job_schedule_exists list_job_schedules list_jobs_from_schedule
        update_job_schedule replace_job_schedule
        create_task_collection get_task list_tasks list_subtasks replace_task delete_task
        list_task_files download_task_file get_task_file_properties delete_task_file
        list_node_files download_node_file get_node_file_properties delete_node_file
    """,
    201: "create_job create_job_schedule create_task",
    202: "disable_job enable_job terminate_job delete_job terminate_job_schedule delete_job_schedule",
    204: "disable_job_schedule enable_job_schedule terminate_task reactivate_task",
}
STATUS = {name: status for status, names in RECORDED.items() for name in names.split()}


async def drive(sdk, emulator):
    await set_up(sdk, emulator, task_body(), job={"jobPreparationTask": {"commandLine": "sleep 0"}})
    await sdk.create_task_collection("job", {"value": [task_body("other")]})
    await sdk.replace_task("job", "other", await sdk.get_task("job", "other"))
    await sdk.terminate_task("job", "other")
    await sdk.reactivate_task("job", "other")
    await sdk.delete_task("job", "other")
    await every(sdk.list_subtasks("job", "task"))
    [task] = await every(sdk.list_tasks("job"))

    await every(sdk.list_task_files("job", "task"))
    await sdk.get_task_file_properties("job", "task", "stdout.txt")
    await every(await sdk.download_task_file("job", "task", "stdout.txt"))
    await sdk.delete_task_file("job", "task", "stdout.txt")
    file = "pool", task.node_info.node_id, f"{task.node_info.task_root_directory}/stderr.txt"
    await every(sdk.list_node_files(*file[:2]))
    await sdk.get_node_file_properties(*file)
    await every(await sdk.download_node_file(*file))
    await sdk.delete_node_file(*file)

    await every(sdk.list_jobs())
    await every(sdk.list_job_preparation_and_release_task_status("job"))
    await sdk.get_job_task_counts("job")
    await sdk.update_job("job", {"priority": 1})
    await sdk.replace_job("job", await sdk.get_job("job"))
    await sdk.begin_disable_job("job", {"disableTasks": "requeue"})
    await sdk.begin_enable_job("job")
    await sdk.begin_terminate_job("job")
    await sdk.begin_delete_job("job")

    template = {"poolInfo": job_body()["poolInfo"]}
    await sdk.create_job_schedule({"id": "daily", "schedule": {}, "jobSpecification": template})
    assert await sdk.job_schedule_exists("daily")
    await every(sdk.list_job_schedules())
    await every(sdk.list_jobs_from_schedule("daily"))
    await sdk.update_job_schedule("daily", {"schedule": {"recurrenceInterval": "P1D"}})
    await sdk.replace_job_schedule("daily", await sdk.get_job_schedule("daily"))
    await sdk.disable_job_schedule("daily")
    await sdk.enable_job_schedule("daily")
    await sdk.begin_terminate_job_schedule("daily")
    await sdk.begin_delete_job_schedule("daily")


async def test_every_operation_answers_with_its_recorded_status(emulator):
    seen, counted = defaultdict(set), emulator.requests.copy()

    def note(response):
        [name] = emulator.requests - counted
        counted[name] += 1
        seen[name].add(response.http_response.status_code)

    async with sdk_client(emulator, raw_response_hook=note) as sdk:
        await drive(sdk, emulator)
    del seen["create_pool"]
    assert seen == {name: {status} for name, status in STATUS.items()}


def test_the_table_leaves_no_operation_out():
    ours = {it.name for it in OPERATIONS if it.path.startswith("/job") or "/files" in it.path}
    assert ours == STATUS.keys()
