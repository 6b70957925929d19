"""Brings the notes and vectors that format 1 wrote into line with those that are written now."""

import re
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import context, op

from amem.storage.schema import AnyText, Json

_THINKING = re.compile(r"(?is)\A(?:\s*<(think|thinking)>.*?(?:</\1>|\Z))+\s*|\A(?:(?!<think>).)*?</think>\n\s*")
_NOTE_ID = re.compile(r"\b[0-9a-f]{16}\b")
_MODEL_WITHOUT_PROMPTS = "all-MiniLM-L6-v2"
_MEMORY_TOOLS = (
    "conversation_search",
    "core_memory_append",
    "core_memory_replace",
    "document_read",
    "memory_forget",
    "memory_insert",
    "memory_open",
    "memory_search",
)


def _table(name: str, plain: str, text: str = "", json: str = "") -> Any:
    kinds: Sequence[tuple[str, Any]] = ((plain, None), (text, AnyText()), (json, Json()))
    return sa.table(name, *(sa.column(column, kind) for columns, kind in kinds for column in columns.split()))


_notes = _table(
    "amem_notes",
    "scope id seq role revision stored_at message superseded_by",
    text="content context",
    json="keywords tags sources links call",
)
_revisions = _table("amem_revisions", "scope note number cause at", "content context", "keywords tags sources")
_facts = _table("amem_facts", "scope id", json="sources history")
_messages = _table("amem_messages", "scope seq thread role state summary_step", json="body")
_threads = _table("amem_threads", "scope digest", json="summaries excerpts")
_vectors = _table("amem_vectors", "scope id")
_jobs = _table("amem_jobs", "scope kind target")
_properties = _table("amem_properties", "name", json="value")


def upgrade() -> None:
    _remove_copies()
    _strip_thinking()
    _embed_with_prompts()


def without_thinking(content: str) -> str:
    """A note cannot be empty, so one that is nothing but thinking keeps an ellipsis."""
    return _THINKING.sub("", content, count=1) or "…"


def _strip_thinking() -> None:
    """Format 1 kept a reasoning model's thinking in the note of its reply. The old text stays in the note's history."""
    may_think = sa.func.lower(sa.type_coerce(_notes.c.content, sa.Text)).contains("think%>")
    for note in _rows(sa.select(_notes).where(_notes.c.role == "assistant", may_think)):
        content = without_thinking(note["content"])
        if content == note["content"]:
            continue
        keywords = [word for word in note["keywords"] if word.lower() in content.lower() or word not in note["content"]]
        new = {"content": content, "keywords": keywords, "revision": note["revision"] + 1}
        if note["revision"] == 0:
            _add_revision(note, "added", note["stored_at"])
        _add_revision(note | new, "corrected", datetime.now(UTC).isoformat())
        _run(_notes.update().filter_by(scope=note["scope"], id=note["id"]).values(new))
        _queue("embed", "amem_notes", "id", "scope = :scope AND id = :id", scope=note["scope"], id=note["id"])


def _add_revision(note: dict[str, Any], cause: str, at: str) -> None:
    values = {name: note[name] for name in ("scope", "content", "context", "keywords", "tags", "sources")}
    _run(_revisions.insert().values(**values, note=note["id"], number=note["revision"], cause=cause, at=at))


def _remove_copies() -> None:
    """Format 1 took a memory tool's result that had no name for new text, and put it in a note and a summary.

    Such a result only copies stored text, and forgetting the original would miss it. The transcript keeps the result.
    """
    results: dict[int, list[dict[str, Any]]] = defaultdict(list)
    calls: dict[tuple[object, ...], str] = {}
    body = sa.type_coerce(_messages.c.body, sa.Text)
    traffic = sa.select(_messages).where(body.contains('"tool_call')).order_by(_messages.c.scope, _messages.c.seq)
    for row in map(dict, _run(traffic.execution_options(stream_results=True)).mappings()):
        thread, message = (row["scope"], row["thread"]), row.pop("body")
        for call in message.get("tool_calls") or []:
            calls[*thread, call["id"]] = call["name"]
        if row["role"] == "tool" and calls.pop((*thread, message.get("tool_call_id")), None) in _MEMORY_TOOLS:
            results[row["scope"]] += [] if "name" in message else [row]
    for scope, rows in results.items():
        of_scope = sa.select(_notes).filter_by(scope=scope)
        copies = [note for row in rows for note in _rows(of_scope.filter_by(message=row["seq"]))]
        if copies:
            _remove_notes(scope, {note["id"]: _NOTE_ID.findall(note["content"]) for note in copies})
        for row in rows:
            _summarize_again(row, has_note=any(note["message"] == row["seq"] for note in copies))


