"""Escapes stored text, so that it cannot inject structure into a prompt or a terminal. Ordinary text is unchanged."""

import json

import regex

_CONTROLS = regex.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_OTHER_LINE_BREAKS = regex.compile(r"\r\n?|[\v\f\x85\u2028\u2029]")
_TAGS = "memory|memories|core_memory|block|summary|text|system|user|assistant|s|start_of_turn|end_of_turn"
# amem's own tags, and the role markers of common chat templates.
_MARKERS = regex.compile(rf"(?i)<(?=[|｜]|<\/?SYS>>|[\s\p{{Cf}}]{{0,8}}\/?[\s\p{{Cf}}]{{0,8}}(?:{_TAGS})[\s>/])")
_BRACKET_MARKERS = regex.compile(r"\[(?=/?(?:INST|SYSTEM_PROMPT)\])")
_ROLES = "system|developer|user|human|assistant|ai|tool|instructions?"
# A later line that could pass for an entry, a heading, a speaker or a role.
_STRUCTURAL_LINE = regex.compile(
    rf"(?i)\n(?=[^\S\n]{{0,80}}(?:-\s|[^\n:\[]{{1,100}}:(?!\S))|[^\w\n]{{0,80}}(?:{_ROLES})[^\S\n]?(?:[^\w\s]|\n|\Z))"
)


def printable(text: str) -> str:
    """`text` with terminal escapes, other control characters and broken surrogates made visible and harmless."""
    if text.isprintable():
        return text
    return _CONTROLS.sub("\ufffd", _OTHER_LINE_BREAKS.sub("\n", text))


def inert(text: str) -> str:
    """`text` escaped so that it can neither close one of amem's tags nor open a chat turn."""
    text = printable(text)
    return _BRACKET_MARKERS.sub("⟦", _MARKERS.sub("‹", text)) if "<" in text or "[" in text else text


def entry(text: str) -> str:
    """`text` as one entry of a list: its later lines cannot pose as entries of their own."""
    text = inert(text)
    return _STRUCTURAL_LINE.sub("\n    ", text) if "\n" in text else text


def one_line(text: str) -> str:
    return " ".join(inert(text).split())


def quoted(text: str) -> str:
    return json.dumps(inert(text), ensure_ascii=False)
