"""Reads the files to measure on: conversations or an agent's runs, and the questions about them."""

import json
import random
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from amem._support import validation
from amem._support.messages import ROLE_SYNONYMS, Message, as_message
from amem._support.validation import Labels, Moment, Name, NameOrBlank, QueryText, Text, parse
from amem.errors import InvalidInputError
from amem.evaluation.scoring import letters_and_digits
from amem.storage.rows import FIELDS
from amem.transfer import locomo
from amem.types import FactKind


@dataclass(frozen=True, repr=False)
class Quote:
    """A passage that an answer needs."""

    text: str
    #: The role of the turn that holds it, if that is known.
    role: str | None


@dataclass(frozen=True, kw_only=True, repr=False)
class Question:
    text: str
    answer: str | None
    category: str
    #: Keys of the turns that answer it.
    evidence: tuple[str, ...] = ()
    quotes: tuple[Quote, ...] = ()
    #: The messages that lead up to it, alternately the user's and the assistant's.
    before: tuple[str, ...] = ()

    @property
    def in_context(self) -> str:
        """The question after the messages that lead up to it, as one text, for systems that take no conversation."""
        return "\n".join([*self.before, self.text])


@dataclass(frozen=True, kw_only=True, repr=False)
class Conversation:
    """All that one memory holds, and the questions about it. It has either `items` or `runs`."""

    name: str
    questions: list[Question]
    #: Turns, for `Scope.add_many`.
    items: list[dict[str, Any]] = field(default_factory=list)
    #: An agent's messages by thread, for `Thread.append`.
    runs: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    #: Arguments for `Scope.add_fact`, but with the keys of turns as sources.
    facts: list[dict[str, Any]] = field(default_factory=list)


def _quotes(given: object, turns: Iterable[tuple[str | None, str]]) -> tuple[Quote, ...]:
    """Parse a question's quotes. Each gets the role of the first of the (role, text) `turns` that contains it."""
    if not given:
        return ()
    holders = [(role, letters_and_digits(text)) for role, text in turns]
    quotes = []
    for entry in validation.batch([given] if isinstance(given, str) else given, "the quotes"):
        text = parse(Text, entry, "a quote")
        wanted = letters_and_digits(text)
        if not wanted:
            raise InvalidInputError(f"the quote {text[:40]!r} has no letters or digits, so any text would hold it")
        quotes.append(Quote(text, next((role for role, held in holders if wanted in held), None)))
    return tuple(quotes)


def _answer(answer: object) -> str | None:
    if not isinstance(answer, str | int | float | None):
        raise InvalidInputError(f"the answer must be text or a number, not {type(answer).__name__}")
    return None if answer is None else str(answer)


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
        if not isinstance(fields, dict) or not fields.keys() <= set(FIELDS):
            raise InvalidInputError(f"{path}: {key!r} must be an object with only keywords, tags and context")
        for name, value in fields.items():
            if name == "context":
                parse(NameOrBlank, value, f"{path}: the context of {key!r}")
            else:
                parse(Labels, value, f"{path}: the {name} of {key!r}")
    return replace(conversation, items=[item | notes.get(item["key"], {}) for item in conversation.items])


def with_facts(conversations: list[Conversation], path: Path) -> list[Conversation]:
    """The conversations that the file has facts for, each with those facts attached."""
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
    """The conversations with only their scorable questions, at most `limit` in all.

    A scorable question has evidence or quotes, and is not one of LoCoMo's adversarial ones, which have no answer.
    """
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
    for key, reader in (("turns", _plain_conversation), ("threads", _with_threads)):
        if samples and isinstance(samples[0], dict) and key in samples[0]:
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
        quotes = _quotes(entry.get("quotes"), ((item["role"], item["text"]) for item in sources))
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
            "text": parse(Name, entry.get("text"), "text"),
            "kind": parse(FactKind, entry.get("kind") or "fact", "kind"),
            "topic": parse(Name | None, entry.get("topic") or None, "topic"),
            "sources": sources,
        }

    return locomo.each_checked(entries, "fact", fact)


def _keys(cited: object) -> list[str]:
    """Parse one turn key or a list of them. A key may be written as a number."""
    if cited is None:
        return []
    return [locomo.as_label(key) for key in (cited if isinstance(cited, list) else [cited])]


def _plain_item(turn: dict[str, Any]) -> dict[str, Any]:
    return {
        "text": parse(Text, turn.get("text"), "text"),
        "key": _id(turn.get("key"), "key"),
        "at": parse(Moment, turn.get("at"), "at"),
        "speaker": parse(Name | None, turn.get("speaker") or None, "speaker"),
        "role": _role(turn.get("role")),
        "thread": parse(Name | None, turn.get("thread") or None, "thread"),
    }


def _role(written: object) -> str | None:
    """Normalize a turn's role as a message's is, so that "Human" and "user" are ranked and counted as one."""
    if not written:
        return None
    role = parse(Name, written, "role").strip().lower()
    return ROLE_SYNONYMS.get(role, role)


def _with_threads(sample: dict[str, Any], number: int) -> Conversation:
    threads: dict[str, list[Message]] = {}
    for id, messages in locomo.each_checked(sample.get("threads"), "thread", _thread):
        if id in threads:
            raise InvalidInputError(f"two threads have the id {id!r}")
        threads[id] = messages
    if not any(message.role != "system" and message.text.strip() for each in threads.values() for message in each):
        raise InvalidInputError("no thread has a message with text")
    return Conversation(
        name=str(sample.get("name") or f"conversation-{number}"),
        runs={id: [message.model_dump() for message in messages] for id, messages in threads.items()},
        questions=locomo.each_checked(sample.get("probes"), "probe", lambda probe, _: _question(probe, threads)),
    )


def as_one_thread(conversation: Conversation) -> Conversation:
    """Join an agent's runs into one thread in time order, as if the user never started a new chat."""
    if not conversation.runs:
        raise InvalidInputError('--one-thread is for an agent\'s runs: a file with "threads" and "probes"')
    in_order = sorted(filter(None, conversation.runs.values()), key=lambda messages: messages[0]["at"])
    return replace(conversation, runs={"all runs": [message for messages in in_order for message in messages]})


def _thread(entry: dict[str, Any], _: int) -> tuple[str, list[Message]]:
    return _id(entry.get("id"), "id"), locomo.each_checked(entry.get("messages"), "message", _message)


def _message(entry: dict[str, Any], _: int) -> Message:
    message = as_message(entry)
    if message.at is None:
        raise InvalidInputError('it needs an "at", such as 2024-03-01T09:30:00')
    return message


def _question(probe: dict[str, Any], threads: dict[str, list[Message]]) -> Question:
    turns = validation.batch(probe.get("before") or [], "before")
    before = tuple(parse(QueryText, turn, "a turn of before") for turn in turns)
    if len(before) % 2:
        raise InvalidInputError("before must hold pairs of texts: what the user said, and the assistant's reply")
    sources = list(threads.values())
    if probe.get("run") is not None:
        run = _id(probe["run"], "run")
        if run not in threads:
            raise InvalidInputError(f"its run {run!r} is the id of no thread")
        sources = [threads[run]]
    return Question(
        text=parse(QueryText, probe.get("message"), "the message"),
        answer=_answer(probe.get("answer")),
        category=locomo.category_of(probe.get("kind")),
        quotes=_quotes(probe.get("quotes"), ((each.role, each.text) for run in sources for each in run)),
        before=before,
    )


def _id(value: object, what: str) -> str:
    return parse(Name, locomo.as_label(value) if isinstance(value, str | int | float) else value, what)
