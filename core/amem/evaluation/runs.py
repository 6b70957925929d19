"""Reads an agent's runs: each user's past threads, and the messages that probe what is remembered of them."""

from dataclasses import replace
from typing import Any

from amem._support import validation
from amem._support.messages import Message, as_message
from amem.errors import InvalidInputError
from amem.evaluation.cases import Conversation, Question, checked_answer, checked_quotes
from amem.transfer.locomo import as_label, category_of, each_checked

_ONE_THREAD = "all runs"


def conversation(sample: dict[str, Any], number: int) -> Conversation:
    threads: dict[str, list[Message]] = {}
    for id, messages in each_checked(sample.get("threads"), "thread", _thread):
        if id in threads:
            raise InvalidInputError(f"two threads have the id {id!r}")
        threads[id] = messages
    if not any(message.role != "system" and message.text.strip() for each in threads.values() for message in each):
        raise InvalidInputError("no thread has a message with text")
    return Conversation(
        name=str(sample.get("name") or f"conversation-{number}"),
        runs={id: [message.model_dump() for message in messages] for id, messages in threads.items()},
        questions=each_checked(sample.get("probes"), "probe", lambda probe, _: _question(probe, threads)),
    )


def as_one_thread(conversation: Conversation) -> Conversation:
    """As from a user who never starts a new chat. The messages keep their times."""
    if not conversation.runs:
        raise InvalidInputError('--one-thread is for an agent\'s runs: a file with "threads" and "probes"')
    in_order = sorted(filter(None, conversation.runs.values()), key=lambda messages: messages[0]["at"])
    return replace(conversation, runs={_ONE_THREAD: [message for messages in in_order for message in messages]})


def _thread(entry: dict[str, Any], _: int) -> tuple[str, list[Message]]:
    return _id(entry.get("id"), "id"), each_checked(entry.get("messages"), "message", _message)


def _message(entry: dict[str, Any], _: int) -> Message:
    message = as_message(entry)
    if message.at is None:
        raise InvalidInputError('it needs an "at", such as 2024-03-01T09:30:00')
    return message


def _question(probe: dict[str, Any], threads: dict[str, list[Message]]) -> Question:
    turns = validation.batch(probe.get("before") or [], "before")
    before = tuple(validation.text(turn, "a turn of before", validation.MAX_QUERY) for turn in turns)
    if len(before) % 2:
        raise InvalidInputError("before must hold pairs of texts: what the user said, and the assistant's reply")
    sources = list(threads.values())
    if probe.get("run") is not None:
        run = _id(probe["run"], "run")
        if run not in threads:
            raise InvalidInputError(f"its run {run!r} is the id of no thread")
        sources = [threads[run]]
    return Question(
        text=validation.text(probe.get("message"), "the message", validation.MAX_QUERY),
        answer=checked_answer(probe.get("answer")),
        category=category_of(probe.get("kind")),
        quotes=checked_quotes(probe.get("quotes"), ((each.role, each.text) for run in sources for each in run)),
        before=before,
    )


def _id(value: object, what: str) -> str:
    return validation.name(as_label(value) if isinstance(value, str | int | float) else value, what)
