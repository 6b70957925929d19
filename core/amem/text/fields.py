"""Splits JSON into passages of a few fields each. A record's first passage says what the record is."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from amem.text import passages
from amem.text.passages import Passage

# In characters: about three fields, and the text beyond which a value is prose that has passages of its own.
_ENOUGH = 60
_LONGEST_VALUE = 300
_LONGEST_LITERAL = 100_000
_DEEPEST = 40
_MOST_NAMING_FIELDS = 2
_NAMING_KEY = re.compile(r"(?i)(?:\w*[_ ])?(?:name|title|subject|label)|id|key|sku|url")
_PLAIN = re.compile(r"[^,;\n{}\[\]]*")


def parsed(text: str) -> dict[Any, Any] | list[Any] | None:
    """Parse `text` as a JSON object or array, or its Python repr, which LlamaIndex's tools return. None if neither."""
    text = text.strip()
    if not text.startswith(("{", "[")) or not text.endswith(("}", "]")):
        return None
    try:
        value = json.loads(text, parse_float=str)  # as text, an amount keeps its digits
    except (ValueError, RecursionError):
        value = _literal(text)
    return value if isinstance(value, dict | list) and value and _depth_within(value, _DEEPEST) else None


def inline(value: object) -> str:
    """A value on one line, without JSON's quotes, which cost tokens and say nothing."""
    if isinstance(value, Mapping):
        return ", ".join(_field(key, item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_value, value))
    return value if isinstance(value, str) else json.dumps(value, default=str)


def values(value: object) -> Iterator[str]:
    """The strings and numbers in a JSON value, as text and without their keys."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from values(item)
    elif value is not None and not isinstance(value, bool):
        yield inline(value)


def split(value: dict[Any, Any] | list[Any], known: Mapping[str, Any]) -> list[Passage]:
    """Split a JSON value into passages. `known` fields, such as a call's arguments, are mostly left out as repeats."""
    found: list[Passage] = []
    _add(found, value, "", None, {_field(key, item) for key, item in known.items()})
    return found or [Passage(inline(value))]


def _add(
    found: list[Passage], value: dict[Any, Any] | list[Any], path: str, parent: int | None, known: set[str]
) -> None:
    if isinstance(value, dict):
        entries = [(str(key), item) for key, item in value.items() if item is not None]
        simple = {_field(key, item): (key, item) for key, item in entries if _is_simple(item)}
        naming = _naming([(key, text) for text, (key, _) in simple.items()])
        # Zeros and empty values are seldom what is asked for, so they do not thin out the others.
        filled = [text for text, (_, item) in simple.items() if item and text not in naming and text not in known]
        empty = [text for text, (_, item) in simple.items() if not item and text not in naming]
    else:
        entries = [(f"{path} #{number}".strip(), item) for number, item in enumerate(value, 1)]
        naming, empty = [], []
        filled = [_value(item) for item in value if _is_simple(item)]
    head = ", ".join(text for text in naming if path or text not in known)
    if head or (path and filled):
        found.append(Passage(f"{path}: {head}".strip() if path else head, "; ", parent))
        parent, path = len(found) - 1, ""
    for position, run in enumerate([*_runs(filled), *_runs(empty)]):
        found.append(Passage(run, ", " if head or position else " ", parent))
    for key, item in entries:
        if _is_simple(item):
            continue
        inner = f"{path}.{key}" if path and isinstance(value, dict) else key
        if isinstance(item, dict | list):
            _add(found, item, inner, parent, known)
        else:
            _add_prose(found, inline(item), inner, parent)


def _add_prose(found: list[Passage], text: str, path: str, parent: int | None) -> None:
    found.append(Passage(f"{path}:", "; ", parent))
    label = len(found) - 1
    found += [Passage(passage.text, passage.joint or " ", label) for passage in passages.split(text)]


def _naming(simple: list[tuple[str, str]]) -> list[str]:
    """The fields that identify a record: the first, which is usually its id, and its name."""
    named = [text for key, text in simple[1:] if _NAMING_KEY.fullmatch(key)]
    return [text for _, text in simple[:1]] + named[:_MOST_NAMING_FIELDS]


def _runs(fields: list[str]) -> Iterator[str]:
    run = ""
    for field in fields:
        if run and (len(run) >= _ENOUGH or len(field) >= _ENOUGH):
            yield run
            run = ""
        run = f"{run}, {field}" if run else field
    if run:
        yield run


def _is_simple(value: object) -> bool:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return not any(isinstance(item, dict | list) for item in items) and len(inline(value)) <= _ENOUGH
    return len(inline(value)) <= _LONGEST_VALUE


def _field(key: object, value: object) -> str:
    return f"{key}: {_value(value)}"


def _value(value: object) -> str:
    if isinstance(value, Mapping):
        return f"{{{inline(value)}}}"
    if isinstance(value, list | tuple):
        return f"[{inline(value)}]"
    text = inline(value)
    return text if text and _PLAIN.fullmatch(text) else f'"{text}"'


def _literal(text: str) -> object:
    if len(text) > _LONGEST_LITERAL:
        return None
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def _depth_within(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(_depth_within(item, levels - 1) for item in items)
