"""The types of what callers pass in, with their limits. Errors name the cause and never quote users' text.

`@checked` enforces a function's annotations, and `parse` checks one value, such as an entry of a file.
"""

import inspect
import json
import sys
from collections.abc import Callable, Iterable, Mapping, ValuesView
from datetime import UTC, date, datetime, time
from functools import cache, partial, wraps
from itertools import islice
from typing import Annotated, Any, ParamSpec, TypeAlias, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    PlainValidator,
    SkipValidation,
    Strict,
    TypeAdapter,
    ValidationError,
    validate_call,
)
from typing_extensions import TypeForm

from amem.errors import InvalidInputError

P = ParamSpec("P")
T = TypeVar("T")

MAX_TEXT = 1_000_000
#: The most characters in a document, a message or a saved value.
MAX_DOCUMENT = 20_000_000
MAX_QUERY = 100_000
MAX_NAME = 10_000
MAX_LABELS = 100
MAX_METADATA = 100_000
MAX_DEPTH = 32
MAX_BATCH = 100_000
# Far from Python's recursion limit, which its JSON functions share with their callers.
_DEEPEST_WALKABLE = 200
_LONGEST_PATH = 200
_TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels"


def _within(limit: int, text: str) -> str:
    """Refuse text longer than `limit`. pydantic's own length limits refuse lone surrogates, which amem stores."""
    if len(text) > limit:
        raise ValueError(f"has {len(text):,} characters; the limit is {limit:,}")
    return text


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty")
    return text


def _fitting_a_float(value: object) -> object:
    return min(value, sys.maxsize) if type(value) is int else value


def _id(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"must be a string, such as note.id, not {type(value).__name__}")
    return value


def _one_or_many(value: object) -> object:
    """Wrap a single value in a list. A lone string is one id or label, not a list of letters."""
    return value if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _few_distinct(labels: list[str]) -> list[str]:
    labels = list(dict.fromkeys(labels))
    if len(labels) > MAX_LABELS:
        raise ValueError(f"has {len(labels):,} entries; the limit is {MAX_LABELS}")
    return labels


def _moment(time_of_day: time, value: object) -> datetime:
    if isinstance(value, str):
        spelled = value.strip()
        try:
            value = (date if len(spelled) <= len("YYYY-MM-DD") else datetime).fromisoformat(spelled)
        except ValueError:
            raise ValueError("is not an ISO date or time such as 2024-03-01T09:30:00") from None
    if isinstance(value, datetime):
        return value.replace(tzinfo=UTC) if value.utcoffset() is None else value
    if isinstance(value, date):
        return datetime.combine(value, time_of_day, UTC)
    raise ValueError(f"must be a datetime or an ISO string, not {type(value).__name__}")


def _json_copy(limit: int, value: object) -> Any:
    """A private copy of `value`, as it will read back from storage."""
    _check_nesting(value, MAX_DEPTH)
    try:
        encoded = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"is not JSON: {error}") from None
    return json.loads(_within(limit, encoded))


def _json_object(value: object) -> Any:
    if not isinstance(value, Mapping | None):
        raise ValueError(f"must be a JSON object (a dict), not {type(value).__name__}")
    return _json_copy(MAX_METADATA, dict(value)) if value else {}


def _check_nesting(value: object, levels_left: int) -> None:
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise ValueError("is not JSON: its keys must be strings")
        value = list(value.values())
    if isinstance(value, list | tuple):
        if levels_left == 0:
            raise ValueError(_TOO_DEEP)
        for item in value:
            _check_nesting(item, levels_left - 1)


def walkable(value: T) -> T:
    """A validator that refuses a value that is nested too deeply to be measured or hashed, stored or not."""
    level: list[Any] = [value]
    for _ in range(_DEEPEST_WALKABLE):
        inner = [each.values() if isinstance(each, dict) else each for each in level]
        level = [item for each in inner if isinstance(each, list | tuple | ValuesView) for item in each]
        if not level:
            return value
    raise ValueError(_TOO_DEEP)


def as_list_of(item: Any) -> GetPydanticSchema:
    """An annotation that validates an `Iterable` at once as a list. pydantic would check its items only lazily."""
    return GetPydanticSchema(lambda _, schema_of: schema_of(Annotated[list[item], Field(max_length=MAX_BATCH)]))


