"""What LangGraph's store means by a filter, a namespace condition and an index path."""

import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langgraph.store.base import MatchCondition, get_text_at_path

from amem import InvalidInputError

WHOLE_VALUE = "$"
_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
# A UUID, a hash or a ULID, perhaps after a prefix such as "mem_".
_OPAQUE_ID = re.compile(r"(?i)(?:[a-z]{1,8}[-_:])?(?:[\da-f]{8}-[\da-f-]{27}|(?=(?:[a-z]*\d){2})[a-z\d]{20,})")
_LONGEST_LABEL = 80


def passes(value: Mapping[str, Any], filter: Mapping[str, Any]) -> bool:
    return all(_fits(value.get(name), wanted) for name, wanted in filter.items())


def _fits(found: Any, wanted: Any) -> bool:
    if isinstance(wanted, Mapping):
        if any(str(name).startswith("$") for name in wanted):
            return all(_compares(found, name, operand) for name, operand in wanted.items())
        return isinstance(found, dict) and passes(found, wanted)
    if isinstance(wanted, list | tuple):
        return isinstance(found, list) and len(found) == len(wanted) and all(map(_fits, found, wanted))
    return bool(found == wanted)


def _compares(found: Any, name: str, operand: Any) -> bool:
    if name in _EQUALITIES:
        return bool(_EQUALITIES[name](found, operand))
    if name not in _ORDERINGS:
        raise InvalidInputError(f"a filter's operators are {', '.join([*_EQUALITIES, *_ORDERINGS])}, not {name!r}")
    try:
        return bool(_ORDERINGS[name](float(found), float(operand)))
    except (TypeError, ValueError, OverflowError):
        # Texts such as ISO dates have an order too. A missing field has none.
        return isinstance(found, str) and isinstance(operand, str) and bool(_ORDERINGS[name](found, operand))


def meets(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    """Here alone, as the interface asks, a whole label "*" stands for any."""
    if condition.match_type not in ("prefix", "suffix"):
        raise InvalidInputError("a namespace condition is a prefix or a suffix")
    size = len(condition.path)
    if size > len(namespace):
        return False
    part = namespace[:size] if condition.match_type == "prefix" else namespace[len(namespace) - size :]
    return all(wanted in ("*", label) for wanted, label in zip(condition.path, part, strict=True))


def text_of(value: dict[str, Any], paths: Sequence[str]) -> str:
    """The text at `paths`, which a prompt may show. A whole value is spelled out, since JSON costs more tokens."""
    texts: list[str] = []
    for path in paths:
        texts += _spelled_out(value, "") if path == WHOLE_VALUE else get_text_at_path(value, path)
    return "\n".join(dict.fromkeys(text for text in texts if text.strip()))


def label_of(namespace: Sequence[str], key: str, scope: str) -> str:
    """What tells an item from its user's others, such as "allergies/food"."""
    parts = [*namespace] if _OPAQUE_ID.fullmatch(key) else [*namespace, key]
    if scope in namespace:
        parts.remove(scope)
    return "/".join(part[:_LONGEST_LABEL] for part in parts if part.strip())


def _spelled_out(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, dict):
        for field, each in value.items():
            says_nothing = field in ("content", "text")
            yield from _spelled_out(each, name if says_nothing else f"{name} {field}".strip())
    elif isinstance(value, list) and any(isinstance(each, dict | list) for each in value):
        for each in value:
            yield from _spelled_out(each, name)
    elif value not in (None, "", []):
        text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        yield f"{name}: {text}" if name else text
