"""The files of an export that was downloaded as a zip. Nothing is unpacked to disk."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, Any

from amem.errors import InvalidInputError

LARGEST_UNPACKED = 2_000_000_000
_MARKS = (b"PK\x03\x04", b"PK\x05\x06")
_CONVERSATIONS = re.compile(r"conversations(-\d+)?\.json")
_ENCRYPTED = 0x1


def is_zip(file: Any) -> bool:
    """`file` is a buffered reader, and is not moved."""
    return bool(file.peek(4).startswith(_MARKS))


def holds_conversations(name: str) -> bool:
    return bool(_CONVERSATIONS.fullmatch(PurePosixPath(name).name.lower()))


@contextmanager
def opened(file: IO[bytes]) -> Iterator[zipfile.ZipFile]:
    """Damage shows only when the damaged part is read, so it is explained for the whole block."""
    if not file.seekable():
        raise InvalidInputError("a zip cannot be read from a pipe; give its path")
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise InvalidInputError("the zip is damaged or cut off; download it again") from None
    except NotImplementedError:
        raise InvalidInputError("the zip is compressed in an unusual way; unpack it and import its files") from None


def members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """The files that may hold records. Beside the products' own, a zip has whatever the user once uploaded."""
    files = [
        each
        for each in archive.infolist()
        if each.filename.lower().endswith(".json") and not PurePosixPath(each.filename).name.startswith("._")
    ]
    if any(holds_conversations(each.filename) for each in files):
        files = [each for each in files if holds_conversations(each.filename) or _is_memories(each.filename)]
    # zipfile gives no more of a file than the size that the zip states.
    unpacked = sum(each.file_size for each in files)
    if unpacked > LARGEST_UNPACKED:
        raise InvalidInputError(
            f"its JSON files unpack to {unpacked:,} bytes, and the limit is {LARGEST_UNPACKED:,}; "
            "if you trust the zip, unpack it and import its files"
        )
    if any(each.flag_bits & _ENCRYPTED for each in files):
        raise InvalidInputError("the zip has a password; unpack it and import its files")
    return sorted(files, key=lambda each: each.filename)


def _is_memories(name: str) -> bool:
    return PurePosixPath(name).name.lower() == "memories.json"
