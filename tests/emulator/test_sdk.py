"""The official SDK as the emulator's client."""

import asyncio
from datetime import timedelta

from azure.batch import BatchClient, models
from azure.core.credentials import AzureNamedKeyCredential
from azure.core.pipeline.transport import RequestsTransport

from batchgate_emulator import Emulator

from .clients import every, job_body, pool_body, refused, sdk_client, set_up, task_body


async def test_the_sdk_creates_a_pool_a_job_and_a_task_and_reads_them_back(emulator):
    credential = AzureNamedKeyCredential(emulator.account, emulator.key)
    machine = models.VirtualMachineConfiguration(
        image_reference=models.BatchVmImageReference(publisher="canonical", offer="ubuntu", sku="server"),
        node_agent_sku_id="batch.node.ubuntu 24.04",
    )

    def create():
        client.create_pool(
            models.BatchPoolCreateOptions(
                id="Farm",
                vm_size="Standard_D2s_v5",
                virtual_machine_configuration=machine,
                target_dedicated_nodes=1,
            )
        )
        client.create_job(
            models.BatchJobCreateOptions(id="Film", pool_info=models.BatchPoolInfo(pool_id="farm"))
        )
        client.create_task("film", models.BatchTaskCreateOptions(id="Frame", command_line="sleep 20"))

    def read():
        task = client.get_task("FILM", "FRAME", expand=["stats"])
        return client.get_pool("FARM"), client.get_job("FILM"), task, list(client.list_nodes("farm"))

    with BatchClient(emulator.url, credential, transport=RequestsTransport(use_env_settings=False)) as client:
        await asyncio.to_thread(create)
        emulator.advance(60)
        pool, job, task, [node] = await asyncio.to_thread(read)

    assert (pool.id, pool.allocation_state, pool.current_dedicated_nodes) == ("Farm", "steady", 1)
    assert (job.id, job.state, job.execution_info.pool_id) == ("Film", "active", "farm")
    assert (task.id, task.state, task.command_line) == ("Frame", "completed", "sleep 20")
    assert (task.execution_info.exit_code, task.execution_info.result) == (0, "success")
    assert (task.node_info.pool_id, task.node_info.node_id) == ("Farm", node.id)
    assert task.task_statistics.wall_clock_time == timedelta(seconds=20)
    assert task.task_statistics.wait_time == timedelta(seconds=10)


async def test_the_sdks_pollers_finish_on_a_running_clock():
    async with Emulator(speed=1000) as emulator, sdk_client(emulator) as sdk:
        await set_up(sdk, emulator)
        [node] = await every(sdk.list_nodes("pool"))
        for begin in (
            lambda: sdk.begin_reimage_node("pool", node.id, polling_interval=0),
            lambda: sdk.begin_resize_pool("pool", {"targetDedicatedNodes": 2}, polling_interval=0),
        ):
            await (await begin()).result()
        assert (await sdk.get_pool("pool")).current_dedicated_nodes == 2

        await (await sdk.begin_delete_job("job", force=True, polling_interval=0)).result()
        await (await sdk.begin_delete_pool("pool", polling_interval=0)).result()
        assert await every(sdk.list_jobs()) == await every(sdk.list_pools()) == []


async def test_an_id_is_taken_in_any_letter_case(sdk, emulator):
    await set_up(sdk, emulator, task_body())
    with refused(409, "PoolExists"):
        await sdk.create_pool(pool_body("POOL"))
    with refused(409, "JobExists"):
        await sdk.create_job(job_body("JOB"))
    with refused(409, "TaskExists"):
        await sdk.create_task("Job", task_body("TASK"))


async def test_what_is_missing_is_named_by_the_code(sdk, emulator):
    await set_up(sdk, emulator)
    with refused(404, "PoolNotFound"):
        await sdk.get_node("other", "node")
    with refused(404, "NodeNotFound"):
        await sdk.get_node("pool", "node")
    with refused(404, "JobNotFound"):
        await sdk.get_task("other", "task")
    with refused(404, "TaskNotFound"):
        await sdk.delete_task("job", "task")
