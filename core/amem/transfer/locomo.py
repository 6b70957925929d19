"""Reads LoCoMo's file format: conversations in dated sessions, with questions about them."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Self, TypeVar

from amem._support import validation
from amem._support.validation import Labels, Name, QueryText, Text, TextOrBlank, parse
from amem.errors import InvalidInputError
from amem.transfer.reading import located

T = TypeVar("T")

ADVERSARIAL = "adversarial"
_CATEGORIES = {"1": "multi-hop", "2": "temporal", "3": "open-domain", "4": "single-hop", "5": ADVERSARIAL}
_SESSION = re.compile(r"session_([0-9]{1,9})")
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
            text=parse(QueryText, entry.get("question"), "the question"),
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
    found = each_checked(parsed if isinstance(parsed, list) else [parsed], "sample", _conversation)
    if not found:
        raise InvalidInputError("the list of samples is empty")
    if len({conversation.name for conversation in found}) < len(found):
        raise InvalidInputError("two samples have the same sample_id")
    return found


def each_checked(entries: object, what: str, read: Callable[[dict[str, Any], int], T]) -> list[T]:
    """Call `read` on each object of a list, with its number from 1. An error says which object is at fault."""
    found = []
    for number, entry in enumerate(validation.batch(entries, f"the {what}s"), 1):
        with located(f"{what} {number}"):
            if not isinstance(entry, dict):
                raise InvalidInputError(f"it must be an object, not {type(entry).__name__}")
            found.append(read(entry, number))
    return found


def as_label(value: object) -> str:
    """A key or a category as text. A whole float loses its ".0", which the export of a table adds to numbers."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def category_of(value: object) -> str:
    is_missing = value is None or (isinstance(value, float) and math.isnan(value))
    return "uncategorized" if is_missing else as_label(value) or "uncategorized"


def unique_keys(items: list[dict[str, Any]]) -> set[str]:
    """The turns' keys. Raises if there are none, or if one repeats, which would overwrite the earlier turn."""
    counts = Counter(item["key"] for item in items)
    if not counts:
        raise InvalidInputError("it has no turns")
    if repeated := [key for key, count in counts.items() if count > 1]:
        raise InvalidInputError(f"two turns have the id {repeated[0]!r}")
    return set(counts)


def _conversation(sample: dict[str, Any], number: int) -> Conversation:
    if not is_locomo(sample):
        raise InvalidInputError('it must have a "conversation" object')
    items = list(_items(sample["conversation"]))
    keys = unique_keys(items)
    return Conversation(
        name=parse(Name, str(sample.get("sample_id") or f"conversation-{number}"), "sample_id"),
        items=items,
        questions=each_checked(sample.get("qa") or [], "question", lambda entry, _: _question(entry, keys)),
    )


def _items(conversation: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    # Going by the sessions skips the dates of those that are absent.
    for _, session in sorted((int(match[1]), match[0]) for match in map(_SESSION.fullmatch, conversation) if match):
        for item in each_checked(conversation[session], f"{session} turn", lambda turn, _: _item(turn)):
            yield item | {"at": _time(conversation, f"{session}_date_time"), "thread": session}


def _item(turn: Mapping[str, Any]) -> dict[str, Any]:
    text = parse(TextOrBlank, turn.get("text", ""), "text")
    if caption := turn.get("blip_caption"):
        text = f"{text} [image: {parse(Text, caption, 'blip_caption')}]".lstrip()
    return {
        "text": parse(Text, text, "text"),
        "speaker": parse(Name, turn.get("speaker"), "speaker").strip(),
        "key": parse(Name, turn.get("dia_id"), "dia_id"),
    }


def _time(conversation: Mapping[str, Any], key: str) -> datetime:
    try:
        return datetime.strptime(conversation[key].strip(), _TIME_FORMAT).replace(tzinfo=UTC)
    except (KeyError, AttributeError, ValueError):
        raise InvalidInputError(f'{key} must be a time such as "4:05 pm on 9 March, 2024"') from None


def _question(entry: Mapping[str, Any], keys: set[str]) -> Question:
    evidence: list[str] = []
    for cited in parse(Labels, entry.get("evidence") or [], "the evidence"):
        evidence += [cited] if cited in keys else re.split(r"[;,\s]+", cited)
    category = category_of(entry.get("category"))
    return Question.checked(entry, category=_CATEGORIES.get(category, category), evidence=evidence, keys=keys)
