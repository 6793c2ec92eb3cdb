"""The task file of `batchgate submit`: finds its tasks, and the line of whatever is wrong."""

import json
import re
from collections.abc import Iterator
from typing import Any

from batchgate_cli.task_json import BadPropertyError, Members, Steps, folded, to_task
from batchgate_cli.windows_paths import single_backslash
from batchgate_text import to_text

_LARGEST_TASK = 2**20  # Batch takes no larger request.
_PARSER = json.JSONDecoder(object_pairs_hook=Members)
_GAP = re.compile(r"[ \t\r\n\ufeff]*")  # Files that were joined keep their byte order marks.
_PUNCTUATION = re.compile(r"\s*[:,]?\s*")
# The property that holds the tasks in a reply of Batch, ListTasks or GetTask, and what may stand beside it.
_WRAPPERS = {"value": (), "tasks": (), "task": ("etag", "notmodified")}
_SLIPS = {
    r"//|/\*|#": "JSON has no comments",
    r"['\u2018\u2019\u201c\u201d]": "JSON needs straight double quotes",
    r"```": "that is a Markdown code fence",
    r"\xa0": "that is a no-break space",
    r"\\(?![\"\\/bfnrtu])": "a backslash must be doubled",
    r"\s*\Z": "the file ends too soon",
}
_CONTROLS = {"b": "backspace", "f": "form feed", "n": "line break", "r": "carriage return", "t": "tab"}


class TaskFileError(Exception):
    """What is wrong with the file, and where."""


def read_tasks(data: bytes) -> dict[str, bytes]:
    """Every task by its id, in the file's order. They are serialized, which takes far less memory."""
    text = _text(data)
    tasks: dict[str, bytes] = {}
    places: dict[str, tuple[int, Steps]] = {}
    for number, (start, at, value) in enumerate(_entries(text), 1):
        try:
            task = to_task(value)
            if first := places.get(task.id.lower()):
                raise BadPropertyError(("id",), f"is also that of the task on line {_line_of(text, *first)}")
            if task.ByteSize() > _LARGEST_TASK:
                raise BadPropertyError((), "is over Batch's limit of 1 MB")
        except BadPropertyError as error:
            task_id = value.find("id") if isinstance(value, Members) else None
            named = f' ("{task_id[:64]}")' if isinstance(task_id, str) else ""
            line = _line_of(text, start, (*at, *error.steps))
            raise TaskFileError(f"line {line}, task {number}{named}: {error}") from None
        tasks[task.id], places[task.id.lower()] = task.SerializeToString(), (start, at)
    if not tasks:
        raise TaskFileError("it holds no tasks")
    return tasks


def _text(data: bytes) -> str:
    try:
        return to_text(data)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        raise TaskFileError(f"line {line}: not {error.encoding.upper()} text. Save it as UTF-8.") from None


def _entries(text: str) -> Iterator[tuple[int, Steps, Any]]:
    """Each task's JSON, with where its document starts and the way from there."""
    start = _skip(_GAP, text, 0)
    if start < len(text) and text[start] not in "[{":
        slip = json.JSONDecodeError("Expecting { or [", text, start)
        raise TaskFileError(f"{_not_json(slip)}. A task file is JSON, and no other format.")
    while start < len(text):
        value, end = _parse(text, start)
        if (backslash := single_backslash(text, start, end)) is not None:
            raise TaskFileError(_misread_path(text, backslash))
        try:
            at, value = _unwrapped(value) if isinstance(value, Members) else ((), value)
        except BadPropertyError as error:
            raise TaskFileError(f"line {_line_of(text, start, error.steps)}: {error}") from None
        if isinstance(value, list):
            yield from ((start, (*at, index), item) for index, item in enumerate(value))
        else:
            yield start, at, value
        start = _skip(_GAP, text, end)


def _unwrapped(document: Members) -> tuple[Steps, Any]:
    """The task or tasks in an object, and the way to them."""
    holders = (folded(name) for name, value in document if isinstance(value, list | Members))
    wrapper = next((key for key in holders if key in _WRAPPERS), None)
    if wrapper is None:
        return (), document
    tasks = document.find(wrapper)
    count = len(tasks) if isinstance(tasks, list) else 1  # Windows PowerShell adds it.
    for key, name, value in document.once_each(()):
        if key not in (wrapper, *_WRAPPERS[wrapper]) and (key, value) != ("count", count):
            raise BadPropertyError((name,), f'does not belong beside "{wrapper}", which holds the tasks')
    return (wrapper,), tasks


def _parse(text: str, start: int) -> tuple[Any, int]:
    try:
        return _PARSER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise TaskFileError(_not_json(error)) from None
    except (RecursionError, ValueError):
        line = _line_of(text, start, ())
        raise TaskFileError(f"line {line}: nested too deeply, or has too long a number") from None


def _misread_path(text: str, backslash: int) -> str:
    line, column = text.count("\n", 0, backslash) + 1, backslash - text.rfind("\n", 0, backslash)
    escape = text[backslash : backslash + 2]
    name, code = _CONTROLS[escape[1]], ord(json.loads(f'"{escape}"'))
    return (
        f"line {line}, column {column}: JSON reads {escape} as a {name}, but this looks like a Windows path. "
        rf"Double each backslash, as in C:\\temp. If you do mean a {name}, write \u{code:04x}."
    )


def _not_json(error: json.JSONDecodeError) -> str:
    return f"line {error.lineno}, column {error.colno}: not JSON: {_cause(error)}"


def _cause(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if before.endswith(",") and rest.startswith(("]", "}")):
        return "a comma follows the last item"
    if before.endswith("\\") and rest.startswith("u"):
        return "a backslash must be doubled"
    slip = next((cause for pattern, cause in _SLIPS.items() if re.match(pattern, rest)), None)
    return slip or (error.msg[0].lower() + error.msg[1:]).removesuffix(" at").removesuffix(" starting")


def _line_of(text: str, start: int, steps: Steps) -> int:
    """The line that the steps lead to or, if the last are missing, the line of their object."""
    for step in steps:
        wanted = folded(step) if isinstance(step, str) else step
        found = [position for key, position in _children(text, start) if key == wanted]
        if not found:
            break
        start = found[-1]
    return text.count("\n", 0, start) + 1


def _children(text: str, start: int) -> Iterator[tuple[str | int, int]]:
    """Where each value starts in an object or array that is known to parse."""
    index, position = 0, _skip(_GAP, text, start + 1)
    while text[start] in "[{" and text[position] not in "]}":
        if text[start] == "{":
            name, end = _PARSER.raw_decode(text, position)
            position = _skip(_PUNCTUATION, text, end)
            yield folded(name), position
        else:
            yield index, position
        index, position = index + 1, _skip(_PUNCTUATION, text, _PARSER.raw_decode(text, position)[1])


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position
