"""Access to one scope's rows within a transaction. Every statement names the scope, so none can reach another's."""

import json
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import cache, lru_cache
from itertools import chain, islice
from typing import Any, Generic, NamedTuple, TypeVar

from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    Select,
    Table,
    bindparam,
    delete,
    func,
    insert,
    select,
    type_coerce,
    union,
    update,
)
from sqlalchemy.dialects import postgresql, sqlite

from amem._support.concurrency import paced
from amem._support.filters import Filters
from amem.errors import StorageError
from amem.storage import aliases, rows, schema
from amem.storage.backend import driver_of
from amem.text.secrets import Masker

R = TypeVar("R")
T = TypeVar("T")

PAGE = 500
# A recall in another thread may have to wait while this many rows are encoded.
_ROWS_AT_ONCE = 100
_FEW_VERSIONS = 32
_SEQ_BITS = 24
_COMPARISONS: dict[str, Callable[[Any, Any], ColumnElement[bool]]] = {
    "": operator.eq,
    "in": lambda column, values: column.in_(values),
    "above": operator.gt,
    "below": operator.lt,
    "not": operator.ne,
}
_UPDATE_SCOPE = update(schema.scopes).where(schema.scopes.c.pk == bindparam("where_pk"))
_TOMBSTONES = select(schema.tombstones).where(schema.tombstones.c.digest.in_(bindparam("digests", expanding=True)))
_STAMP_AT = select(schema.commits.c.stamp).filter_by(scope=bindparam("pk"), version=bindparam("version"))


def in_pages(items: Iterable[T], size: int = PAGE) -> Iterator[list[T]]:
    iterator = paced(items)
    while page := list(islice(iterator, size)):
        yield page


def version_of(seq: int) -> int:
    """The version of the scope in which a `seq` was issued."""
    return seq >> _SEQ_BITS


def first_seq_of(version: int) -> int:
    return version << _SEQ_BITS


def insert_if_absent(connection: Connection, table: Table) -> Executable:
    dialect_insert = postgresql.insert if connection.dialect.name == "postgresql" else sqlite.insert
    return dialect_insert(table).on_conflict_do_nothing()


def column_names(row_type: Any) -> tuple[str, ...]:
    return tuple(row_type.__dataclass_fields__)


def _conditions(table: Table, names: tuple[str, ...]) -> list[ColumnElement[bool]]:
    conditions = []
    for name in ("scope", *names):
        column, _, comparison = name.partition("__")
        parameter: Any = bindparam(f"where_{name}", expanding=comparison == "in", type_=table.c[column].type)
        conditions.append(_COMPARISONS[comparison](table.c[column], parameter))
    return conditions


# Building a statement costs more than running it, so each shape is built once.
@lru_cache(maxsize=512)
def _select(table: Table, columns: tuple[str, ...], where: tuple[str, ...], order: str, limited: bool) -> Select[Any]:
    statement = select(*(table.c[name] for name in columns)).where(*_conditions(table, where))
    for name in order.split():
        statement = statement.order_by(table.c[name[1:]].desc() if name.startswith("-") else table.c[name])
    return statement.limit(bindparam("limit")) if limited else statement


@lru_cache(maxsize=512)
def _count(table: Table, where: tuple[str, ...]) -> Executable:
    return select(func.count()).select_from(table).where(*_conditions(table, where))


@lru_cache(maxsize=512)
def _update(table: Table, where: tuple[str, ...]) -> Executable:
    return update(table).where(*_conditions(table, where))


@lru_cache(maxsize=512)
def _delete(table: Table, where: tuple[str, ...]) -> Executable:
    return delete(table).where(*_conditions(table, where))


@cache
def _insert(table: Table) -> Executable:
    return insert(table)


