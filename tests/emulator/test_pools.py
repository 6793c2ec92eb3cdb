import re
from collections import Counter

import pytest

from .clients import NODE_READY, every, node_states, pool_body, refused, set_up, task_body, task_states


async def test_nodes_are_allocated_over_time(sdk, emulator):
    await sdk.create_pool(pool_body(startTask={"commandLine": "sleep 7"}))
    seen = []
    for _ in range(18):
        seen.append(((await sdk.get_pool("pool")).allocation_state, *await node_states(sdk)))
        emulator.advance(1)
    assert list(Counter(seen).items()) == [
        (("resizing",), 2),
        (("resizing", "creating"), 3),
        (("steady", "starting"), 5),
        (("steady", "waitingforstarttask"), 7),
        (("steady", "idle"), 1),
    ]


async def test_dedicated_and_low_priority_nodes_are_told_apart(sdk, emulator):
    await set_up(sdk, emulator, nodes=2, targetLowPriorityNodes=3)
    nodes = await every(sdk.list_nodes("pool"))
    kinds = Counter(
        (re.fullmatch(r"tvmps_[0-9a-f]{64}_(.)", node.id)[1], node.is_dedicated) for node in nodes
    )
    assert kinds == {("d", True): 2, ("p", False): 3}
    assert len({node.ip_address for node in nodes}) == 5
    assert (await sdk.get_node("pool", nodes[0].id.upper())).url == nodes[0].url

    [counts] = await every(sdk.list_pool_node_counts())
    assert (counts.pool_id, counts.dedicated.idle, counts.dedicated.total) == ("pool", 2, 2)
    assert (counts.low_priority.idle, counts.low_priority.total) == (3, 3)


@pytest.mark.parametrize(
    ("wait", "state", "task"), [(True, "starttaskfailed", "active"), (False, "idle", "completed")]
)
async def test_a_failed_start_task_keeps_tasks_off_the_node_if_it_is_awaited(
    sdk, emulator, wait, state, task
):
    start_task = {"commandLine": "exit 9", "maxTaskRetryCount": 2, "waitForSuccess": wait}
    await set_up(sdk, emulator, task_body(), startTask=start_task)
    emulator.advance(60)
    [node] = await every(sdk.list_nodes("pool", filter="startTaskInfo/exitCode eq 9"))
    info = node.start_task_info
    assert (node.state, info.state, info.result, info.retry_count) == (state, "completed", "failure", 2)
    assert await task_states(sdk) == {"task": task}


async def test_a_resize_takes_an_omitted_target_as_zero(sdk, emulator):
    await set_up(sdk, emulator, targetLowPriorityNodes=2)
    await sdk.begin_resize_pool("pool", {"targetDedicatedNodes": 3})
    emulator.advance(NODE_READY)
    pool = await sdk.get_pool("pool")
    assert (pool.allocation_state, pool.target_low_priority_nodes) == ("steady", 0)
    assert (pool.current_dedicated_nodes, pool.current_low_priority_nodes) == (3, 0)


async def test_a_resize_is_refused_while_another_goes_on(sdk):
    await sdk.create_pool(pool_body())
    with refused(409, "PoolBeingResized"):
        await sdk.begin_resize_pool("pool", {"targetDedicatedNodes": 3})


async def test_shrinking_removes_idle_nodes_first(sdk, emulator):
    await set_up(sdk, emulator, task_body(command="sleep 100"), nodes=4)
    await sdk.begin_resize_pool("pool", {"targetDedicatedNodes": 1})
    assert await node_states(sdk) == ["leavingpool"] * 3 + ["running"]
    emulator.advance(5)
    assert await node_states(sdk) == ["running"]


async def test_the_etag_follows_edits_and_not_progress(sdk, emulator):
    await sdk.create_pool(pool_body())
    created = await sdk.get_pool("pool")
    emulator.advance(NODE_READY)
    steady = await sdk.get_pool("pool")
    await sdk.begin_resize_pool("pool", {"targetDedicatedNodes": 2})
    resized = await sdk.get_pool("pool")
    assert created.etag == steady.etag != resized.etag
    assert created.last_modified == steady.last_modified < resized.last_modified


async def test_a_deleted_pool_lingers_and_its_tasks_wait_for_the_next(sdk, emulator):
    await set_up(sdk, emulator, task_body(command="sleep 100"))
    await sdk.begin_delete_pool("pool")
    assert (await sdk.get_pool("pool")).state == "deleting"
    assert await task_states(sdk) == {"task": "active"}
    for call in (
        sdk.begin_delete_pool("pool"),
        sdk.create_pool(pool_body()),
        sdk.begin_resize_pool("pool", {"targetDedicatedNodes": 2}),
    ):
        with refused(409, "PoolBeingDeleted"):
            await call

    emulator.advance(5)
    with refused(404, "PoolNotFound"):
        await sdk.get_pool("pool")
    await sdk.create_pool(pool_body())
    emulator.advance(NODE_READY)
    assert await task_states(sdk) == {"task": "running"}


