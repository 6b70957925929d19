"""Storing new notes and the caller's corrections to old ones, with their history."""

import inspect
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import regex

from amem._support import validation
from amem._support.concurrency import paced
from amem._support.messages import BeforeStore
from amem._support.validation import Labels, Metadata, Moment, Name, NameOrBlank, Speaker, Text, When, checked, parse
from amem.errors import InvalidInputError
from amem.extraction import graph, rules
from amem.indexes.vectors import Vectors, discard
from amem.settings import Settings
from amem.storage import queue
from amem.storage.database import Database
from amem.storage.rows import FIELDS, MessageRow, NoteRow, RevisionRow, digest
from amem.storage.scoped import ScopeData
from amem.text.dates import mentioned_periods
from amem.text.words import STOP_WORDS, UNSPACED, fold
from amem.types import Cause, Revision

# Analysis waits a moment so that notes added together share a model call, and longer while a reply is on its way.
GATHER_SECONDS = 0.25
AWAIT_REPLY_SECONDS = 15.0
EMBED_SECONDS_PER_NOTE = 0.005
_MOST_KEYWORDS = 5
_SAMPLE_CHARACTERS = 20_000
_CANDIDATES = regex.compile(rf"[{UNSPACED}]{{2,4}}|[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED}]]{{3,}}", regex.VERSION1)
_LONGEST_KEYWORD = 40
_CALLERS_CAUSES = ("added", "corrected")


@checked
def draft(
    text: Text,
    *,
    speaker: Speaker = None,
    role: Name | None = None,
    at: When | None = None,
    thread: Name | None = None,
    project: Name | None = None,
    key: Name | None = None,
    metadata: Metadata | None = None,
    keywords: Labels | None = None,
    tags: Labels | None = None,
    context: NameOrBlank | None = None,
) -> NoteRow:
    """A checked note with local analysis, not yet stored."""
    now = datetime.now(UTC)
    said = parse(Moment | None, at, "at") or now
    return NoteRow(
        id=secrets.token_hex(8),
        content=text,
        at=said,
        stored_at=now,
        key=key,
        key_digest=None if key is None else digest(key),
        speaker=speaker,
        role=role,
        thread=thread,
        project=project,
        metadata=dict(metadata or {}),
        keywords=local_keywords(text) if keywords is None else list(keywords),
        tags=list(tags or ()),
        context=context or "",
        given=[name for name, value in zip(FIELDS, (keywords, tags, context), strict=True) if value is not None],
        periods=[list(period) for period in mentioned_periods(text, said)],
    )


_ITEM_FIELDS = tuple(inspect.signature(draft).parameters)


def drafts(items: object) -> list[NoteRow]:
    made = []
    for position, item in enumerate(validation.batch(items, "items")):
        try:
            fields = {"text": item} if isinstance(item, str) else item
            if not isinstance(fields, Mapping) or "text" not in fields:
                raise InvalidInputError("it must be a dict with a 'text'")
            if unknown := [name for name in fields if name not in _ITEM_FIELDS]:
                raise InvalidInputError(f"{unknown[0]!r} is not one of {', '.join(_ITEM_FIELDS)}")
            made.append(draft(**fields))
        except InvalidInputError as error:
            raise InvalidInputError(f"item {position}: {error}") from None
    return made


@dataclass
class Stored:
    #: The stored note for each draft, in order.
    notes: list[NoteRow]
    #: The new and the corrected notes, which need vectors.
    changed: list[NoteRow]


@dataclass(frozen=True, kw_only=True)
class Replaced:
    """Rows as they were before an edit changed or removed them."""

    notes: Sequence[NoteRow] = ()
    messages: Sequence[MessageRow] = ()
    #: What takes their place, if it is not stored in the same rows.
    new_texts: Sequence[str] = ()


def mask_credentials(data: ScopeData, note: NoteRow, known: Collection[str] = ()) -> None:
    """Mask a note's credentials in place. A saved value's metadata is exempt, since it must read back unchanged."""
    content = data.mask(note.content, known)
    if content != note.content and "keywords" not in note.given:
        note.keywords = local_keywords(content)
    note.content = content
    for name in (*FIELDS, "call") if note.holds_value() else (*FIELDS, "call", "metadata"):
        setattr(note, name, data.mask(getattr(note, name), known))


def check_key_is_free(owner: str | None, project: str | None) -> None:
    """Raise if a key belongs to another project. Keys are unique per scope, so it would otherwise be overwritten."""
    if owner is not None and project is not None and owner != project:
        raise InvalidInputError("another project of this scope uses that key; put the project's name in the key")


def wants_model(note: NoteRow) -> bool:
    """Whether the LLM should analyze a note: not if it is a document's passage, or the caller gave all its fields."""
    return note.document is None and len(note.given) < len(FIELDS)


