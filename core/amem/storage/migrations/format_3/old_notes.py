"""Brings the notes and vectors that format 1 wrote into line with those that are written now."""

import re
from collections import defaultdict

import sqlalchemy as sa
from alembic import context

from amem.storage.migrations.format_3 import without_thinking
from amem.storage.migrations.format_3.tables import REVISED, Row, delete, enqueue, record_correction, rows, scan, update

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


def upgrade() -> None:
    _remove_copies()
    _strip_thinking()
    _embed_with_prompts()


def _strip_thinking() -> None:
    """Remove the model's thinking that format 1 kept in the notes of replies. The old text stays in the history."""
    for note in rows("amem_notes", REVISED, sa.func.lower(sa.column("content")).contains("think%>"), role="assistant"):
        content = without_thinking(note["content"])
        if content == note["content"]:
            continue
        keywords = [word for word in note["keywords"] if word.lower() in content.lower() or word not in note["content"]]
        new = note | {"content": content, "keywords": keywords}
        record_correction(note, new)
        update("amem_notes", new, scope=note["scope"], id=note["id"])
        enqueue("embed", "amem_notes", scope=note["scope"], id=note["id"])


def _remove_copies() -> None:
    """Remove the notes and summaries that format 1 made from memory tools' results that had no name.

    Such a result only copies stored text, and forgetting the original would miss it. The transcript keeps the result.
    """
    results: dict[int, list[Row]] = defaultdict(list)
    calls: dict[tuple[object, ...], str] = {}
    is_traffic = sa.column("body").contains('"tool_call')
    for row in scan("amem_messages", "scope seq thread role summary_step body", is_traffic):
        thread, message = (row["scope"], row["thread"]), row.pop("body")
        for call in message.get("tool_calls") or []:
            calls[*thread, call["id"]] = call["name"]
        if row["role"] == "tool" and calls.pop((*thread, message.get("tool_call_id")), None) in _MEMORY_TOOLS:
            results[row["scope"]] += [] if "name" in message else [row]
    for scope, found in results.items():
        copies = [
            note for row in found for note in rows("amem_notes", "id content message", scope=scope, message=row["seq"])
        ]
        if copies:
            _remove_notes(scope, {note["id"]: _NOTE_ID.findall(note["content"]) for note in copies})
        for row in found:
            _summarize_again(row, has_note=any(note["message"] == row["seq"] for note in copies))


def _remove_notes(scope: int, originals: dict[str, list[str]]) -> None:
    """Delete the copies that are the keys of `originals`. What cited a copy now cites the notes that it listed."""
    for id in originals:
        delete("amem_notes", scope=scope, id=id)
        delete("amem_vectors", scope=scope, id=id)
        delete("amem_revisions", scope=scope, note=id)
        delete("amem_jobs", scope=scope, target=id)
    stored = {note["id"] for note in rows("amem_notes", "id", scope=scope)}

    def traced(ids: list[str]) -> list[str]:
        found = ([each for each in originals[id] if each in stored] if id in originals else [id] for id in ids)
        return list(dict.fromkeys(id for ids in found for id in ids))

    for table, keys, columns in (
        ("amem_notes", "id", "sources links superseded_by"),
        ("amem_revisions", "note number", "sources"),
        ("amem_facts", "id", "sources history"),
    ):
        for row in rows(table, f"{keys} {columns}", scope=scope):
            new: Row = {}
            if table == "amem_facts":
                new["sources"] = traced(row["sources"])
                new["history"] = [change | {"sources": traced(change["sources"])} for change in row["history"]]
            else:
                new["sources"] = [source | {"notes": traced(source["notes"])} for source in row["sources"]]
            if table == "amem_notes":
                new["links"] = {id: weight for id, weight in row["links"].items() if id not in originals}
                new["superseded_by"] = None if row["superseded_by"] in originals else row["superseded_by"]
            if row | new != row:
                update(table, new, scope=scope, **{key: row[key] for key in keys.split()})


def _summarize_again(result: Row, *, has_note: bool) -> None:
    """Revert a thread to its last summary from before this result, and queue a job to write the later ones again."""
    scope, digest = result["scope"], result["thread"]
    for thread in rows("amem_threads", "summaries excerpts", scope=scope, digest=digest):
        has_excerpt = any(each["seq"] == result["seq"] for each in thread["excerpts"])
        if not (has_note or has_excerpt or context.config.attributes.get("from_format") == "1"):
            continue  # format 2 kept such a result out of notes, excerpts and summaries
        summaries = [each for each in thread["summaries"] if not 0 < result["summary_step"] <= each["step"]]
        excerpts = [each for each in thread["excerpts"] if each["seq"] != result["seq"]]
        update("amem_threads", {"summaries": summaries, "excerpts": excerpts}, scope=scope, digest=digest)
        if summaries != thread["summaries"]:
            is_later = sa.column("summary_step") > (summaries[-1]["step"] if summaries else 0)
            waiting = {"state": "evicted", "summary_step": 0}
            update("amem_messages", waiting, is_later, scope=scope, thread=digest, state="summarized")
            enqueue("summarize", "amem_messages", "thread", scope=scope, seq=result["seq"])


def _embed_with_prompts() -> None:
    """Queue new vectors if format 1 embedded without the model's document prompt. The old ones serve meanwhile."""
    embedder = next((row["value"] for row in rows("amem_properties", "value", name="embedder")), None)
    if not embedder or "prompted" in embedder or embedder["source"] in (None, _MODEL_WITHOUT_PROMPTS):
        return
    unmeasured = {"name": embedder["name"], "source": embedder["source"]}
    update("amem_properties", {"value": unmeasured}, name="embedder")
    for table in ("amem_notes", "amem_facts"):
        enqueue("embed", table)
