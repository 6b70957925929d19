"""How the path of a saved value is stored: spelled out in its note's key, and in a form that an index can sort."""

import json
from collections.abc import Sequence
from contextlib import suppress

from amem.storage.rows import VALUE_KEY

#: PostgreSQL limits the size of an index entry.
LONGEST_SORTABLE = 1000


def key_of(path: Sequence[str]) -> str:
    return VALUE_KEY + json.dumps(list(path), ensure_ascii=False)


def path_of(key: str | None) -> tuple[str, ...] | None:
    """The path of the saved value that has this note key, or None for the key of any other note."""
    if key and key.startswith(VALUE_KEY):
        with suppress(ValueError):
            path = json.loads(key.removeprefix(VALUE_KEY))
            if isinstance(path, list) and all(isinstance(label, str) for label in path):
                return tuple(path)
    return None


def sortable(labels: Sequence[str]) -> bytes:
    """Encode labels as bytes that keep the tuples' sort order and prefixes. Very long results are truncated."""
    encoded = (label.encode("utf-8", "surrogatepass").replace(b"\0", b"\0\1") + b"\0\0" for label in labels)
    return b"".join(encoded)[:LONGEST_SORTABLE]


def namespace_of(key: str | None) -> bytes | None:
    """The value of the column `notes.namespace`: all labels of the path but the last."""
    path = path_of(key)
    return None if path is None else sortable(path[:-1])