class Rows(Generic[R]):
    """One scope's rows in one table. Conditions are `column=value`, or `column__in`, `__above`, `__below`, `__not`."""

    def __init__(self, data: "ScopeData", table: Table, row_type: type[R]) -> None:
        self._data = data
        self._table = table
        self._row_type = row_type
        self._columns = column_names(row_type)

    def find(self, order: str = "", limit: int | None = None, **where: Any) -> list[R]:
        return list(self.scan(order, limit, **where))

    def first(self, order: str = "", **where: Any) -> R | None:
        return next(iter(self.find(order, 1, **where)), None)

    def scan(self, order: str = "", limit: int | None = None, **where: Any) -> Iterator[R]:
        """Yield the matching rows as they are read. Do not change this table until the scan ends."""
        for values in self.values(*self._columns, order=order, limit=limit, **where):
            yield self._row_type(**dict(zip(self._columns, values, strict=True)))

    def without(self, *columns: str) -> "Rows[R]":
        """The table without these columns, which are slow to decode. Do not save the rows that it gives."""
        narrow = copy(self)
        narrow._columns = tuple(name for name in self._columns if name not in columns)
        return narrow

    def matching(self, *conditions: ColumnElement[bool], order: str = "", limit: int | None = None) -> list[R]:
        """Like `find`, for conditions that keywords cannot express."""
        statement = _select(self._table, self._columns, (), order, limit is not None).where(*conditions)
        found = self._data.connection.execute(statement, {"where_scope": self._data.scope.pk, "limit": limit})
        return [self._row_type(**row) for row in found.mappings()]

    def changed_since(self, version: int) -> Iterator[R]:
        """The notes or facts that an index of that version has not seen, in the order of storing."""
        # Asked to order them, the database walks the whole scope. That pays only if they are too many to hold at once.
        few = self.find(limit=PAGE, version__above=version) if version else None
        if few is None or len(few) == PAGE:
            return self.scan("seq", version__above=version)
        return paced(sorted(few, key=operator.attrgetter("seq")))

    def values(self, *columns: str, order: str = "", limit: int | None = None, **where: Any) -> Iterator[Any]:
        statement = _select(self._table, columns, tuple(where), order, limit is not None)
        # On PostgreSQL a stream takes several round trips, which catching up with the last few writes is spared.
        is_recent = where.get("version__above", 0) > max(self._data.scope.version - _FEW_VERSIONS, 0)
        streams = limit is None and not is_recent and all(name.endswith("__above") for name in where)
        for parameters in self._parameters(where):
            with self._data.connection.execute(
                statement, {**parameters, "limit": limit}, execution_options={"stream_results": streams}
            ) as result:
                try:
                    yield from paced(chain.from_iterable(result.partitions(PAGE)))
                except ValueError:  # from a column's type, whose message may quote the text
                    raise StorageError(f"a row of {self._table.name} is damaged; `amem doctor` names it") from None

    def count(self, **where: Any) -> int:
        statement = _count(self._table, tuple(where))
        return sum(self._data.connection.execute(statement, each).scalar_one() for each in self._parameters(where))

    def insert(self, new: Iterable[R]) -> None:
        for page in in_pages(new, _ROWS_AT_ONCE):
            scope = {"scope": self._data.scope.pk}
            self._write(_insert(self._table), [scope | self._stamped(row, self._columns) for row in page])

    def save(self, changed: Iterable[R], *columns: str) -> None:
        """Write these columns (by default, all) of rows that exist."""
        keys = tuple(column.name for column in self._table.primary_key if column.name != "scope")
        columns = columns or tuple(name for name in self._columns if name not in keys)
        for page in in_pages(changed, _ROWS_AT_ONCE):
            parameters = [
                {"where_scope": self._data.scope.pk}
                | {f"where_{key}": getattr(row, key) for key in keys}
                | self._stamped(row, columns)
                for row in page
            ]
            self._write(_update(self._table, keys), parameters)

    def set(self, values: dict[str, Any], **where: Any) -> None:
        for parameters in self._parameters(where):
            self._write(_update(self._table, tuple(where)), parameters | values)

    def delete(self, **where: Any) -> None:
        for parameters in self._parameters(where):
            self._write(_delete(self._table, tuple(where)), parameters)

    def _stamped(self, row: R, columns: Sequence[str]) -> dict[str, Any]:
        values = {name: getattr(row, name) for name in columns}
        if "version" in self._columns:
            values["version"] = self._data.scope.version
        return values

    def _write(self, statement: Executable, parameters: Any) -> None:
        self._data.changed = True
        self._data.connection.execute(statement, parameters)

    def _parameters(self, where: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """A statement's parameters, in one set per page of the `__in` list, because databases limit their number."""
        parameters = {f"where_{name}": value for name, value in {**where, "scope": self._data.scope.pk}.items()}
        listed = next((name for name in parameters if name.endswith("__in")), None)
        if listed is None:
            yield parameters
        else:
            yield from (parameters | {listed: page} for page in in_pages(parameters[listed]))


class Mark(NamedTuple):
    """Names one state of a scope's rows. A version alone cannot: a database that is restored counts them again."""

    pk: int
    version: int
    stamp: int


class ScopeData:
    """A scope's tables. A scope that does not exist reads as empty."""

    def __init__(self, connection: Connection, scope: rows.ScopeRow, salt: str, mask: Masker) -> None:
        #: Masks the credentials in a text or a JSON value, unless the settings turn that off.
        self.mask = mask
        self.connection = connection
        self.scope = scope
        self.changed = False
        self.is_dropped = False
        self._salt = salt
        self._issued = 0
        #: What each digest was made from, so that it can be made again for an alias.
        self._hashed: dict[str, tuple[str, ...]] = {}
        self.notes = Rows(self, schema.notes, rows.NoteRow)
        self.facts = Rows(self, schema.facts, rows.FactRow)
        self.vectors = Rows(self, schema.vectors, rows.VectorRow)
        self.removals = Rows(self, schema.removals, rows.RemovalRow)
        self.revisions = Rows(self, schema.revisions, rows.RevisionRow)
        self.threads = Rows(self, schema.threads, rows.ThreadRow)
        self.messages = Rows(self, schema.messages, rows.MessageRow)
        self.blocks = Rows(self, schema.blocks, rows.BlockRow)
        self.documents = Rows(self, schema.documents, rows.DocumentRow)
        self.pages = Rows(self, schema.pages, rows.PageRow)
        self.jobs = Rows(self, schema.jobs, rows.JobRow)
        self.saved_indexes = Rows(self, schema.saved_indexes, rows.SavedIndexRow)

    @property
    def is_new(self) -> bool:
        """In a write, whether the scope did not exist before it."""
        return self.scope.version == 1

    @property
    def mark(self) -> Mark:
        return Mark(self.scope.pk, self.scope.version, self.scope.stamp)

    def follows(self, earlier: Mark) -> bool:
        """Whether these rows are that state or grew out of it, so that a cache of it may catch up from its version."""
        if earlier.pk != self.scope.pk or earlier.version >= self.scope.version:
            return earlier == self.mark
        stamp = self.connection.scalar(_STAMP_AT, {"pk": earlier.pk, "version": earlier.version})
        return earlier.stamp == (stamp or 0)

    def next_seq(self) -> int:
        """Issue a `seq` above all earlier ones in this scope. Each writer locks the scope and raises its version."""
        self._issued += 1
        return first_seq_of(self.scope.version) + self._issued

    def save_scope(self, *columns: str) -> None:
        self.changed = True
        values = {name: getattr(self.scope, name) for name in columns}
        self.connection.execute(_UPDATE_SCOPE, values | {"where_pk": self.scope.pk})

    def invalidate(self) -> None:
        """Make every model call now in flight for this scope drop its reply, and delete its saved indexes."""
        self.scope.epoch += 1
        self.save_scope("epoch")
        self.saved_indexes.delete()

    def drop_scope(self) -> None:
        self.changed = self.is_dropped = True
        driver_of(self.connection).allow_long_statements()
        for table in schema.SCOPED:
            self.connection.execute(delete(table).where(table.c.scope == self.scope.pk))
        self.connection.execute(delete(schema.scopes).where(schema.scopes.c.pk == self.scope.pk))

    def message_digest(self, thread: str, message_id: str) -> str:
        """The salted hash of a message's thread and id. It finds the message, and is its tombstone once forgotten."""
        return self._digest(thread, message_id)

    def key_tombstone(self, key: str) -> str:
        return self._digest(key)

    def _digest(self, *parts: str) -> str:
        digest = rows.digest(self._salt, self.scope.name, *parts)
        self._hashed[digest] = parts
        return digest

    def merged_guests(self) -> list[aliases.Alias]:
        return aliases.read(self.connection, self._salt, self.scope.name)

    def add_alias(self, alias: aliases.Alias) -> None:
        aliases.add(self.connection, self._salt, self.scope.name, alias)

    def add_tombstones(self, digests: Iterable[str]) -> None:
        for page in in_pages(digests):
            self.changed = True
            self.connection.execute(insert_if_absent(self.connection, schema.tombstones), [{"digest": d} for d in page])

    def tombstoned(self, digests: Iterable[str]) -> set[str]:
        """The digests that have a tombstone, under this scope's name or that of a guest who was merged into it."""
        wanted = {digest: digest for digest in digests}
        hashed = [(digest, self._hashed[digest]) for digest in wanted if digest in self._hashed]
        for guest in self.merged_guests() if hashed else ():
            for digest, parts in hashed:
                if own := guest.parts_of(parts):
                    wanted[rows.digest(self._salt, guest.name, *own)] = digest
        found = (self.connection.scalars(_TOMBSTONES, {"digests": page}) for page in in_pages(wanted))
        return {wanted[digest] for page in found for digest in page}

    def page_text(self, document: str, number: int) -> str:
        return "".join(text for (text,) in self.notes.values("content", order="seq", document=document, page=number))

    def current_blocks(self) -> list[rows.BlockRow]:
        return self.blocks.find("name", current=True)

    def thread_named(self, name: str) -> rows.ThreadRow | None:
        return self.threads.first(digest=rows.digest(name))

    def thread_names(self, after: str) -> list[str]:
        """The next page of thread names after `after`, sorted, of the threads that have messages or notes."""
        notes, threads = schema.notes.c, schema.threads.c
        names = union(
            select(notes.thread.label("name")).where(notes.scope == self.scope.pk, notes.thread > after),
            select(threads.name).where(threads.scope == self.scope.pk, threads.name > after),
        )
        return list(self.connection.scalars(names.order_by("name").limit(PAGE)))

    def notes_with_metadata(self, filters: Filters) -> list[str]:
        """The ids of the notes whose metadata the filters admit."""
        notes = schema.notes.c
        statement = select(notes.id, notes.metadata).where(notes.scope == self.scope.pk)
        for key, value in filters.where.items():
            # Only a prefilter, on what has a single spelling in JSON.
            spelled = json.dumps({key: value} if isinstance(value, str) else key, ensure_ascii=False).strip("{}")
            statement = statement.where(type_coerce(notes.metadata, schema.AnyText).contains(spelled, autoescape=True))
        found = self.connection.execute(statement)
        return [id for id, metadata in found if filters.admits_metadata(metadata)]
