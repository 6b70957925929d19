"""The one model call that analyzes notes and writes facts: its prompt, and the checks on its reply.

The model sees small numbers in place of ids, and can touch only the notes that those numbers stand for.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from string import Template
from typing import Any, TypeGuard

import json_repair

from amem.extraction.proposals import FactRequest, Proposal
from amem.indexes.layout import call_text
from amem.settings import Prompts
from amem.storage.rows import NoteRow
from amem.text.dates import spelled_day
from amem.text.quoting import one_line, quoted
from amem.text.tokens import clip, count_tokens, shorten
from amem.text.words import STOP_WORDS, fold, terms

_LINK_TASK = '- "links": the numbers of other notes about the same specific thing, if any\n'
_REPLACE_TASK = '- "replaces": the number of a note whose fact it makes untrue, else null; more facts replace nothing\n'
_EVOLVE_TASK = (
    'Under "updates", list each earlier note whose meaning a new note changes or explains, if any, with its number "n" '
    'and its new "context", "keywords" and "tags".\n'
)

MOST_KEYWORDS = 8
MOST_TAGS = 5
MOST_LINKS = 4
MOST_UPDATES = 4
LONGEST_LABEL = 40
LONGEST_CONTEXT = 300
_NEW_NOTE_TOKENS = 600
_EARLIER_NOTE_TOKENS = 60
_CALL_TOKENS = 80
# A long answer or tool result often has its conclusion last.
_END_CHARACTERS = 400
_CUT = "[…]"
_REPLY_TOKENS_PER_ITEM = 200
_FACT_TOKENS_PER_NOTE = 300
_REPEATS_OF_A_LOOP = 4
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
    analyses: dict[str, Finding] = field(default_factory=dict)
    updates: dict[str, Finding] = field(default_factory=dict)
    #: The new notes that the model passed over as filler.
    skipped: set[str] = field(default_factory=set)
    #: None if the reply has no list of facts.
    facts: list[Proposal] | None = None

    def settles(self, note_id: str) -> bool:
        return note_id in self.analyses or note_id in self.skipped

    @property
    def loops(self) -> bool:
        """A very small model writes one fact over and over, until the list may hold no more."""
        written = Counter((fact.text, *(note.id for note in fact.sources)) for fact in self.facts or ())
        return max(written.values(), default=0) >= _REPEATS_OF_A_LOOP


class Request:
    """New notes are numbered from 1, and the earlier notes after them.

    With `facts`, the model is asked to link and evolve facts and not notes. A reply may still do both.
    """

    def __init__(
        self, new: Sequence[NoteRow], earlier: Sequence[NoteRow], tasks: Tasks, facts: FactRequest | None
    ) -> None:
        self.facts = facts
        self.new = list(new)
        self.earlier = sorted(earlier, key=lambda note: (note.at, note.seq))
        self.shown = self.new + self.earlier
        self.max_tokens = _REPLY_TOKENS_PER_ITEM * (len(new) + MOST_UPDATES)
        if facts:
            self.max_tokens += _FACT_TOKENS_PER_NOTE * len(new)
        several = len(self.shown) > 1
        self._tasks = Tasks(
            link=tasks.link and several, evolve=tasks.evolve and several, supersede=tasks.supersede and several
        )

    def prompt(self, prompts: Prompts) -> str:
        with_contexts = self.facts is None
        parts = {
            "earlier": _listing(self.earlier, len(self.new) + 1, _start_of, with_contexts) or "(none)",
            "notes": _listing(self.new, 1, _start_and_end_of, with_contexts),
            "numbers": ", ".join(f"[{number + 1}]" for number in range(len(self.new))),
        }
        fields = '"keywords": [...], "context": "...", "tags": [...]'
        more_notes = ", ..." if len(self.new) > 1 else ""
        if self.facts:
            shape = "{" + self.facts.shape() + ', "1": {' + fields + "}" + more_notes + "}"
            parts |= {"facts": self.facts.listing(), "tasks": self.facts.tasks(), "shape": shape}
            return Template(prompts.facts).substitute(parts)
        tasks, updates = "", ""
        if self._tasks.link:
            tasks += _LINK_TASK
            fields += ', "links": [...]'
        if self._tasks.supersede:
            tasks += _REPLACE_TASK
            fields += ', "replaces": null'
        if self._tasks.evolve:
            tasks += _EVOLVE_TASK
            updates = ', "updates": [...]'
        parts |= {"tasks": tasks, "shape": '{"1": {' + fields + "}" + more_notes + updates + "}"}
        return Template(prompts.analysis).substitute(parts)

    def schema(self) -> dict[str, Any]:
        """Holds no text from the notes, since providers cache schemas."""
        label = {"type": "string", "minLength": 2, "maxLength": LONGEST_LABEL}
        fields: dict[str, Any] = {
            "keywords": {"type": "array", "items": label, "minItems": 2, "maxItems": 5},
            "context": {"type": "string", "minLength": 10, "maxLength": LONGEST_CONTEXT},
            "tags": {"type": "array", "items": label, "minItems": 1, "maxItems": 3},
        }
        if self.facts:
            entry = {"anyOf": [_object(fields), {"type": "null"}]}
            entries = {str(number + 1): entry for number in range(len(self.new))}
            return _object({"facts": self.facts.schema(len(self.new)), **entries})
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
        """The valid parts of a reply. A new note that it does not settle got nothing usable."""
        parsed = _parse(text[:_LONGEST_REPLY])
        analyses = self._analyses(parsed)
        updates = self._updates(parsed, analyses) if self._tasks.evolve and analyses else {}
        if self.facts is None or parsed.facts is None:
            return Reply(analyses, updates)
        entries = {self._id(number): item for number, item in parsed.items}
        # A note with no entry is filler too, unless the reply was cut off before it.
        skipped = {note.id for note in self.new if not entries.get(note.id) and (note.id in entries or parsed.is_whole)}
        return Reply(analyses, updates, skipped, self.facts.read(parsed.facts, self._note, len(self.new)))

    def _analyses(self, parsed: "_Parsed") -> dict[str, Finding]:
        analyses: dict[str, Finding] = {}
        new_ids = {note.id for note in self.new}
        for number, item in parsed.items:
            id = self._id(number)
            if id is not None and id in new_ids and isinstance(item, dict):
                finding = self._finding(item)
                if finding.keywords and finding.context:
                    analyses.setdefault(id, finding)
        return analyses

    def _updates(self, parsed: "_Parsed", analyses: dict[str, Finding]) -> dict[str, Finding]:
        # A small model's "update" is often the new note's description again, which would blur the neighbor.
        described = {finding.context for finding in analyses.values()}
        updates: dict[str, Finding] = {}
        for item in parsed.updates:
            id, update = self._id(item.get("n")), self._finding(item)
            if id and len(updates) < max(MOST_UPDATES, len(self.new)) and update.context not in described:
                updates.setdefault(id, update)
        return updates

    def is_mixed_up(self, reply: Reply) -> bool:
        """Whether the model cannot keep notes apart: it gave most of them one description, or quoted the wrong one."""
        described = {note.content: reply.analyses[note.id] for note in self.new if note.id in reply.analyses}
        distinct = {(*finding.keywords, finding.context) for finding in described.values()}
        texts = [set(terms(text)) for note in self.shown for text in (note.content, note.context)]

        def quotes_another(content: str, finding: Finding) -> bool:
            reported = set(terms(finding.context))
            shared = reported.intersection(terms(content))
            is_foreign = len(reported) >= _TERMS_OF_A_QUOTE and len(shared) < len(reported) / 3
            return is_foreign and any(reported <= text for text in texts)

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

    def _note(self, number: object) -> NoteRow | None:
        match = re.fullmatch(r"\[?([0-9]{1,6})\]?", str(number).strip())
        return self.shown[int(match[1]) - 1] if match and 1 <= int(match[1]) <= len(self.shown) else None

    def _id(self, number: object) -> str | None:
        note = self._note(number)
        return note.id if note else None


def _listing(notes: Sequence[NoteRow], first_number: int, cut: Callable[[str], str], with_contexts: bool) -> str:
    lines, day = [], None
    for number, note in enumerate(notes, first_number):
        if note.at.date() != day:
            day = note.at.date()
            lines.append(f"On {day:%A} {spelled_day(day)}:")
        who = _who(note, with_role=not with_contexts)
        line = f"[{number}] " + (f"{who}: " if who else "") + quoted(cut(note.content))
        if note.context and with_contexts:
            line += f" (context: {quoted(shorten(note.context, LONGEST_CONTEXT))})"
        lines.append(line)
    return "\n".join(lines)


def _who(note: NoteRow, *, with_role: bool) -> str:
    """The speaker and the role, or for a tool's result the call that it answers."""
    if note.call:
        return "tool " + _start_of(one_line(call_text(note)).replace('"', "'"), _CALL_TOKENS)
    speaker, role = (shorten(one_line(name or ""), LONGEST_LABEL) for name in (note.speaker, note.role))
    if with_role and speaker and role and speaker != role:
        return f"{speaker} ({role})"
    return speaker or role


