"""`forget`: removes a selection and what was derived from it, and reports what is left."""

from collections.abc import Sequence
from dataclasses import replace

from amem._support.ports import TokenCounter
from amem.extraction import graph, records
from amem.forgetting import purge
from amem.forgetting.derived import Invalidation
from amem.forgetting.phrases import Phrase
from amem.forgetting.selection import Mentions, Removal, Selection, extended, is_generated
from amem.forgetting.traces import Traces, fact_text, is_rare, message_text, note_text, revision_text, words_in
from amem.indexes.vectors import Vectors
from amem.storage import queue, transcripts
from amem.storage.rows import NoteRow, digest
from amem.storage.scoped import ScopeData
from amem.types import Forgotten

# Shorter phrases are part of other words by chance, as "Don" is of "London".
_SHORTEST_REPORTED = 6
_SHORTEST_REPORTED_IN_EVERYDAY_WORDS = 20
_MOST_IDS_LISTED = 10
_MOST_RELATED = 20


def forget(
    vectors: Vectors, count: TokenCounter, scope: str, selection: Selection, *, dry_run: bool, rewrite: bool = True
) -> Forgotten:
    """Remove a selection and what was derived from it, purge the bytes, and report the result.

    A dry run does all the same work and rolls it back, so it cannot differ from the real one.
    """
    with vectors.db.write(scope) as data:
        forgotten, reset = forget_rows(data, selection.resolve(data), selection, count)
        # A phrase that no row holds may still lie in the bytes of one that was edited or replaced.
        if data.changed or (selection.phrase_everywhere and not data.is_new):
            data.invalidate()
            purge.record_pending(data, vectors.db, vectors.indexes)
        changed = data.changed = data.changed and not dry_run
    if changed:
        vectors.indexes.note_change(scope)
        vectors.embed_or_queue(scope, reset)
    return replace(forgotten, pending=purge.finish(vectors.db, rewrite=rewrite and not dry_run), dry_run=dry_run)


def forget_rows(
    data: ScopeData, selected: Removal, selection: Selection, count: TokenCounter
) -> tuple[Forgotten, list[NoteRow]]:
    """The part of `forget` within the transaction. Also returns the notes that need a new vector."""
    scope, phrase = data.scope.name, selection.phrase_everywhere
    removal = selected
    said = _said(data, removal, selection)
    if selection.also_turn is not None:
        removal = extended(data, removal, [], [selection.also_turn])
    mentions = Mentions(data, removal, [*_texts(data, removal), *said], said)
    repeating_notes, repeating_messages = mentions.repeats(by_people_too=selection.quotes)
    if repeating_notes or repeating_messages:
        removal = extended(data, removal, data.notes.find(id__in=repeating_notes), repeating_messages)
        mentions = Mentions(data, removal, [*_texts(data, removal), *said], said)
    # The caller's facts are independent, so forgetting one removes others that share a rare word only with `quotes`.
    given = {fact.text for fact in removal.facts if not selection.quotes}
    invalidation = Invalidation(
        cause="forgotten",
        notes=removal.notes,
        messages=removal.messages,
        turns=removal.turns,
        texts=_texts(data, removal),
        first_seq=removal.first_seq,
        is_still_said=mentions.still_said().__contains__,
        facts=removal.facts,
        phrase=phrase,
        said=Traces(text for text in [*said, *_labels(removal)] if text not in given),
    )
    facts = data.facts.find("seq", supported=True)
    remove(data, removal)
    if selection.whole_thread and data.threads.first(digest=selection.whole_thread):
        transcripts.drop_thread(data, selection.whole_thread)
    renamed = _rename_threads(data, phrase) if phrase else []
    invalidated = invalidation.apply(data, count)
    facts_left = {id for (id,) in data.facts.values("id")}
    quoting = mentions.quoting_notes()
    forgotten = Forgotten(
        notes=[note.as_note(scope) for note in removal.notes],
        messages=len(removal.messages),
        facts=[fact.as_fact(scope) for fact in facts if fact.id not in facts_left],
        reset=[note.id for note in invalidated.notes],
        blocks=invalidated.blocks,
        quoted_by=[note.as_note(scope) for note in sorted(data.notes.scan(id__in=quoting), key=lambda n: n.seq)],
        related=[note.as_note(scope) for note in _related(data, selected) if note.id not in quoting],
        pending=[],
        dry_run=False,
        renamed=renamed,
        left=_left(data, selection),
    )
    return forgotten, invalidated.notes


