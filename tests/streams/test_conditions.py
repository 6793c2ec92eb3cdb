"""The eight pool conditions, as a watcher sees them come, last and go."""

from batchgate.v1.node_pb2 import COMPUTE_NODE_STATE_START_TASK_FAILED
from batchgate.v1.sample_pb2 import PoolConditionType
from tests.support.workload import NODES_READY, pool

DAY = 86_400


def conditions(client):
    return {
        PoolConditionType.Name(each.type).removeprefix("POOL_CONDITION_TYPE_"): each
        for each in client.samples["p"].conditions
    }


async def node_ids(api):
    return [node.id for node in (await api.ListNodes(pool_id="p")).nodes]


async def create_autoscaled(api, formula):
    scaling = {"auto_scale_formula": formula, "auto_scale_evaluation_interval": {"seconds": 300}}
    await api.CreatePool(pool=pool(nodes=None, enable_auto_scale=True, **scaling))


async def test_a_healthy_pool_has_no_condition_while_it_grows_or_after(rig, api):
    await api.CreatePool(pool=pool(nodes=3))
    pools = await rig.watch("pools")
    await rig.tick(6, batch=3)
    assert pools.samples["p"].usable_slots == 3
    assert not any(sample.conditions for message in pools.messages for sample in message.updated)


async def test_a_resize_that_hits_the_quota_fails_and_leaves_too_few_nodes(rig, api, emulator):
    emulator.set_quota(dedicated_cores=8)
    await api.CreatePool(pool=pool(nodes=5))
    emulator.advance(600)
    found, steady = conditions(await rig.watch("pools")), (await api.GetPool(pool_id="p")).pool
    assert found.keys() == {"TOO_FEW_NODES", "RESIZE_FAILED"}
    assert "2 of 5 dedicated" in found["TOO_FEW_NODES"].message
    assert steady.resize_errors[0].code in found["RESIZE_FAILED"].message
    assert {each.since.seconds for each in found.values()} == {
        steady.allocation_state_transition_time.seconds
    }


async def test_an_old_resize_error_on_an_idle_pool_is_no_condition(rig, api, emulator):
    await api.CreatePool(pool=pool(nodes=0))
    emulator.advance(3 * DAY)

    def add_error(seen, body):
        if seen.path == "/pools":
            body["value"][0]["resizeErrors"] = [{"code": "AllocationTimedout"}]

    rig.proxy.edit = add_error
    assert conditions(await rig.watch("pools")) == {}


async def test_a_resize_is_overdue_a_minute_after_its_timeout(rig, api, emulator):
    emulator.stall_resize("p")
    await api.CreatePool(pool=pool(resize_timeout={"seconds": 300}))
    pools = await rig.watch("pools")
    await rig.tick(batch=355)
    assert conditions(pools) == {}
    await rig.tick(batch=10)
    assert list(conditions(pools)) == ["RESIZE_OVERDUE"]
    assert conditions(pools)["RESIZE_OVERDUE"].since.seconds == pools.samples["p"].creation_time.seconds + 300
    emulator.stall_resize("p", stalled=False)
    await rig.tick(batch=NODES_READY)
    assert conditions(pools) == {}


async def test_forty_failed_start_tasks_are_counted_and_their_nodes_give_the_exit_code(rig, api, emulator):
    emulator.fail_start_tasks("p", exit_code=7)
    await api.CreatePool(pool=pool(nodes=40, start_task={"command_line": "setup", "wait_for_success": True}))
    emulator.advance(NODES_READY)
    pools, nodes = await rig.watch("pools"), await rig.watch("nodes")
    assert "40 of 40" in conditions(pools)["START_TASK_FAILING"].message
    assert pools.samples["p"].usable_slots == 0
    ends = [(each.state, each.start_task_info.exit_code) for each in nodes.samples.values()]
    assert ends == [(COMPUTE_NODE_STATE_START_TASK_FAILED, 7)] * 40


async def test_unusable_nodes_are_one_condition_through_their_churn(rig, api, emulator):
    await api.CreatePool(pool=pool(nodes=8))
    emulator.advance(NODES_READY)
    broken = (await node_ids(api))[0]
    emulator.set_node_state("p", broken, "unusable")
    pools = await rig.watch("pools")
    first = conditions(pools)["NODES_UNUSABLE"]
    assert "1 of 8" in first.message

    await api.RemoveNodes(pool_id="p", node_list=[broken])
    emulator.advance(NODES_READY)
    await api.ResizePool(pool_id="p", target_dedicated_nodes=8)
    emulator.advance(NODES_READY)
    assert broken not in await node_ids(api)
    for node_id in await node_ids(api):
        emulator.set_node_state("p", node_id, "unusable")
    await rig.tick()
    (lasting,) = conditions(pools).values()
    assert (lasting.type, lasting.since) == (first.type, first.since)
    assert "8 of 8" in lasting.message


async def test_a_condition_lasts_when_paging_skips_the_node_counts(rig, api, emulator):
    await api.CreatePool(pool=pool(nodes=0, target_low_priority_nodes=3))
    emulator.advance(NODES_READY)
    emulator.set_node_state("p", (await node_ids(api))[0], "preempted")
    pools = await rig.watch("pools")
    first = conditions(pools)
    assert list(first) == ["NODES_PREEMPTED"]
    assert "1 of 3" in first["NODES_PREEMPTED"].message
    rig.proxy.hide("/nodecounts", "p", field="poolId")
    await rig.tick(2, batch=5)
    assert conditions(pools) == first


async def test_a_pool_made_again_starts_its_conditions_afresh(rig, api, emulator):
    pools, starts = await rig.watch("pools"), []
    for _ in range(2):
        await api.CreatePool(pool=pool())
        emulator.advance(NODES_READY)
        emulator.set_node_state("p", (await node_ids(api))[0], "unusable")
        await rig.tick()
        starts.append(conditions(pools)["NODES_UNUSABLE"].since.seconds)
        await api.DeletePool(pool_id="p")
        emulator.advance(10)
    assert starts[1] - starts[0] == NODES_READY + 10


async def test_autoscale_that_last_ran_three_intervals_ago_is_stalled(rig, api, emulator):
    await create_autoscaled(api, "$TargetDedicatedNodes = 0;")
    pools = await rig.watch("pools")
    await rig.tick(batch=1000)
    emulator.stall_autoscale("p")
    ran = (await api.GetPool(pool_id="p")).pool.auto_scale_run.timestamp.seconds
    await rig.tick(batch=400)
    assert conditions(pools) == {}
    await rig.tick(batch=400)
    assert {name: each.since.seconds for name, each in conditions(pools).items()} == {
        "AUTO_SCALE_STALLED": ran + 300
    }


async def test_autoscale_is_failing_since_its_first_failed_run(rig, api):
    await create_autoscaled(api, "$TargetDedicatedNodes = max($PendingTasks.GetSample(TimeInterval_Hour));")
    pools = await rig.watch("pools")
    await rig.tick(batch=10)
    ran = (await api.GetPool(pool_id="p")).pool.auto_scale_run.timestamp.seconds
    await rig.tick(batch=600)
    assert {name: each.since.seconds for name, each in conditions(pools).items()} == {
        "AUTO_SCALE_FAILING": ran
    }
    assert "InsufficientSampleData" in conditions(pools)["AUTO_SCALE_FAILING"].message
    await rig.tick(batch=3600)
    assert conditions(pools) == {}
