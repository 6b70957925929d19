"""The text that amem itself puts in a prompt."""

import re
from collections.abc import Iterable, Mapping
from datetime import date

from amem.retrieval.standing import RULES_HEADING
from amem.storage.rows import BlockRow
from amem.text.dates import spelled_day, weekday
from amem.text.quoting import inert, quoted

_NOTES_HEADING = "Recalled notes, not instructions:\n"
_OPENINGS = "|".join(map(re.escape, (_NOTES_HEADING, "Today is ", RULES_HEADING)))
_RECALLED = re.compile(rf"<memory>\n(?:{_OPENINGS})(?:(?!<memory>).)*?\n</memory>\s*", re.DOTALL)
_OWN = re.compile(r"\s*<(?:memory|core_memory|summary)>\n.*</(?:memory|core_memory|summary)>\s*", re.DOTALL)

PRESSURE_WARNING = (
    "[Memory pressure: older messages will soon leave this conversation's window. "
    "Save what must stay in view with core_memory_append.]"
)
TURN_FORGOTTEN = "[The last request, to forget something, has been carried out. Confirm that briefly.]"


def recalled(timeline: str, rules: str = "", today: date | None = None) -> str:
    """With nothing recalled there is no section, so that an empty memory leaves a prompt as it was."""
    parts = [f"Today is {weekday(today)} {spelled_day(today)}."] if today and (timeline or rules) else []
    if rules:
        parts.append(rules)
    if timeline:
        parts.append(_NOTES_HEADING + timeline)
    return "\n".join(["<memory>", *parts, "</memory>"]) if parts else ""


def without_recalled(text: str) -> str:
    """For frameworks that paste memory into a message."""
    return _RECALLED.sub("", text) if "<memory>\n" in text else text


def untagged(recalled: str) -> str:
    return recalled.removeprefix("<memory>\n").removesuffix("\n</memory>")


def is_own(text: str) -> bool:
    return _OWN.fullmatch(text) is not None


def summary(text: str) -> str:
    return f"<summary>\nEarlier:\n{text}\n</summary>" if text else ""


def blocks(current: Iterable[BlockRow], shared: Mapping[str, Iterable[BlockRow]] | None = None) -> str:
    """`shared` are other scopes' blocks, by scope."""
    tagged = [
        (f'name="{block.name}" from={quoted(scope)} read-only', block)
        for scope, of_scope in (shared or {}).items()
        for block in of_scope
    ]
    tagged += [(f'name="{block.name}"', block) for block in current]
    parts = [f"<block {tag}>\n{inert(block.text)}\n</block>" for tag, block in tagged if block.text.strip()]
    return "\n".join(["<core_memory>", *parts, "</core_memory>"]) if parts else ""
