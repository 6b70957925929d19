"""The facts' part of the analysis call: what the prompt says of them, and what is read from the reply."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from amem.settings import Settings
from amem.storage.facts import FactRow
from amem.storage.rows import NoteRow
from amem.text.quoting import one_line, quoted
from amem.text.tokens import shorten
from amem.types import FactKind

LONGEST_FACT = 400
_LONGEST_TOPIC = 40
_MOST_PER_NOTE = 8
_MOST_LINKS = 3
_MOST_SOURCES = 6

_ACTIONS = {
    "repeat": '"repeat" if it says a known fact again',
    "extend": '"extend" if it adds a detail to the very same thing (the text then says both, in at most 35 words)',
    "replace": '"replace" if a known fact or rule no longer holds (the text keeps any part that still does)',
    "contradict": '"contradict" if the two cannot both be true and no change is reported',
}
_LINK_TASK = '- "links": up to 3 known facts that it builds on or takes a name from\n'


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """A fact as the model wrote it, not yet checked against its sources."""

    text: str
    kind: FactKind
    topic: str
    #: In the order of storing.
    sources: list[NoteRow]
    #: "add", or what it does to `target`.
    action: str
    target: FactRow | None
    links: list[FactRow]


class FactRequest:
    """The known facts are numbered from F1."""

    def __init__(self, known: Sequence[FactRow], settings: Settings) -> None:
        self.known = sorted(known, key=lambda fact: (fact.at, fact.seq))
        allowed = {
            "repeat": True,
            "extend": settings.evolve,
            "replace": settings.supersede,
            "contradict": settings.supersede,
        }
        self._actions = [action for action in _ACTIONS if allowed[action] and known]
        self._links = settings.link and bool(known)

    def listing(self) -> str:
        lines = []
        for number, fact in enumerate(self.known, 1):
            label = fact.topic
            if fact.kind == "rule":
                label = f"rule from {fact.speaker or 'the user'}"
            label = shorten(one_line(label).replace('"', "'"), _LONGEST_TOPIC)
            lines.append(f"[F{number}] ({label or fact.kind}) {quoted(shorten(fact.text, LONGEST_FACT))}")
        return "\n".join(lines) or "(none)"

    def tasks(self) -> str:
        tasks = ""
        if self._actions:
            choices = "; ".join(_ACTIONS[action] for action in self._actions)
            tasks += f'- "action": "add" if it is new, as each separate event is; {choices}\n'
            tasks += '- "target": the known fact that the action is about, such as "F1", or null\n'
        if self._links:
            tasks += _LINK_TASK
        return tasks

    def shape(self) -> str:
        fields = ['"text": "..."', '"kind": "fact"', '"topic": "..."', '"sources": [...]']
        if self._actions:
            fields += ['"action": "add"', '"target": null']
        if self._links:
            fields.append('"links": [...]')
        return '"facts": [{' + ", ".join(fields) + "}, ...]"

    def schema(self, new_notes: int) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "text": {"type": "string", "maxLength": LONGEST_FACT},
            "kind": {"type": "string", "enum": list(get_args(FactKind))},
            "topic": {"type": "string", "maxLength": _LONGEST_TOPIC},
            "sources": {"type": "array", "items": {"type": "integer"}, "minItems": 1, "maxItems": _MOST_SOURCES},
        }
        if self._actions:
            fields["action"] = {"type": "string", "enum": ["add", *self._actions]}
            fields["target"] = {"type": ["string", "null"], "maxLength": len("F999")}
        if self._links:
            label = {"type": "string", "maxLength": len("F999")}
            fields["links"] = {"type": "array", "items": label, "maxItems": _MOST_LINKS}
        fact = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
        return {"type": "array", "items": fact, "maxItems": _MOST_PER_NOTE * new_notes}

    def read(self, items: Sequence[object], note: Callable[[object], NoteRow | None], new_notes: int) -> list[Proposal]:
        """The well-formed facts among `items`. `note` gives the shown note that a number stands for."""
        proposals = [self._proposal(item, note) for item in items if isinstance(item, dict)]
        return [proposal for proposal in proposals if proposal][: _MOST_PER_NOTE * new_notes]

    def _proposal(self, item: Mapping[str, Any], note: Callable[[object], NoteRow | None]) -> Proposal | None:
        text, topic = item.get("text"), item.get("topic")
        cited = {found.id: found for found in map(note, _listed(item.get("sources"))) if found}
        target = self._fact(item.get("target"))
        action = str(item.get("action")).lower()
        if target is None or action not in self._actions:
            action = "add"
        if action == "repeat" and target is not None:
            text = target.text
        # A fact is not cut to length, since its end may be what makes it true.
        elif not isinstance(text, str) or len(text) > LONGEST_FACT or not any(map(str.isalpha, text)):
            return None
        if not cited:
            return None
        links = {fact.id: fact for fact in map(self._fact, _listed(item.get("links"))) if fact and self._links}
        return Proposal(
            text=one_line(text),
            kind=item["kind"] if item.get("kind") in get_args(FactKind) else "fact",
            topic=shorten(one_line(topic), _LONGEST_TOPIC) if isinstance(topic, str) else "",
            sources=sorted(cited.values(), key=lambda source: source.seq)[-_MOST_SOURCES:],
            action=action,
            target=target,
            links=list(links.values())[:_MOST_LINKS],
        )

    def _fact(self, label: object) -> FactRow | None:
        match = re.fullmatch(r"\[?[Ff]([0-9]{1,6})\]?", str(label).strip())
        if match and 1 <= int(match[1]) <= len(self.known):
            return self.known[int(match[1]) - 1]
        return None


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
