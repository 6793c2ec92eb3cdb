"""What reflection serves, against what protoc makes of protos/: to the real grpcurl, and on the wire."""

import asyncio
import re
import shutil
import subprocess
import sys

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from grpc import StatusCode
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from batchgate_server.rpc.symbols import symbols
from tests.support.outside import ROOT, program


def compiled(folder, output):
    sources = sorted(folder.glob("batchgate/v1/*.proto"))
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{folder}", "--include_source_info"]
    subprocess.run([*protoc, f"-o{output}", *sources], check=True)
    return FileDescriptorSet.FromString(output.read_bytes()).file


def comments_in(files):
    comments = {}
    for file in files:
        by_path = {tuple(each.path): each.leading_comments for each in file.source_code_info.location}
        comments |= {name: by_path[path] for name, path, _ in symbols(file) if by_path.get(path)}
    return comments


@pytest.fixture(scope="module")
def contract(tmp_path_factory):
    return compiled(ROOT / "protos", tmp_path_factory.mktemp("contract") / "files.binpb")


@pytest.fixture
def grpcurl(api):
    async def run(*words, flags=()):
        command = [program("grpcurl"), "-plaintext", *flags, str(api.gateway.address), *words]
        result = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
        return result.stdout + result.stderr

    return run


def as_source(comment):
    return "".join(f"//{line}\n" for line in comment.splitlines())


async def test_grpcurl_describes_every_service_and_method_with_its_comment(grpcurl, contract):
    comments = comments_in(contract)
    services = {f"{file.package}.{each.name}": each for file in contract for each in file.service}
    assert len(services) >= 9
    texts = await asyncio.gather(*(grpcurl("describe", name) for name in services))
    for (name, service), text in zip(services.items(), texts, strict=True):
        unindented = re.sub(r"(?m)^ +", "", text)
        assert f"{as_source(comments[name])}service {service.name} {{" in unindented
        for method in service.method:
            assert f"{as_source(comments[f'{name}.{method.name}'])}rpc {method.name} (" in unindented


async def test_grpcurl_prints_every_message_with_all_its_comments(grpcurl, contract, tmp_path):
    """`describe` takes one symbol for each process. With this flag, one process prints them all."""
    await grpcurl("list", flags=["-proto-out-dir", tmp_path])
    shutil.rmtree(tmp_path / "google")  # protoc has its own, and refuses another version.
    messages = {f"{file.package}.{each.name}" for file in contract for each in file.message_type}
    printed = comments_in(compiled(tmp_path, tmp_path / "files.binpb"))
    assert printed == comments_in(contract)
    assert printed.keys() > messages > {"batchgate.v1.CloudPool"}


async def test_grpcurl_describes_each_kind_of_symbol_by_name(grpcurl, contract):
    comments = comments_in(contract)
    kinds = {
        "batchgate.v1.NodeService.ReimageNode": "a method",
        "batchgate.v1.TaskStatistics": "a message",
        "batchgate.v1.TaskStatistics.user_cpu_time": "a field",
        "batchgate.v1.Role": "an enum",
        "batchgate.v1.Role.ROLE_READER": "an enum value",
        "batchgate.v1.role": "an extension",
        "google.rpc.RetryInfo": "a message",
        "google.rpc.BadRequest.FieldViolation": "a message",
        "grpc.health.v1.Health.Check": "a method",
        "grpc.reflection.v1.ServerReflection": "a service",
        "grpc.reflection.v1alpha.ServerReflection": "a service",
    }
    texts = await asyncio.gather(*(grpcurl("describe", name) for name in kinds))
    for (name, kind), text in zip(kinds.items(), texts, strict=True):
        assert text.startswith(f"{name} is {kind}:\n")
        assert not name.startswith("batchgate") or as_source(comments[name]) in text


async def test_grpcurl_prints_how_long_to_wait_when_batch_throttles(grpcurl, emulator):
    emulator.inject("throttle", retry_after=120)
    text = await grpcurl("batchgate.v1.PoolService/ListPools", flags=["-max-time", "20"])
    assert "google.rpc.RetryInfo" in text
    assert '"retry_delay": "120s"' in text


@pytest.fixture(params=["v1", "v1alpha"])
def ask(request, api):
    """Sends its requests on one stream."""
    call = api.channel.stream_stream(
        f"/grpc.reflection.{request.param}.ServerReflection/ServerReflectionInfo",
        ServerReflectionRequest.SerializeToString,
        ServerReflectionResponse.FromString,
    )

    async def run(*requests):
        return [reply async for reply in call(ServerReflectionRequest(**each) for each in requests)]

    return run


def files_in(reply):
    return [
        FileDescriptorProto.FromString(each) for each in reply.file_descriptor_response.file_descriptor_proto
    ]


async def test_every_service_method_and_message_is_found_by_name(ask, contract):
    homes = {}
    for file in contract:
        methods = [f"{service.name}.{method.name}" for service in file.service for method in service.method]
        names = [*methods, *(each.name for each in (*file.service, *file.message_type))]
        homes |= {f"{file.package}.{name}": file.name for name in names}
    replies = await ask(*({"file_containing_symbol": name} for name in homes))
    assert [files_in(reply)[0].name for reply in replies] == list(homes.values())
    served = {file.name: file for reply in replies for file in files_in(reply)}
    assert comments_in(served.values()) == comments_in(contract)


async def test_a_stream_gets_each_import_once_and_the_file_that_it_asks_for_always(ask):
    request = {"file_by_filename": "batchgate/v1/workflow_service.proto"}
    first, second = await ask(request, request)
    file, *imports = files_in(first)
    pool = DescriptorPool()
    for each in (*imports, file):
        pool.Add(each)
    assert pool.FindMethodByName("batchgate.v1.WorkflowService.GetUsage")
    assert files_in(second) == [file]
    assert await ask(request) == [first]


async def test_extensions_are_found_by_number(ask):
    options = "google.protobuf.MethodOptions"
    (reply,) = await ask({"all_extension_numbers_of_type": options})
    numbers = reply.all_extension_numbers_response.extension_number
    wanted = [{"containing_type": options, "extension_number": number} for number in numbers]
    replies = await ask(*({"file_containing_extension": each} for each in wanted))
    assert {files_in(reply)[0].name for reply in replies} == {"batchgate/v1/options.proto"}


async def test_a_stream_goes_on_after_a_request_that_has_no_answer(ask):
    unknown = [
        {"file_containing_symbol": "batchgate.v1.NodeService.Nope"},
        {"file_by_filename": "nope.proto"},
        {"all_extension_numbers_of_type": "batchgate.v1.Nope"},
        {"file_containing_extension": {"containing_type": "batchgate.v1.CloudPool", "extension_number": 1}},
    ]
    *refused, found = await ask(*unknown, {}, {"file_containing_symbol": "batchgate.v1.ROLE_READER"})
    codes = [StatusCode.NOT_FOUND] * len(unknown) + [StatusCode.INVALID_ARGUMENT]
    assert [reply.error_response.error_code for reply in refused] == [code.value[0] for code in codes]
    assert files_in(found)[0].name == "batchgate/v1/options.proto"
    assert found.original_request.file_containing_symbol == "batchgate.v1.ROLE_READER"