@dataclass(frozen=True)
class NoteWriter:
    db: Database
    vectors: Vectors
    settings: Settings
    has_model: bool
    before_store: BeforeStore | None
    #: Removes or resets all that was derived from replaced text. Forgetting, a higher layer, supplies it.
    invalidate: Callable[[ScopeData, Replaced], None]

    def add(self, scope: str, new: Sequence[NoteRow], *, revive: bool = True) -> list[NoteRow]:
        awaits_reply = bool(new) and new[-1].role == "user" and self.has_model
        with self.db.write(scope) as data:
            if not revive:
                tombstoned = data.tombstoned(data.key_tombstone(note.key) for note in new if note.key)
                new = [note for note in new if not note.key or data.key_tombstone(note.key) not in tombstoned]
            stored = self.store(data, new, delay=AWAIT_REPLY_SECONDS if awaits_reply else GATHER_SECONDS)
        self.vectors.embed_or_queue(scope, stored.changed)
        return stored.notes

    def store(self, data: ScopeData, new: Sequence[NoteRow], *, delay: float = GATHER_SECONDS) -> Stored:
        """Insert drafts together with their jobs. A draft whose key is known corrects that note, or changes nothing."""
        for note in paced(new):
            mask_credentials(data, note)
        keys = {note.key_digest for note in new} - {None}
        by_key = {note.key_digest: note for note in data.notes.scan(key_digest__in=keys)}
        pairs, fresh = [], []
        for note in new:
            target = by_key.get(note.key_digest, note)
            check_key_is_free(target.project, note.project)
            if target is note:
                note.seq = data.next_seq()
                fresh.append(note)
                if note.key_digest:
                    by_key[note.key_digest] = note
            pairs.append((target, note))
        data.notes.insert(fresh)
        rules.recognize(data, fresh)
        changed = {note.id: note for note in fresh}
        replaced = []
        for target, note in pairs:
            if target is not note and target.content != note.content:
                replaced.append(replace(target))
                self.revise(data, target, note)
                changed[target.id] = target
        self.invalidate(data, Replaced(notes=replaced))
        # The caller embeds next, and needs a head start on the worker.
        self.queue_analysis(data, list(changed.values()), delay + len(changed) * EMBED_SECONDS_PER_NOTE)
        return Stored([target for target, _ in pairs], list(changed.values()))

    def revise(self, data: ScopeData, note: NoteRow, correction: NoteRow) -> None:
        """Give `note` the correction's text, and whatever else it states. The caller must `invalidate` the old text."""
        mask_credentials(data, correction)
        before = replace(note)
        states_time = correction.at != correction.stored_at
        note.content = correction.content
        note.at = correction.at if states_time else note.at
        for name in ("speaker", "role", "thread", "project", "metadata", "call"):
            setattr(note, name, getattr(correction, name) or getattr(note, name))
        for name in FIELDS:
            if name in correction.given or name not in note.given:
                setattr(note, name, getattr(correction, name))
        note.given = [name for name in FIELDS if name in note.given or name in correction.given]
        note.sources, note.analyzed = [], False
        note.periods = [list(period) for period in mentioned_periods(note.content, note.at)]
        record_revision(data, before, note, "corrected", self.settings.max_revisions)
        data.notes.save([note])
        discard(data, [note.id])
        if note.at != before.at:
            graph.reorder(data, note, before.at)

    def queue_analysis(self, data: ScopeData, notes: Sequence[NoteRow], delay: float) -> None:
        for needs_llm in (True, False):
            ids = [note.id for note in notes if (self.has_model and wants_model(note)) == needs_llm]
            queue.enqueue(data, "analyze", ids, needs_llm=needs_llm, delay=delay)


def local_keywords(content: str) -> list[str]:
    """The content's most telling words: repeated, long, or capitalized within a sentence."""
    weights: Counter[str] = Counter()
    sample = content[:_SAMPLE_CHARACTERS]
    for match in _CANDIDATES.finditer(sample):
        word = match[0]
        if len(word) <= _LONGEST_KEYWORD and fold(word) not in STOP_WORDS:
            opens_sentence = sample[max(match.start() - 2, 0) : match.start()].strip() in ("", ".", "!", "?")
            weights[word.lower()] += min(len(word), 9) + (6 if word[0].isupper() and not opens_sentence else 0)
    return [word for word, _ in weights.most_common(_MOST_KEYWORDS)]


def _snapshot(note: NoteRow, cause: Cause, at: datetime) -> RevisionRow:
    return RevisionRow(
        note=note.id,
        number=note.revision,
        cause=cause,
        at=at,
        content=note.content,
        keywords=note.keywords,
        tags=note.tags,
        context=note.context,
        sources=note.sources,
    )


def record_revision(data: ScopeData, before: NoteRow, after: NoteRow, cause: Cause, keep: int) -> None:
    """Number `after` as the next revision and store it. The caller saves the note itself.

    A note's first revision is stored only now, when the note first changes.
    """
    after.revision = before.revision + 1
    first = [_snapshot(before, "added", before.stored_at)] if before.revision == 0 else []
    data.revisions.insert([*first, _snapshot(after, cause, datetime.now(UTC))])
    if after.revision >= keep:
        stored = list(data.revisions.values("number", "cause", note=after.id, order="number"))
        # Forgetting falls back on the caller's latest version, so that one always stays, as does the first.
        fallback = max(number for number, cause in stored if cause in _CALLERS_CAUSES)
        spare = [number for number, _ in stored[1:] if number != fallback]
        data.revisions.delete(note=after.id, number__in=spare[: max(len(stored) - keep, 0)])


def history(data: ScopeData, note: NoteRow) -> list[Revision]:
    return [
        Revision(
            number=row.number,
            cause=row.cause,
            at=row.at,
            content=row.content,
            keywords=row.keywords,
            tags=row.tags,
            context=row.context,
            sources=list(dict.fromkeys(id for source in row.sources for id in source["notes"])),
        )
        for row in data.revisions.find("number", note=note.id) or [_snapshot(note, "added", note.stored_at)]
    ]
