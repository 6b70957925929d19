"""What a location names: a folder, memory, or a server."""

import os
from pathlib import Path

from amem.errors import InvalidInputError

IN_MEMORY = ":memory:"


def is_url(location: object) -> bool:
    return isinstance(location, str) and "://" in location


def folder_at(location: str | os.PathLike[str]) -> Path | None:
    """The folder that a location names, if it names one."""
    if not isinstance(location, str | os.PathLike) or not str(location).strip() or "\0" in str(location):
        raise InvalidInputError('the location must be a folder, ":memory:" or a postgresql:// URL')
    if location == IN_MEMORY or is_url(location):
        return None
    return Path(location)


def checked_index(index: str) -> str:
    if index not in ("exact", "chroma") and not str(index).startswith(("http://", "https://")):
        raise InvalidInputError('index must be "exact", "chroma" or the URL of a Chroma server')
    return index
