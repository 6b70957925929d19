"""`forget`."""

from amem.forgetting import derived
from amem.forgetting.clearing import clear_bytes
from amem.forgetting.selection import Doomed, Selection, recalled_results
from amem.forgetting.traces import Traces, message_text, own_text
from amem.indexes.vectors import Vectors
from amem.notes import graph
from amem.ports import TokenCounter
from amem.storage.rows import MessageRow, NoteRow
from amem.storage.scoped import ScopeData
from amem.types import Forgotten


def forget(vectors: Vectors, count: TokenCounter, scope: str, selection: Selection, *, dry_run: bool) -> Forgotten:
    """A dry run does all the same work and rolls it back, so it cannot differ from the real one."""
    with vectors.db.write(scope) as data:
        doomed = selection.resolve(data)
        traces = _traces(data, doomed, selection)
        _remove(data, doomed, selection.whole_thread)
        quoting, recalled = _compare_with_survivors(data, traces)
        reset = derived.reset_notes(data, doomed, traces)
        scrubbed = derived.scrub_results(data, recalled, doomed, traces)
        derived.reset_summaries(data, [*doomed.messages, *scrubbed], traces, count)
        derived.reset_gists(data, doomed, traces)
        first_stored = min(
            [*(n.stored_at for n in doomed.notes), *(m.stored_at for m in doomed.messages)], default=None
        )
        blocks = derived.scrub_blocks(data, doomed, traces, first_stored)
        quoted_by = [note.as_note(scope) for note in data.notes.find("seq", id__in=quoting)]
        if data.changed:
            data.withdraw_prompts()
        changed = data.changed = data.changed and not dry_run
    if changed:
        vectors.embed_or_queue(scope, reset)
    return Forgotten(
        notes=[note.as_note(scope) for note in doomed.notes],
        messages=len(doomed.messages),
        reset=[note.id for note in reset],
        blocks=blocks,
        quoted_by=quoted_by,
        pending=clear_bytes(vectors.db, vectors.indexes, scope, None) if changed else [],
        dry_run=dry_run,
    )


def _traces(data: ScopeData, doomed: Doomed, selection: Selection) -> Traces:
    said = [note.content for note in doomed.notes]
    said += {text for (text,) in data.revisions.values("content", note__in=[note.id for note in doomed.notes])}
    everything = [*said, *map(own_text, doomed.notes), *map(message_text, doomed.messages)]
    # An assistant's stock phrases recur in every reply, so they would make each look like a quote.
    replies = {note.content for note in doomed.notes if note.role == "assistant"}
    return Traces(everything, [text for text in said if text not in replies] or said, selection.phrase_everywhere)


def _remove(data: ScopeData, doomed: Doomed, whole_thread: str | None) -> None:
    graph.remove(data, doomed.notes)
    data.bury(data.key_tombstone(note.key) for note in doomed.notes if note.key)
    data.bury(row.id_digest for row in doomed.messages if row.id_digest)
    data.messages.set({"place": "forgotten", "body": {}, "versions": []}, seq__in=[row.seq for row in doomed.messages])
    if whole_thread and data.threads.first(digest=whole_thread):
        data.bury([digest for (digest,) in data.messages.values("id_digest", thread=whole_thread) if digest])
        data.messages.delete(thread=whole_thread)
        data.threads.delete(digest=whole_thread)
        data.jobs.delete(kind="summarize", target=whole_thread)


def _compare_with_survivors(data: ScopeData, traces: Traces) -> tuple[list[str], list[MessageRow]]:
    """Returns the notes that quote the forgotten text, and the memory tools' results, which count as derived."""
    for speaker in {speaker for (speaker,) in data.notes.values("speaker") if speaker}:
        traces.not_telling(speaker)
    quoting = []
    note: NoteRow
    for note in data.notes.scan():
        traces.survives(own_text(note))
        if traces.quoted_in(note.content):
            quoting.append(note.id)
    for (content,) in data.revisions.values("content", cause__in=["added", "corrected"]):
        traces.survives(content)
    recalled = []
    for row, is_recalled in recalled_results(data.messages.scan("seq")):
        if is_recalled:
            recalled.append(row)
        else:
            traces.survives(message_text(row))
    return quoting, recalled
