"""The paths that users name: a store's location, and files to write, such as an export, a page or a plot."""

import errno
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from amem.errors import InvalidInputError, StorageError

IN_MEMORY = ":memory:"
DATABASE_FILE = "amem.db"
_STORE_ENTRIES = re.compile(r"amem\.db(-wal|-shm|-journal)?|amem\.lock", re.IGNORECASE)


def is_url(location: object) -> bool:
    return isinstance(location, str) and "://" in location


def folder_at(location: str | os.PathLike[str]) -> Path | None:
    """The folder that a store's location names, or None for ":memory:" or a URL."""
    if not isinstance(location, str | os.PathLike) or not str(location).strip() or "\0" in str(location):
        raise InvalidInputError('the location must be a folder, ":memory:" or a postgresql:// URL')
    if location == IN_MEMORY or is_url(location):
        return None
    return Path(location)


def is_part_of_a_store(path: Path) -> bool:
    """Whether `path` is a store's database, log or lock file.

    Only names are checked, because closing any descriptor of an open database drops this process's locks on it.
    """
    return bool(_STORE_ENTRIES.fullmatch(path.name)) and path.with_name(DATABASE_FILE).exists()


def checked_index(index: str) -> str:
    if index not in ("exact", "chroma") and not str(index).startswith(("http://", "https://")):
        raise InvalidInputError('index must be "exact", "chroma" or the URL of a Chroma server')
    return index


@contextmanager
def replacing(path: str | os.PathLike[str], *, private: bool = True) -> Iterator[BinaryIO]:
    """Yield a new file that replaces `path` only if the block succeeds. Only its owner can read a `private` one."""
    try:
        target = Path(os.path.realpath(path))
        if is_part_of_a_store(target):
            raise InvalidInputError(f"cannot write {path}: it is part of an amem store")
        if Path(path).exists() and not target.is_file():
            # A pipe or a device, such as /dev/stdout, has no earlier content and must stay what it is.
            with Path(path).open("wb") as stream:
                yield stream
            return
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        with _draft_of(target, 0o600 if private else 0o666) as file:
            yield file
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror or type(error).__name__}") from None


@contextmanager
def _draft_of(target: Path, mode: int) -> Iterator[BinaryIO]:
    draft = target.with_name(f".amem-{secrets.token_hex(4)}.partial")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
