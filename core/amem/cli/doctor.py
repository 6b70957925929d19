"""The checks behind `amem doctor`. They change no note, and one that fails does not stop the others."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from amem._support.locations import CHROMA_FOLDER, checked_index
from amem.errors import AmemError, InvalidInputError
from amem.forgetting import purge
from amem.indexes import chroma_client
from amem.indexes.vectorizer import Vectorizer, stored_embedder
from amem.providers.language_model import LanguageModel
from amem.storage import queue
from amem.storage.database import Database

_PROBE_TOKENS = 16


@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool
    detail: str


def examine(open_store: Callable[[], Database], *, llm: str | None, embedder: str | None, index: str) -> list[Finding]:
    try:
        db = open_store()
    except AmemError as error:
        return [Finding("store", False, str(error)), _run("llm", partial(_llm, llm))]
    checks = {
        "store": partial(_store, db),
        "vectors": partial(_vectors, db),
        "links": partial(_links, db),
        "jobs": partial(_jobs, db),
        "deleted": partial(_deleted, db),
        "embedder": partial(_embedder, db, embedder),
        "index": partial(_index, db, index),
        "llm": partial(_llm, llm),
    }
    with closing(db):
        return [_run(name, check) for name, check in checks.items()]


def _run(name: str, check: Callable[[], str]) -> Finding:
    """A check returns what it saw, or raises what is wrong."""
    try:
        return Finding(name, True, check())
    except AmemError as error:
        return Finding(name, False, str(error))


def _store(db: Database) -> str:
    if problems := db.problems():
        raise AmemError(f"{db.label} is damaged ({problems[0]}); restore it from a backup")
    counts = queue.stats(db, None)
    return f"{db.label} has {counts.notes:,} note(s) in {counts.scopes:,} scope(s)"


def _vectors(db: Database) -> str:
    lacking = queued = stranded = 0
    for scope in db.scope_names():
        with db.read(scope) as data:
            missing = {id for (id,) in data.notes.values("id")} - {id for (id,) in data.vectors.values("id")}
            jobs = data.jobs.find(target__in=missing)
        # Until its first job is due, a new note is still being embedded by its writer.
        overdue = {job.target for job in jobs if job.kind == "embed" or job.attempts or job.due_at < time.time()}
        lacking += len(missing)
        queued += len(overdue)
        stranded += len(missing - {job.target for job in jobs})
    if stranded:
        raise AmemError(f"{stranded:,} note(s) have no vector and no job to make one; export and import their scopes")
    if queued:
        raise AmemError(f"{queued:,} note(s) have no vector yet; `amem worker --drain` embeds them")
    return f"{lacking:,} new note(s) are still being embedded" if lacking else "no note lacks one"


def _links(db: Database) -> str:
    total = one_way = 0
    for scope in db.scope_names():
        with db.read(scope) as data:
            links = {id: tuple(linked) for id, linked in data.notes.values("id", "links")}
        total += sum(map(len, links.values()))
        one_way += sum(id not in links.get(other, ()) for id, linked in links.items() for other in linked)
    if one_way:
        raise AmemError(f"{one_way:,} link(s) run one way or lead to no note; export and import their scopes")
    return f"{total // 2:,}, all two-way"


def _jobs(db: Database) -> str:
    counts = queue.stats(db, None)
    if errors := Counter(job.error for job in queue.troubled_jobs(db)):
        raise AmemError(
            f"{counts.failed:,} failed and {counts.retrying:,} await a retry, most with: "
            f"{errors.most_common(1)[0][0]}; see `amem jobs`"
        )
    age = f", the oldest for {counts.oldest_waiting_seconds:,.0f} s" if counts.waiting else ""
    return f"none failed, {counts.waiting:,} waiting{age}"


def _deleted(db: Database) -> str:
    if pending := purge.finish(db, rewrite=False):
        raise AmemError(f"some deleted bytes remain until `amem compact`: {'; '.join(pending)}")
    return "no forgotten bytes are left on disk"


def _embedder(db: Database, embedder: str | None) -> str:
    stored = stored_embedder(db)
    if embedder is None and stored and not stored["source"]:
        return f"not checked: {stored['name']!r} is an object that only the application has"
    vectorizer = Vectorizer(embedder or (stored["source"] if stored else None))
    vectorizer.follow(stored)
    vectorizer.check(stored)
    return f"{vectorizer.name} gives {len(vectorizer.identity()['probe'])} dimensions"


def _index(db: Database, index: str) -> str:
    if checked_index(index) == "exact":
        return "exact"
    folder = db.backend.folder
    with closing(chroma_client.Chroma(index, folder)) as chroma:
        if not chroma.url:
            if folder is None:
                raise InvalidInputError("embedded Chroma needs a store in a folder; give a server's URL")
            if not (folder / CHROMA_FOLDER).exists():
                return "embedded Chroma is installed, and no scope has needed it yet"
        try:
            with chroma.client() as client:
                return f"Chroma answers, and has {client.count_collections():,} collection(s)"
        except chroma_client.ChromaUnavailableError as error:
            if "another process" in str(error):  # the application, as it should be
                return f"not checked: {error}"
            raise


def _llm(llm: str | None) -> str:
    if llm is None:
        return "none given; analysis is local"
    LanguageModel(llm, concurrency=1).ask("Reply with the word OK.", max_tokens=_PROBE_TOKENS)
    return f"{llm} answers"
