"""The task file of `batchgate submit`: finds its tasks, and the line of whatever is wrong."""

import json
import re
import sqlite3
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from batchgate.v1.task_pb2 import CloudTask
from batchgate_cli.json_stream import PARSER, Excerpt, JsonStream, NotJsonError
from batchgate_cli.packed_tasks import PackedTasks
from batchgate_cli.task_json import BadPropertyError, Members, Steps, folded, to_task
from batchgate_cli.windows_paths import single_backslash
from batchgate_text import to_text_blocks

Entries = Iterator[tuple[Any, Excerpt]]
"""Each task's JSON, parsed and as it was written."""

_LARGEST_TASK = 2**20  # Batch takes no larger request.
_DOCUMENT = re.compile(r"[^ \t\r\n\ufeff]")  # Files that were joined keep their byte order marks.
_GAP = re.compile(r"\s*")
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


class _Ids:
    """The line of each id so far. A dictionary would take more memory than a file of short tasks."""

    def __init__(self) -> None:
        self._table = sqlite3.connect(":memory:")
        self._table.execute("CREATE TABLE ids (id TEXT PRIMARY KEY, line INTEGER) WITHOUT ROWID")

    def add(self, task_id: str, line: int) -> None:
        key = task_id.lower()
        if not self._table.execute("INSERT OR IGNORE INTO ids VALUES (?, ?)", (key, line)).rowcount:
            (first,) = self._table.execute("SELECT line FROM ids WHERE id = ?", (key,)).fetchone()
            raise BadPropertyError(("id",), f"is also that of the task on line {first}")

    def close(self) -> None:
        self._table.close()


def read_tasks(blocks: Iterator[bytes], on_task: Callable[[int], object] = lambda _: None) -> PackedTasks:
    """Every task, in the file's order. `on_task` gets the count so far."""
    stream, tasks = JsonStream(_text(blocks)), PackedTasks()
    try:
        with closing(_Ids()) as ids:
            for entries in _documents(stream):
                for value, excerpt in entries:
                    try:
                        tasks.add(_checked(value, excerpt, ids))
                    except BadPropertyError as error:
                        problem = _bad_task(error, value, excerpt, len(tasks) + 1)
                        deque(entries, maxlen=0)  # What follows may be the cause, such as "redacted".
                        raise TaskFileError(problem) from None
                    on_task(len(tasks))
    except NotJsonError as error:
        raise TaskFileError(_not_json(error)) from None
    if not tasks:
        raise TaskFileError("it holds no tasks")
    return tasks


def _checked(value: Any, excerpt: Excerpt, ids: _Ids) -> CloudTask:
    task = to_task(value)
    ids.add(task.id, excerpt.line)
    if task.ByteSize() > _LARGEST_TASK:
        raise BadPropertyError((), "is over Batch's limit of 1 MB")
    return task


def _text(blocks: Iterator[bytes]) -> Iterator[str]:
    line = 1
    try:
        for text in to_text_blocks(blocks):
            line += text.count("\n")
            yield text
    except UnicodeDecodeError as error:
        line += error.object[: error.start].decode(error.encoding).count("\n")
        raise TaskFileError(f"line {line}: not {error.encoding.upper()} text. Save it as UTF-8.") from None


def _documents(stream: JsonStream) -> Iterator[Entries]:
    if stream.peek(_DOCUMENT) not in "[{":
        slip = stream.error("Expecting { or [")
        raise TaskFileError(f"{_not_json(slip)}. A task file is JSON, and no other format.")
    while first := stream.peek(_DOCUMENT):
        yield _document(stream, first)


def _document(stream: JsonStream, first: str) -> Entries:
    try:
        for value, excerpt in _object(stream) if first == "{" else _one_or_many(stream):
            if (backslash := single_backslash(excerpt.text)) is not None:
                raise TaskFileError(_misread_path(excerpt, backslash))
            yield value, excerpt
    except (RecursionError, ValueError):
        raise TaskFileError(
            f"line {stream.place()[0]}: nested too deeply, or has too long a number"
        ) from None


