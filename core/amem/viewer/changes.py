"""A history as the page shows it: each revision as its difference from the one before."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Any, TypeAlias

from amem.storage.rows import BlockRow
from amem.types import Revision

#: Each part is "kept", "added" or "removed", with its text.
Difference: TypeAlias = list[tuple[str, str]]

_WORDS = re.compile(r"\w+\s*|\W\s*")


def of_revisions(history: Sequence[Revision], context_name: str) -> list[dict[str, Any]]:
    changes = []
    for before, after in pairwise(history):
        fields = {
            "text": _text_difference(before.content, after.content),
            context_name: _text_difference(before.context, after.context),
            "keywords": _label_difference(before.keywords, after.keywords),
            "tags": _label_difference(before.tags, after.tags),
        }
        changes.append(_change(before, after, after.cause, fields))
    return changes


def of_block(versions: Sequence[BlockRow]) -> list[dict[str, Any]]:
    changes = []
    for before, after in pairwise(versions):
        cause = "edited by the model" if after.by_model else "edited"
        changes.append(_change(before, after, cause, {"text": _text_difference(before.text, after.text)}))
    return changes


def _change(
    before: Revision | BlockRow, after: Revision | BlockRow, cause: str, fields: dict[str, Difference]
) -> dict[str, Any]:
    return {
        "number": after.number,
        "dropped": after.number - before.number - 1,
        "cause": cause,
        "at": after.at.isoformat(timespec="seconds"),
        "fields": {name: parts for name, parts in fields.items() if any(fate != "kept" for fate, _ in parts)},
    }


def _text_difference(before: str, after: str) -> Difference:
    if before == after:
        return []
    old, new = _WORDS.findall(before), _WORDS.findall(after)
    parts = []
    for operation, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        was, now = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
        if operation == "equal":
            parts.append(("kept", now))
        else:
            parts += [("removed", was), ("added", now)]
    return [(fate, text) for fate, text in parts if text]


def _label_difference(before: Sequence[str], after: Sequence[str]) -> Difference:
    removed = [("removed", label) for label in before if label not in after]
    return removed + [("kept" if label in before else "added", label) for label in after]
