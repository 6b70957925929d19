"""The one model call that analyzes, links and evolves: its prompt, and the checks on its reply.

The model sees small numbers in place of ids, and can touch only the notes that those numbers stand for.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import Template
from typing import Any, TypeGuard

import json_repair

from amem.storage.rows import NoteRow
from amem.text.dates import spelled_day
from amem.text.quoting import one_line, quoted
from amem.text.tokens import clip, shorten
from amem.text.words import STOP_WORDS, fold, terms

_LINK_TASK = '- "links": the numbers of other notes about the same specific thing, if any\n'
_REPLACE_TASK = '- "replaces": the number of a note whose fact it makes untrue, else null; more facts replace nothing\n'
_EVOLVE_TASK = (
    'Under "updates", list each earlier note whose meaning a new note changes or explains, if any, with its number "n" '
    'and its new "context", "keywords" and "tags".\n'
)

MOST_KEYWORDS, MOST_TAGS, MOST_LINKS, MOST_UPDATES = 8, 5, 4, 4
LONGEST_LABEL, LONGEST_CONTEXT = 40, 300
_NEW_NOTE_TOKENS, _EARLIER_NOTE_TOKENS = 400, 60
_REPLY_TOKENS_PER_ITEM = 200
_TERMS_OF_A_QUOTE = 4
_LONGEST_REPLY = 200_000
_PLACEHOLDERS = frozenset({"", "none", "null", "n/a", "string", "keyword", "keywords", "tag", "tags", "context"})


@dataclass(frozen=True, kw_only=True)
class Tasks:
    link: bool
    evolve: bool
    supersede: bool


@dataclass(frozen=True)
class Finding:
    """What the model says of one note. Empty fields are left as they are."""

    keywords: list[str]
    tags: list[str]
    context: str
    links: list[str] = field(default_factory=list)
    replaces: str | None = None


@dataclass(frozen=True)
class Reply:
    analyses: dict[str, Finding]
    updates: dict[str, Finding]


class Request:
    """New notes are numbered from 1, and the earlier notes after them."""

    def __init__(self, new: Sequence[NoteRow], earlier: Sequence[NoteRow], tasks: Tasks) -> None:
        self.new = list(new)
        self.earlier = sorted(earlier, key=lambda note: (note.at, note.seq))
        self.shown = self.new + self.earlier
        self.max_tokens = _REPLY_TOKENS_PER_ITEM * (len(new) + MOST_UPDATES)
        several = len(self.shown) > 1
        self._tasks = Tasks(
            link=tasks.link and several, evolve=tasks.evolve and several, supersede=tasks.supersede and several
        )

    def prompt(self, template: str) -> str:
        tasks = self._tasks
        item = '"keywords": [...], "context": "...", "tags": [...]'
        item += ', "links": [...]' * tasks.link + ', "replaces": null' * tasks.supersede
        return Template(template).substitute(
            earlier=_listing(self.earlier, len(self.new) + 1, _EARLIER_NOTE_TOKENS) or "(none)",
            notes=_listing(self.new, 1, _NEW_NOTE_TOKENS),
            numbers=", ".join(f"[{number + 1}]" for number in range(len(self.new))),
            tasks=_LINK_TASK * tasks.link + _REPLACE_TASK * tasks.supersede + _EVOLVE_TASK * tasks.evolve,
            shape='{"1": {' + item + "}" + ", ..." * (len(self.new) > 1) + ', "updates": [...]' * tasks.evolve + "}",
        )

    def schema(self) -> dict[str, Any]:
        """Holds no text from the notes, since providers cache schemas."""
        label = {"type": "string", "minLength": 2, "maxLength": LONGEST_LABEL}
        fields: dict[str, Any] = {
            "keywords": {"type": "array", "items": label, "minItems": 2, "maxItems": 5},
            "context": {"type": "string", "minLength": 10, "maxLength": LONGEST_CONTEXT},
            "tags": {"type": "array", "items": label, "minItems": 1, "maxItems": 3},
        }
        item = dict(fields)
        if self._tasks.link:
            item["links"] = {"type": "array", "items": {"type": "integer"}, "maxItems": MOST_LINKS}
        if self._tasks.supersede:
            item["replaces"] = {"type": ["integer", "null"]}
        reply: dict[str, Any] = {str(number + 1): _object(item) for number in range(len(self.new))}
        if self._tasks.evolve:
            update = _object({"n": {"type": "integer"}, **fields})
            reply["updates"] = {"type": "array", "items": update, "maxItems": MOST_UPDATES}
        return _object(reply)

    def read(self, text: str) -> Reply:
        """The valid parts of a reply. A new note with no entry in `analyses` got nothing usable."""
        items, updates = _items(text[:_LONGEST_REPLY])
        reply = Reply({}, {})
        new_ids = {note.id for note in self.new}
        for number, item in items:
            finding = self._finding(item)
            if (id := self._id(number)) in new_ids and id and finding.keywords and finding.context:
                reply.analyses.setdefault(id, finding)
        # A small model's "update" is often the new note's description again, which would blur the neighbor.
        described = {finding.context for finding in reply.analyses.values()}
        for item in updates if self._tasks.evolve and reply.analyses else []:
            update, has_room = self._finding(item), len(reply.updates) < max(MOST_UPDATES, len(self.new))
            if (id := self._id(item.get("n"))) and has_room and update.context not in described:
                reply.updates.setdefault(id, update)
        return reply

    def is_mixed_up(self, reply: Reply) -> bool:
        """Whether the model cannot keep notes apart: it gave most of them one description, or quoted the wrong one."""
        described = {note.content: reply.analyses[note.id] for note in self.new if note.id in reply.analyses}
        distinct = {(*finding.keywords, finding.context) for finding in described.values()}
        texts = [set(terms(text)) for note in self.shown for text in (note.content, note.context)]

        def quotes_another(content: str, finding: Finding) -> bool:
            said = set(terms(finding.context))
            is_foreign = len(said) >= _TERMS_OF_A_QUOTE and len(said.intersection(terms(content))) < len(said) / 3
            return is_foreign and any(said <= text for text in texts)

        misquoted = sum(quotes_another(content, finding) for content, finding in described.items())
        return (len(described) > 1 and len(distinct) <= len(described) // 2) or misquoted > len(described) / 2

    def _finding(self, item: Mapping[str, Any]) -> Finding:
        links = item.get("links") if self._tasks.link else None
        linked = filter(None, map(self._id, links if isinstance(links, list) else []))
        context = item.get("context")
        return Finding(
            keywords=_labels(item.get("keywords"))[:MOST_KEYWORDS],
            tags=list(dict.fromkeys(tag.lower() for tag in _labels(item.get("tags"))))[:MOST_TAGS],
            context=shorten(one_line(context), LONGEST_CONTEXT) if _says_something(context) else "",
            links=list(dict.fromkeys(linked))[:MOST_LINKS],
            replaces=self._id(item.get("replaces")) if self._tasks.supersede else None,
        )

    def _id(self, number: object) -> str | None:
        match = re.fullmatch(r"\[?([0-9]{1,6})\]?", str(number).strip())
        return self.shown[int(match[1]) - 1].id if match and 1 <= int(match[1]) <= len(self.shown) else None


def _listing(notes: Sequence[NoteRow], first_number: int, tokens: int) -> str:
    lines, day = [], None
    for number, note in enumerate(notes, first_number):
        if note.at.date() != day:
            day = note.at.date()
            lines.append(f"On {day:%A} {spelled_day(day)}:")
        who = shorten(one_line(note.speaker or note.role or ""), LONGEST_LABEL)
        line = f"[{number}] " + (f"{who}: " if who else "") + quoted(clip(note.content, tokens))
        lines.append(line + (f" (context: {quoted(shorten(note.context, LONGEST_CONTEXT))})" if note.context else ""))
    return "\n".join(lines)


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _items(text: str) -> tuple[list[tuple[object, Mapping[str, Any]]], list[Mapping[str, Any]]]:
    """The numbered items and the updates, from the shape that was asked for or from a near miss."""
    # Whatever follows the last closing brace is chatter, or an item that was cut off.
    try:
        parsed: Any = json_repair.loads(text[: text.rfind("}") + 1])
    except (ValueError, RecursionError):
        return [], []
    items: list[tuple[object, Any]] = []
    updates: list[Any] = []
    parts = parsed if isinstance(parsed, list) else [parsed]
    if isinstance(parsed, dict) and (wrapped := parsed.get("notes")):
        parts = [*(wrapped if isinstance(wrapped, list) else [wrapped]), parsed]
    for position, part in enumerate(parts, 1):
        if not isinstance(part, dict):
            continue
        if "keywords" in part:
            items.append((part.get("n", position), part))
        items += part.items()
        updates += part["updates"] if isinstance(part.get("updates"), list) else []
    return [pair for pair in items if isinstance(pair[1], dict)], [item for item in updates if isinstance(item, dict)]


def _says_something(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and any(map(str.isalnum, value)) and value.strip().lower() not in _PLACEHOLDERS


def _labels(value: object) -> list[str]:
    values = value.split(",") if isinstance(value, str) else value if isinstance(value, list) else []
    labels = (shorten(one_line(label), LONGEST_LABEL) for label in values if _says_something(label))
    return list({fold(label): label for label in labels if label and fold(label) not in STOP_WORDS}.values())
