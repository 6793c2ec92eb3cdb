"""A value that comes from files, and follows them once they have stopped changing."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import structlog

from batchgate_server.settings.files import File
from batchgate_server.settings.values import SettingsError

log = structlog.get_logger()

T = TypeVar("T")

# In looks, which are a second apart.
_SETTLING = 4
_PATIENCE = 60  # `command > file` leaves the file empty for as long as the command takes.


class Followed(Generic[T]):
    """The last good value of some files. `judge` makes it of them, or raises a SettingsError."""

    def __init__(
        self,
        what: str,
        files: Sequence[File],
        judge: Callable[..., T],
        after_problem: Callable[[], None] = lambda: None,
    ) -> None:
        self.value = judge(*files)
        self.what = what
        self._judge = judge
        self._after_problem = after_problem
        self._taken = self._seen = tuple(files)
        self._unchanged = 0  # Looks since `_seen` last changed.
        self._unjudged = 0  # Looks since the files were last judged, or equalled `_taken`.
        self._problem = ""

    def look(self) -> T:
        try:
            self._follow(tuple(map(_read_again, self._seen)))
        except SettingsError as error:
            if (problem := str(error)) != self._problem:
                self._problem = problem
                log.error("cannot renew; keeping the old", what=self.what, error=problem)
                self._after_problem()
        return self.value

    def _follow(self, files: tuple[File, ...]) -> None:
        self._unchanged = self._unchanged + 1 if files == self._seen else 0
        self._seen = files
        if files == self._taken:
            self._unjudged, self._problem = 0, ""
            return
        self._unjudged += 1
        wait = _SETTLING if all(file.content.strip() for file in files) else _PATIENCE
        if min(self._unchanged, self._unjudged) >= wait:
            self._unjudged = 0  # What is refused is judged again, since it may name a file that is to come.
            if self._unchanged == wait:  # New contents get a line of their own, even for the same problem.
                self._problem = ""
            self._taken = ()  # A refusal may have effects, so a return to the old contents is judged too.
            self.value = self._judge(*files)
            self._taken, self._problem = files, ""
            log.info("renewed", what=self.what)
        elif self._unchanged == _SETTLING and wait == _PATIENCE:
            log.warning("a file is empty; keeping the old for a minute", what=self.what)
        elif self._unjudged > 2 * _PATIENCE:
            raise SettingsError("it never stops changing")


def _read_again(file: File) -> File:
    try:
        return file.read_again()
    except ValueError as error:
        raise SettingsError(f"{file.path} {error}") from None
