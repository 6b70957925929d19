"""`forget`."""

from dataclasses import replace

from amem._support.ports import TokenCounter
from amem.extraction import graph, records
from amem.forgetting import clearing, leftovers, names
from amem.forgetting.derived.gists import pages_of
from amem.forgetting.selection import Doomed, Selection, with_their_turns
from amem.forgetting.survivors import Survivors, survey
from amem.forgetting.texts import fact_text, message_text, own_text, revision_text
from amem.forgetting.traces import Traces
from amem.forgetting.withdraw import withdraw
from amem.forgetting.withdrawal import Withdrawal, Withdrawn
from amem.indexes.vectors import Vectors
from amem.storage import transcripts
from amem.storage.rows import MessageRow, NoteRow
from amem.storage.scoped import ScopeData
from amem.types import Forgotten


def forget(
    vectors: Vectors, count: TokenCounter, scope: str, selection: Selection, *, dry_run: bool, rewrite: bool = True
) -> Forgotten:
    """A dry run does all the same work and rolls it back, so it cannot differ from the real one."""
    phrase = selection.phrase_everywhere
    with vectors.db.write(scope) as data:
        doomed = selection.resolve(data)
        within_words = leftovers.within_longer_words(data, selection)
        said = _said(data, doomed)
        survivors = survey(data, doomed, said)
        if selection.quotes and (survivors.repeating_notes or survivors.repeating_messages):
            doomed = _with_quotes(data, doomed, survivors)
            survivors = survey(data, doomed, said)
        withdrawal = _withdrawal(data, doomed, survivors, selection, count)
        facts = data.facts.find("seq", supported=True)
        _remove(data, doomed, selection.whole_thread)
        renamed = names.rename_threads(data, phrase) if phrase else []
        changes = withdraw(data, withdrawal)
        reset = data.notes.find("seq", id__in=changes["fields"])
        facts_left = {id for (id,) in data.facts.values("id")}
        quoted_by = data.notes.find("seq", seq__in=sorted(survivors.repeating_notes))
        left = leftovers.left(data, scope, selection, within_words)
        # A phrase that no row holds may still lie in the bytes of one that was edited or replaced.
        if data.changed or (phrase and not data.is_new):
            data.invalidate()
            clearing.owe(data, vectors.db, vectors.indexes)
        changed = data.changed = data.changed and not dry_run
    if changed:
        vectors.indexes.note_change(scope)
        vectors.embed_or_queue(scope, reset)
    return Forgotten(
        notes=[note.as_note(scope) for note in doomed.notes],
        messages=len(doomed.messages),
        facts=[fact.as_fact(scope) for fact in facts if fact.id not in facts_left],
        reset=changes["fields"],
        blocks=changes["blocks"],
        quoted_by=[note.as_note(scope) for note in quoted_by],
        pending=clearing.finish(vectors.db, rewrite=rewrite and not dry_run),
        dry_run=dry_run,
        renamed=renamed,
        left=left,
    )


def _said(data: ScopeData, doomed: Doomed) -> list[str]:
    """What others might quote. An assistant's stock phrases recur in every reply, and would make each a quote."""
    notes = [note for note in doomed.notes if note.role not in ("assistant", "tool")] or doomed.notes
    earlier = data.revisions.values("content", note__in=[note.id for note in notes])
    given = [fact.text for fact in doomed.facts if fact.author == "caller"]
    return [*(note.content for note in notes), *{content for (content,) in earlier}, *given]


def _with_quotes(data: ScopeData, doomed: Doomed, survivors: Survivors) -> Doomed:
    """Quotes of the quotes stay, or one call could unravel a whole scope."""
    first_seq = min([*(note.seq for note in doomed.notes), *(fact.seq for fact in doomed.facts)])
    note_seqs, message_seqs = survivors.quotes(first_seq)
    notes = [*doomed.notes, *data.notes.find(seq__in=note_seqs)]
    seqs = [*(row.seq for row in doomed.messages), *message_seqs]
    return replace(with_their_turns(data, notes, seqs), facts=doomed.facts)


def _withdrawal(
    data: ScopeData, doomed: Doomed, survivors: Survivors, selection: Selection, count: TokenCounter
) -> Withdrawal:
    rows: list[NoteRow | MessageRow] = [*doomed.notes, *doomed.messages]
    stated_rows = [row for row in rows if row.role != "assistant"] or rows
    sources = Withdrawn(
        notes={row.id for row in doomed.notes} | {fact.id for fact in doomed.facts},
        messages={row.seq for row in doomed.messages},
        turns=doomed.turns,
        pages=pages_of(doomed.notes),
    )
    given = [fact for fact in doomed.facts if fact.author == "caller"]
    # Facts that a caller gave stand side by side, so one takes the others that share a name only on request.
    quoted = given if selection.quotes else []
    return Withdrawal(
        sources=sources,
        traces=Traces([*_texts(data, rows), *map(fact_text, given)], survivors.still_say),
        stated=Traces([*_texts(data, stated_rows), *map(fact_text, quoted)], survivors.still_say),
        phrase=selection.phrase_everywhere,
        is_edit=False,
        since=min([*(row.stored_at for row in rows), *(fact.stored_at for fact in given)], default=None),
        since_version=0,
        count=count,
    )


def _texts(data: ScopeData, rows: list[NoteRow | MessageRow]) -> list[str]:
    notes = [row for row in rows if isinstance(row, NoteRow)]
    messages = [row for row in rows if isinstance(row, MessageRow)]
    earlier = set(map(revision_text, data.revisions.scan(note__in=[note.id for note in notes])))
    return [*map(own_text, notes), *sorted(earlier), *map(message_text, messages)]


def _remove(data: ScopeData, doomed: Doomed, whole_thread: str | None) -> None:
    graph.remove(data, doomed.notes)
    records.remove(data, doomed.facts)
    data.add_tombstones(data.key_tombstone(note.key) for note in doomed.notes if note.key)
    transcripts.forget(data, doomed.messages)
    if whole_thread and data.threads.first(digest=whole_thread):
        transcripts.drop_thread(data, whole_thread)
