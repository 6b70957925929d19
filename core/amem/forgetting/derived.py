"""Invalidation: removing from derived text what was written from forgotten, edited or pruned text.

Derived text goes if one of its sources goes, or if it carries a word that only the removed text had. For text that
can be written again, any such word is enough. For the rest, the word must be rare.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby, pairwise
from typing import Literal

from amem._support.ports import TokenCounter
from amem.conversation.sections import without_recalled
from amem.conversation.summary import extend_extract, fall_back
from amem.conversation.transcript import SCRUBBED, SCRUBBED_TEXT, stored_memory_results
from amem.extraction import documents, records, rules
from amem.extraction.writing import Replaced
from amem.forgetting.phrases import Phrase
from amem.forgetting.traces import Traces, message_text, note_text, stems_in, words_in
from amem.indexes import vectors
from amem.storage import lookups, queue
from amem.storage.rows import FIELDS, BlockRow, FactRevision, FactRow, MessageRow, NoteRow, RevisionRow
from amem.storage.scoped import ScopeData, first_seq_of, version_of
from amem.text.requests import plain_requests
from amem.text.tokens import sentence_ends, sentences
from amem.text.words import statement

_NOTE_ID = re.compile(r"\b[0-9a-f]{16}\b")
# After so many searches by the database, reading the scope once costs less than more of them.
_MOST_SEARCHES = 30
# A tool's result that has so many of a text's words in a row shows that text.
_WORDS_OF_A_COPY = 5


@dataclass(kw_only=True)
class Invalidation:
    """Describes text that was forgotten, edited or pruned, so that `apply` can remove what was derived from it.

    Call `apply` once that text itself is changed or gone.
    """

    #: Forgetting reads the whole scope. Edits and pruning follow recorded sources, and leave the caller's text alone.
    cause: Literal["forgotten", "edited", "pruned"]
    notes: Sequence[NoteRow]
    messages: Sequence[MessageRow]
    #: The turns whose writes to memory by the model are removed.
    turns: Collection[int]
    texts: Sequence[str]
    #: The `seq` of the first removed text. Nothing older is derived from it.
    first_seq: int
    #: Whether text that stays has a word with this stem. By default the database is searched.
    is_still_said: Callable[[str], bool] | None = None
    #: What has taken the place of edited text.
    new_texts: Sequence[str] = ()
    facts: Sequence[FactRow] = ()
    #: A phrase to remove wherever it occurs.
    phrase: Phrase | None = None
    #: The removed words that people said. The assistant's are left out: the caller's text may share them by chance.
    said: Traces = field(default_factory=lambda: Traces([]))

    def apply(self, data: ScopeData, count: TokenCounter) -> "Invalidated":
        invalidator = _Invalidator(data, self)
        invalidator.blank_results()
        invalidator.reset_facts()
        reset = invalidator.reset_fields()
        invalidator.reset_summaries(count)
        invalidator.reset_gists()
        blocks = invalidator.cut_blocks()
        if data.changed:
            data.invalidate()
        return Invalidated(reset, blocks)


@dataclass(frozen=True)
class Invalidated:
    #: Notes whose fields fell back, and so need a new vector.
    notes: list[NoteRow]
    #: The names of the blocks that lost text or their name.
    blocks: list[str]


def invalidate_replaced(data: ScopeData, replaced: Replaced, count: TokenCounter) -> None:
    """Invalidate what was derived from text that an edit, a correction or a new version of a document replaced."""
    if not (replaced.notes or replaced.messages):
        return
    seqs = [row.seq for row in replaced.messages]
    now = {row.seq: row for row in data.messages.scan(seq__in=seqs, state__not="discarded")}
    Invalidation(
        cause="edited",
        notes=replaced.notes,
        messages=replaced.messages,
        # What the model saved in a turn answers the user's message. It still holds if the edit only added to that.
        turns={row.turn for row in replaced.messages if row.role == "user" and not _only_adds(row, now.get(row.seq))},
        texts=[*map(note_text, replaced.notes), *map(message_text, replaced.messages)],
        first_seq=min([*(note.seq for note in replaced.notes), *seqs]),
        new_texts=[*replaced.new_texts, *map(message_text, now.values())],
    ).apply(data, count)


def _only_adds(old: MessageRow, new: MessageRow | None) -> bool:
    """Whether an edit only added words before or after the old text. A word put in the middle could be a "not"."""
    before, after = (" ".join(words_in(without_recalled(row.as_message().text))) if row else "" for row in (old, new))
    return new is not None and f" {before} " in f" {after} "


class _Invalidator:
    """One method for each kind of derived text: what its sources are, and what it falls back on."""

    def __init__(self, data: ScopeData, removed: Invalidation) -> None:
        self._data = data
        self._removed = removed
        self._phrase = removed.phrase
        self._is_forgetting = removed.cause == "forgotten"
        self._since_version = 0 if self._is_forgetting else version_of(removed.first_seq)
        self._ids = {*(note.id for note in removed.notes), *(fact.id for fact in removed.facts)}
        self._traces = Traces(removed.texts)
        #: Facts stand in later prompts without being cited, so their words may have reached anything written since.
        self._was_in_a_fact = False
        self._was_in_the_profile = any(fact.pinned for fact in removed.facts)
        self._is_still_said = removed.is_still_said or _search_for_stems(data, self._traces, removed.new_texts)

    def _carries(self, text: str, *, any_word: bool) -> bool:
        """Whether a model's text has the phrase, or a word that only the removed text had."""
        if self._phrase and self._phrase.found_in(text):
            return True
        shared = self._traces.shared_with(text)
        telling = (shared if any_word else self._traces.rare(shared)) | self._traces.within_words_of(text)
        return not all(map(self._is_still_said, telling))

    def _reaches_callers(self, text: str, written_at: int | None) -> bool:
        """Whether text that the caller wrote at the `seq` `written_at` must be removed.

        It must if it has the phrase, or if it is not older than the removed text and has a rare word that only that
        had.
        """
        if self._phrase and self._phrase.found_in(text):
            return True
        said = self._removed.said
        is_later = written_at is None or written_at >= self._removed.first_seq
        return is_later and not all(map(self._is_still_said, said.rare(said.shared_with(text))))

    def blank_results(self) -> None:
        """Blank the memory tools' results that copy removed text. The rows stay, so that each call keeps a result."""
        results = stored_memory_results(self._data, self._since_version)
        gone = {row.seq for row in self._removed.messages}
        results = [row for row in results if SCRUBBED not in row.versions and row.seq not in gone]
        copied = {run for text in self._removed.texts for run in _runs(text)} if results else set()
        reached = []
        for row in results:
            text = message_text(row)
            # Notes are listed with their ids. Messages and pages have none, but are shown word for word.
            shows_it = self._ids.intersection(_NOTE_ID.findall(text)) or not copied.isdisjoint(_runs(text))
            if shows_it or self._carries(row.as_message().text, any_word=True):
                row.body = {name: row.body[name] for name in ("id", "name", "tool_call_id") if name in row.body}
                row.body["content"] = SCRUBBED_TEXT
                row.versions = [*row.versions, SCRUBBED]
                reached.append(row)
        self._data.messages.save(reached, "body", "versions")

    def reset_facts(self) -> None:
        """Revert or remove the facts derived from the removed text, and queue their other sources for analysis.

        A model's fact reverts to its last unaffected revision. One that has none is removed with its history, and so is
        any other fact whose current text is affected.
        """
        data, gone = self._data, self._ids
        changed: list[FactRow] = []
        removed: list[FactRow] = []
        #: Notes that stay, and lose a fact that the model drew from them.
        to_read_again: set[str] = set()
        facts = data.facts.find("seq", version__above=self._since_version - 1)
        citing = [fact for fact in facts if not gone.isdisjoint(fact.sources)]
        self._was_in_a_fact = bool(citing)
        self._was_in_the_profile |= any(fact.pinned for fact in citing)
        for fact in facts:
            if fact.author == "recognizer":
                if gone.isdisjoint(fact.sources):
                    continue
                stays = _keep_if_still_stated(data, fact)
            else:
                kept = [revision for revision in fact.history if not self._reaches_fact(fact, revision)]
                if kept == fact.history and gone.isdisjoint(fact.sources):
                    continue
                is_text_kept = bool(kept) and kept[-1]["text"] == fact.text
                if fact.author == "model" and not is_text_kept:
                    to_read_again.update(set(fact.sources) - gone)
                # What the caller edited away must not come back.
                stays = is_text_kept or (bool(kept) and fact.author == "model")
                if stays:
                    _fall_back(data, fact, kept, gone)
            (changed if stays else removed).append(fact)
        data.facts.save(changed)
        records.remove(data, removed)

        corrected = data.notes.find("seq", id__in=gone)
        rules.recognize(data, corrected)
        unread = [*corrected, *data.notes.find("seq", id__in=to_read_again)]
        for note in unread:
            note.read_for_facts = False
        data.notes.save(unread, "read_for_facts")
        queue.enqueue(data, "analyze", [note.id for note in unread if note.id in to_read_again], needs_llm=True)

    def _reaches_fact(self, fact: FactRow, revision: FactRevision) -> bool:
        text = f"{revision['text']}\n{revision['topic']}"
        if not self._ids.isdisjoint(revision["sources"]):
            return True
        if revision["author"] == "caller":
            return self._reaches_callers(text, fact.seq if revision["number"] == 0 else first_seq_of(fact.version + 1))
        # A model that saw the removed text may have used it without citing it.
        saw_it = not self._ids.isdisjoint(revision["shown"])
        saw_the_profile = self._was_in_the_profile and fact.version >= version_of(self._removed.first_seq)
        return (saw_it and not fact.supported) or self._carries(text, any_word=saw_it or saw_the_profile)

    def reset_fields(self) -> list[NoteRow]:
        """Revert the keywords, tags and context that a model derived from removed text. Returns the changed notes."""
        data = self._data
        reached: dict[str, list[int]] = {}
        fallbacks: dict[str, RevisionRow] = {}
        for id, group in groupby(self._histories(), key=lambda revision: revision.note):
            history = list(group)
            if numbers := [revision.number for revision in history if self._reaches_fields(revision)]:
                reached[id] = numbers
            if history[-1].number in numbers:
                fallbacks[id] = next(revision for revision in reversed(history) if revision.number not in numbers)
        for id, numbers in reached.items():
            data.revisions.delete(note=id, number__in=numbers)
        notes = data.notes.find("seq", id__in=fallbacks)
        for note in notes:
            for name in (*FIELDS, "sources"):
                if name not in note.given:
                    setattr(note, name, getattr(fallbacks[note.id], name))
            note.revision += 1
            note.analyzed = False
        data.notes.save(notes)
        vectors.discard(data, list(fallbacks))
        queue.enqueue(data, "analyze", [note.id for note in notes], needs_llm=True)
        return notes

    def _reaches_fields(self, revision: RevisionRow) -> bool:
        saw_it = any(not self._ids.isdisjoint(source["notes"]) for source in revision.sources)
        # Most notes were shown beside an older one, so a daily prune that reset them all would multiply model calls.
        if saw_it and self._removed.cause != "pruned":
            return True
        return self._carries(_written_fields(revision), any_word=saw_it or self._is_forgetting)

    def _histories(self) -> Iterable[RevisionRow]:
        """The revisions of each note that may be affected, grouped by note and in order.

        Forgetting checks every note. Edits and pruning follow the chain of sources as far as the removed words spread,
        or check every note revised since if a fact cited the removed text.
        """
        if self._is_forgetting:
            return self._data.revisions.scan("note number")
        if self._was_in_a_fact:
            revised = self._data.notes.values("id", version__above=self._since_version - 1, revision__above=0)
            return self._data.revisions.find("note number", note__in={id for (id,) in revised} - self._ids)
        found: list[RevisionRow] = []
        seen = set(self._ids)  # a corrected note keeps its own history, which shows what it said before
        carriers = set(seen)
        while carriers:
            citing = lookups.notes_written_from(self._data, carriers, self._since_version) - seen
            seen |= citing
            histories = self._data.revisions.find("note number", note__in=citing)
            found += histories
            carriers = {each.note for each in histories if self._carries(_written_fields(each), any_word=False)}
        return found

    def reset_summaries(self, count: TokenCounter) -> None:
        """Revert each affected thread to an earlier summary and the extract, and queue a new summary."""
        data = self._data
        messages = data.messages.find("seq", seq__in=sorted(row.seq for row in self._removed.messages))
        threads = {row.thread for row in messages}
        for thread in data.threads.find() if self._is_forgetting else data.threads.find(digest__in=threads):
            own = {row.seq: row for row in messages if row.thread == thread.digest}
            # Each summary retells the one before it, so its sources are all the messages up to its step.
            first_step = min((row.summary_step for row in own.values() if row.summary_step), default=float("inf"))
            summaries = [
                summary
                for summary in thread.summaries
                if summary["step"] < first_step and not self._carries(summary["text"], any_word=self._is_forgetting)
            ]
            excerpts = [
                excerpt
                for excerpt in thread.excerpts
                if excerpt["seq"] not in own and not (self._phrase and self._phrase.found_in(excerpt["text"]))
            ]
            edited = [row for row in own.values() if row.state == "evicted"]
            if edited or (excerpts, summaries) != (thread.excerpts, thread.summaries):
                thread.excerpts = excerpts
                extend_extract(data, thread, edited, count)
                fall_back(data, thread, summaries, count)

    def reset_gists(self) -> None:
        """Replace each affected page's gist with an extract of what is left, and queue a model's gist for rewriting."""
        data = self._data
        changed = {(note.document, note.page) for note in self._removed.notes if note.document}
        for document in {document for document, _ in changed}:
            if data.notes.first(document=document) is None:
                documents.drop(data, document)
        pages = [
            page
            for page in (data.pages.find() if self._phrase else data.pages.find(document__in={d for d, _ in changed}))
            if (page.document, page.number) in changed or (self._phrase and self._phrase.found_in(page.gist))
        ]
        documents.queue_gists(data, [page for page in pages if page.by_model], needs_llm=True)
        for page in pages:
            page.gist, page.by_model = documents.local_gist(data.page_text(page.document, page.number)), False
        data.pages.save(pages)

    def cut_blocks(self) -> list[str]:
        """Remove the affected sentences from every version of each core block. Returns the changed blocks' names.

        A sentence is judged by the version that first had it: who wrote that, and when.
        """
        changed = []
        for name, group in groupby(self._data.blocks.find("name number"), key=lambda block: block.name):
            versions = list(group)
            origins = {sentence: version for version in reversed(versions) for sentence in sentences(version.text)}
            reached = {sentence for sentence, origin in origins.items() if self._reaches_sentence(sentence, origin)}
            before = [version.text for version in versions]
            for version in versions:
                version.text = _without(version.text, reached, self._phrase)
            loses_text = before != [version.text for version in versions]
            if loses_text:
                self._data.blocks.save(versions, "text")
            # An application finds its own blocks by their names, so only the phrase itself takes one of those.
            loses_name = bool(self._phrase and self._phrase.found_in(name))
            loses_name |= versions[0].by_model and loses_text and self._carries(name, any_word=False)
            if loses_name:
                _rename_block(self._data, versions)
            if loses_text or loses_name:
                changed.append(name)
        return changed

    def _reaches_sentence(self, sentence: str, origin: BlockRow) -> bool:
        if not origin.by_model:
            return self._reaches_callers(sentence, origin.seq)
        is_older = origin.seq is not None and origin.seq < self._removed.first_seq
        if origin.turn in self._removed.turns:
            return True
        return (self._is_forgetting or not is_older) and self._carries(sentence, any_word=False)


