"""JSON as passages of a few fields each. A record's first passage says what the record is."""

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
    """The object or array that `text` spells, as JSON or as Python prints one, as LlamaIndex's tools do."""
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
    """What a value says, without its keys."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from values(item)
    elif value is not None and not isinstance(value, bool):
        yield inline(value)


def split(value: dict[Any, Any] | list[Any]) -> list[Passage]:
    found: list[Passage] = []
    _add(found, value, "", None)
    return found or [Passage(inline(value))]


def _add(found: list[Passage], value: dict[Any, Any] | list[Any], path: str, parent: int | None) -> None:
    if isinstance(value, dict):
        entries = [(str(key), item) for key, item in value.items() if item is not None]
        simple = [(key, _field(key, item)) for key, item in entries if _is_simple(item)]
    else:
        entries = [(f"{path} #{number}".strip(), item) for number, item in enumerate(value, 1)]
        simple = [("", _value(item)) for _, item in entries if _is_simple(item)]
    naming = _naming(simple)
    runs = [", ".join(naming), *_runs([text for _, text in simple if text not in naming])]
    for run in filter(None, runs):
        if run is runs[0]:
            found.append(Passage(f"{path}: {run}" if path else run, "; ", parent))
            parent, path = len(found) - 1, ""
        else:
            found.append(Passage(run, ", ", parent))
    for key, item in entries:
        if _is_simple(item):
            continue
        inner = f"{path}.{key}" if path and isinstance(value, dict) else key
        if isinstance(item, dict | list):
            _add(found, item, inner, parent)
        else:
            _add_prose(found, inline(item), inner, parent)


def _add_prose(found: list[Passage], text: str, path: str, parent: int | None) -> None:
    found.append(Passage(f"{path}:", "; ", parent))
    label = len(found) - 1
    found += [Passage(passage.text, passage.joint or " ", label) for passage in passages.split(text)]


def _naming(simple: list[tuple[str, str]]) -> list[str]:
    """The fields that tell a record from its like: the first, which is usually its id, and its name."""
    named = [text for key, text in simple[1:] if _NAMING_KEY.fullmatch(key)]
    return [text for _, text in simple[:1]] + named[:_MOST_NAMING_FIELDS]


def _runs(fields: list[str]) -> Iterator[str]:
    run = ""
    for field in fields:
        if run and (len(run) >= _ENOUGH or len(field) >= _ENOUGH):
            yield run
            run = ""
        run = f"{run}, {field}" if run else field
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