TextOrBlank: TypeAlias = Annotated[str, Strict(), AfterValidator(partial(_within, MAX_TEXT))]
Text: TypeAlias = Annotated[TextOrBlank, AfterValidator(_filled)]
LongText: TypeAlias = Annotated[str, Strict(), AfterValidator(partial(_within, MAX_DOCUMENT)), AfterValidator(_filled)]
QueryOrBlank: TypeAlias = Annotated[str, Strict(), AfterValidator(partial(_within, MAX_QUERY))]
QueryText: TypeAlias = Annotated[QueryOrBlank, AfterValidator(_filled)]
NameOrBlank: TypeAlias = Annotated[str, Strict(), AfterValidator(partial(_within, MAX_NAME))]
Name: TypeAlias = Annotated[NameOrBlank, AfterValidator(_filled)]
#: An empty name stands for none.
Speaker: TypeAlias = Annotated[Name | None, BeforeValidator(lambda name: name or None)]
Names: TypeAlias = Annotated[Iterable[str], as_list_of(Name)]
Id: TypeAlias = Annotated[str, PlainValidator(_id)]
Ids: TypeAlias = Annotated[Iterable[str], as_list_of(Id), BeforeValidator(_one_or_many)]
Labels: TypeAlias = Annotated[Names, BeforeValidator(_one_or_many), AfterValidator(_few_distinct)]
#: A number too large for arrays and databases becomes the largest that they take.
Count: TypeAlias = Annotated[int, Strict(), Field(ge=0), AfterValidator(partial(min, sys.maxsize))]
Positive: TypeAlias = Annotated[int, Strict(), Field(ge=1), AfterValidator(partial(min, sys.maxsize))]
Amount: TypeAlias = Annotated[float, Strict(), Field(ge=0, allow_inf_nan=False), BeforeValidator(_fitting_a_float)]
Metadata: TypeAlias = Annotated[Mapping[str, Any], PlainValidator(_json_object)]
JsonObject: TypeAlias = Annotated[dict[str, Any], PlainValidator(_json_object)]
Json: TypeAlias = Annotated[Any, PlainValidator(partial(_json_copy, MAX_DOCUMENT))]
#: How a caller gives a time, which is in UTC if it has no offset. `parse` reads it as a `Moment` or an `End`.
When: TypeAlias = SkipValidation[datetime | date | str]
#: A bare date is its first instant, or as an `End` its last.
Moment: TypeAlias = Annotated[datetime, BeforeValidator(partial(_moment, time.min))]
End: TypeAlias = Annotated[datetime, BeforeValidator(partial(_moment, time.max))]

# Replacements that turn pydantic's error messages into amem's wording.
_WORDING = {
    "Value error, ": "",
    "Input should": "must",
    "Field required": "is missing",
    "Error iterating over object, error": "could not be read",
    ", unable to interpret input": "",
    "a valid integer": "a whole number",
    "a valid dictionary": "a JSON object",
    "a valid tuple": "a list",
    "a valid boolean": "True or False",
    "an instance of ": "an amem.",
    "a valid ": "a ",
    "greater than or equal to": "at least",
}
_CONFIG = ConfigDict(arbitrary_types_allowed=True, defer_build=True)
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """Checks each call's arguments against the annotations, and passes on their validated copies."""
    validated = validate_call(config=_CONFIG)(function)

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return validated(*args, **kwargs)
        except ValidationError as error:
            if error.title != function.__qualname__:
                raise  # from the function's own work, such as an application's hook
            given = inspect.signature(function).bind(*args, **kwargs)  # raises TypeError for a call of the wrong shape
            name, *inner = error.errors()[0]["loc"]
            raise refusal(error, list(given.arguments)[name] if isinstance(name, int) else name, inner) from None

    return call


def checked_fields(cls: type[T]) -> type[T]:
    """`checked` for the constructor of a dataclass."""
    cls.__init__ = checked(cls.__init__)  # type: ignore[method-assign]
    return cls


def parse(kind: TypeForm[T], value: object, what: str = "") -> T:
    try:
        parsed: T = _adapter(kind).validate_python(value)
    except ValidationError as error:
        raise refusal(error, what, error.errors()[0]["loc"]) from None
    return parsed


def refusal(error: ValidationError, what: str, path: Iterable[int | str]) -> InvalidInputError:
    """An `InvalidInputError` that states pydantic's first error about `what`, or about its part at `path`."""
    fault = error.errors()[0]
    # The path also has the label of a union's member, such as "list[str]".
    steps = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in path if "[" not in str(part))
    subject = what + "".join(steps)[:_LONGEST_PATH]
    cause = fault["msg"].partition(" or instance of")[0]
    for theirs, ours in _WORDING.items():
        cause = cause.replace(theirs, ours)
    if fault["type"].endswith("_type"):
        cause += f", not {type(fault['input']).__name__}"
    elif fault["type"] == "too_long":
        cause = f"has more than the limit of {MAX_BATCH:,} items"
    return InvalidInputError(f"{subject.removeprefix('.') or 'it'} {cause}")


def batch(values: object, what: str) -> list[Any]:
    """A caller's iterable as a list of at most `MAX_BATCH` items.

    pydantic is not used, since it would report an exception from the iterable itself as invalid input.
    """
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping):
        raise InvalidInputError(f"{what} must be a list, not {type(values).__name__}")
    items = list(islice(values, MAX_BATCH + 1))
    if len(items) > MAX_BATCH:
        raise InvalidInputError(f"{what} has more than the limit of {MAX_BATCH:,} items; send them in parts")
    return items
