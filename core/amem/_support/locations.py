"""What a location names: a folder, memory, or a server."""

import os
import re
from pathlib import Path

from amem.errors import InvalidInputError

IN_MEMORY = ":memory:"
DATABASE_FILE = "amem.db"
_STORE_ENTRIES = re.compile(r"amem\.db(-wal|-shm|-journal)?|amem\.lock", re.IGNORECASE)


def is_url(location: object) -> bool:
    return isinstance(location, str) and "://" in location


def folder_at(location: str | os.PathLike[str]) -> Path | None:
    """The folder that a location names, if it names one."""
    if not isinstance(location, str | os.PathLike) or not str(location).strip() or "\0" in str(location):
        raise InvalidInputError('the location must be a folder, ":memory:" or a postgresql:// URL')
    if location == IN_MEMORY or is_url(location):
        return None
    return Path(location)


def is_part_of_a_store(path: Path) -> bool:
    """Told by names alone, because closing any descriptor of an open database drops this process's locks on it."""
    return bool(_STORE_ENTRIES.fullmatch(path.name)) and path.with_name(DATABASE_FILE).exists()


def checked_index(index: str) -> str:
    if index not in ("exact", "chroma") and not str(index).startswith(("http://", "https://")):
        raise InvalidInputError('index must be "exact", "chroma" or the URL of a Chroma server')
    return index