def _remove_notes(scope: int, originals: dict[str, list[str]]) -> None:
    """What a model wrote from a copy now counts as written from the notes that the copy listed."""
    for id in originals:
        _run(_notes.delete().filter_by(scope=scope, id=id))
        _run(_vectors.delete().filter_by(scope=scope, id=id))
        _run(_revisions.delete().filter_by(scope=scope, note=id))
        _run(_jobs.delete().filter_by(scope=scope, target=id))
    stored = set(_run(sa.select(_notes.c.id).filter_by(scope=scope)).scalars())

    def traced(ids: list[str]) -> list[str]:
        found = ([each for each in originals[id] if each in stored] if id in originals else [id] for id in ids)
        return list(dict.fromkeys(id for ids in found for id in ids))

    for table, keys in ((_notes, ["id"]), (_revisions, ["note", "number"]), (_facts, ["id"])):
        for row in _rows(sa.select(table).filter_by(scope=scope)):
            new: dict[str, Any] = {}
            if table is _facts:
                new["sources"] = traced(row["sources"])
                new["history"] = [change | {"sources": traced(change["sources"])} for change in row["history"]]
            else:
                new["sources"] = [source | {"notes": traced(source["notes"])} for source in row["sources"]]
            if table is _notes:
                new["links"] = {id: weight for id, weight in row["links"].items() if id not in originals}
                new["superseded_by"] = None if row["superseded_by"] in originals else row["superseded_by"]
            if row | new != row:
                _run(table.update().filter_by(scope=scope, **{key: row[key] for key in keys}).values(new))


def _summarize_again(result: dict[str, Any], *, has_note: bool) -> None:
    """The thread falls back on its last summary from before the result, and a job writes the later ones again."""
    scope, digest = result["scope"], result["thread"]
    for thread in _rows(sa.select(_threads).filter_by(scope=scope, digest=digest)):
        has_excerpt = any(each["seq"] == result["seq"] for each in thread["excerpts"])
        if not (has_note or has_excerpt or context.config.attributes.get("from_format") == "1"):
            continue  # format 2 kept such a result out of notes, excerpts and summaries
        summaries = [each for each in thread["summaries"] if not 0 < result["summary_step"] <= each["step"]]
        excerpts = [each for each in thread["excerpts"] if each["seq"] != result["seq"]]
        _run(_threads.update().filter_by(scope=scope, digest=digest).values(summaries=summaries, excerpts=excerpts))
        if summaries != thread["summaries"]:
            later = _messages.update().where(_messages.c.summary_step > (summaries[-1]["step"] if summaries else 0))
            _run(
                later.filter_by(scope=scope, thread=digest, state="summarized").values(state="evicted", summary_step=0)
            )
            _queue(
                "summarize", "amem_messages", "thread", "scope = :scope AND seq = :seq", scope=scope, seq=result["seq"]
            )


def _embed_with_prompts() -> None:
    """Format 1 embedded notes without the model's document prompt. The old vectors serve until the new ones exist."""
    embedder = _run(sa.select(_properties.c.value).filter_by(name="embedder")).scalar()
    if not embedder or "prompted" in embedder or embedder["source"] in (None, _MODEL_WITHOUT_PROMPTS):
        return
    unmeasured = {"name": embedder["name"], "source": embedder["source"]}
    _run(_properties.update().filter_by(name="embedder").values(value=unmeasured))
    for table in ("amem_notes", "amem_facts"):
        _queue("embed", table, "id", "true")


def _queue(kind: str, table: str, target: str, where: str, **parameters: object) -> None:
    statement = sa.text(
        "INSERT INTO amem_jobs (scope, kind, target, seq, needs_llm, failed, attempts, queued_at, due_at) "
        f"SELECT scope, '{kind}', {target}, seq, {kind != 'embed'}, false, 0, :now, :now FROM {table} WHERE {where} "
        "ON CONFLICT DO NOTHING"
    )
    _run(statement.bindparams(now=time.time(), **parameters))


def _run(statement: Any) -> sa.CursorResult[Any]:
    return op.get_bind().execute(statement)


def _rows(statement: Any) -> list[dict[str, Any]]:
    return [dict(row) for row in _run(statement).mappings()]
