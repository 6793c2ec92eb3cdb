"""Reading what a person saved or typed, for the settings and the commands.

It stands apart from the codec so that `batchgate health` loads no gRPC.
"""

import codecs
import json
from collections.abc import Iterator
from itertools import chain


def to_text(data: bytes, errors: str = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Other bytes raise UnicodeDecodeError."""
    return data.decode(json.detect_encoding(data), errors)


def to_text_blocks(blocks: Iterator[bytes]) -> Iterator[str]:
    """As `to_text`, a block at a time. The first has at least four bytes, or is the only one."""
    first = next(blocks, b"")
    return codecs.iterdecode(chain([first], blocks), json.detect_encoding(first))


def unquote(text: str) -> str:
    """Docker's env files and Windows' `set` keep the quotes, and files keep their line ends."""
    return text.strip().strip("\"'").strip()