def _one_or_many(stream: JsonStream) -> Entries:
    return stream.items() if stream.peek() == "[" else iter([stream.value()])


def _object(stream: JsonStream) -> Entries:
    """A task, or the tasks that it wraps. Those are never parsed all at once."""
    stream.mark()
    whole = stream.value_at_hand()
    if whole and not any(folded(name) in _WRAPPERS for name, _ in whole[0]):
        stream.unmark()
        yield whole
        return
    stream.rewind()
    stream.mark()
    wrapper, count, members, lines = "", 0, [], {}
    for name in stream.names():
        holds_tasks = stream.peek() in ("[", "{") and not wrapper and folded(name) in _WRAPPERS
        lines[folded(name)], _ = stream.place()
        if holds_tasks:
            stream.unmark()
            wrapper = folded(name)
            for entry in _one_or_many(stream):
                count += 1
                yield entry
        members.append((name, None if holds_tasks else stream.value()[0]))
    if wrapper:
        _check_wrapper(Members(members), wrapper, count, lines)
    else:
        stream.rewind()
        yield stream.value()


def _check_wrapper(members: Members, wrapper: str, count: int, lines: dict[str, int]) -> None:
    """Windows PowerShell adds the count."""
    try:
        for key, name, value in members.once_each(()):
            if key not in (wrapper, *_WRAPPERS[wrapper]) and (key, value) != ("count", count):
                raise BadPropertyError((name,), f'does not belong beside "{wrapper}", which holds the tasks')
    except BadPropertyError as error:
        raise TaskFileError(f"line {lines[folded(str(error.steps[0]))]}: {error}") from None


def _bad_task(error: BadPropertyError, value: Any, excerpt: Excerpt, number: int) -> str:
    task_id = value.find("id") if isinstance(value, Members) else None
    named = f' ("{task_id[:64]}")' if isinstance(task_id, str) else ""
    return f"line {_line_of(excerpt, error.steps)}, task {number}{named}: {error}"


def _misread_path(excerpt: Excerpt, backslash: int) -> str:
    line, column = excerpt.place(backslash)
    escape = excerpt.text[backslash : backslash + 2]
    name, code = _CONTROLS[escape[1]], ord(json.loads(f'"{escape}"'))
    return (
        f"line {line}, column {column}: JSON reads {escape} as a {name}, but this looks like a Windows path. "
        rf"Double each backslash, as in C:\\temp. If you do mean a {name}, write \u{code:04x}."
    )


def _not_json(error: NotJsonError) -> str:
    return f"line {error.line}, column {error.column}: not JSON: {_cause(error)}"


def _cause(error: NotJsonError) -> str:
    before, rest = error.before.rstrip(), error.rest
    if before.endswith(",") and rest.startswith(("]", "}")):
        return "a comma follows the last item"
    if before.endswith("\\") and rest.startswith("u"):
        return "a backslash must be doubled"
    slip = next((cause for pattern, cause in _SLIPS.items() if re.match(pattern, rest)), None)
    return slip or (error.problem[0].lower() + error.problem[1:]).removesuffix(" at").removesuffix(
        " starting"
    )


def _line_of(excerpt: Excerpt, steps: Steps) -> int:
    """The line that the steps lead to or, if the last are missing, the line of their object."""
    start = 0
    for step in steps:
        wanted = folded(step) if isinstance(step, str) else step
        found = [position for key, position in _children(excerpt.text, start) if key == wanted]
        if not found:
            break
        start = found[-1]
    return excerpt.place(start)[0]


def _children(text: str, start: int) -> Iterator[tuple[str | int, int]]:
    """Where each value starts in an object or array that is known to parse."""
    index, position = 0, _skip(_GAP, text, start + 1)
    while text[start] in "[{" and text[position] not in "]}":
        if text[start] == "{":
            name, end = PARSER.raw_decode(text, position)
            position = _skip(_PUNCTUATION, text, end)
            yield folded(name), position
        else:
            yield index, position
        index, position = index + 1, _skip(_PUNCTUATION, text, PARSER.raw_decode(text, position)[1])


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position
