"""A LangGraph store backed by `Scope.values`. An item's path is its namespace and then its key."""

import heapq
import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import groupby, islice
from typing import Any, TypeAlias, Unpack

from langchain_core.runnables import ensure_config
from langgraph.store.base import (
    BaseStore,
    GetOp,
    InvalidNamespaceError,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    get_text_at_path,
    validate_op_namespace,
)

from amem import AgenticMemory, InvalidInputError, Scope, Value, to_thread
from amem.adapters import Location, check_option_names
from amem_langchain._binding import Binding, EngineOptions, as_id
from amem_langchain._runs import named_by_run

Path: TypeAlias = tuple[str, ...]

_WHOLE_VALUE = "$"
_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
# A ranking may depend a little on how many results are wanted, so every page asks for the same numbers.
_RANKED_AT_FIRST = 100
_LONGEST_INDEXED_TEXT = 1_000_000
_LONGEST_LABEL = 80
# A UUID, a hash or a ULID, perhaps after a prefix such as "mem_".
_OPAQUE_ID = re.compile(r"(?i)(?:[a-z]{1,8}[-_:])?(?:[\da-f]{8}-[\da-f-]{27}|(?=(?:[a-z]*\d){2})[a-z\d]{20,})")
# A data URL, one long run, or the full lines that e-mail and PEM files wrap it in.
_BASE64 = re.compile(
    r"data:[\w/+.;=-]{0,100};base64,[A-Za-z0-9+/=]++|(?<![A-Za-z0-9+/])"
    r"(?:(?:[A-Za-z0-9+/]{64,76}+\r?\n){3,}+[A-Za-z0-9+/=]*+|[A-Za-z0-9+/]{200,}+=*)"
)


