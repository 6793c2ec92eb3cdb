r"""Finds a Windows path whose single backslashes make valid JSON escapes, as those of "C:\temp\new" do.

A script has such escapes on purpose. So one is suspect only if the text around it reads as a path.
"""

import re

_LONGEST_PATH = 260
_CONTROL = re.compile(r"\\[bfnrt]")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_ESCAPE = re.compile(r"\\(?:([bfnrt])|.)")
_PATH_PROPERTY = re.compile(r'"(file_?path|file_?pattern|path|blob_?prefix)"', re.IGNORECASE)
_SEPARATOR = re.compile(r"(?<!\\r)\\.\w")  # In such a property, all but a CRLF or what starts no name.

_ROOT = r'(?:(?<![\w%$-])[a-z]:|%\w+%|\$env:\w+|(?<![^\s"])\\\\\w[\w.-]+)'
_IN_PATH = rf"{_ROOT}\\\\[^\"]*\w"
_DOTS = r'(?<![^\s"])\.\.?'
_NAME_END = r"[\w.%)}$]"
_FILE = r"[\w-]+\.[a-z]"
_PROGRAM = r"[\w.-]*\.(?:bat|cmd|exe|msi|ps1)\b"
# The text before a backslash, and the text after it.
_SIGNS = [
    (re.compile(rf"{before}\Z", re.IGNORECASE), re.compile(after, re.IGNORECASE))
    for before, after in [
        (_ROOT, r".\w"),
        (_IN_PATH, rf"t\w|n{_FILE}"),
        (_DOTS, rf"t\w|n{_FILE}"),
        (_NAME_END, rf"[bf]|r(?!\\n)[\w.\\-]|t{_FILE}|[nt]{_PROGRAM}"),
    ]
]


def single_backslash(text: str) -> int | None:
    """Where the first one is, in valid JSON."""
    if not _CONTROL.search(text):
        return None
    previous = ""
    for string in _STRING.finditer(text):
        is_path, since = _PATH_PROPERTY.fullmatch(previous), string.start()
        for escape in _ESCAPE.finditer(text, *string.span()):
            if escape[1]:
                at = escape.start()
                if (is_path and _SEPARATOR.match(text, at)) or _reads_as_path(text, since, at):
                    return at
                since = escape.end()
        previous = string[0]
    return None


def _reads_as_path(text: str, since: int, backslash: int) -> bool:
    before = text[max(since, backslash - _LONGEST_PATH) : backslash]
    return any(right.match(text, backslash + 1) and left.search(before) for left, right in _SIGNS)
