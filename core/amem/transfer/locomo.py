"""Reads LoCoMo's file format: conversations in dated sittings, with questions about them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Self

from amem import validation
from amem.errors import InvalidInputError

CATEGORIES = {1: "multi-hop", 2: "temporal", 3: "open-domain", 4: "single-hop", 5: "adversarial"}
_SITTING = re.compile(r"session_([0-9]{1,9})")
_TIME_FORMAT = "%I:%M %p on %d %B, %Y"


@dataclass(frozen=True, kw_only=True)
class Question:
    text: str = field(repr=False)
    answer: str | None = field(repr=False)
    category: str
    #: Keys of the turns that answer it. Ids that name no turn are left out.
    evidence: tuple[str, ...]

    @classmethod
    def checked(cls, entry: Mapping[str, Any], *, category: str, evidence: Iterable[str], keys: set[str]) -> Self:
        answer = entry.get("answer")
        if not isinstance(answer, str | int | float | None):
            raise InvalidInputError(f"the answer must be text or a number, not {type(answer).__name__}")
        return cls(
            text=validation.text(entry.get("question"), "the question", validation.MAX_QUERY),
            answer=None if answer is None else str(answer),
            category=category,
            evidence=tuple(key for key in dict.fromkeys(evidence) if key in keys),
        )


@dataclass(frozen=True, kw_only=True)
class Conversation:
    name: str
    #: The turns in order, for `Scope.add_many`.
    items: list[dict[str, Any]] = field(repr=False)
    questions: list[Question] = field(repr=False)


def is_locomo(parsed: object) -> bool:
    """Whether parsed JSON is a sample in this format, or a list that starts with one."""
    first = parsed[0] if isinstance(parsed, list) and parsed else parsed
    return isinstance(first, dict) and isinstance(first.get("conversation"), dict)


def conversations(parsed: object) -> list[Conversation]:
    """The conversations of one sample or of a list of them."""
    found: dict[str, Conversation] = {}
    for number, sample in enumerate(parsed if isinstance(parsed, list) else [parsed], 1):
        try:
            conversation = _conversation(sample, f"conversation-{number}")
            if found.setdefault(conversation.name, conversation) is not conversation:
                raise InvalidInputError("an earlier sample has the same sample_id")
        except InvalidInputError as error:
            raise InvalidInputError(f"sample {number}: {error}") from None
    if not found:
        raise InvalidInputError("the list of samples is empty")
    return list(found.values())


def objects(value: object, what: str) -> list[dict[str, Any]]:
    entries = validation.batch(value, what)
    if not all(isinstance(entry, dict) for entry in entries):
        raise InvalidInputError(f"{what} must be a list of objects")
    return entries


def _conversation(sample: object, default_name: str) -> Conversation:
    if not isinstance(sample, dict) or not is_locomo(sample):
        raise InvalidInputError('it must be an object with a "conversation" object')
    items = list(_items(sample["conversation"]))
    keys = {item["key"] for item in items}
    if not items:
        raise InvalidInputError("it has no turns under session_1, session_2 and so on")
    if len(keys) < len(items):
        raise InvalidInputError("two turns have the same dia_id")
    questions = []
    for number, entry in enumerate(objects(sample.get("qa") or [], "qa"), 1):
        try:
            questions.append(_question(entry, keys))
        except InvalidInputError as error:
            raise InvalidInputError(f"question {number}: {error}") from None
    name = sample.get("sample_id")
    name = default_name if name is None else validation.name(str(name), "sample_id")
    return Conversation(name=name, items=items, questions=questions)


def _items(conversation: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    # Going by the sittings skips the dates of those that are absent.
    for _, sitting in sorted((int(match[1]), match[0]) for match in map(_SITTING.fullmatch, conversation) if match):
        for number, turn in enumerate(objects(conversation[sitting], sitting), 1):
            where = f"turn {number} of {sitting}"
            text = validation.text(turn.get("text", ""), f"the text of {where}", blank=True)
            if caption := turn.get("blip_caption"):
                text = f"{text} [image: {validation.text(caption, f'the caption of {where}')}]".lstrip()
            yield {
                "text": validation.text(text, f"the text of {where}"),
                "speaker": validation.name(turn.get("speaker"), f"the speaker of {where}"),
                "at": _time(conversation, f"{sitting}_date_time"),
                "thread": sitting,
                "key": validation.name(turn.get("dia_id"), f"the dia_id of {where}"),
            }


def _time(conversation: Mapping[str, Any], key: str) -> datetime:
    try:
        return datetime.strptime(conversation[key].strip(), _TIME_FORMAT).replace(tzinfo=UTC)
    except (KeyError, AttributeError, ValueError):
        raise InvalidInputError(f'{key} must be a time such as "4:05 pm on 9 March, 2024"') from None


def _question(entry: Mapping[str, Any], keys: set[str]) -> Question:
    cited = validation.labels(entry.get("evidence") or [], "the evidence")
    category = str(entry.get("category", "uncategorized"))
    return Question.checked(
        entry,
        category={str(number): name for number, name in CATEGORIES.items()}.get(category, category),
        evidence=(key for ids in cited for key in ([ids] if ids in keys else re.split(r"[;,\s]+", ids))),
        keys=keys,
    )
