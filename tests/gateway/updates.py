"""What the tests of updates share: what Batch holds, and calls that change it."""

RETRIES = {"constraints": {"max_task_retry_count": 3}}
AUTO_POOL = "job_specification.pool_info.auto_pool_specification.pool"
AUTO_POOL_JSON = "jobSpecification.poolInfo.autoPoolSpecification.pool"
MARKETPLACE = {"publisher": "p", "offer": "o", "sku": "s", "version": "latest"}
IDENTITY = {"identityReference": {"resourceId": "i"}}


def methods(stub):
    return [seen.method for seen in stub.requests]


def nest(path, value):
    for name in reversed(path.split(".") if path else []):
        value = {name: value}
    return value


def update_pool(stub, api, held, patch, *paths):
    stub.answer = {"eTag": "0x1", **held}
    return api.UpdatePool(pool_id="p", pool=patch, update_mask={"paths": paths})


def machine(**fields):
    return {"virtualMachineConfiguration": {"imageReference": MARKETPLACE, "nodeAgentSKUId": "a", **fields}}


def start_task(**fields):
    return {"startTask": {"commandLine": "c", **fields}}


def container(**fields):
    return start_task(containerSettings={"imageName": "i", **fields})


def schedule_with(pool_json):
    held = nest(AUTO_POOL_JSON, {"vmSize": "s", **pool_json})
    held["jobSpecification"]["poolInfo"]["autoPoolSpecification"]["poolLifetimeOption"] = "job"
    return held


def update_auto_pool(stub, api, held, patch, *paths):
    stub.answer = {"eTag": "0x1", **schedule_with(held)}
    mask = {"paths": [f"{AUTO_POOL}.{path}" for path in paths]}
    return api.UpdateJobSchedule(job_schedule_id="s", job_schedule=nest(AUTO_POOL, patch), update_mask=mask)
