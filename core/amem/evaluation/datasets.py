"""Reads the files to measure on, and picks the questions."""

import json
import random
from dataclasses import replace
from pathlib import Path
from typing import Any

from amem import validation
from amem.errors import InvalidInputError
from amem.transfer import locomo
from amem.transfer.locomo import Conversation, Question

_NOTE_FIELDS = {"keywords", "tags", "context"}


def read(path: Path, name: str | None = None) -> list[Conversation]:
    """The file's conversations, or the one called `name`."""
    parsed = _parsed(path)
    try:
        found = locomo.conversations(parsed) if locomo.is_locomo(parsed) else _plain_conversations(parsed)
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error}") from None
    if chosen := [conversation for conversation in found if name in (None, conversation.name)]:
        return chosen
    raise InvalidInputError(f"{path} has no conversation {name!r}; it has {', '.join(each.name for each in found)}")


def with_notes(conversation: Conversation, path: Path) -> Conversation:
    """The conversation with the keywords, tags and context that the file gives by turn key."""
    notes, keys = _parsed(path), {item["key"] for item in conversation.items}
    if not isinstance(notes, dict) or not notes:
        raise InvalidInputError(f"{path} must be an object that maps turn keys to keywords, tags and context")
    for key, fields in notes.items():
        if key not in keys:
            raise InvalidInputError(f"{path}: {conversation.name} has no turn {key!r}; are these another's notes?")
        if not isinstance(fields, dict) or not fields.keys() <= _NOTE_FIELDS:
            raise InvalidInputError(f"{path}: {key!r} must be an object with only keywords, tags and context")
        for name, value in fields.items():
            if name == "context":
                validation.text(value, f"{path}: the context of {key!r}", validation.MAX_NAME, blank=True)
            else:
                validation.labels(value, f"{path}: the {name} of {key!r}")
    return replace(conversation, items=[item | notes.get(item["key"], {}) for item in conversation.items])


def scorable(conversations: list[Conversation], limit: int | None) -> list[Conversation]:
    """Without the questions that have no evidence or are meant to have no answer, and with at most `limit` others."""
    usable = [
        (place, number)
        for place, conversation in enumerate(conversations)
        for number, question in enumerate(conversation.questions)
        if question.evidence and question.category != locomo.ADVERSARIAL
    ]
    if not usable:
        raise InvalidInputError("no question has evidence that names a turn, so there is nothing to measure")
    # Files list their questions by category. With a fixed shuffle, a higher limit only adds questions.
    random.Random(0).shuffle(usable)
    chosen = set(usable[:limit])
    narrowed = (
        replace(each, questions=[question for n, question in enumerate(each.questions) if (place, n) in chosen])
        for place, each in enumerate(conversations)
    )
    return [conversation for conversation in narrowed if conversation.questions]


def _parsed(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{path} is not JSON: {error}") from None


def _plain_conversations(parsed: object) -> list[Conversation]:
    samples = parsed if isinstance(parsed, list) else [parsed]
    if not samples or not all(isinstance(sample, dict) and "turns" in sample for sample in samples):
        raise InvalidInputError('expected LoCoMo\'s format, or an object with "turns" and "questions"')
    return locomo.each_checked(samples, "conversation", _plain_conversation)


def _plain_conversation(sample: dict[str, Any], number: int) -> Conversation:
    items = locomo.each_checked(sample["turns"], "turn", lambda turn, _: _plain_item(turn))
    keys = locomo.unique_keys(items)

    def question(entry: dict[str, Any], _: int) -> Question:
        evidence = entry.get("evidence") or []
        cited = map(str, evidence if isinstance(evidence, list) else [evidence])
        return Question.checked(entry, category=str(entry.get("category", "uncategorized")), evidence=cited, keys=keys)

    questions = locomo.each_checked(sample.get("questions") or [], "question", question)
    return Conversation(name=str(sample.get("name") or f"conversation-{number}"), items=items, questions=questions)


def _plain_item(turn: dict[str, Any]) -> dict[str, Any]:
    key = turn.get("key")
    return {
        "text": validation.text(turn.get("text"), "text"),
        "key": validation.name(str(key) if isinstance(key, int) else key, "key"),
        "at": validation.moment(turn.get("at"), "at"),
        **{name: validation.optional_name(turn.get(name) or None, name) for name in ("speaker", "role", "thread")},
    }
