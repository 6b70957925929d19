"""The durable job queue.

A worker leases a whole scope, not single jobs. So one model call can cover many notes, no two workers evolve the same
note, and scopes take turns however long their queues are.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import get_args

from sqlalchemy import ColumnElement, Executable, bindparam, case, false, func, or_, select, true, update

from amem.storage import purges, schema
from amem.storage.database import Database
from amem.storage.rows import USAGE, JobKind, JobRow, digest
from amem.storage.scoped import ScopeData, column_names
from amem.types import Backlog, Job, Stats

LEASE_SECONDS = 15.0
ALL_KINDS: frozenset[JobKind] = frozenset(get_args(JobKind))
# Machines' clocks may differ by this much. A time that lies further ahead was written before the clock stepped back.
_CLOCK_SKEW_SECONDS = 10.0

_jobs, _scopes = schema.jobs.c, schema.scopes.c
_NOW = bindparam("now", type_=_jobs.due_at.type)
_ANY_JOB = select(_jobs.seq).limit(1)


@dataclass(frozen=True)
class Claim:
    """Which jobs a worker will take. An `eager` claim does not wait for new jobs to gather into a batch."""

    with_llm: bool
    eager: bool = False
    scope: str | None = None
    kinds: frozenset[JobKind] = ALL_KINDS
    #: Count the jobs whose retry is not due yet.
    retries_too: bool = False


@dataclass(frozen=True, repr=False)
class Leased:
    scope: str
    pk: int


def enqueue(data: ScopeData, kind: JobKind, targets: Sequence[str], *, needs_llm: bool, delay: float = 0.0) -> None:
    """Queue work, replacing any job for the same target. A worker that holds the old job cannot finish the new one."""
    now = time.time()
    data.jobs.delete(kind=kind, target__in=targets)
    job = JobRow(kind=kind, target="", seq=0, needs_llm=needs_llm, queued_at=now, scheduled_at=now, due_at=now + delay)
    data.jobs.insert(replace(job, target=target, seq=data.next_seq()) for target in targets)


def _ready(claim: Claim, *, eager: bool) -> list[ColumnElement[bool]]:
    due = true() if claim.retries_too else or_(_jobs.due_at <= _NOW, _jobs.scheduled_at - _CLOCK_SKEW_SECONDS > _NOW)
    return [
        _jobs.failed == false(),
        or_(due, _jobs.error.is_(None)) if eager else due,
        true() if claim.with_llm else ~_jobs.needs_llm,
        true() if claim.kinds == ALL_KINDS else _jobs.kind.in_(sorted(claim.kinds)),
    ]


def _has_expired(lease_until: ColumnElement[float]) -> ColumnElement[bool]:
    return ~lease_until.between(_NOW, _NOW + (LEASE_SECONDS + _CLOCK_SKEW_SECONDS))


def _next_with_jobs(after: ColumnElement[int]) -> ColumnElement[int]:
    later = schema.jobs.alias().c
    return select(func.min(later.scope)).where(later.failed == false(), later.scope > after).scalar_subquery()


@cache  # building it costs more than running it
def _search_for_work(claim: Claim, *, in_one_scope: bool, free: bool) -> Executable:
    after = bindparam("after", type_=_scopes.pk.type)
    if in_one_scope:
        busy = select(_scopes.pk).where(_scopes.digest == bindparam("wanted"), _scopes.pk > after).cte()
    else:
        # One step in the jobs' index for each scope: idle scopes cost nothing, and nor does a long queue.
        first = select(_next_with_jobs(after).label("pk")).cte(recursive=True)
        busy = first.union_all(select(_next_with_jobs(first.c.pk)).where(first.c.pk.is_not(None)))
    # As subqueries, these are tried on one scope after another. As joins, PostgreSQL would read whole tables.
    ready_job = select(_jobs.seq).where(_jobs.scope == busy.c.pk, *_ready(claim, eager=claim.eager)).limit(1)
    statement = select(busy.c.pk).where(ready_job.scalar_subquery().is_not(None))
    if free:
        held_until = select(_scopes.lease_until).where(_scopes.pk == busy.c.pk)
        statement = statement.where(_has_expired(held_until.scalar_subquery()))
    return statement.limit(1)


def _next_with_work(db: Database, claim: Claim, after: int, *, free: bool) -> int | None:
    """The first pk above `after` of a scope with ready jobs. With `free`, leased scopes are skipped."""
    statement = _search_for_work(replace(claim, scope=None), in_one_scope=claim.scope is not None, free=free)
    parameters = {"after": after, "now": time.time(), "wanted": digest(claim.scope or "")}
    with db.transaction(write=False) as connection:
        pk: int | None = connection.scalar(statement, parameters)
    return pk


def has_work(db: Database, claim: Claim) -> bool:
    """Whether any job is ready, even in a scope that another worker holds."""
    return _next_with_work(db, claim, 0, free=False) is not None


def lease(db: Database, claim: Claim, token: str, after: int) -> Leased | None:
    """Lease the next free scope with ready jobs, going round from the pk `after`, so that each gets its turn."""
    with db.transaction(write=False) as connection:
        if connection.execute(_ANY_JOB).first() is None:
            return None
    for pk in _in_turn(db, claim, after):
        free = select(_scopes.name).where(_scopes.pk == pk, _has_expired(_scopes.lease_until))
        with db.transaction(write=True, durable=False) as connection:
            name = connection.scalar(free.with_for_update(skip_locked=True), {"now": time.time()})
            if name is not None:
                taken = {"lease": token, "lease_until": time.time() + LEASE_SECONDS}
                connection.execute(update(schema.scopes).where(_scopes.pk == pk).values(taken))
                return Leased(name, pk)
    return None


def _in_turn(db: Database, claim: Claim, after: int) -> Iterator[int]:
    """The pks of the unleased scopes with ready jobs, in round-robin order from `after`.

    It only reads, since an idle worker should not take SQLite's write lock.
    """
    for start, end in ((after, math.inf), (0, after)):
        pk = _next_with_work(db, claim, start, free=True)
        while pk is not None and pk <= end:
            yield pk
            pk = _next_with_work(db, claim, pk, free=True)


def renew(db: Database, scope: str, token: str) -> None:
    _update_scope(db, scope, _scopes.lease == token, lease_until=time.time() + LEASE_SECONDS)


def release(db: Database, scope: str, token: str) -> None:
    _update_scope(db, scope, _scopes.lease == token, lease=None, lease_until=0.0)


def count_model_call(db: Database, scope: str, *, input_tokens: int, output_tokens: int, failed: bool) -> None:
    _update_scope(
        db,
        scope,
        llm_calls=_scopes.llm_calls + 1,
        llm_failures=_scopes.llm_failures + int(failed),
        llm_tokens=_scopes.llm_tokens + input_tokens + output_tokens,
        llm_input_tokens=_scopes.llm_input_tokens + input_tokens,
        llm_output_tokens=_scopes.llm_output_tokens + output_tokens,
    )


def _update_scope(db: Database, scope: str, /, *conditions: ColumnElement[bool], **values: object) -> None:
    """Update columns of a scope's row without raising its version. Use it only for columns that no cache holds."""
    with db.transaction(write=True, scope=scope, durable=False) as connection:
        connection.execute(update(schema.scopes).where(_scopes.digest == digest(scope), *conditions).values(values))