async def test_a_patch_keeps_what_it_omits_and_a_replacement_does_not(sdk, emulator):
    await set_up(sdk, emulator, startTask={"commandLine": "work"})
    await sdk.update_pool("pool", {"metadata": [{"name": "a", "value": "b"}]})
    pool = await sdk.get_pool("pool")
    assert (pool.start_task.command_line, pool.metadata[0].value) == ("work", "b")
    await sdk.replace_pool_properties("pool", {"metadata": [], "applicationPackageReferences": []})
    replaced = await sdk.get_pool("pool")
    assert (replaced.start_task, replaced.metadata) == (None, None)
    assert replaced.etag != pool.etag


async def test_the_machines_can_change_only_in_an_empty_pool(sdk, emulator):
    await set_up(sdk, emulator)
    patch = {"vmSize": "Standard_D8s_v5", "taskSlotsPerNode": 32}
    with refused(409, "OperationInvalidForCurrentState"):
        await sdk.update_pool("pool", patch)
    await sdk.begin_resize_pool("pool", {"targetDedicatedNodes": 0})
    emulator.advance(NODE_READY)
    with refused(400, "InvalidPropertyValue"):
        await sdk.update_pool("pool", {"taskSlotsPerNode": 9})
    await sdk.update_pool("pool", patch)
    pool = await sdk.get_pool("pool")
    assert (pool.vm_size, pool.task_slots_per_node) == ("standard_d8s_v5", 32)


async def test_a_stopped_resize_keeps_its_target_and_reports_an_error(sdk, emulator):
    await sdk.create_pool(pool_body(nodes=5))
    await sdk.begin_stop_pool_resize("pool")
    assert (await sdk.get_pool("pool")).allocation_state == "stopping"
    emulator.advance(60)
    pool = await sdk.get_pool("pool")
    assert (pool.allocation_state, pool.current_dedicated_nodes, pool.target_dedicated_nodes) == (
        "steady",
        0,
        5,
    )
    assert [error.code for error in pool.resize_errors] == ["ResizeStopped"]
    with refused(409, "OperationInvalidForCurrentState"):
        await sdk.begin_stop_pool_resize("pool")


async def test_removing_nodes_lowers_the_target_and_takes_all_or_none(sdk, emulator):
    await set_up(sdk, emulator, nodes=3)
    gone, *kept = (node.id for node in await every(sdk.list_nodes("pool")))
    with refused(404, "NodeNotFound"):
        await sdk.begin_remove_nodes("pool", {"nodeList": [kept[0], "other"]})
    with refused(400, "InvalidPropertyValue"):
        await sdk.begin_remove_nodes("pool", {"nodeList": [gone] * 101})
    await sdk.begin_remove_nodes("pool", {"nodeList": [gone, gone.upper()]})
    emulator.advance(60)
    assert [node.id for node in await every(sdk.list_nodes("pool"))] == kept
    assert (await sdk.get_pool("pool")).target_dedicated_nodes == 2


async def test_communicating_nodes_stop_at_a_hundred(sdk, emulator):
    await set_up(sdk, emulator, nodes=101, enableInterNodeCommunication=True)
    pool = await sdk.get_pool("pool")
    assert (pool.current_dedicated_nodes, pool.resize_errors[0].code) == (100, "AllocationFailed")


async def test_a_package_must_exist(sdk, emulator):
    packages = {"applicationPackageReferences": [{"applicationId": "code", "version": "2"}]}
    with refused(409, "InvalidApplicationPackageReferences"):
        await sdk.create_pool(pool_body(**packages))
    emulator.add_application("code", ["1"])
    await sdk.create_pool(pool_body())
    with refused(409, "InvalidApplicationPackageReferences"):
        await sdk.update_pool("pool", packages)
    emulator.add_application("Code", ["1", "2"])
    await sdk.update_pool("pool", packages)
    assert (await sdk.get_pool("pool")).application_package_references[0].version == "2"


async def test_a_missing_pool_is_a_404_without_a_body(rest):
    answer = await rest.call("HEAD", rest.url("/pools/none"))
    assert (answer.status, answer.json) == (404, None)


async def test_images_are_filtered_and_paged(sdk):
    images = await every(sdk.list_supported_images(filter="osType eq 'windows'", max_results=1))
    assert [image.image_reference.sku for image in images] == ["2019-datacenter", "2022-datacenter"]