def _search_for_stems(data: ScopeData, traces: Traces, new_texts: Sequence[str]) -> Callable[[str], bool]:
    """A cached test of whether the remaining text still has a word with a given stem.

    A reply waits for an edit, so the test searches the database for the first few stems, and only then reads the whole
    scope.
    """
    new_stems = cache(lambda: stems_in("\n".join(new_texts)))
    all_stems = cache(lambda: {each for note in data.notes.scan() for each in stems_in(note_text(note))})

    @cache
    def is_still_said(stem: str) -> bool:
        if stem in new_stems():
            return True
        if is_still_said.cache_info().misses > _MOST_SEARCHES:
            return stem in all_stems()
        return any(stem in stems_in(text) for text in lookups.notes_saying(data, traces.spellings(stem)))

    return is_still_said


def _runs(text: str) -> set[tuple[str, ...]]:
    """The word n-grams by which a copy of `text` is recognized. A short line, without its label, is one n-gram."""
    found = words_in(text)
    lines = (tuple(words_in(line.rpartition(": ")[2])) for line in text.splitlines())
    runs = zip(*(found[start:] for start in range(_WORDS_OF_A_COPY)), strict=False)
    return {*runs, *(line for line in lines if 1 < len(line) < _WORDS_OF_A_COPY)}


