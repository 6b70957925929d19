"""Reads the files to measure on, and picks the questions."""

import json
import random
from dataclasses import replace
from pathlib import Path
from typing import Any

from amem._support import validation
from amem._support.messages import ROLE_SYNONYMS
from amem.errors import InvalidInputError
from amem.evaluation import runs
from amem.evaluation.cases import Conversation, Question, checked_quotes
from amem.extraction import given
from amem.transfer import locomo

_NOTE_FIELDS = {"keywords", "tags", "context"}


def read(path: Path, name: str | None = None) -> list[Conversation]:
    """The file's conversations, or the one called `name`."""
    parsed = _parsed(path)
    try:
        found = _conversations(parsed)
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error}") from None
    chosen = [conversation for conversation in found if name in (None, conversation.name)]
    if not chosen:
        raise InvalidInputError(f"{path} has no conversation {name!r}; it has {_names(found)}")
    return chosen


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


def with_facts(conversations: list[Conversation], path: Path) -> list[Conversation]:
    """Those of the conversations that the file has facts for, with these."""
    if any(each.runs for each in conversations):
        raise InvalidInputError("--facts cite turns by their keys, and an agent's runs have none")
    by_name = _parsed(path)
    if not isinstance(by_name, dict):
        raise InvalidInputError(f"{path} must be an object that maps conversations' names to lists of facts")
    found = []
    for conversation in conversations:
        try:
            facts = _facts(by_name.get(conversation.name, []), conversation)
        except InvalidInputError as error:
            raise InvalidInputError(f"{path}: {conversation.name}: {error}") from None
        if facts:
            found.append(replace(conversation, facts=facts))
    if not found:
        raise InvalidInputError(f"{path} has no facts for {_names(conversations)}")
    return found


def scorable(conversations: list[Conversation], limit: int | None) -> list[Conversation]:
    """With at most `limit` questions, and none that lacks both evidence and quotes or is meant to have no answer."""
    usable = [
        (position, number)
        for position, conversation in enumerate(conversations)
        for number, question in enumerate(conversation.questions)
        if (question.evidence or question.quotes) and question.category != locomo.ADVERSARIAL
    ]
    if not usable:
        raise InvalidInputError("no question has quotes or evidence that names a turn, so there is nothing to measure")
    # Files list their questions by category. With a fixed shuffle, a higher limit only adds questions.
    random.Random(0).shuffle(usable)
    chosen = set(usable[:limit])
    narrowed = []
    for position, conversation in enumerate(conversations):
        questions = [each for number, each in enumerate(conversation.questions) if (position, number) in chosen]
        if questions:
            narrowed.append(replace(conversation, questions=questions))
    return narrowed


def _names(conversations: list[Conversation]) -> str:
    return ", ".join(each.name for each in conversations)


def _parsed(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{path} is not JSON: {error}") from None


def _conversations(parsed: object) -> list[Conversation]:
    if locomo.is_locomo(parsed):
        return [
            Conversation(name=each.name, items=each.items, questions=[Question(**vars(q)) for q in each.questions])
            for each in locomo.conversations(parsed)
        ]
    samples = parsed if isinstance(parsed, list) else [parsed]
    for field, reader in (("turns", _plain_conversation), ("threads", runs.conversation)):
        if samples and isinstance(samples[0], dict) and field in samples[0]:
            return locomo.each_checked(samples, "conversation", reader)
    raise InvalidInputError(
        'expected LoCoMo\'s format, an object with "turns" and "questions", or one with "threads" and "probes"'
    )


def _plain_conversation(sample: dict[str, Any], number: int) -> Conversation:
    items = locomo.each_checked(sample.get("turns"), "turn", lambda turn, _: _plain_item(turn))
    keys = locomo.unique_keys(items)
    by_key = {item["key"]: item for item in items}

    def question(entry: dict[str, Any], _: int) -> Question:
        category = locomo.category_of(entry.get("category"))
        asked = locomo.Question.checked(entry, category=category, evidence=_keys(entry.get("evidence")), keys=keys)
        sources = [by_key[key] for key in asked.evidence] or items
        quotes = checked_quotes(entry.get("quotes"), ((item["role"], item["text"]) for item in sources))
        return Question(**vars(asked), quotes=quotes)

    questions = locomo.each_checked(sample.get("questions") or [], "question", question)
    return Conversation(name=str(sample.get("name") or f"conversation-{number}"), items=items, questions=questions)


def _facts(entries: object, conversation: Conversation) -> list[dict[str, Any]]:
    keys = {item["key"] for item in conversation.items}

    def fact(entry: dict[str, Any], _: int) -> dict[str, Any]:
        sources = _keys(entry.get("sources"))
        for key in sources:
            if key not in keys:
                raise InvalidInputError(f"its source {key[:40]!r} is the key of no turn")
        return {
            "text": validation.text(entry.get("text"), "text", given.LONGEST_TEXT),
            "kind": given.checked_kind(entry.get("kind") or "fact"),
            "topic": validation.optional_name(entry.get("topic") or None, "topic"),
            "sources": sources,
        }

    return locomo.each_checked(entries, "fact", fact)


def _keys(cited: object) -> list[str]:
    """One key or a list of them. A key may be written as a number."""
    if cited is None:
        return []
    return [locomo.as_label(key) for key in (cited if isinstance(cited, list) else [cited])]


def _plain_item(turn: dict[str, Any]) -> dict[str, Any]:
    key = turn.get("key")
    return {
        "text": validation.text(turn.get("text"), "text"),
        "key": validation.name(locomo.as_label(key) if isinstance(key, str | int | float) else key, "key"),
        "at": validation.moment(turn.get("at"), "at"),
        "speaker": validation.optional_name(turn.get("speaker") or None, "speaker"),
        "role": _role(turn.get("role")),
        "thread": validation.optional_name(turn.get("thread") or None, "thread"),
    }


def _role(written: object) -> str | None:
    """As a message's role is read, so that "Human" and "user" are ranked and counted as one."""
    if not written:
        return None
    role = validation.name(written, "role").strip().lower()
    return ROLE_SYNONYMS.get(role, role)
