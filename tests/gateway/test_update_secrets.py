"""An update never drops a secret that Batch leaves out of a read."""

import pytest
from grpc import StatusCode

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
from tests.support.workload import pool


def mount(kind, **fields):
    return {"mountConfiguration": [{"nfsMountConfiguration": {}}, {kind: fields}]}


@pytest.mark.parametrize(
    ("held", "secret"),
    [
        ({"userAccounts": [{"name": "u"}]}, "user_accounts[0].password"),
        (container(registry={"username": "u"}), "start_task.container_settings.registry.password"),
        (
            machine(extensions=[{"name": "e"}]),
            "virtual_machine_configuration.extensions[0].protected_settings",
        ),
        (mount("cifsMountConfiguration"), "mount_configuration[1].cifs_mount_configuration.password"),
        (
            mount("azureFileShareConfiguration"),
            "mount_configuration[1].azure_file_share_configuration.account_key",
        ),
        (
            mount("azureBlobFileSystemConfiguration"),
            "mount_configuration[1].azure_blob_file_system_configuration.account_key",
        ),
    ],
)
async def test_a_merge_that_would_drop_a_secret_is_refused(stub, stub_api, held, secret):
    error = await failure(update_auto_pool(stub, stub_api, held, {"display_name": "d"}))
    assert (error.code, error.metadata["applied"], methods(stub)) == (
        StatusCode.INVALID_ARGUMENT,
        "no",
        ["GET"],
    )
    assert error.metadata["field"] == f"job_schedule.{AUTO_POOL}.{secret}"


@pytest.mark.parametrize(
    "held",
    [
        container(registry=IDENTITY),
        container(registry={"registryServer": "open.example"}),
        mount("azureBlobFileSystemConfiguration", **IDENTITY),
        mount("azureBlobFileSystemConfiguration", sasKey="returned"),
    ],
)
async def test_a_merge_goes_ahead_where_no_secret_can_be_missing(stub, stub_api, held):
    await update_auto_pool(stub, stub_api, held, {"display_name": "d"})
    assert stub.requests[1].json == schedule_with(held | {"displayName": "d"})


async def test_a_merge_goes_ahead_once_the_secret_is_given_again_or_cleared(stub, stub_api):
    held = {"userAccounts": [{"name": "u"}], **container(registry={"username": "u"})}
    users = [{"name": "u", "password": "p"}]
    password = "start_task.container_settings.registry.password"
    await update_auto_pool(stub, stub_api, held, {"user_accounts": users, **nest(password, "q")})
    sent = {"userAccounts": users, **container(registry={"username": "u", "password": "q"})}
    assert stub.requests[-1].json == schedule_with(sent)
    await update_auto_pool(
        stub, stub_api, held, {}, "user_accounts", "start_task.container_settings.registry"
    )
    assert stub.requests[-1].json == schedule_with(container())


async def test_a_secret_in_another_top_level_field_is_no_obstacle(stub, stub_api):
    held = {"userAccounts": [{"name": "u"}], **start_task()}
    await update_pool(stub, stub_api, held, nest("start_task.command_line", "new"))
    assert stub.requests[1].json == {"startTask": {"commandLine": "new"}}


async def test_what_was_read_cannot_overwrite_a_registrys_password(api):
    settings = {"image_name": "i", "registry": {"username": "u", "password": "p"}}
    await api.CreatePool(pool=pool(start_task={"command_line": "c", "container_settings": settings}))
    read = {"start_task": (await api.GetPool(pool_id="p")).pool.start_task}
    for call in (
        api.ReplacePoolProperties(pool_id="p", pool=read),
        api.UpdatePool(pool_id="p", pool=read),
        api.UpdatePool(pool_id="p", pool=read, update_mask={"paths": ["start_task"]}),
    ):
        assert (await failure(call)).metadata[
            "field"
        ] == "pool.start_task.container_settings.registry.password"


@pytest.mark.parametrize("how", ["merge", "mask", "replace"])
@pytest.mark.parametrize(
    ("secret", "on_the_wire", "none", "some"),
    [
        ("protected_settings", "protectedSettings", {}, {"a": "b"}),
        ("ssh_private_key", "sshPrivateKey", "", "k"),
    ],
)
async def test_a_secret_that_may_not_exist_must_be_given_or_be_empty(
    stub, stub_api, how, secret, on_the_wire, none, some
):
    stub.answer = {"eTag": "0x1", **schedule_with(machine())}

    def write(**given):
        vm = {"image_reference": MARKETPLACE, "node_agent_sku_id": "a"}
        template = {"vm_size": "s", "virtual_machine_configuration": vm}
        if secret == "protected_settings":
            vm["extensions"] = [{"name": "e", "publisher": "p", "type": "t", **given}]
        else:
            template["user_accounts"] = [{"name": "u", "password": "p", "linux_user_configuration": given}]
        automatic = {"pool_lifetime_option": 1, "pool": template}
        schedule = nest("job_specification.pool_info.auto_pool_specification", automatic)
        if how == "replace":
            return stub_api.ReplaceJobSchedule(job_schedule_id="s", job_schedule=schedule | {"schedule": {}})
        mask = {"paths": ["job_specification"] * (how == "mask")}
        return stub_api.UpdateJobSchedule(job_schedule_id="s", job_schedule=schedule, update_mask=mask)

    error = await failure(write())
    assert (error.metadata["field"].split(".")[-1], stub.requests) == (secret, [])
    assert "empty if there is none" in error.message
    await write(**{secret: none})
    assert on_the_wire.encode() not in stub.requests[-1].body
    await write(**{secret: some})
    assert on_the_wire.encode() in stub.requests[-1].body


async def test_what_was_read_cannot_overwrite_an_extensions_protected_settings(api):
    created = pool(nodes=0)
    extension = {"name": "e", "publisher": "p", "type": "t"}
    created["virtual_machine_configuration"] = created["virtual_machine_configuration"] | {
        "extensions": [extension, extension | {"name": "f", "protected_settings": {"a": "b"}}]
    }
    await api.CreatePool(pool=created)
    read = (await api.GetPool(pool_id="p")).pool.virtual_machine_configuration
    read.extensions[0].protected_settings.SetInParent()
    error = await failure(api.UpdatePool(pool_id="p", pool={"virtual_machine_configuration": read}))
    assert error.metadata["field"] == "pool.virtual_machine_configuration.extensions[1].protected_settings"
