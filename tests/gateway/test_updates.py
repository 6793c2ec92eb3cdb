"""An update changes what it names, and loses nothing else."""

import pytest
from grpc import StatusCode

from batchgate.v1.job_service_pb2 import UpdateJobRequest
from batchgate_server.batch.routes import request_for
from tests.gateway.updates import RETRIES, methods, update_pool
from tests.support.api import failure
from tests.support.workload import job, pool


async def test_a_new_retry_count_leaves_the_time_limit(api):
    await api.CreateJob(job=job(constraints={"max_wall_clock_time": {"seconds": 3600}}))
    response = await api.UpdateJob(job_id="j", job=RETRIES)
    read = (await api.GetJob(job_id="j")).job
    assert (read.constraints.max_wall_clock_time.seconds, read.constraints.max_task_retry_count) == (3600, 3)
    assert response.etag == read.etag


async def test_a_new_command_line_leaves_the_rest_of_the_start_task(api):
    settings = [{"name": "A", "value": "b"}]
    await api.CreatePool(pool=pool(start_task={"command_line": "old", "environment_settings": settings}))
    expected = (await api.GetPool(pool_id="p")).pool.start_task
    expected.command_line = "new"
    await api.UpdatePool(pool_id="p", pool={"start_task": {"command_line": "new"}})
    assert (await api.GetPool(pool_id="p")).pool.start_task == expected


@pytest.mark.parametrize(
    "patch",
    [
        {"metadata": []},
        {"start_task": {"environment_settings": []}},
        {"task_scheduling_policy": {"job_default_order": 0}},
        {"virtual_machine_configuration": {"image_reference": {"exact_version": "1"}}},
    ],
)
async def test_an_update_that_names_nothing_is_refused(stub, stub_api, patch):
    error = await failure(stub_api.UpdatePool(pool_id="p", pool=patch))
    assert (error.code, error.metadata["field"], stub.requests) == (StatusCode.INVALID_ARGUMENT, "pool", [])
    assert "name it in update_mask" in error.message


@pytest.mark.parametrize(
    ("patch", "paths", "sent"),
    [
        ({"priority": 0}, [], {"priority": 0}),
        ({"metadata": [{"name": "a", "value": "b"}]}, [], {"metadata": [{"name": "a", "value": "b"}]}),
        ({"priority": 5, "max_parallel_tasks": 2}, ["priority"], {"priority": 5}),
        ({"priority": 5, "metadata": [{"name": "no value"}]}, ["priority"], {"priority": 5}),
        ({}, ["metadata"], {"metadata": []}),
        ({}, ["allow_task_preemption"], {"allowTaskPreemption": False}),
        ({}, ["max_parallel_tasks", "constraints"], {"maxParallelTasks": -1, "constraints": {}}),
        (RETRIES, ["constraints"], {"constraints": {"maxTaskRetryCount": 3}}),
        (
            RETRIES,
            ["constraints.max_wall_clock_time", "constraints"],
            {"constraints": {"maxTaskRetryCount": 3}},
        ),
        (
            RETRIES,
            ["constraints", "constraints.max_wall_clock_time"],
            {"constraints": {"maxTaskRetryCount": 3}},
        ),
    ],
)
async def test_top_level_fields_are_written_whole_with_no_read(stub, stub_api, patch, paths, sent):
    await stub_api.UpdateJob(job_id="j", job=patch, update_mask={"paths": paths})
    assert [(seen.method, seen.json) for seen in stub.requests] == [("PATCH", sent)]


async def test_a_cleared_top_level_message_is_left_with_its_defaults(api):
    await api.CreatePool(pool=pool(nodes=0, network_configuration={"subnet_id": "s"}))
    await api.UpdatePool(pool_id="p", pool={}, update_mask={"paths": ["network_configuration"]})
    assert not (await api.GetPool(pool_id="p")).pool.network_configuration.HasField("subnet_id")

    hourly = {"schedule": {"recurrence_interval": {"seconds": 3600}}}
    template = {"job_specification": {"pool_info": {"pool_id": "p"}}}
    await api.CreateJobSchedule(job_schedule={"id": "s", **hourly, **template})
    await api.UpdateJobSchedule(job_schedule_id="s", job_schedule={}, update_mask={"paths": ["schedule"]})
    assert (await api.GetJobSchedule(job_schedule_id="s")).job_schedule.schedule.ListFields() == []


def test_a_top_level_value_with_a_precondition_is_one_request_for_the_gateway_too():
    message = UpdateJobRequest(job_id="j", job={"on_all_tasks_complete": 2}, precondition={"if_match": "0x1"})
    request = request_for(message)
    assert (request.body, request.headers) == (b'{"onAllTasksComplete":"terminatejob"}', {"if-match": "0x1"})


