"""Trees of files, made up or on the local disk. A path is followed one name at a time."""

from __future__ import annotations

import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from ..errors import BatchError, not_emulated

_CHUNK = 256 * 1024
_PLAIN_NAME = re.compile(r"(?!\.\.?\Z)[^/\\\0\ud800-\udfff]+")


@dataclass(frozen=True, slots=True)
class File:
    size: int
    modified: int
    read: Callable[[int, int], bytes | Iterable[bytes]]  # From one offset up to another.
    mode: int = stat.S_IFREG | 0o644

    @classmethod
    def holding(cls, data: bytes, modified: int) -> File:
        return cls(len(data), modified, lambda start, stop: data[start:stop])


class Folder(Protocol):
    def names(self) -> Iterable[str]:
        """It may include names for which `get` finds nothing."""

    def get(self, name: str) -> File | Folder | None: ...

    def remove(self, name: str) -> None: ...


@dataclass(frozen=True, slots=True)
class MadeFolder:
    children: Mapping[str, File | Folder]
    on_remove: Callable[[str], None] | None = None

    def names(self) -> Iterable[str]:
        return self.children

    def get(self, name: str) -> File | Folder | None:
        return self.children.get(name)

    def remove(self, name: str) -> None:
        if not self.on_remove:
            raise not_emulated("deleting a node's own directories")
        self.on_remove(name)


EMPTY = MadeFolder({})


@dataclass(frozen=True, slots=True)
class LocalFolder:
    """It shows only plain files and directories that are reached through no link, so nothing outside it."""

    path: Path  # Absolute, and without links when it was made.

    def names(self) -> Iterable[str]:
        with suppress(OSError):
            return [child.name for child in self.path.iterdir()]
        return ()

    def get(self, name: str) -> File | Folder | None:
        if not _PLAIN_NAME.fullmatch(name) or os.path.realpath(self.path) != str(self.path):
            return None
        path = self.path / name
        try:
            status = path.lstat()
        except OSError:
            return None
        if stat.S_ISREG(status.st_mode):
            return File(status.st_size, status.st_mtime_ns // 100, partial(_read, path), status.st_mode)
        return LocalFolder(path) if stat.S_ISDIR(status.st_mode) else None

    def remove(self, name: str) -> None:
        try:
            if isinstance(self.get(name), File):
                (self.path / name).unlink()
            else:
                shutil.rmtree(self.path / name)
        except OSError as error:
            raise BatchError("IOError", f"Cannot delete {name!r}: {error.strerror}.") from None


def find(folder: Folder, path: str) -> tuple[Folder, str, File | Folder]:
    """The parent, the name and the thing itself. Either kind of slash separates names."""
    parent, name = folder, ""
    found: File | Folder | None = folder
    for name in re.split(r"[/\\]+", path.strip("/\\")):
        if found is None or isinstance(found, File):
            found = None
            break
        parent, found = found, found.get(name)
    if found is None:
        raise BatchError("FileNotFound", f"There is no file {path!r}.")
    return parent, name, found


def walk(root: Folder, enter: Callable[[str], bool]) -> Iterator[tuple[str, File | Folder]]:
    """Paths and what they name, going into the directories that `enter` accepts (with a final slash)."""
    pending = [("", root)]
    while pending:
        prefix, folder = pending.pop()
        for name in folder.names():
            if (child := folder.get(name)) is None:
                continue
            yield prefix + name, child
            if not isinstance(child, File) and enter(f"{prefix}{name}/"):
                pending.append((f"{prefix}{name}/", child))


def _read(path: Path, start: int, stop: int) -> Iterator[bytes]:
    if not os.access(path, os.R_OK):
        raise BatchError("IOError", f"The file {path.name!r} cannot be read.")
    return _chunks(path, start, stop)


def _chunks(path: Path, start: int, stop: int) -> Iterator[bytes]:
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        file.seek(start)
        while start < stop:
            chunk = file.read(min(_CHUNK, stop - start))
            if not chunk:
                raise EOFError(f"{path.name} shrank while it was being sent")
            start += len(chunk)
            yield chunk