def _keep_if_still_stated(data: ScopeData, rule: FactRow) -> bool:
    """Whether a source note still states a rule or pin found with no model. If so, only such notes stay its sources."""
    stating = [
        note
        for note in data.notes.find("seq", id__in=rule.sources)
        if statement(rule.text) in (statement(text) for _, text in plain_requests(note.content))
    ]
    if stating:
        rule.sources = [note.id for note in stating]
        rule.at = max(note.at for note in stating)
        for revision in rule.history:
            revision["sources"] = rule.sources[:1]
    return bool(stating)


def _fall_back(data: ScopeData, fact: FactRow, kept: list[FactRevision], gone: set[str]) -> None:
    last = kept[-1]
    if last["text"] == fact.text:
        fact.sources = [id for id in fact.sources if id not in gone]
    else:
        fact.text, fact.topic, fact.sources = last["text"], last["topic"], list(last["sources"])
        fact.vector = None
        records.queue_embedding(data, [fact])
    fact.history = kept


def _written_fields(revision: RevisionRow) -> str:
    values = [getattr(revision, name) for source in revision.sources for name in source["fields"]]
    return "\n".join(value if isinstance(value, str) else "\n".join(value) for value in values)


def _without(text: str, reached: set[str], phrase: Phrase | None) -> str:
    """A block's text without those sentences, and without any that the phrase runs over from one to the next."""
    lines = [f"{line}\n" for line in text.split("\n")]
    pieces = [
        (number, line[start:end])
        for number, line in enumerate(lines)
        for start, end in pairwise([0, *sentence_ends(line)])
    ]
    going = {position for position, (_, sentence) in enumerate(pieces) if sentence.strip() in reached}
    if phrase:
        going |= phrase.pieces_holding([sentence for _, sentence in pieces])
    for number in {pieces[position][0] for position in going}:
        rest = "".join(each for at, (line, each) in enumerate(pieces) if line == number and at not in going).rstrip()
        lines[number] = rest and f"{rest}\n"
    return "".join(lines).removesuffix("\n")


def _rename_block(data: ScopeData, versions: list[BlockRow]) -> None:
    data.blocks.delete(name=versions[0].name)
    if versions[-1].text.strip():
        name = f"block-{data.next_seq():x}"
        for version in versions:
            version.name = name
        data.blocks.insert(versions)
