from itertools import groupby

import pytest

from .clients import every, node_states, refused, set_up, task_body, task_states

SLOW = task_body(command="sleep 100")


async def only_node(sdk):
    [node] = await every(sdk.list_nodes("pool"))
    return node


async def states_over(sdk, emulator, seconds):
    seen = []
    for _ in range(seconds):
        seen += await node_states(sdk)
        emulator.advance(1)
    return [(state, len(list(run))) for state, run in groupby(seen)]


async def test_a_reboot_requeues_tasks_and_runs_the_pools_new_start_task(sdk, emulator):
    await set_up(sdk, emulator, SLOW)
    await sdk.update_pool("pool", {"startTask": {"commandLine": "sleep 2"}})
    node = await only_node(sdk)
    assert node.start_task is None
    await sdk.begin_reboot_node("pool", node.id)
    with refused(409, "NodeBeingRebooted"):
        await sdk.begin_reboot_node("pool", node.id)
    assert await states_over(sdk, emulator, 13) == [
        ("rebooting", 5),
        ("starting", 5),
        ("waitingforstarttask", 2),
        ("running", 1),
    ]
    assert (await only_node(sdk)).start_task.command_line == "sleep 2"
    assert (await sdk.get_task("job", "task")).execution_info.requeue_count == 1


async def test_a_deallocated_node_takes_no_tasks_until_it_is_started(sdk, emulator):
    await set_up(sdk, emulator, SLOW)
    node = await only_node(sdk)
    with refused(409, "OperationNotValidOnNode"):
        await sdk.begin_start_node("pool", node.id)
    await sdk.begin_deallocate_node("pool", node.id)
    assert await states_over(sdk, emulator, 8) == [("deallocating", 5), ("deallocated", 3)]
    assert await task_states(sdk) == {"task": "active"}
    await sdk.begin_start_node("pool", node.id)
    assert await states_over(sdk, emulator, 6) == [("starting", 5), ("running", 1)]


@pytest.mark.parametrize(
    ("option", "state", "task"),
    [
        ("requeue", "offline", "active"),
        ("terminate", "offline", "completed"),
        ("taskcompletion", "running", "running"),
    ],
)
async def test_a_node_without_scheduling_goes_offline(sdk, emulator, option, state, task):
    await set_up(sdk, emulator, SLOW, task_body("next"))
    id = (await only_node(sdk)).id
    await sdk.disable_node_scheduling("pool", id, {"nodeDisableSchedulingOption": option})
    node = await only_node(sdk)
    assert (node.state, node.scheduling_state) == (state, "disabled")
    assert await task_states(sdk) == {"task": task, "next": "active"}
    with refused(409, "NodeAlreadyInTargetSchedulingState"):
        await sdk.disable_node_scheduling("pool", id)

    emulator.advance(200)
    assert (await node_states(sdk), (await task_states(sdk))["next"]) == (["offline"], "active")
    await sdk.enable_node_scheduling("pool", id)
    assert (await task_states(sdk))["next"] == "running"


async def test_a_user_outlives_a_reboot_but_not_a_reimage(sdk, emulator):
    await set_up(sdk, emulator)
    node = "pool", (await only_node(sdk)).id
    await sdk.create_node_user(*node, {"name": "zoë {1}"})
    await sdk.begin_reboot_node(*node)
    emulator.advance(60)
    await sdk.replace_node_user(*node, "zoë {1}", {"password": "p"})
    with refused(409, "NodeUserExists"):
        await sdk.create_node_user(*node, {"name": "zoë {1}"})
    await sdk.begin_reimage_node(*node)
    emulator.advance(60)
    with refused(404, "NodeUserNotFound"):
        await sdk.delete_node_user(*node, "zoë {1}")


async def test_each_node_has_its_own_port_of_a_nat_pool(sdk, emulator):
    rule = {"name": "ssh", "protocol": "tcp", "backendPort": 22}
    rule |= {"frontendPortRangeStart": 4000, "frontendPortRangeEnd": 4100}
    network = {"endpointConfiguration": {"inboundNATPools": [rule]}}
    await set_up(sdk, emulator, nodes=2, networkConfiguration=network)
    ports = {}
    for node in await every(sdk.list_nodes("pool")):
        [endpoint] = node.endpoint_configuration.inbound_endpoints
        login = await sdk.get_node_remote_login_settings("pool", node.id)
        ports[endpoint.name] = endpoint.frontend_port, login.remote_login_port
    assert ports == {"ssh.0": (4000, 4000), "ssh.1": (4001, 4001)}
