"""Keeps a scope's catalog and facts in the store, so that a new process need not read every note again.

Vectors are not among them: reading those from their own table is as fast. Every invalidation deletes what was saved.
"""

import json
import sys
import unicodedata
import zlib
from functools import cache
from hashlib import blake2b
from importlib.resources import files
from typing import Any, TypeAlias

import regex
import Stemmer

from amem.storage.rows import SavedIndexRow
from amem.storage.scoped import ScopeData

#: The form in which an index is saved: named runs of bytes, each an array's contents or JSON.
Parts: TypeAlias = dict[str, bytes]

_PIECE_BYTES = 16 * 2**20
_SEAL = "seal"
_VERSION = "version"
#: A scope with fewer notes and facts is not saved, since rebuilding its indexes takes only as long as a few recalls.
FEWEST_TEXTS = 300
# Saving costs in proportion to the scope, so a new process may be left to read this many changed rows, or this share.
_UNSAVED_ROWS = 50
_UNSAVED_SHARE = 0.005


def to_json(value: Any) -> bytes:
    """Encode a value as compact UTF-8 JSON. Lone surrogates are kept, and `json.loads` reads them back."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogatepass")


def nested(name: str, parts: Parts) -> Parts:
    return {f"{name}.{inner}": data for inner, data in parts.items()}


def within(name: str, parts: Parts) -> Parts:
    """The parts that `nested` put under `name`, without that prefix."""
    prefix = f"{name}."
    return {full.removeprefix(prefix): data for full, data in parts.items() if full.startswith(prefix)}


def is_due(data: ScopeData, *, found_unusable: bool) -> bool:
    """Whether a new process would have to read so many rows that saving pays. A row whose links changed counts too."""
    saved = None if found_unusable else data.saved_indexes.first(part=_VERSION)
    since = int(saved.data) if saved and saved.data.isdigit() else 0
    changed = sum(rows.count(version__above=since) for rows in (data.notes, data.facts, data.removals))
    if changed < (_UNSAVED_ROWS if since else FEWEST_TEXTS):
        return False
    texts = data.notes.count() + data.facts.count()
    return texts >= FEWEST_TEXTS and changed >= _UNSAVED_SHARE * texts


def write(data: ScopeData, parts: Parts, version: int) -> None:
    parts = parts | {_VERSION: b"%d" % version}
    data.saved_indexes.delete()
    for name, part in (parts | {_SEAL: _seal(parts)}).items():
        for piece, start in enumerate(range(0, max(len(part), 1), _PIECE_BYTES)):
            data.saved_indexes.insert([SavedIndexRow(part=name, piece=piece, data=part[start : start + _PIECE_BYTES])])


def read(data: ScopeData) -> Parts | None:
    """Load the scope's saved indexes. None if there are none, they are damaged, or another version wrote them."""
    pieces: dict[str, list[bytes]] = {}
    for name, piece in data.saved_indexes.values("part", "data", order="part piece"):
        pieces.setdefault(name, []).append(piece)
    parts = {name: b"".join(of_part) for name, of_part in pieces.items()}
    seal = parts.pop(_SEAL, None)
    return parts if seal and seal == _seal(parts) else None


def _seal(parts: Parts) -> bytes:
    checksums = sorted((name, zlib.crc32(part)) for name, part in parts.items())
    return blake2b(_code_digest() + repr(checksums).encode()).digest()


@cache
def _code_digest() -> bytes:
    """A digest of the code that decides how a text is indexed, so that a change to it needs no version number."""
    digest = blake2b(repr([sys.byteorder, sys.maxsize, unicodedata.unidata_version]).encode())
    digest.update(f"{regex.__version__} {Stemmer.version()}".encode())
    for package in ("amem.indexes", "amem.storage", "amem.text"):
        for file in sorted(files(package).iterdir(), key=lambda file: file.name):
            if file.name.endswith((".py", ".pyc", ".toml")):
                digest.update(file.read_bytes())
    return digest.digest()
