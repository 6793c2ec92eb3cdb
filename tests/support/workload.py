"""Small pools, jobs and tasks that the emulator accepts."""

MACHINE = {
    "image_reference": {"publisher": "canonical", "offer": "ubuntu-24_04-lts", "sku": "server"},
    "node_agent_sku_id": "batch.node.ubuntu 24.04",
}
NODES_READY = 30  # Emulated seconds by which a new pool's nodes are idle.


def pool(pool_id="p", nodes=1, **fields):
    return {
        "id": pool_id,
        "vm_size": "standard_d4s_v5",
        "virtual_machine_configuration": MACHINE,
        "target_dedicated_nodes": nodes,
        **fields,
    }


def job(job_id="j", pool_id="p", **fields):
    return {"id": job_id, "pool_info": {"pool_id": pool_id}, **fields}


def task(task_id="t", command_line="sleep 60", **fields):
    return {"id": task_id, "command_line": command_line, **fields}


async def ready_job(api, emulator, nodes=1, **pool_fields):
    """Job "j" on pool "p", whose nodes are idle."""
    await api.CreatePool(pool=pool(nodes=nodes, **pool_fields))
    await api.CreateJob(job=job())
    emulator.advance(NODES_READY)