def _start_of(text: str, tokens: int = _EARLIER_NOTE_TOKENS) -> str:
    start = clip(text, tokens)
    return text if start == text else f"{start.removesuffix('…')} {_CUT}"


def _start_and_end_of(text: str) -> str:
    if clip(text, _NEW_NOTE_TOKENS) == text:
        return text
    # Its first word may be half of one, which would escape the search for forgotten words.
    end = text[-min(_END_CHARACTERS, len(text) // 8) :].split(maxsplit=1)[1:]
    return " ".join([_start_of(text, _NEW_NOTE_TOKENS - count_tokens("".join(end))), *end])


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


@dataclass
class _Parsed:
    #: Each note's number with its entry.
    items: list[tuple[object, Any]] = field(default_factory=list)
    updates: list[Mapping[str, Any]] = field(default_factory=list)
    facts: list[object] | None = None
    is_whole: bool = False


def _parse(text: str) -> _Parsed:
    """Reads the shape that was asked for, or a near miss."""
    # Whatever follows the last closing brace is chatter, or an item that was cut off.
    text = text[: text.rfind("}") + 1]
    try:
        value: Any = json_repair.loads(text)
    except (ValueError, RecursionError):
        return _Parsed()
    parsed = _Parsed(is_whole=text.count("{") == text.count("}"))
    parts = _listed(value)
    if isinstance(value, dict) and value.get("notes"):
        parts = [*_listed(value["notes"]), value]
    for position, part in enumerate(parts, 1):
        if not isinstance(part, dict):
            continue
        if "keywords" in part:
            parsed.items.append((part.get("n", position), part))
        parsed.items += part.items()
        if isinstance(part.get("updates"), list):
            parsed.updates += [item for item in part["updates"] if isinstance(item, dict)]
        if isinstance(part.get("facts"), list):
            parsed.facts = [*(parsed.facts or []), *part["facts"]]
    return parsed


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _says_something(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and any(map(str.isalnum, value)) and value.strip().lower() not in _PLACEHOLDERS


def _labels(value: object) -> list[str]:
    values = value.split(",") if isinstance(value, str) else _listed(value)
    labels = (shorten(one_line(label), LONGEST_LABEL) for label in values if _says_something(label))
    return list({fold(label): label for label in labels if label and fold(label) not in STOP_WORDS}.values())