class AMemStore(BaseStore):
    """A store for `compile(store=...)` and `create_agent(store=...)`, whose items are part of a user's memory.

    Args:
        memory: A location, or an open `AgenticMemory`.
        scope_at: The position of the user's id in each namespace: 0 for `(user_id, "memories")`, 1 for
            `("memories", user_id)`. A namespace that is too short goes by its last label.
        scope: In place of `scope_at`, the scope of every item.
        fields: The paths to index where `put` names none. By default, the whole value.
        scope_key: Where a run names its user, so that a `put` into the wrong scope is refused. None turns that off.
        project: The project whose conversations recall what is put. By default, the one that the run names.
        project_key: Where a run names its project.
    """

    def __init__(
        self,
        memory: Location,
        *,
        scope: str | None = None,
        scope_at: int | None = None,
        fields: Sequence[str] = (_WHOLE_VALUE,),
        scope_key: str | None = "user_id",
        project: str | None = None,
        project_key: str | None = "project_id",
        **options: Unpack[EngineOptions],
    ) -> None:
        if (scope is None) == (scope_at is None):
            raise InvalidInputError(
                "say whose memory the items are, with one of scope_at and scope: scope_at=0 for namespaces like "
                '(user_id, "memories"), scope_at=1 for ("memories", user_id), or scope=... if all are one user\'s'
            )
        if scope_at is not None and (type(scope_at) is not int or scope_at < 0):
            raise InvalidInputError("scope_at must be the position of a label, counted from 0")
        check_option_names(options.keys() - {"callbacks"})
        self._fields = _checked_paths(fields, "fields")
        self._scope_at = scope_at or 0
        self._scope_key, self._project, self._project_key = scope_key, as_id(project), project_key
        self._binding = Binding(memory, scope, "user_id", options)

    @property
    def memory(self) -> AgenticMemory:
        """The open memory. A store that is made on an event loop opens it at its first use."""
        return self._binding.memory

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run the operations. As in LangGraph's own stores, reads come first, and the last write to an item wins."""
        ops, config = list(ops), ensure_config()
        user = as_id(named_by_run(self._scope_key, config))
        for op in ops:
            _check(op)
            if isinstance(op, PutOp) and op.value is not None and user is not None:
                self._check_user(op.namespace, user)
        results = [self._read(op) for op in ops]
        project = self._project or as_id(named_by_run(self._project_key, config))
        self._write({(*op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}, project)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await to_thread(None, self.batch, list(ops))

    def _check_user(self, namespace: Path, user: str) -> None:
        if self._scope_id(namespace) == user:
            return
        if self._binding.fixed_scope is not None:
            remedy = "Give scope_at in place of scope"
        elif user in namespace:
            remedy = f"The user's id is at scope_at={namespace.index(user)}"
        else:
            return  # a namespace of its own for what users share
        raise InvalidInputError(
            f"the run names a user in {self._scope_key!r}, and this item would go into another scope, which users "
            f"would share. {remedy}. If they are meant to share it, pass scope_key=None"
        )

    def _read(self, op: Op) -> Result:
        if isinstance(op, GetOp):
            found = self._values([(*op.namespace, op.key)] if op.namespace else [])
            return next((Item(**_item_fields(value)) for value in found), None)
        if isinstance(op, SearchOp):
            return self._search(op)
        if isinstance(op, ListNamespacesOp):
            return list(islice(self._namespaces(op), op.offset, op.offset + op.limit))
        return None

    def _search(self, op: SearchOp) -> list[SearchItem]:
        scores: dict[Path, float] = {}
        paths = self._newest(op)
        if op.query and op.query.strip():
            paths = self._ranked(op.query, list(paths), scores)
        found: Iterator[Value]
        if op.filter:
            passing = (value for value in self._values(paths) if _passes(value.value, op.filter))
            found = islice(passing, op.offset, op.offset + op.limit)
        else:
            found = self._values(islice(paths, op.offset, op.offset + op.limit))
        return [SearchItem(**_item_fields(value), score=scores.get(value.path)) for value in found]

    def _newest(self, op: SearchOp) -> Iterator[Path]:
        """The paths of the items under the prefix that may pass the filter, newest first."""
        wanted: dict[str, Any] = {
            name: each.get("$eq") if isinstance(each, Mapping) else each for name, each in (op.filter or {}).items()
        }
        # In Python, 0 and 1 also equal the booleans, which JSON spells differently.
        likely = {name: each for name, each in wanted.items() if type(each) in (str, int) and each not in (0, 1)}

        def of_scope(scope: Scope) -> Iterator[tuple[datetime, Path]]:
            found = scope.values.newest(op.namespace_prefix, likely=likely)
            return ((at, path) for at, path in found if self._belongs(path[:-1], scope))

        return (path for _, path in heapq.merge(*map(of_scope, self._scopes_under(op.namespace_prefix)), reverse=True))

    def _ranked(self, query: str, paths: Sequence[Path], scores: dict[Path, float]) -> Iterator[Path]:
        """Yield `paths` by relevance to `query`, with unranked ones last. Fills `scores` as it goes."""
        by_scope: dict[str, list[Path]] = defaultdict(list)
        for path in paths:
            by_scope[self._scope_id(path[:-1])].append(path)
        wanted = _RANKED_AT_FIRST
        while True:
            found = [self.memory.scope(id).values.search(query, own, wanted) for id, own in by_scope.items()]
            for path, score in heapq.nlargest(wanted, (hit for hits in found for hit in hits), operator.itemgetter(1)):
                if path not in scores:
                    scores[path] = score
                    yield path
            if sum(map(len, found)) < wanted:
                break
            wanted *= 10
        yield from (path for path in paths if path not in scores)

    def _values(self, paths: Iterable[Path]) -> Iterator[Value]:
        for id, own in groupby(paths, lambda path: self._scope_id(path[:-1])):
            yield from self.memory.scope(id).values.read(own)

    def _namespaces(self, op: ListNamespacesOp) -> Iterator[Path]:
        conditions = op.match_conditions or ()
        prefix = next((tuple(each.path) for each in conditions if each.match_type == "prefix"), ())
        literal = prefix[: prefix.index("*")] if "*" in prefix else prefix
        # Namespaces that agree up to the depth can be skipped only if nothing deeper decides whether they count.
        is_shallow = all(each.match_type == "prefix" and len(each.path) <= (op.max_depth or 0) for each in conditions)
        has_scope = self._binding.fixed_scope is not None or self._scope_at < (op.max_depth or 0)

        def of_scope(scope: Scope) -> Iterator[Path]:
            found = scope.values.namespaces(literal, depth=op.max_depth if is_shallow and has_scope else None)
            return (namespace for namespace in found if self._belongs(namespace, scope))

        used = heapq.merge(*map(of_scope, self._scopes_under(literal)))
        met = (namespace[: op.max_depth] for namespace in used if all(_meets(namespace, each) for each in conditions))
        return (namespace for namespace, _ in groupby(met))

    def _write(self, puts: Mapping[Path, PutOp], project: str | None) -> None:
        deleted: dict[str, list[Path]] = defaultdict(list)
        for path, op in puts.items():
            if op.value is not None:
                value = dict(op.value)
                self._scope_of(op.namespace).values.put(path, value, text=self._text(value, op), project=project)
            elif op.namespace:
                deleted[self._scope_id(op.namespace)].append(path)
        for scope, paths in deleted.items():
            self.memory.scope(scope).values.delete(paths)

    def _text(self, value: dict[str, Any], op: PutOp) -> str | None:
        if op.index is False:
            return None
        paths = self._fields if op.index is None else _checked_paths(op.index, "index")
        try:
            text = _text_of(value, paths)
        except (TypeError, ValueError, RecursionError):
            return None  # it is not JSON, and `put` says why
        if not text:
            return None
        label = _label_of(op.namespace, str(op.key), self._scope_id(op.namespace))
        return (f"[{label}] {text}" if label else text)[:_LONGEST_INDEXED_TEXT]

    def _scope_id(self, namespace: Path) -> str:
        fixed = self._binding.fixed_scope
        return namespace[min(self._scope_at, len(namespace) - 1)] if fixed is None else fixed

    def _scope_of(self, namespace: Path) -> Scope:
        return self.memory.scope(self._scope_id(namespace))

    def _scopes_under(self, prefix: Path) -> Iterable[Scope]:
        if self._binding.fixed_scope is not None or len(prefix) > self._scope_at:
            return [self._scope_of(prefix)]
        return map(self.memory.scope, self.memory.scopes())

    def _belongs(self, namespace: Path, scope: Scope) -> bool:
        """Whether this store maps the namespace to `scope`. A store with another mapping may have put items there."""
        return bool(namespace) and self._scope_id(namespace) == scope.id


def _check(op: Op) -> None:
    if not isinstance(op, GetOp | PutOp | SearchOp | ListNamespacesOp):
        raise InvalidInputError(f"{type(op).__name__} is not an operation of a store")
    validate_op_namespace(op)
    if isinstance(op, SearchOp | ListNamespacesOp) and min(op.limit, op.offset) < 0:
        raise InvalidInputError("limit and offset must not be negative")
    if isinstance(op, PutOp) and op.value is not None:
        if not op.namespace:
            raise InvalidNamespaceError("an item's namespace cannot be empty")
        if not isinstance(op.value, Mapping):
            raise InvalidInputError(f"an item's value must be a dict, not {type(op.value).__name__}")
        if op.ttl is not None:
            raise NotImplementedError("AMemStore keeps an item until it is deleted; leave out ttl")


def _checked_paths(paths: Sequence[str], what: str) -> list[str]:
    if isinstance(paths, str) or not isinstance(paths, Sequence) or not all(isinstance(path, str) for path in paths):
        raise InvalidInputError(f'{what} must be a list of paths, such as ["text"]')
    return list(paths)


def _item_fields(value: Value) -> dict[str, Any]:
    return {
        "namespace": value.path[:-1],
        "key": value.path[-1],
        "value": value.value,
        "created_at": value.created_at,
        "updated_at": value.updated_at,
    }


def _passes(value: Mapping[str, Any], filter: Mapping[str, Any]) -> bool:
    return all(_fits(value.get(name), wanted) for name, wanted in filter.items())


def _fits(found: Any, wanted: Any) -> bool:
    if isinstance(wanted, Mapping):
        if any(str(name).startswith("$") for name in wanted):
            return all(_compares(found, name, operand) for name, operand in wanted.items())
        return isinstance(found, dict) and _passes(found, wanted)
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


def _meets(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    """Whether the namespace matches a prefix or suffix condition. Only in these is the label "*" a wildcard."""
    if condition.match_type not in ("prefix", "suffix"):
        raise InvalidInputError("a namespace condition is a prefix or a suffix")
    size = len(condition.path)
    if size > len(namespace):
        return False
    part = namespace[:size] if condition.match_type == "prefix" else namespace[len(namespace) - size :]
    return all(wanted in ("*", label) for wanted, label in zip(condition.path, part, strict=True))


def _text_of(value: dict[str, Any], paths: Sequence[str]) -> str:
    """The text to index and show for `paths` of a value. A whole value becomes lines, since JSON costs more tokens."""
    if value.get("encoding") == "base64":
        value = {name: each for name, each in value.items() if name not in ("content", "data")}
    if value.get("encoding") in ("base64", "utf-8"):  # a file, as deepagents keeps one
        value = {name: each for name, each in value.items() if name not in ("encoding", "created_at", "modified_at")}
    texts: list[str] = []
    for path in paths:
        texts += _spelled_out(value, "") if path == _WHOLE_VALUE else get_text_at_path(value, path)
    readable = (_BASE64.sub("", text) for text in texts)
    return "\n".join(dict.fromkeys(text for text in readable if text.strip()))


def _label_of(namespace: Sequence[str], key: str, scope: str) -> str:
    """A label such as "allergies/food": the item's namespace and key, without the scope id or an opaque key."""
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
