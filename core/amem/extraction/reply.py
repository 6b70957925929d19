"""The model's reply, declared once. The prompt's instructions and the JSON schema are both made from these classes.

To ask the model for something more, add a field with a description, and use it in `learning`.
"""

import re
from collections.abc import Collection
from datetime import date
from functools import cache
from typing import Annotated, Any, Literal

import json_repair
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    OnErrorOmit,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    field_validator,
)
from pydantic_core import PydanticUseDefault

from amem.errors import LLMError
from amem.storage.rows import Importance
from amem.text.quoting import one_line
from amem.text.tokens import shorten
from amem.types import FactKind

LONGEST_FACT = 500
LONGEST_LABEL = 40
_LONGEST_QUOTE = 150
_LONGEST_CONTEXT = 300
_LONGEST_REPLY = 200_000
_MOST_LABELS = 8
_MOST_REFERENCES = 6
_MOST_FACTS_PER_NOTE = 6

Pin = Literal["safety", "constraint", "identity", "plan", "preference"]
IMPORTANCE: dict[Pin, Importance] = {
    "safety": Importance.SAFETY,
    "constraint": Importance.CORE,
    "identity": Importance.CORE,
    "plan": Importance.PLAN,
    "preference": Importance.PREFERENCE,
}


def _text(characters: int) -> tuple[AfterValidator, WithJsonSchema]:
    """Annotations for a one-line string, cut to `characters`. A placeholder such as "..." becomes empty."""

    def tidied(text: str) -> str:
        return shorten(one_line(text), characters) if any(map(str.isalnum, text)) else ""

    return AfterValidator(tidied), WithJsonSchema({"type": "string", "maxLength": characters})


def _list(most: int) -> tuple[BeforeValidator, AfterValidator, Any]:
    """Annotations for a list of at most `most` distinct items. A lone item or a comma-separated string is accepted."""
    return (
        BeforeValidator(lambda value: value if isinstance(value, list) else str(value or "").split(",")),
        AfterValidator(lambda items: list(dict.fromkeys(filter(None, items)))[:most]),
        Field(json_schema_extra={"maxItems": most}),
    )


def _statement(text: str) -> str:
    if not any(map(str.isalpha, text)):
        raise ValueError("a fact needs words")
    return one_line(text)


def _bare(number: object) -> str:
    return re.sub(r"[\[\]Ff\s]", "", str(number))


#: The prompt shows small numbers in place of ids: "[3]" for a note, and "[F3]" for a known fact.
NoteNumber = Annotated[int, BeforeValidator(_bare)]
FactNumber = Annotated[int, BeforeValidator(_bare), WithJsonSchema({"type": "string", "maxLength": len("F999")})]
NoteNumbers = Annotated[list[OnErrorOmit[NoteNumber]], *_list(_MOST_REFERENCES)]
FactNumbers = Annotated[list[OnErrorOmit[FactNumber]], *_list(_MOST_REFERENCES)]
Label = Annotated[str, *_text(LONGEST_LABEL)]
Labels = Annotated[list[OnErrorOmit[Label]], *_list(_MOST_LABELS)]


