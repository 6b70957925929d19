"""Checks on what callers pass in, and the limits they enforce. Errors name the cause and never quote users' text."""

import json
import math
import sys
from collections.abc import Iterable, Mapping, ValuesView
from datetime import UTC, date, datetime, time
from typing import Any, TypeAlias, TypeVar

from amem.errors import InvalidInputError

T = TypeVar("T")
When: TypeAlias = datetime | date | str

MAX_TEXT = 1_000_000
MAX_DOCUMENT = 20_000_000
MAX_MESSAGE = 20_000_000
MAX_QUERY = 100_000
MAX_NAME = 10_000
MAX_LABELS = 100
MAX_METADATA = 100_000
MAX_DEPTH = 32
# Far from Python's recursion limit, which its JSON functions share with their callers.
_DEEPEST_WALKABLE = 200
MAX_BATCH = 100_000


def text(value: object, what: str, limit: int = MAX_TEXT, *, blank: bool = False) -> str:
    if not isinstance(value, str):
        raise InvalidInputError(f"{what} must be a string, not {type(value).__name__}")
    if len(value) > limit:
        raise InvalidInputError(f"{what} has {len(value):,} characters; the limit is {limit:,}")
    if not blank and not value.strip():
        raise InvalidInputError(f"{what} is empty")
    return value


def name(value: object, what: str) -> str:
    return text(value, what, MAX_NAME)


def optional_name(value: object, what: str) -> str | None:
    return None if value is None else name(value, what)


def labels(values: object, what: str) -> list[str]:
    """Keywords or tags. A lone string is one label, not a list of letters."""
    if isinstance(values, str):
        values = [values]
    if not isinstance(values, Iterable) or isinstance(values, Mapping):
        raise InvalidInputError(f"{what} must be a list of strings, not {type(values).__name__}")
    checked = list(dict.fromkeys(name(value, f"an entry of {what}") for value in values))
    if len(checked) > MAX_LABELS:
        raise InvalidInputError(f"{what} has {len(checked):,} entries; the limit is {MAX_LABELS}")
    return checked


def whole_number(value: object, what: str, minimum: int = 0) -> int:
    """Use the result: a number too large for arrays and databases comes back as the largest that they take."""
    if isinstance(value, bool) or not isinstance(value, int):
        raise InvalidInputError(f"{what} must be a whole number, not {type(value).__name__}")
    if value < minimum:
        raise InvalidInputError(f"{what} must be at least {minimum}, not {value}")
    return min(value, sys.maxsize)


def amount(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise InvalidInputError(f"{what} must be a number that is not negative")
    return min(value, sys.float_info.max)


def moment(value: object, what: str, *, end_of_day: bool = False) -> datetime:
    """An aware datetime, in UTC if `value` has no offset. A bare date is its first or its last instant."""
    if isinstance(value, str):
        spelled = value.strip()
        try:
            value = (date if len(spelled) <= len("YYYY-MM-DD") else datetime).fromisoformat(spelled)
        except ValueError:
            raise InvalidInputError(f"{what} is not an ISO date or time such as 2024-03-01T09:30:00") from None
    if isinstance(value, datetime):
        return value.replace(tzinfo=UTC) if value.utcoffset() is None else value
    if isinstance(value, date):
        return datetime.combine(value, time.max if end_of_day else time.min, UTC)
    raise InvalidInputError(f"{what} must be a datetime or an ISO string, not {type(value).__name__}")


def metadata(value: object, what: str = "metadata") -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise InvalidInputError(f"{what} must be a JSON object (a dict), not {type(value).__name__}")
    checked: dict[str, Any] = json_value(dict(value), what, MAX_METADATA)
    return checked


def json_value(value: object, what: str, limit: int) -> Any:
    """A private copy of `value`, as it will read back from storage."""
    _check_nesting(value, what, MAX_DEPTH)
    try:
        encoded = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"{what} is not JSON: {error}") from None
    return json.loads(text(encoded, f"{what}, as JSON,", limit))


def walkable(value: T, what: str) -> T:
    """Refuses a value that is nested too deeply to be measured or hashed, whether or not it will be stored."""
    level: list[Any] = [value]
    for _ in range(_DEEPEST_WALKABLE):
        inner = [each.values() if isinstance(each, dict) else each for each in level]
        level = [item for each in inner if isinstance(each, list | tuple | ValuesView) for item in each]
        if not level:
            return value
    raise InvalidInputError(f"{what} is nested deeper than the limit of {MAX_DEPTH} levels")


def _check_nesting(value: object, what: str, levels_left: int) -> None:
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise InvalidInputError(f"{what} is not JSON: its keys must be strings")
        value = list(value.values())
    if isinstance(value, list | tuple):
        if levels_left == 0:
            raise InvalidInputError(f"{what} is nested deeper than the limit of {MAX_DEPTH} levels")
        for item in value:
            _check_nesting(item, what, levels_left - 1)


def batch(values: object, what: str) -> list[Any]:
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping):
        raise InvalidInputError(f"{what} must be a list, not {type(values).__name__}")
    items = []
    for item in values:
        items.append(item)
        if len(items) > MAX_BATCH:
            raise InvalidInputError(f"{what} has more than the limit of {MAX_BATCH:,} items; send them in parts")
    return items