def ready(data: ScopeData, claim: Claim, kind: JobKind, limit: int) -> list[JobRow]:
    """The oldest ready jobs. Once one is due, the new jobs behind it join its batch."""
    statement = _oldest_ready(replace(claim, scope=None), kind, limit)
    found = data.connection.execute(statement, {"now": time.time(), "pk": data.scope.pk})
    return [JobRow(**row) for row in found.mappings()]


@cache
def _oldest_ready(claim: Claim, kind: JobKind, limit: int) -> Executable:
    return (
        select(*(_jobs[name] for name in column_names(JobRow)))
        .where(_jobs.scope == bindparam("pk"), _jobs.kind == kind, *_ready(claim, eager=True))
        .order_by(_jobs.seq)
        .limit(limit)
    )


def _in_scope(column: ColumnElement[int], scope: str | None) -> ColumnElement[bool]:
    if scope is None:
        return true()
    return column == select(_scopes.pk).where(_scopes.digest == digest(scope)).correlate(None).scalar_subquery()


def has_jobs(db: Database, scope: str | None, kind: JobKind) -> bool:
    with db.transaction(write=False) as connection:
        return connection.execute(_ANY_JOB.where(_jobs.kind == kind, _in_scope(_jobs.scope, scope))).first() is not None


def retry_now(db: Database) -> int:
    with db.transaction(write=True) as connection:
        troubled = update(schema.jobs).where(_jobs.error.is_not(None))
        return connection.execute(troubled.values(failed=False, attempts=0, due_at=time.time(), error=None)).rowcount


def troubled_jobs(db: Database) -> list[Job]:
    statement = (
        select(_scopes.name.label("scope"), _jobs.kind, _jobs.target, _jobs.attempts, _jobs.failed, _jobs.error)
        .where(_jobs.scope == _scopes.pk, _jobs.error.is_not(None))
        .order_by(_jobs.queued_at, _jobs.seq)
    )
    with db.transaction(write=False) as connection:
        return [Job(**row) for row in connection.execute(statement).mappings()]


def stats(db: Database, scope: str | None) -> Stats:
    waiting = ~_jobs.failed
    queue = select(
        func.count(case((waiting, 1))),
        func.count(case((waiting & _jobs.error.is_not(None), 1))),
        func.count(case((_jobs.failed, 1))),
        func.min(case((waiting, _jobs.queued_at))),
    ).where(_in_scope(_jobs.scope, scope))
    totals = [func.coalesce(func.sum(_scopes[name]), 0) for name in USAGE]
    with db.transaction(write=False) as connection:
        queued, retrying, failed, oldest = connection.execute(queue).one()
        scopes, *usage = connection.execute(select(func.count(), *totals).where(_in_scope(_scopes.pk, scope))).one()
        notes = select(func.count()).select_from(schema.notes).where(_in_scope(schema.notes.c.scope, scope))
        held_back = select(func.count()).where(~schema.facts.c.supported, _in_scope(schema.facts.c.scope, scope))
        return Stats(
            scopes=scopes,
            notes=connection.execute(notes).scalar_one(),
            held_back=connection.execute(held_back).scalar_one(),
            waiting=queued,
            retrying=retrying,
            failed=failed,
            oldest_waiting_seconds=max(time.time() - oldest, 0.0) if oldest else 0.0,
            **{name: int(total) for name, total in zip(USAGE, usage, strict=True)},
            store_bytes=db.backend.size(connection),
            pending=purges.reasons(connection, db.backend),
        )


def backlog(db: Database, scope: str | None) -> Backlog:
    counts = select(func.count(case((~_jobs.failed, 1))), func.count(case((_jobs.failed, 1))))
    with db.transaction(write=False) as connection:
        return Backlog(*connection.execute(counts.where(_in_scope(_jobs.scope, scope))).one())
