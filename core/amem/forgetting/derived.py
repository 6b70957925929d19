"""Takes forgotten text out of all that was derived from it.

Text written from a prompt that showed it falls back at once. Text further down a chain falls back only if it carries
one of its words.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import groupby

from amem.conversation import overflow
from amem.conversation.transcript import SCRUBBED, SCRUBBED_TEXT
from amem.forgetting.selection import Doomed
from amem.forgetting.traces import Traces, message_text
from amem.indexes import vectors
from amem.notes import documents
from amem.ports import TokenCounter
from amem.storage import queue
from amem.storage.rows import FIELDS, BlockRow, MessageRow, NoteRow, RevisionRow
from amem.storage.scoped import ScopeData
from amem.summaries import gists
from amem.text import chunks

_NOTE_ID = re.compile(r"\b[0-9a-f]{16}\b")


def reset_notes(data: ScopeData, doomed: Doomed, traces: Traces) -> list[NoteRow]:
    """Drop the tainted revisions. Returns the notes whose current fields fell back."""
    gone = {note.id for note in doomed.notes}

    def is_tainted(revision: RevisionRow) -> bool:
        written = [getattr(revision, name) for source in revision.sources for name in source["fields"]]
        return any(not gone.isdisjoint(source["notes"]) for source in revision.sources) or any(
            traces.carried_by(field if isinstance(field, str) else "\n".join(field)) for field in written
        )

    tainted: dict[str, list[int]] = {}
    fallbacks: dict[str, RevisionRow] = {}
    for id, group in groupby(data.revisions.scan("note number"), key=lambda revision: revision.note):
        history = list(group)
        if numbers := [revision.number for revision in history if is_tainted(revision)]:
            tainted[id] = numbers
            if numbers[-1] == history[-1].number:
                fallbacks[id] = next(revision for revision in reversed(history) if revision.number not in numbers)
    for id, numbers in tainted.items():
        data.revisions.delete(note=id, number__in=numbers)
    notes = data.notes.find("seq", id__in=fallbacks)
    for note in notes:
        for name in (*FIELDS, "sources"):
            setattr(note, name, getattr(fallbacks[note.id], name))
        note.revision += 1
        note.analyzed = False
    data.notes.save(notes)
    vectors.discard(data, list(fallbacks))
    queue.enqueue(data, "analyze", [note.id for note in notes], needs_llm=True)
    return notes


def scrub_results(data: ScopeData, results: Iterable[MessageRow], doomed: Doomed, traces: Traces) -> list[MessageRow]:
    """Blank the memory tools' results that showed forgotten text. Their calls keep an answer."""
    gone = {note.id for note in doomed.notes}
    scrubbed = []
    for row in results:
        text = message_text(row)
        if SCRUBBED not in row.versions and (gone.intersection(_NOTE_ID.findall(text)) or traces.carried_by(text)):
            kept: dict[str, object] = {
                name: row.body[name] for name in ("id", "name", "tool_call_id") if name in row.body
            }
            row.body, row.versions = {**kept, "content": SCRUBBED_TEXT}, [*row.versions, SCRUBBED]
            scrubbed.append(row)
    data.messages.save(scrubbed, "body", "versions")
    return scrubbed


def reset_summaries(data: ScopeData, withdrawn: Sequence[MessageRow], traces: Traces, count: TokenCounter) -> None:
    seqs = {row.seq for row in withdrawn}
    shown_in = {(row.thread, row.summary_step) for row in withdrawn if row.place == "summarized"}
    for thread in data.threads.find():
        excerpts = [each for each in thread.excerpts if each["seq"] not in seqs and not traces.carried_by(each["text"])]
        summaries = [
            summary
            for summary in thread.summaries
            if (thread.digest, summary["step"]) not in shown_in and not traces.carried_by(summary["text"])
        ]
        if (excerpts, summaries) != (thread.excerpts, thread.summaries):
            thread.excerpts = excerpts
            overflow.fall_back(data, thread, summaries, count)


def reset_gists(data: ScopeData, doomed: Doomed, traces: Traces) -> None:
    shortened = {(note.document, note.page) for note in doomed.notes if note.document}
    for document in {document for document, _ in shortened}:
        if data.notes.first(document=document) is None:
            documents.drop(data, document)
    pages = [p for p in data.pages.find() if (p.document, p.number) in shortened or traces.carried_by(p.gist)]
    gists.queue_for(data, [page for page in pages if page.by_model], needs_llm=True)
    for page in pages:
        page.gist, page.by_model = gists.local_gist(data.page_text(page.document, page.number)), False
    data.pages.save(pages)


def scrub_blocks(data: ScopeData, doomed: Doomed, traces: Traces, first_stored: datetime | None) -> list[str]:
    """Remove the tainted sentences from every version of each block. Returns the names of the blocks changed."""

    def is_tainted(text: str, origin: BlockRow) -> bool:
        # What the caller wrote before the forgotten text arrived cannot have come from it.
        if not origin.by_model and (first_stored is None or origin.at < first_stored):
            return traces.phrase is not None and traces.phrase.found_in(text)
        return traces.carried_by(text)

    changed = []
    for name, group in groupby(data.blocks.find("name number"), key=lambda block: block.name):
        versions = list(group)
        origins = {sentence: version for version in reversed(versions) for sentence in chunks.sentences(version.text)}
        tainted = {text for text, origin in origins.items() if origin.turn in doomed.turns or is_tainted(text, origin)}
        for version in versions if tainted else ():
            lines = (_without(line, tainted) for line in version.text.split("\n"))
            version.text = "\n".join(line for line in lines if line is not None)
        if tainted:
            data.blocks.save(versions, "text")
            changed.append(name)
        if tainted and versions[0].by_model and is_tainted(name, versions[0]):  # the model chose the name as well
            data.blocks.delete(name=name)
            _rename(data, versions)
    return changed


def _without(line: str, tainted: set[str]) -> str | None:
    sentences = chunks.sentences(line)
    if tainted.isdisjoint(sentences):
        return line
    return " ".join(sentence for sentence in sentences if sentence not in tainted) or None


def _rename(data: ScopeData, versions: list[BlockRow]) -> None:
    if versions[-1].text.strip():
        name = f"block-{data.next_seq():x}"
        for version in versions:
            version.name = name
        data.blocks.insert(versions)