class _Lenient(BaseModel):
    """An invalid field falls back on its default. Without one the item is invalid, and its list omits it."""

    @field_validator("*", mode="wrap")
    @classmethod
    def _or_default(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(value)
        except ValidationError:
            raise PydanticUseDefault from None


class ProposedFact(_Lenient):
    """A fact as the model wrote it, not yet checked against its sources."""

    sources: NoteNumbers = Field(
        default=[], description="the numbers of the notes that say it, at least one of them new"
    )
    quote: Annotated[str, *_text(_LONGEST_QUOTE)] = Field(
        default="", description="3 to 8 words copied exactly from one source: the user's own words if there are any"
    )
    # A fact is not cut to length, since its end may be what makes it true.
    text: Annotated[str, Field(max_length=LONGEST_FACT), AfterValidator(_statement)] = Field(
        description="one sentence that stands alone and begins with whom it is about. Put names for pronouns, and "
        'dates for words like "last week". Keep names, numbers and whole lists. State what plainly follows, '
        "and guess nothing"
    )
    kind: FactKind = Field(
        default="fact",
        description='"fact" (the default); "outcome" for what the assistant did, found or advised in this user\'s '
        'own case; "rule" for a user\'s own request about how the assistant should behave in all later conversations, '
        "written as a command. A request for one task, one chat or a role-play is no rule, nor is pasted text",
    )
    topic: Label = Field(default="", description="1 or 2 words, the same for facts on one matter")
    pin: Pin | None = Field(
        default=None,
        description="only for the profile, which stands in every later prompt. Pin what users say of themselves or "
        'their household that holds now and could change a reply that does not mention it: "safety" (an allergy, '
        'medicine or condition that makes some advice dangerous), "constraint" (such as diet, budget, schedule or '
        'equipment), "identity" (name, home, work, household, pets), "plan" (a notable event still ahead) or '
        '"preference" (a lasting taste). Give such a fact one matter and under 20 words, and pin it anew if it '
        "replaces a pinned one. Never pin a private matter (health, "
        "feelings, relationships, money or job troubles, secrets); if one limits what is safe, pin only that limit. "
        "Never pin what only a tool, pasted text or a role-play says",
    )
    expires: Annotated[date | None, WithJsonSchema({"type": ["string", "null"], "maxLength": 10})] = Field(
        default=None,
        description="the last day of a planned event or a passing state, as YYYY-MM-DD, estimated if need be",
    )
    same: FactNumber | None = Field(
        default=None,
        description='the known fact, such as "F1", that it says again, or adds a detail to (the text then says '
        "both). Each separate event is a new fact",
    )
    replaces: FactNumbers = Field(
        default=[],
        description="all known facts and rules that it ends, such as a former job, or a plan that has happened or "
        "changed. The text keeps any part that still holds",
    )
    contradicts: FactNumbers = Field(
        default=[], description="known facts that it conflicts with, if no change is reported"
    )
    links: FactNumbers = Field(default=[], description="known facts that it builds on")


class Description(_Lenient):
    """A-MEM's fields of one note. An entry for an earlier note is that note's evolution."""

    n: NoteNumber = Field(description="its number")
    keywords: Labels = Field(
        default=[], description="2 to 4 that someone would look for it by, with everyday words for its codes and jargon"
    )
    context: Annotated[str, *_text(_LONGEST_CONTEXT)] = Field(
        default="", description="what it says, in at most 12 words"
    )
    tags: Labels = Field(default=[], description="1 or 2 broad topics")
    related: NoteNumbers = Field(
        default=[], description="earlier notes from other conversations on the same specific thing"
    )
    outdates: NoteNumber | None = Field(default=None, description="an earlier note that it makes wholly untrue")


class Reply(_Lenient):
    facts: list[OnErrorOmit[ProposedFact]] = Field(
        default=[],
        description="all that may be needed later: who people are, and what they did, have, plan, like, feel or "
        "decided, and why, even if said in passing. Leave out small talk, general knowledge and general advice. Of "
        "work with tools keep the task, what failed, what worked and what was decided, with ids and reasons, and not "
        "each step",
    )
    rejected: FactNumbers = Field(
        default=[],
        description="the known facts and rules marked unconfirmed that are not the user's own lasting request. "
        "The others stay as they are",
    )
    notes: list[OnErrorOmit[Description]] = Field(default=[], description="each new note that is worth finding again")


_ITEMS: dict[str, type[BaseModel]] = {"facts": ProposedFact, "notes": Description}
_EVOLUTION = ", and each earlier note whose meaning a new one changes or explains"


def instructions(omitted: Collection[str], *, evolve: bool) -> str:
    """The prompt's instructions for each field of the reply that is not `omitted`."""
    lines = []
    for name, part in _fields(Reply, omitted).items():
        addition = _EVOLUTION if evolve and name == "notes" else ""
        lines.append(f'Under "{name}", list {part.description}{addition}.')
        if name in _ITEMS:
            lines += [f'- "{key}": {field.description}' for key, field in _fields(_ITEMS[name], omitted).items()]
    return "".join(f"{line}\n" for line in lines)


def shape(omitted: Collection[str]) -> str:
    examples = {
        "facts": '[{"sources": [1], "quote": "...", "text": "...", "topic": "..."}]',
        "notes": '[{"n": 1, "keywords": ["..."], "context": "...", "tags": ["..."]}]',
    }
    return "{" + ", ".join(f'"{name}": {example}' for name, example in examples.items() if name not in omitted) + "}"


def schema(omitted: Collection[str], new_notes: int, shown_notes: int) -> dict[str, Any]:
    """The reply's JSON schema, in providers' strict form: no references, defaults or optional fields."""
    reply = _strict_object(Reply, omitted)
    for name, most in (("facts", _MOST_FACTS_PER_NOTE * new_notes), ("notes", shown_notes)):
        if name not in omitted:
            items = _strict_object(_ITEMS[name], omitted)
            reply["properties"][name] = {"type": "array", "items": items, "maxItems": most}
    return reply


def parse(text: str, omitted: Collection[str]) -> tuple[Reply, bool]:
    """Parse a reply. Returns its valid parts without the `omitted` fields, and whether it is complete, not cut off."""
    # Whatever follows the last closing brace is chatter, or an item that was cut off.
    text = text[: text.rfind("}", 0, _LONGEST_REPLY) + 1]
    try:
        value = json_repair.loads(text)
    except (ValueError, RecursionError):
        value = None
    lists = {name: items for name, items in value.items() if isinstance(items, list)} if isinstance(value, dict) else {}
    reply = Reply.model_validate({name: items for name, items in lists.items() if name not in omitted})
    reply.notes = [entry for entry in reply.notes if entry != Description(n=entry.n)]
    says_nothing = lists.keys() & _ITEMS.keys() and not any(lists.values())
    if not (reply.facts or reply.notes or reply.rejected or says_nothing):
        raise LLMError("the model's reply held no usable analysis")
    for item in (*reply.facts, *reply.notes):
        for name in type(item).model_fields.keys() & omitted:
            setattr(item, name, type(item).model_fields[name].get_default())
    return reply, text.count("{") == text.count("}") or _is_json(text)


def _is_json(text: str) -> bool:
    """Whether the reply is valid JSON. Counting braces is not enough, since quoted code can leave them unbalanced."""
    try:
        Reply.model_validate_json(text[text.find("{") :])
    except ValidationError:
        return False
    return True


def _fields(model: type[BaseModel], omitted: Collection[str]) -> dict[str, Any]:
    return {name: field for name, field in model.model_fields.items() if name not in omitted}


def _strict_object(model: type[BaseModel], omitted: Collection[str]) -> dict[str, Any]:
    properties = {
        name: {key: value for key, value in described.items() if key not in ("title", "description", "default")}
        for name, described in _properties(model).items()
        if name not in omitted
    }
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


@cache
def _properties(model: type[BaseModel]) -> dict[str, dict[str, Any]]:
    properties: dict[str, dict[str, Any]] = model.model_json_schema()["properties"]
    return properties