@pytest.mark.parametrize(
    ("kind", "noun", "least", "more"),
    [
        (
            "Pool",
            "pool",
            pool("x", nodes=0),
            {
                "display_name": "Mine",
                "enable_inter_node_communication": True,
                "task_slots_per_node": 2,
                "task_scheduling_policy": {"node_fill_type": "COMPUTE_NODE_FILL_TYPE_PACK"},
                "metadata": [{"name": "a", "value": "b"}],
            },
        ),
        ("Job", "job", job("x"), {"priority": 5, "max_parallel_tasks": 2, **RETRIES}),
    ],
)
async def test_a_cleared_top_level_field_is_as_if_it_had_never_been_set(api, kind, noun, least, more):
    await getattr(api, f"Create{kind}")(**{noun: least})
    await getattr(api, f"Create{kind}")(**{noun: least | more | {"id": "y"}})
    await getattr(api, f"Update{kind}")(**{f"{noun}_id": "y", noun: {}}, update_mask={"paths": list(more)})
    never, cleared = getattr(await getattr(api, f"List{kind}s")(read_mask={"paths": list(more)}), f"{noun}s")
    cleared.id = never.id
    assert cleared == never


@pytest.mark.parametrize(
    ("path", "field"),
    [
        ("start_task", "pool.start_task"),
        ("start_task.command_line", "pool.start_task.command_line"),
        ("start_task.x", "update_mask"),
        ("start_task.", "update_mask"),
        ("start_task.redacted", "update_mask"),
        ("metadata.name", "update_mask"),
        ("upgrade_policy.rolling_upgrade_policy.pause_time_between_batches.seconds", "update_mask"),
        ("virtual_machine_configuration.image_reference.exact_version", "update_mask"),
        ("*", "update_mask"),
    ],
)
async def test_a_mask_that_cannot_be_honoured_is_refused_with_no_request(stub, stub_api, path, field):
    error = await failure(update_pool(stub, stub_api, {}, {}, path))
    assert (error.code, error.metadata["field"], stub.requests) == (StatusCode.INVALID_ARGUMENT, field, [])


async def test_nested_paths_set_clear_and_leave(stub, stub_api):
    held = {
        "commandLine": "c",
        "environmentSettings": [{"name": "A"}],
        "resourceFiles": [{"autoStorageContainerName": "old"}, {"autoStorageContainerName": "older"}],
        "userIdentity": {"autoUser": {"scope": "task", "elevationLevel": "admin"}},
        "maxTaskRetryCount": 1,
        "waitForSuccess": False,
    }
    patch = {
        "command_line": "not named",
        "resource_files": [{"auto_storage_container_name": "new"}],
        "user_identity": {"auto_user": {"scope": "AUTO_USER_SCOPE_POOL"}},
    }
    names = "environment_settings resource_files user_identity.auto_user max_task_retry_count"
    paths = [f"start_task.{name}" for name in [*names.split(), "container_settings.container_run_options"]]
    await update_pool(stub, stub_api, {"startTask": held}, {"start_task": patch}, *paths, "metadata")
    assert stub.requests[1].json == {
        "startTask": {
            "commandLine": "c",
            "resourceFiles": [{"autoStorageContainerName": "new"}],
            "userIdentity": {"autoUser": {"scope": "pool"}},
            "waitForSuccess": False,
        },
        "metadata": [],
    }


async def test_what_the_contract_lacks_survives_and_what_only_batch_writes_is_left_out(stub, stub_api):
    kept = {
        "imageReference": {"offer": "o"},
        "nodeAgentSKUId": "a",
        "dataDisks": [{"lun": 0, "diskSizeGB": 1, "caching": "SomethingNew", "newInAList": 2**63}],
        "newSetting": {"depth": [1.5, "two"]},
    }
    held = kept | {
        "imageReference": {"offer": "o", "exactVersion": "1.2.3"},
        "newSetting": kept["newSetting"] | {"@odata.type": "#New"},
        "odata.metadata": "m",
        "osDisk@odata.navigationLinkUrl": "u",
    }
    patch = {"virtual_machine_configuration": {"license_type": "l"}}
    await update_pool(stub, stub_api, {"virtualMachineConfiguration": held, "state": "active"}, patch)
    assert stub.requests[1].json == {"virtualMachineConfiguration": kept | {"licenseType": "l"}}


async def test_a_required_field_comes_from_the_read_or_is_asked_for(stub, stub_api):
    patch = {"start_task": {"max_task_retry_count": 2}}
    error = await failure(update_pool(stub, stub_api, {}, patch))
    assert (error.metadata["field"], methods(stub)) == ("pool.start_task.command_line", ["GET"])
    await update_pool(stub, stub_api, {"startTask": {"commandLine": "c"}}, patch)
    assert stub.requests[-1].json == {"startTask": {"commandLine": "c", "maxTaskRetryCount": 2}}
