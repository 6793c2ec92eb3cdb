"""What `batchgate submit` makes of a file."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchgate.v1.task_pb2 import CloudTask
from batchgate_server.cli.task_file import TaskFileError, read_tasks
from batchgate_server.codec import encode

FIRST = {
    "id": "first",
    "displayName": "Größe 😀 \u2028",
    "commandLine": "cmd /c type C:\\in.txt",
    "environmentSettings": [{"name": "Mixed_Case", "value": "1"}],
    "constraints": {"maxWallClockTime": "PT1H30M", "maxTaskRetryCount": 0},
    "userIdentity": {"autoUser": {"scope": "pool", "elevationLevel": "nonadmin"}},
    "containerSettings": {"imageName": "busybox", "containerHostBatchBindMounts": []},
}
SECOND = {"id": "second", "commandLine": "true", "dependsOn": {"taskIds": ["first"]}}
BOTH = [FIRST, SECOND]


def dumps(value, indent=2):
    return json.dumps(value, indent=indent, ensure_ascii=False)


def sent(content):
    """The JSON that Batch would get."""
    data = content.encode() if isinstance(content, str) else content
    return [encode(CloudTask.FromString(task)) for task in read_tasks(data).values()]


def refusal(content):
    with pytest.raises(TaskFileError) as caught:
        sent(content)
    return str(caught.value)


LAYOUTS = {
    "array": dumps(BOTH),
    "lines": f"{dumps(FIRST, None)}\n\n{dumps(SECOND, None)}\n",
    "as jq prints": f"{dumps(FIRST)}\n{dumps(SECOND)}\n",
    "joined files": f"{dumps([FIRST])}\n\ufeff{dumps([SECOND])}",
    "collection": dumps({"odata.metadata": "x", "value": BOTH}),
    "from PowerShell": dumps({"value": BOTH, "Count": 2}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_tasks_however_it_is_saved(layout):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"):
        for newline in ("\n", "\r\n"):
            assert sent(LAYOUTS[layout].replace("\n", newline).encode(encoding)) == BOTH


def test_names_and_enum_values_are_read_as_az_reads_them():
    task = {
        "ID": "a",
        "command_line": "x",
        "RequiredSlots": "2",
        "useridentity": {"auto_user": {"elevationLevel": "nonAdmin"}},
    }
    identity = {"autoUser": {"elevationLevel": "nonadmin"}}
    assert sent(dumps(task)) == [
        {"id": "a", "commandLine": "x", "requiredSlots": 2, "userIdentity": identity}
    ]


@pytest.mark.parametrize(
    ("shown", "iso"),
    [
        ("7 days, 0:00:00", "P7D"),
        ("1 day, 2:03:04.500000", "P1DT2H3M4.5S"),
        ("0:30:00", "PT30M"),
        ("10675199 days, 2:48:05.477581", "P10675199DT2H48M5.4775807S"),
    ],
)
def test_what_az_shows_can_be_submitted(shown, iso):
    task = SECOND | {
        "authenticationTokenSettings": None,
        "constraints": {"retentionTime": shown, "maxTaskRetryCount": None},
        "creationTime": "2026-01-02T03:04:05.678901+00:00",
        "eTag": "0x1",
        "odata.metadata": "x",
        "outputFiles": None,
        "state": "completed",
        "stats": {"userCpuTime": "0:00:01", "readIOps": 3},
    }
    assert sent(dumps(task)) == [SECOND | {"constraints": {"retentionTime": iso}}]


@pytest.mark.parametrize(
    ("member", "problem"),
    [
        ('"dependOn": {}', "dependOn is no property of CloudTask. Did you mean dependsOn?"),
        ('"dependOn": null', "dependOn is no property of CloudTask. Did you mean dependsOn?"),
        ('"myodata.x": 1', "myodata.x is no property of CloudTask."),
        ('"affinityInfo": {"z": 1}', "affinityInfo.z is no property of AffinityInformation. Choose from aff"),
        (
            '"userIdentity": {"autoUser": {"elevationLevel": "admn"}}',
            "userIdentity.autoUser.elevationLevel has an unknown value. Did you mean admin?",
        ),
        ('"userIdentity": {"autoUser": {"scope": 1}}', "userIdentity.autoUser.scope has an unknown value."),
        ('"authenticationTokenSettings": {}', "authenticationTokenSettings is not in the API versions"),
        ('"commandLine": "hunter2"', "commandLine is given twice"),
        ('"command_line": "hunter2"', "command_line is given twice"),
        ('"requiredSlots": true', "requiredSlots must be a whole number"),
        ('"requiredSlots": 1.5', "requiredSlots must be a whole number"),
        ('"requiredSlots": NaN', "requiredSlots must be a whole number"),
        ('"requiredSlots": 4294967297', "requiredSlots must be a whole number"),
        ('"displayName": ["hunter2"]', "displayName must be text"),
        ('"displayName": "\\ud800"', "displayName must be text"),
        ('"constraints": {"retentionTime": "1h"}', "constraints.retentionTime must be a duration such as"),
        ('"constraints": {"retentionTime": "1:30"}', "constraints.retentionTime must be a duration such as"),
        ('"constraints": []', "constraints must be an object"),
        ('"environmentSettings": {"A": "hunter2"}', "environmentSettings must be an array"),
        ('"environmentSettings": [{"name": "A"}, {"value": ""}]', "environmentSettings[1].name is required"),
        ('"dependsOn": {"taskIds": ["a", null]}', "dependsOn.taskIds[1] must be text"),
        ('"output_files": [{}]', "outputFiles[0].filePattern is required"),
    ],
)
def test_a_bad_property_is_refused_with_its_line_task_and_path(member, problem):
    message = refusal(
        f'[{{"id": "a", "commandLine": "x"}},\n{{"id": "b",\n"commandLine": "x",\n{member}\n}}]'
    )
    assert message.startswith(f'line 4, task 2 ("b"): {problem}')
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it holds no tasks"),
        ("\ufeff\r\n", "it holds no tasks"),
        ('[] {"value": []}', "it holds no tasks"),
        ('\n{"id": "a"}', 'line 2, task 1 ("a"): commandLine is required'),
        ('{"id": "a b", "commandLine": "x"}', 'line 1, task 1 ("a b"): id must be 1 to 64 letters'),
        (
            '{"id": "a", "commandLine": "x"}\n\n{"id": "A", "commandLine": "y"}',
            'line 3, task 2 ("A"): id is also that of the task on line 1',
        ),
        ('{"Value": [\n"echo"]}', "line 2, task 1: must be an object"),
        ('{"value": [],\n"jobId": "j"}', 'line 2: jobId does not belong beside "value"'),
        ('{"value": [],\n"value": []}', "line 2: value is given twice"),
        ('{"id": "a"\n"commandLine": "x"}', "line 2, column 1: not JSON: expecting ',' delimiter"),
        ('{"id": "a", // Why\n}', "line 1, column 13: not JSON: JSON has no comments"),
        ("```json\n{}\n```", "line 1, column 1: not JSON: that is a Markdown code fence"),
        ("{'id': 'a'}", "line 1, column 2: not JSON: JSON needs straight double quotes"),
        ('{"id": "C:\\dir"}', "line 1, column 11: not JSON: a backslash must be doubled"),
        ('[{"id": "a"}\n', "line 2, column 1: not JSON: the file ends too soon"),
        ('{\n"id": "é"}'.encode("cp1252"), "line 2: not UTF-8 text"),
        pytest.param("[" * 100_000, "line 1: nested too deeply", id="deep"),
        pytest.param(
            dumps(SECOND | {"commandLine": "x" * 2**20}), 'line 1, task 1 ("second"): is over', id="big"
        ),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(content, message):
    assert refusal(content).startswith(message)


def test_a_comma_too_many_is_named():
    assert "comma" in refusal('{"id": "a", "commandLine": "x",\n}')


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.sampled_from(list(LAYOUTS.values())),
    st.integers(0, 900),
    st.integers(0, 9),
    st.text('{}[]",:1x\\ ', max_size=3),
)
def test_a_damaged_file_is_read_or_refused_with_a_line(text, at, length, instead):
    try:
        outcome = sent(text[:at] + instead + text[at + length :])
    except TaskFileError as error:
        outcome = str(error).startswith("line ")
    assert outcome
