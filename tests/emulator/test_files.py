import pytest

from .clients import every, refused, set_up, task_body

STDOUT = "/jobs/job/tasks/task/files/stdout.txt"


async def read(sdk, path="stdout.txt", task="task", **options):
    return b"".join(await every(await sdk.download_task_file("job", task, path, **options)))


async def names(pages):
    return [file.name for file in await every(pages)]


@pytest.fixture
async def node(sdk, emulator):
    """The id of the node on which "task" has written ten digits."""
    emulator.script_task("job", "task", stdout="0123456789")
    await set_up(sdk, emulator, task_body())
    emulator.advance(5)
    return (await sdk.get_task("job", "task")).node_info.node_id


async def test_output_grows_over_a_run_and_starts_again_on_a_retry(sdk, emulator):
    emulator.script_task("job", "task", duration=10, exit_code=1, stdout="0123456789", stderr="é")
    await set_up(sdk, emulator, task_body(constraints={"maxTaskRetryCount": 1}))
    seen = []
    for seconds in (0, 3, 6, 2, 100):
        emulator.advance(seconds)
        seen.append(await read(sdk))
    assert seen == [b"", b"012", b"012345678", b"0", b"0123456789"]
    assert await read(sdk, "stderr.txt") == "é".encode()


async def test_a_terminated_task_keeps_what_it_had_written(sdk, emulator):
    emulator.script_task("job", "task", duration=10, stdout="0123456789")
    await set_up(sdk, emulator, task_body())
    emulator.advance(4)
    await sdk.terminate_task("job", "task")
    emulator.advance(100)
    assert await read(sdk) == b"0123"


async def test_a_range_is_inclusive_and_answered_with_200(sdk, rest, node):
    statuses = []

    def note(response):
        statuses.append(response.http_response.status_code)

    for span, data in ("1-2", b"12"), ("8-", b"89"), ("9-500", b"9"):
        assert await read(sdk, ocp_range=f"bytes={span}", raw_response_hook=note) == data
    assert statuses == [200] * 3
    assert (await rest.get(STDOUT, {"ocp-range": "bytes=10-"})).error == (416, "InvalidRange")
    assert (await rest.get(STDOUT, {"ocp-range": "bytes=2-1"})).error == (400, "InvalidHeaderValue")


async def test_head_gives_a_files_properties_and_takes_conditions(rest, node):
    headers = (await rest.call("HEAD", rest.url(STDOUT))).headers
    wanted = "Content-Length", "Content-Type", "ocp-batch-file-isdirectory", "ocp-batch-file-mode"
    assert [headers[name] for name in wanted] == ["10", "text/plain", "False", "0o100644"]
    assert (await rest.get(STDOUT, {"If-Modified-Since": headers["Last-Modified"]})).status == 304
    assert (await rest.call("HEAD", rest.url(STDOUT + "x"))).status == 404


async def test_lists_go_deep_by_request_or_by_prefix(sdk, node):
    home = "workitems/job/job-1/task"
    assert await names(sdk.list_task_files("job", "task", max_results=1)) == [
        "stderr.txt",
        "stdout.txt",
        "wd",
    ]
    assert home not in await names(sdk.list_node_files("pool", node))
    assert f"{home}/wd" in await names(sdk.list_node_files("pool", node, recursive=True))
    [file] = await every(sdk.list_node_files("pool", node, filter=f"startswith(name,'{home}/stdo')"))
    assert file["properties"]["contentLength"] == "10"
    windows = file.name.replace("/", "\\")
    assert await every(await sdk.download_node_file("pool", node, windows)) == [b"0123456789"]


async def test_a_deleted_file_is_gone_for_the_task_and_the_node(rest, sdk, node):
    home = "workitems/job/job-1/task"
    await sdk.delete_node_file("pool", node, f"{home}/stdout.txt")
    assert (await rest.get(STDOUT)).error == (404, "FileNotFound")
    with refused(409, "OperationInvalidForCurrentState"):
        await sdk.delete_node_file("pool", node, home)
    await sdk.delete_node_file("pool", node, home, recursive=True)
    assert (await rest.get(STDOUT)).error == (409, "TaskFilesCleanedup")


async def test_files_survive_a_reboot_but_not_a_reimage_or_their_node(rest, sdk, emulator, node):
    await sdk.begin_reboot_node("pool", node)
    emulator.advance(60)
    assert await read(sdk) == b"0123456789"
    await sdk.begin_reimage_node("pool", node)
    emulator.advance(60)
    assert (await rest.get(STDOUT)).error == (409, "TaskFilesCleanedup")
    await sdk.begin_resize_pool("pool", {"targetDedicatedNodes": 0})
    emulator.advance(60)
    assert (await rest.get(STDOUT)).error == (404, "NodeNotFound")


async def test_files_last_for_the_retention_time(rest, sdk, emulator, node):
    emulator.advance(7 * 86400)
    assert await read(sdk) == b"0123456789"
    emulator.advance(1)
    assert (await rest.get(STDOUT)).error == (409, "TaskFilesCleanedup")


async def test_a_task_that_never_ran_has_no_files(rest, sdk, emulator):
    await set_up(sdk, emulator, task_body(), nodes=0)
    assert (await rest.get(STDOUT)).error == (409, "OperationInvalidForCurrentState")
    await sdk.terminate_task("job", "task")
    assert (await rest.get(STDOUT)).error == (409, "TaskFilesUnavailable")
