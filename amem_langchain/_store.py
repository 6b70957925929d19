"""LangGraph's store on the scopes' values. An item's path is its namespace and then its key."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, TypeAlias, Unpack

from langgraph.store.base import (
    BaseStore,
    GetOp,
    InvalidNamespaceError,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    validate_op_namespace,
)

from amem import AgenticMemory, InvalidInputError, Scope, Value, to_thread
from amem_langchain._binding import Binding
from amem_langchain._engine import EngineOptions, Location, check_names
from amem_langchain._store_matching import WHOLE_VALUE, label_of, meets, passes, text_of

Path: TypeAlias = tuple[str, ...]

# A ranking may depend a little on how many results are wanted, so neighboring pages ask for the same number.
_RANKED_AT_ONCE = 100
_LONGEST_INDEXED_TEXT = 1_000_000


class AMemStore(BaseStore):
    """A store for `compile(store=...)` and `create_agent(store=...)`, whose items are part of a user's memory.

    Args:
        memory: A location, or an open `AgenticMemory`.
        scope: The scope of every item. By default, one label of each namespace names it.
        scope_at: That label's position: 0 for `(user_id, "memories")`, 1 for `("memories", user_id)`. A namespace
            that is too short goes by its last label.
        fields: The paths to index where `put` names none. By default, the whole value.
    """

    def __init__(
        self,
        memory: Location,
        *,
        scope: str | None = None,
        scope_at: int = 0,
        fields: Sequence[str] = (WHOLE_VALUE,),
        **options: Unpack[EngineOptions],
    ) -> None:
        if type(scope_at) is not int or scope_at < 0:
            raise InvalidInputError("scope_at must be the position of a label, counted from 0")
        if scope is not None and scope_at:
            raise InvalidInputError("give scope or scope_at, not both")
        self._fields = _checked_paths(fields, "fields")
        self._scope_at = scope_at
        check_names(options)
        self._binding = Binding(memory, scope, "user_id", options)

    @property
    def memory(self) -> AgenticMemory:
        """The open memory. A store that is made on an event loop opens it at its first use."""
        return self._binding.memory

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, the reads come before the writes, and the last write to an item counts."""
        ops = list(ops)
        for op in ops:
            _check(op)
        results = [self._read(op) for op in ops]
        self._write({(*op.namespace, op.key): op for op in ops if isinstance(op, PutOp)})
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await to_thread(None, self.batch, list(ops))

    def _read(self, op: Op) -> Result:
        if isinstance(op, GetOp):
            return self._get(op)
        if isinstance(op, SearchOp):
            found = self._ranked(op) if op.query and op.query.strip() else self._listed(op)
            return list(islice(found, op.limit))
        if isinstance(op, ListNamespacesOp):
            return self._namespaces(op)
        return None

    def _get(self, op: GetOp) -> Item | None:
        if op.namespace:
            for value in self._scope_of(op.namespace).values.read([(*op.namespace, op.key)]):
                return Item(**_item_fields(value))
        return None

    def _listed(self, op: SearchOp) -> Iterator[SearchItem]:
        to_skip = op.offset
        for scope in self._scopes_under(op.namespace_prefix):
            paths = self._matching(scope, op)
            yield from (SearchItem(**_item_fields(value)) for value in scope.values.read(paths[to_skip:]))
            to_skip = max(to_skip - len(paths), 0)

    def _ranked(self, op: SearchOp) -> Iterator[SearchItem]:
        """The ranked items, and after them with no score those that are not indexed."""
        wanted = ((op.offset + op.limit) // _RANKED_AT_ONCE + 1) * _RANKED_AT_ONCE
        scores: dict[Path, float] = {}
        matching: list[Path] = []
        for scope in self._scopes_under(op.namespace_prefix):
            if paths := self._matching(scope, op):
                scores.update(scope.values.search(str(op.query), paths, wanted))
                matching += paths
        order = chain(sorted(scores, key=lambda path: -scores[path]), (path for path in matching if path not in scores))
        for path in islice(order, op.offset, None):
            for value in self._scope_of(path[:-1]).values.read([path]):
                yield SearchItem(**_item_fields(value), score=scores.get(path))

    def _matching(self, scope: Scope, op: SearchOp) -> list[Path]:
        prefix = tuple(op.namespace_prefix)
        paths = [path for path in self._paths(scope) if path[:-1][: len(prefix)] == prefix]
        if not op.filter:
            return paths
        return [value.path for value in scope.values.read(paths) if passes(value.value, op.filter)]

    def _namespaces(self, op: ListNamespacesOp) -> list[Path]:
        conditions = op.match_conditions or ()
        prefix = next((tuple(each.path) for each in conditions if each.match_type == "prefix"), ())
        literal = prefix[: prefix.index("*")] if "*" in prefix else prefix
        used = {path[:-1] for scope in self._scopes_under(literal) for path in self._paths(scope)}
        met = {namespace[: op.max_depth] for namespace in used if all(meets(namespace, each) for each in conditions)}
        return sorted(met)[op.offset : op.offset + op.limit]

    def _write(self, puts: Mapping[Path, PutOp]) -> None:
        deleted: dict[str, list[Path]] = defaultdict(list)
        for path, op in puts.items():
            if op.value is not None:
                value = dict(op.value)
                self._scope_of(op.namespace).values.put(path, value, text=self._text(value, op))
            elif op.namespace:
                deleted[self._scope_of(op.namespace).id].append(path)
        for scope, paths in deleted.items():
            self.memory.scope(scope).values.delete(paths)

    def _text(self, value: dict[str, Any], op: PutOp) -> str | None:
        if op.index is False:
            return None
        paths = self._fields if op.index is None else _checked_paths(op.index, "index")
        try:
            text = text_of(value, paths)
        except (TypeError, ValueError, RecursionError):
            return None  # it is not JSON, and `put` says why
        if not text:
            return None
        label = label_of(op.namespace, str(op.key), self._scope_of(op.namespace).id)
        return (f"[{label}] {text}" if label else text)[:_LONGEST_INDEXED_TEXT]

    def _scope_of(self, namespace: Path) -> Scope:
        if self._binding.fixed_scope is not None:
            return self.memory.scope(self._binding.fixed_scope)
        return self.memory.scope(namespace[min(self._scope_at, len(namespace) - 1)])

    def _scopes_under(self, prefix: Path) -> Iterable[Scope]:
        if self._binding.fixed_scope is not None or len(prefix) > self._scope_at:
            return [self._scope_of(prefix)]
        return map(self.memory.scope, self.memory.scopes())

    def _paths(self, scope: Scope) -> list[Path]:
        """Without those of a store that maps namespaces to other scopes, which `get` would not find."""
        paths = [path for path in scope.values.paths() if len(path) > 1]
        own = {namespace for namespace in {path[:-1] for path in paths} if self._scope_of(namespace).id == scope.id}
        return [path for path in paths if path[:-1] in own]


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
