"""What every framework's adapter needs: opening a memory, wrapping its models, searching, and showing a recall."""

import inspect
import os
from collections.abc import Iterable, Mapping
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from amem.conversation.context import DEFAULT_BUDGET, DEFAULT_RECALL_BUDGET, Context
from amem.errors import InvalidInputError
from amem.memory import AgenticMemory
from amem.scope import Scope
from amem.types import Hit, Recall

__all__ = [
    "DEFAULT_BUDGET",
    "DEFAULT_RECALL_BUDGET",
    "TEMPORARY",
    "Location",
    "ModelWrapper",
    "TraceEntry",
    "check_option_names",
    "checked_filter",
    "checked_sub_agent",
    "open_memory",
    "retrieve",
    "trace_entries",
]

T = TypeVar("T")
Location: TypeAlias = str | os.PathLike[str] | AgenticMemory

#: The key that marks a framework's message as part of a temporary chat, so that no other adapter stores it.
TEMPORARY = "amem_temporary"
_OPTIONS = frozenset(inspect.signature(AgenticMemory).parameters) - {"location"}
_FILTERS = ("since", "until", "as_of", "tags", "thread", "where")


class ModelWrapper(Generic[T]):
    """Base class for a wrapper of a framework's LLM or embedder.

    Wrappers of the same objects are equal, so adapters that are given the same model share one open memory.
    """

    #: The fields in which an embedder may keep its name. Stores record that name, so the order must not change.
    name_fields: tuple[str, ...] = ("model_name",)

    def __init__(self, model: T, *others: object) -> None:
        self.model = model
        self._wrapped = (model, *others)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelWrapper) and list(map(id, self._wrapped)) == list(map(id, other._wrapped))

    def __reduce__(self) -> str:
        # Pickling a model would write out its API key, and LlamaIndex would delete the client from the live object.
        raise TypeError("a framework's model is not pickled")

    @property
    def name(self) -> str:
        """An embedder's model name, spelled as amem spells it, or its class name if it has none."""
        names = (getattr(self.model, field, None) for field in self.name_fields)
        known = (name for name in names if isinstance(name, str) and name not in ("", "unknown"))
        return next(known, type(self.model).__name__).removeprefix("sentence-transformers/")


def check_option_names(names: Iterable[str]) -> None:
    if unknown := sorted(set(names) - _OPTIONS):
        raise InvalidInputError(f"there is no option called {', '.join(map(repr, unknown))}")


def open_memory(location: Location, options: Mapping[str, Any]) -> AgenticMemory:
    """The process's shared memory for `location` and `options`, or `location` if it is open. None means default."""
    check_option_names(options)
    given = {name: value for name, value in options.items() if value is not None}
    if not isinstance(location, AgenticMemory):
        return AgenticMemory.shared(location, **given)
    if given:
        raise InvalidInputError(
            f"{', '.join(given)} cannot be set on an open AgenticMemory; "
            "pass its location instead, or set it where the memory is opened"
        )
    return location


def checked_sub_agent(name: str | None) -> str | None:
    if name is not None and not (isinstance(name, str) and name.strip()):
        raise InvalidInputError("sub_agent must be the agent's name")
    return name


def checked_filter(filter: object) -> dict[str, Any]:
    if filter is not None and not (isinstance(filter, Mapping) and filter.keys() <= set(_FILTERS)):
        raise InvalidInputError(f"filter must be a dict with any of {', '.join(_FILTERS)}; metadata goes under where")
    return dict(filter or {})


def retrieve(
    scope: Scope, query: str, k: int, filter: Mapping[str, Any], project: str | None, also: Iterable[str]
) -> list[Hit]:
    """Search for notes to put in a prompt: without duplicates, and without other projects' notes."""
    return scope.search(query, k, also=also, projects=[None, project], distinct=True, **filter)


class TraceEntry(NamedTuple):
    """A recalled note or fact as a trace shows it, with its credentials masked."""

    id: str
    text: str
    score: float | None
    metadata: dict[str, Any]


def trace_entries(memory: AgenticMemory, result: Context | Recall) -> list[TraceEntry]:
    count = memory.count_tokens
    if isinstance(result, Context):
        total = count(result.recalled) + sum(count(text) for _, text in result.additions)
    else:
        total = result.tokens
    notes = [(hit.note.id, hit.note.content, "note", hit.score) for hit in result.hits]
    return [
        TraceEntry(id, memory.mask(text), score, {"kind": kind, "tokens": count(text), "recall_tokens": total})
        for id, text, kind, score in [*notes, *((fact.id, fact.text, fact.kind, None) for fact in result.facts)]
    ]
