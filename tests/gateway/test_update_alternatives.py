"""Of fields that exclude each other, an update keeps the one that it chooses."""

import pytest

from tests.gateway.updates import (
    AUTO_POOL,
    IDENTITY,
    MARKETPLACE,
    container,
    machine,
    methods,
    nest,
    schedule_with,
    start_task,
    update_auto_pool,
    update_pool,
)
from tests.support.api import failure
from tests.support.workload import job, pool

FIXED = {"targetDedicatedNodes": 2, "targetLowPriorityNodes": 1, "enableAutoScale": False}
SCALING = {"enableAutoScale": True, "autoScaleFormula": "f", "autoScaleEvaluationInterval": "PT5M"}
NO_NODES = {"targetDedicatedNodes": 0, "targetLowPriorityNodes": 0}
MOUNTS = "containerHostBatchBindMounts"


@pytest.mark.parametrize(
    ("held", "patch", "sent"),
    [
        (SCALING, {"target_dedicated_nodes": 0}, {"targetDedicatedNodes": 0}),
        (
            FIXED,
            {"enable_auto_scale": True, "auto_scale_formula": "f"},
            {"enableAutoScale": True, "autoScaleFormula": "f"},
        ),
        (
            SCALING,
            {"enable_auto_scale": False, "target_dedicated_nodes": 2, "target_low_priority_nodes": 1},
            FIXED,
        ),
        (FIXED, {"target_low_priority_nodes": 0}, {"targetDedicatedNodes": 2, "targetLowPriorityNodes": 0}),
        (SCALING | NO_NODES, {"auto_scale_formula": "g"}, SCALING | {"autoScaleFormula": "g"}),
        (FIXED, {"enable_auto_scale": False}, FIXED),
        (
            start_task(userIdentity={"autoUser": {"scope": "task"}}),
            nest("start_task.user_identity.username", "u"),
            start_task(userIdentity={"username": "u"}),
        ),
        (
            start_task(userIdentity={"username": "u"}),
            nest("start_task.user_identity.auto_user", {}),
            start_task(userIdentity={"autoUser": {}}),
        ),
        (
            machine(),
            nest("virtual_machine_configuration.image_reference.shared_gallery_image_id", "g"),
            machine(imageReference={"sharedGalleryImageId": "g"}),
        ),
        (
            machine(imageReference={"virtualMachineImageId": "v"}),
            nest("virtual_machine_configuration.image_reference.community_gallery_image_id", "g"),
            machine(imageReference={"communityGalleryImageId": "g"}),
        ),
        (
            machine(imageReference={"communityGalleryImageId": "g"}),
            nest("virtual_machine_configuration.image_reference", MARKETPLACE),
            machine(),
        ),
        (
            machine(nodePlacementConfiguration={"policy": "Zonal"}),
            nest("virtual_machine_configuration.placement.zone_placement_policy", 1),
            machine(placement={"zonePlacementPolicy": "Auto"}),
        ),
        (
            container(registry={"username": "u"}),
            nest("start_task.container_settings.registry.identity_reference.resource_id", "i"),
            container(registry=IDENTITY),
        ),
        (
            container(registry=IDENTITY),
            nest("start_task.container_settings.registry", {"username": "u", "password": "p"}),
            container(registry={"username": "u", "password": "p"}),
        ),
        (
            container(**{MOUNTS: [{"source": "Task"}]}),
            nest("start_task.container_settings.no_host_batch_bind_mounts", True),
            container(**{MOUNTS: []}),
        ),
    ],
)
async def test_setting_one_alternative_clears_the_other(stub, stub_api, held, patch, sent):
    await update_auto_pool(stub, stub_api, held, patch)
    assert stub.requests[1].json == schedule_with(sent)


@pytest.mark.parametrize(
    ("held", "path", "value", "needed"),
    [
        (SCALING, "target_low_priority_nodes", 0, "target_dedicated_nodes"),
        (SCALING | NO_NODES, "target_low_priority_nodes", 0, "target_dedicated_nodes"),
        (SCALING, "enable_auto_scale", False, "target_dedicated_nodes"),
        (FIXED, "enable_auto_scale", True, "auto_scale_formula"),
        (FIXED, "auto_scale_formula", "f", "enable_auto_scale"),
        (FIXED, "auto_scale_evaluation_interval", {"seconds": 600}, "enable_auto_scale, auto_scale_formula"),
        (
            machine(imageReference={"virtualMachineImageId": "v"}),
            "virtual_machine_configuration.image_reference.version",
            "2",
            "publisher, offer, sku",
        ),
        (
            machine(nodePlacementConfiguration={"policy": "Zonal"}),
            "virtual_machine_configuration.resiliency_policy",
            {},
            "placement",
        ),
        (container(registry=IDENTITY), "start_task.container_settings.registry.password", "p", "username"),
    ],
)
async def test_part_of_one_alternative_does_not_erase_the_other(stub, stub_api, held, path, value, needed):
    error = await failure(update_auto_pool(stub, stub_api, held, nest(path, value)))
    assert (error.metadata["field"], methods(stub)) == (f"job_schedule.{AUTO_POOL}.{path}", ["GET"])
    assert f"also set {needed}" in error.message


async def test_clearing_inside_an_absent_message_writes_nothing(stub, stub_api):
    response = await update_pool(stub, stub_api, {}, {}, "start_task.wait_for_success")
    assert (response.etag, methods(stub)) == ("0x1", ["GET"])


async def test_a_job_moves_between_a_pool_of_yours_and_an_automatic_one(api, emulator):
    await api.CreateJob(job=job())
    await api.DisableJob(job_id="j", disable_tasks="DISABLE_JOB_OPTION_REQUEUE")
    emulator.advance(1)
    template = {name: value for name, value in pool().items() if name != "id"}
    automatic = {"auto_pool_specification": {"pool_lifetime_option": 2, "pool": template}}
    for info in automatic, {"pool_id": "other"}:
        await api.UpdateJob(job_id="j", job={"pool_info": info})
        read = (await api.GetJob(job_id="j")).job.pool_info
        assert [field.name for field, _ in read.ListFields()] == list(info)


async def test_clearing_inside_an_alternative_does_not_choose_it(stub, stub_api):
    held = start_task(userIdentity={"username": "u"})
    await update_pool(stub, stub_api, held, {}, "start_task.user_identity.auto_user.scope")
    assert stub.requests[1].json == held


@pytest.mark.parametrize(
    ("name", "held", "stays"),
    [
        ("container_host_batch_bind_mounts", [{"source": "Task"}], False),
        ("container_host_batch_bind_mounts", [], True),
        ("no_host_batch_bind_mounts", [{"source": "Task"}], True),
        ("no_host_batch_bind_mounts", [], False),
    ],
)
async def test_the_list_of_mounts_and_its_flag_each_clear_only_themselves(stub, stub_api, name, held, stays):
    await update_pool(
        stub, stub_api, container(**{MOUNTS: held}), {}, f"start_task.container_settings.{name}"
    )
    assert stub.requests[1].json == container(**{MOUNTS: held} if stays else {})


async def test_a_placement_is_not_said_to_be_cleared_when_batch_would_keep_it(stub, stub_api):
    held = machine(placement={"zonePlacementPolicy": "Auto"})
    error = await failure(update_pool(stub, stub_api, held, {}, "virtual_machine_configuration.placement"))
    assert (error.metadata["field"], methods(stub)) == (
        "pool.virtual_machine_configuration.placement",
        ["GET"],
    )