def remove(data: ScopeData, removal: Removal) -> None:
    """Delete the rows, and leave tombstones so that a replay does not store them again."""
    graph.remove(data, removal.notes)
    records.remove(data, removal.facts)
    data.add_tombstones(data.key_tombstone(note.key) for note in removal.notes if note.key)
    transcripts.forget(data, removal.messages)


def remove_by_provenance(data: ScopeData, removal: Removal, count: TokenCounter, *, is_old: bool) -> list[NoteRow]:
    """`remove`, and invalidate what was written from the rows, without reading the rest of the scope.

    Returns the notes that need a new vector.
    """
    invalidation = Invalidation(
        cause="pruned" if is_old else "edited",
        notes=removal.notes,
        messages=removal.messages,
        turns=removal.turns,
        texts=_texts(data, removal),
        first_seq=removal.first_seq,
    )
    remove(data, removal)
    return invalidation.apply(data, count).notes


def _said(data: ScopeData, removal: Removal, selection: Selection) -> list[str]:
    """The removed texts whose repeats are looked for, which are mainly those that people said.

    An assistant's stock phrases recur in every reply, and would make each reply a repeat.
    """
    notes = [note for note in removal.notes if not is_generated(note)]
    if not (notes or selection.phrase):
        notes = removal.notes
    earlier = data.revisions.values("content", note__in=[note.id for note in notes])
    # A message keeps the credentials that are masked in its note.
    originals = [row.as_message().text for row in removal.messages if row.role == "user"]
    texts = [*(note.content for note in notes), *(content for (content,) in earlier), *originals]
    texts += [fact.text for fact in removal.facts if fact.author == "caller"]
    return list(dict.fromkeys(texts))


def _labels(removal: Removal) -> list[str]:
    return [note_text(replace(note, content="")) for note in removal.notes if not is_generated(note)]


def _texts(data: ScopeData, removal: Removal) -> list[str]:
    earlier = set(map(revision_text, data.revisions.scan(note__in=[note.id for note in removal.notes])))
    given = [fact_text(fact) for fact in removal.facts if fact.author == "caller"]
    return [*map(note_text, removal.notes), *sorted(earlier), *map(message_text, removal.messages), *given]


