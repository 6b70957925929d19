"""Cuts a long text into passages that can be shown apart, never within a list item or a line of code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from amem.text.tokens import sentence_ends, split_by_tokens

# In characters. A passage grows to about two sentences, and only an unbroken stretch beyond the limit is cut blindly.
_ENOUGH = 120
_LONGEST_LINE = 800
_BLIND_CUT_TOKENS = 100
# Code makes sense only in larger runs.
_ENOUGH_CODE = 400
_LONGEST_INTRODUCTION = 160

_FENCE = re.compile(r"\s*(?:```|~~~)")
_ITEM = re.compile(r"\s*(?:[-*+•|]|\d{1,3}[.)])\s")
_HEADING = re.compile(r"#{1,6}\s|\*\*[^*\n]+\*\*:?\s*$")

_Kind = Literal["prose", "item", "detail", "code", "heading"]


@dataclass(frozen=True, slots=True)
class Passage:
    text: str
    #: What stands between it and the passage before it.
    joint: str = ""
    #: The position of the passage without which this one cannot be understood, such as its list's heading.
    parent: int | None = None
    #: Where it begins in the whole text.
    start: int = 0


@dataclass(slots=True)
class _Stretch:
    kind: _Kind
    start: int
    end: int
    after_blank_line: bool


def split(text: str) -> list[Passage]:
    passages: list[Passage] = []
    introduction: int | None = None
    item: int | None = None
    end_of_previous = 0
    for stretch in _merged(text):
        raw = text[stretch.start : stretch.end]
        body = raw.rstrip()
        parent = item if stretch.kind == "detail" and item is not None else introduction
        if stretch.kind == "heading":
            parent, introduction = None, len(passages)
        if stretch.kind != "detail":
            item = len(passages) if stretch.kind == "item" else None
        joint = text[end_of_previous : stretch.start]
        passages.append(Passage(body, "\n" if "\n" in joint else joint, parent, stretch.start))
        end_of_previous = stretch.start + len(body)
    return passages


def _merged(text: str) -> list[_Stretch]:
    merged: list[_Stretch] = []
    for stretch in _lines(text):
        if merged and _continues(merged[-1], stretch):
            merged[-1].end = stretch.end
        else:
            merged.append(stretch)
    return merged


def _continues(last: _Stretch, following: _Stretch) -> bool:
    length = last.end - last.start
    if "code" in (last.kind, following.kind):
        return last.kind == following.kind and length < _ENOUGH_CODE
    if following.kind == "detail" and last.kind in ("item", "detail"):
        return length < _ENOUGH
    same_run = last.kind == following.kind != "heading" and not following.after_blank_line
    return same_run and length < _ENOUGH


def _lines(text: str) -> Iterator[_Stretch]:
    """Each line that is not blank, and prose by its sentences."""
    start = 0
    in_code = in_list = after_blank_line = False
    for line in text.splitlines(keepends=True):
        if line.strip():
            is_fence = bool(_FENCE.match(line))
            kind: _Kind = "code" if in_code or is_fence else _kind(line, in_list=in_list)
            in_code ^= is_fence
            in_list = kind in ("item", "detail")
            for part in _parts(line, kind):
                yield _Stretch(kind, start, start + len(part), after_blank_line)
                start += len(part)
                after_blank_line = False
        else:
            start += len(line)
            after_blank_line = True


def _kind(line: str, *, in_list: bool) -> _Kind:
    if in_list and line[0].isspace():
        return "detail"
    if _ITEM.match(line):
        return "item"
    if line.startswith(("    ", "\t")):
        return "code"
    introduces = line.rstrip().endswith((":", "：")) and len(line) <= _LONGEST_INTRODUCTION
    return "heading" if introduces or _HEADING.match(line) else "prose"


def _parts(line: str, kind: _Kind) -> Iterator[str]:
    ends = sentence_ends(line) if kind == "prose" or len(line) > _LONGEST_LINE else []
    visible = len(line.rstrip())
    start = 0
    for end in (*ends, len(line)):
        if end >= visible:
            end = len(line)
        if end > start:
            part = line[start:end]
            yield from split_by_tokens(part, _BLIND_CUT_TOKENS) if len(part) > _LONGEST_LINE else [part]
            start = end
