"""All that a user or caller put in a stored row, keys and names included, as one text."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from amem._support.messages import ROLES
from amem.storage.facts import FactRow
from amem.storage.rows import FIELDS, MessageRow, NoteRow, RevisionRow
from amem.text.words import fold

_ENCODED_FILE = re.compile(r"(?:data:[^,]{0,200},)?[A-Za-z0-9+/=_-]{500,}")
# An id such as "msg-12" only counts messages, and would match a short number by chance.
_COUNTER = re.compile(r"(?:[a-z]{1,8}[-_:]?)?\d{1,5}")
_OWN_ROLES = (*ROLES, "document")
# No phrase runs across this, as it may across the line break between two values.
_APART = "\n¶\n"


def own_text(note: NoteRow) -> str:
    """What was given with a note, as opposed to what was derived. Its thread's name is the thread's."""
    return _APART.join([note.content, labels_of(note)])


def labels_of(note: NoteRow) -> str:
    """`own_text` without the content."""
    metadata, named = dict(note.metadata), []
    if note.document:  # amem wrote these keys
        named = [metadata.pop("document", None), metadata.pop("title", None)]
        metadata.pop("page", None)
    role = None if note.role in _OWN_ROLES else note.role
    given = [getattr(note, name) for name in note.given]
    labels = [note.speaker, role, note.key, _telling(note.message_id), *named, metadata, *given]
    labels += (note.call or {}).values()
    return _joined([label for label in labels if label])


def revision_text(revision: RevisionRow) -> str:
    """A note's earlier content, and the fields that no model wrote."""
    written = {name for source in revision.sources for name in source["fields"]}
    fields = {"keywords": revision.keywords, "tags": revision.tags, "context": [revision.context]}
    labels = [label for name in FIELDS if name not in written for label in fields[name]]
    # Keywords that nobody gave are words of the content, out of their context.
    content = fold(revision.content)
    return _APART.join([revision.content, *(label for label in labels if fold(label) not in content)])


def fact_text(fact: FactRow) -> str:
    """With all that it ever said."""
    revisions = [[revision["text"], revision["topic"], revision["tags"]] for revision in fact.history]
    return _joined([revisions, fact.speaker, fact.key, fact.metadata])


def message_text(message: MessageRow) -> str:
    fields = dict(message.body)
    content = fields.pop("content", "")
    blocks = [_without_own_keys(block) for block in content] if isinstance(content, list) else content
    calls = [_without_own_keys(call | {"id": _telling(call["id"])}) for call in fields.pop("tool_calls", [])]
    ids = [_telling(fields.pop(name, None)) for name in ("id", "tool_call_id")]
    return _joined([blocks, calls, ids, list(fields.values())])


def _telling(id: str | None) -> str | None:
    return None if id is None or _COUNTER.fullmatch(id) else id


def _without_own_keys(part: object) -> object:
    """The keys of a content block or a tool call, and a block's type, are the format's words and not the user's."""
    if not isinstance(part, Mapping):
        return part
    return [value for key, value in part.items() if key != "type"]


def _joined(value: object) -> str:
    keys: list[str] = []
    values = "\n".join(_values(value, keys))
    return _APART.join([values, *keys])


def _values(value: Any, keys: list[str]) -> Iterator[str]:
    """The strings and numbers in `value`. Its keys are added to `keys`."""
    if isinstance(value, dict):
        keys += value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _values(item, keys)
    elif isinstance(value, str):
        if not _ENCODED_FILE.fullmatch(value):
            yield value
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield str(value)