def _related(data: ScopeData, selected: Removal) -> list[NoteRow]:
    """What people said nearest to the forgotten text in its conversations, and then in the notes linked to it.

    It may be on the same subject in other words, which only a reader can tell.
    """
    said = [note for note in selected.notes if not is_generated(note)][-_MOST_RELATED:]
    distances: dict[str, int] = {}
    for thread in {note.thread for note in said if note.thread}:
        others = list(data.notes.values("id", "seq", order="seq", thread=thread, role="user"))
        for note in (note for note in said if note.thread == thread):
            place = sum(seq < note.seq for _, seq in others)
            for position, (id, _) in enumerate(others):
                distance = position - place if position >= place else place - position - 1
                distances[id] = min(distance, distances.get(id, distance))
    nearest = sorted(distances, key=distances.__getitem__)[: _MOST_RELATED // 2]
    linked = sorted((link for note in said for link in note.links.items()), key=lambda link: -link[1])
    ids = list(dict.fromkeys([*nearest, *(id for id, _ in linked)]))
    found = {note.id: note for note in data.notes.scan(id__in=ids) if not is_generated(note)}
    return [found[id] for id in ids if id in found][:_MOST_RELATED]


def thread_names(data: ScopeData) -> set[str]:
    """The names of all the scope's threads, including those that have notes but no transcript."""
    return {name for (name,) in (*data.threads.values("name"), *data.notes.values("thread")) if name}


def _rename_threads(data: ScopeData, phrase: Phrase) -> list[str]:
    """Rename each thread whose name holds the phrase, keeping its messages. Returns the new names."""
    renamed = []
    for name in sorted(filter(phrase.found_in, thread_names(data))):
        renamed.append(f"thread-{data.next_seq():x}")
        rename_thread(data, name, renamed[-1])
    return renamed


def rename_thread(data: ScopeData, old: str, new: str) -> None:
    notes = data.notes.find(thread=old)
    for note in notes:
        note.thread = new
    data.notes.save(notes, "thread")
    data.messages.set({"thread": digest(new)}, thread=digest(old))
    # The ids of a sub-agent's messages are hashed with its parent's name too.
    turns = {turn for (turn,) in data.messages.values("turn", thread=digest(new))}
    for seq, id_digest, body in list(data.messages.values("seq", "id_digest", "body", turn__in=turns)):
        if "id" in body and id_digest == data.message_digest(old, body["id"]):
            data.messages.set({"id_digest": data.message_digest(new, body["id"])}, seq=seq)
    data.threads.set({"digest": digest(new), "name": new}, digest=digest(old))
    if job := data.jobs.first(kind="summarize", target=digest(old)):
        data.jobs.delete(kind="summarize", target=job.target)
        queue.enqueue(data, "summarize", [digest(new)], needs_llm=job.needs_llm)


def _left(data: ScopeData, selection: Selection) -> list[str]:
    """Sentences that tell the caller where the phrase still occurs. None quotes it, as they reach logs and prompts."""
    phrase, everywhere = selection.phrase, selection.phrase_everywhere
    reasons = []
    if everywhere and everywhere.found_in(data.scope.name):
        reasons.append("the scope's id holds the phrase; erase() removes it, with all of the scope")
    if everywhere and any(map(everywhere.found_in, _project_names(data))):
        reasons.append("a project's name holds the phrase; it goes with the last of what is stored in that project")
    if phrase is None or selection.ids is not None or selection.message_id or not _is_distinctive(phrase):
        return reasons
    # A longer word may be another name or code, so it is reported and not taken.
    holds = phrase.found_within_a_word
    notes = [note for note in selection.notes(data, None) if holds(note_text(note))]
    facts = [fact.id for fact in selection.facts(data, {}) if holds(fact_text(fact))]
    messages = {row.seq for row in selection.messages(data) if holds(message_text(row))}
    places = [_listed(kind, ids) for kind, ids in (("note", [note.id for note in notes]), ("fact", facts)) if ids]
    if unnoted := messages - {note.message for note in notes}:
        places.append(f"{len(unnoted)} message(s) with no note")
    if everywhere and any(holds(f"{block.name}\n{block.text}") for block in data.blocks.find()):
        places.append("a core block")
    if everywhere and any(map(holds, thread_names(data))):
        places.append("a thread's name")
    if places:
        where = "; ".join(places)
        reasons.append(f"the phrase stands inside a longer word in {where}; forgetting that whole word removes it")
    return reasons


def _project_names(data: ScopeData) -> set[str]:
    tables = (data.notes, data.facts, data.threads, data.blocks)
    return {name for table in tables for (name,) in table.values("project") if name}


def _is_distinctive(phrase: Phrase) -> bool:
    found = words_in(phrase.text)
    length = sum(map(len, found))
    has_rare_word = any(is_rare(word, phrase.text) for word in found)
    return length >= (_SHORTEST_REPORTED if has_rare_word else _SHORTEST_REPORTED_IN_EVERYDAY_WORDS)


def _listed(kind: str, ids: Sequence[str]) -> str:
    more = f" and {len(ids) - _MOST_IDS_LISTED} more" if len(ids) > _MOST_IDS_LISTED else ""
    return f"{kind}{'s' if len(ids) > 1 else ''} {', '.join(ids[:_MOST_IDS_LISTED])}{more}"
