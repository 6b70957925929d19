"""`amem doctor`. Its checks change no note, and one that fails does not stop the others."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import typer

from amem._support.files import checked_index
from amem.cli.opening import masking_for
from amem.cli.options import EmbedderOption, IndexOption, JsonOption, LLMOption, MemoryOption
from amem.cli.output import counted, flat, progress, say, say_json
from amem.errors import AmemError
from amem.forgetting import purge
from amem.indexes.chroma import Chroma
from amem.indexes.vectorizer import Vectorizer, stored_embedder
from amem.providers.language_model import PROBE, PROBE_TOKENS, LanguageModel
from amem.storage import integrity, queue
from amem.storage.database import Database, require_store

_MOST_ROWS_NAMED = 20


@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool
    detail: str


def doctor(
    memory: MemoryOption,
    llm: LLMOption = None,
    embedder: EmbedderOption = None,
    index: IndexOption = "exact",
    repair: Annotated[
        bool, typer.Option("--repair", help="Queue damaged vectors again, and drop broken links.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Check the store, the embedder, the index and the LLM. Exits with 1 if anything is wrong."""
    mask_secrets = masking_for(memory)
    with progress("Checking"):
        findings = _examine(memory, mask_secrets, llm=llm, embedder=embedder, index=index, repair=repair)
    failed = [finding.check for finding in findings if not finding.ok]
    if as_json:
        say_json({"ok": not failed, "checks": findings})
    else:
        for finding in findings:
            say(f"{'ok' if finding.ok else 'FAIL':<6}{finding.check:<10}{flat(finding.detail)}")
    if failed:
        raise AmemError(f"{counted(len(failed), 'check')} failed: {', '.join(failed)}")


def _examine(
    location: str, mask_secrets: bool | None, *, llm: str | None, embedder: str | None, index: str, repair: bool
) -> list[Finding]:
    try:
        require_store(location)
        db = Database(location, mask_secrets=mask_secrets)
    except AmemError as error:
        return [Finding("store", False, str(error)), _run("llm", partial(_llm, llm))]
    checks = {
        "store": partial(_store, db),
        "rows": partial(_rows, db, repair=repair),
        "vectors": partial(_vectors, db),
        "jobs": partial(_jobs, db),
        "deleted": partial(_deleted, db),
        "embedder": partial(_embedder, db, embedder),
        "index": partial(_index, index),
        "llm": partial(_llm, llm),
    }
    with closing(db):
        return [_run(name, check) for name, check in checks.items()]


def _run(name: str, check: Callable[[], str]) -> Finding:
    """Run one check, which returns its detail or raises `AmemError`, and return the result as a `Finding`."""
    try:
        return Finding(name, True, check())
    except AmemError as error:
        return Finding(name, False, str(error))


def _store(db: Database) -> str:
    if problems := db.problems():
        raise AmemError(f"{db.label} is damaged ({problems[0]}); restore it from a backup")
    counts = queue.stats(db, None)
    return f"{db.label} has {counts.notes:,} note(s) in {counts.scopes:,} scope(s)"


def _rows(db: Database, *, repair: bool) -> str:
    found = [damage for scope in db.scope_names() for damage in integrity.damaged_rows(db, scope)]
    repaired = [damage for damage in found if repair and integrity.repair(db, damage)]
    if left := [damage for damage in found if damage not in repaired]:
        named = "; ".join(map(str, left[:_MOST_ROWS_NAMED]))
        remedy = "forget such a note by its id, or restore the store from a backup"
        if any(damage.is_repairable for damage in left):
            remedy = "`amem doctor --repair` mends vectors and links"
        raise AmemError(f"{len(left):,} damaged: {named}; {remedy}")
    return f"{len(repaired):,} repaired" if repaired else "none is damaged"


def _vectors(db: Database) -> str:
    lacking = queued = 0
    for scope in db.scope_names():
        with db.read(scope) as data:
            missing = {id for (id,) in data.notes.values("id")} - {id for (id,) in data.vectors.values("id")}
            jobs = data.jobs.find(target__in=missing)
        # Until its first job is due, a new note is still being embedded by its writer.
        overdue = {job.target for job in jobs if job.kind == "embed" or job.error or job.due_at < time.time()}
        lacking += len(missing)
        queued += len(overdue)
    if queued:
        raise AmemError(f"{queued:,} note(s) have no vector yet; `amem worker --drain` embeds them")
    return f"{lacking:,} note(s) are still without one" if lacking else "no note lacks one"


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


def _index(index: str) -> str:
    if checked_index(index) == "exact":
        return "exact"
    with closing(Chroma(index)) as chroma, chroma.client() as client:
        if chroma.url is None:
            return "embedded Chroma starts"
        return f"Chroma answers, and has {client.count_collections():,} collection(s)"


def _llm(llm: str | None) -> str:
    if llm is None:
        return "none given; analysis is local"
    LanguageModel(llm, concurrency=1).ask(PROBE, max_tokens=PROBE_TOKENS)
    return f"{llm} answers"
