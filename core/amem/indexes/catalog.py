"""What ranking needs to know about each note of a scope, as columns. A note's row is its order of storing."""

import math
import re
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from amem.indexes.vectorizer import searchable_fields
from amem.indexes.words import WordIndex
from amem.ports import Positions
from amem.storage.rows import UNINDEXED, NoteRow
from amem.storage.scoped import ScopeData
from amem.text.dates import MOST_PERIODS_PER_NOTE
from amem.text.words import FIRST_PERSON, fold, index_terms, statement

_COLUMNS: dict[str, Any] = {
    "alive": np.bool_,
    "revision": np.int32,
    "moment": np.float64,
    "day": np.int32,
    "thread": np.int32,
    "sitting": np.int32,
    "speaker": np.int32,
    "message": np.int64,
    "from_user": np.bool_,
    "tokens": np.int32,
    "statement": np.int64,
    "salience": np.float32,
    "opens": np.bool_,
    "personal": np.bool_,
    "strength": np.float32,
    "refreshed": np.float64,
    "periods": (np.int32, (MOST_PERIODS_PER_NOTE, 2)),
    "before": np.intp,
    "after": np.intp,
}
_BYTES_PER_NOTE = 1000
_NOVELTY, _FIRST_PERSON, _QUESTION = 0.8, 0.7, -1.1
_MOST_NEW_TERMS = 20
_REQUEST = re.compile(r"(?i)(?:please )?\w+ me\b")  # as in "Tell me about", which says nothing of the speaker
_ENDS_IN_QUESTION = re.compile(r"[?？]\s*(?:\[[^\[\]]*\])?\s*\Z")  # perhaps followed by a bracketed attachment

NONE = -1

#: The tokens that a note takes in a prompt.
Measure: TypeAlias = Callable[[NoteRow], int]


class Catalog:
    """A sitting is one thread's notes of one day; `before` and `after` chain them in time order."""

    alive: NDArray[np.bool_]
    revision: NDArray[np.int32]
    moment: NDArray[np.float64]
    day: NDArray[np.int32]
    thread: NDArray[np.int32]
    sitting: NDArray[np.int32]
    speaker: NDArray[np.int32]
    message: NDArray[np.int64]
    from_user: NDArray[np.bool_]
    tokens: NDArray[np.int32]
    #: Equal for notes in which one speaker says the same thing.
    statement: NDArray[np.int64]
    #: How likely a note is to be wanted at all: it brings new words, speaks of oneself, and is no question.
    salience: NDArray[np.float32]
    opens: NDArray[np.bool_]
    #: A statement about oneself.
    personal: NDArray[np.bool_]
    strength: NDArray[np.float32]
    refreshed: NDArray[np.float64]
    periods: NDArray[np.int32]
    before: Positions
    after: Positions

    def __init__(self, measure: Measure) -> None:
        self.version = 0
        self.embedder_checked_at = -1
        self.ids: list[str] = []
        self.rows: dict[str, int] = {}
        self.links: list[dict[str, float]] = []
        self.tags: list[tuple[str, ...]] = []
        self.superseded_by: dict[int, str] = {}
        self.speakers: dict[str, int] = {}
        self.threads: dict[str, int] = {}
        self.sittings: dict[tuple[str | None, int], int] = {}
        self.years: set[int] = set()
        self.words = WordIndex()
        self._measure = measure
        self._seen_terms: set[str] = set()
        self._last_of_sitting: dict[int, int] = {}
        self._in_order = True
        self._buffers = {name: np.zeros(0, kind) for name, kind in _COLUMNS.items()}
        self._expose()

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def bytes(self) -> int:
        return _BYTES_PER_NOTE * len(self) + self.words.bytes

    @property
    def mostly_stale(self) -> bool:
        """Whether removed notes and replaced text take up so much that starting afresh is cheaper."""
        return self.words.retired > 3 * len(self.rows) + 1000

    def catch_up(self, data: ScopeData) -> None:
        if self.version:
            for (id,) in data.removals.values("id", version__above=self.version):
                self._remove(id)
            changed = sorted(data.notes.scan(version__above=self.version), key=lambda note: note.seq)
        for note in changed if self.version else data.notes.scan("seq"):
            self._put(note)
        self._expose()
        if not self._in_order:
            self._chain_sittings()
        self.version = data.scope.version

    def preceding(self, row: int, most: int) -> list[int]:
        found: list[int] = []
        while len(found) < most and (row := int(self.before[row])) != NONE:
            found.append(row)
        return found

    def _remove(self, id: str) -> None:
        if (row := self.rows.pop(id, None)) is not None:
            self.alive[row] = False
            self.words.remove(row)
            self.links[row], self.tags[row] = {}, ()
            self.superseded_by.pop(row, None)
            self._in_order = False

    def _put(self, note: NoteRow) -> None:
        is_new = note.id not in self.rows
        row = self._new_row(note.id) if is_new else self.rows[note.id]
        columns = self._buffers
        self.links[row] = {sys.intern(id): weight for id, weight in note.links.items()}
        self.superseded_by.pop(row, None)
        if note.superseded_by:
            self.superseded_by[row] = note.superseded_by
        columns["strength"][row] = note.strength
        columns["refreshed"][row] = max(note.reinforced_at, note.at.timestamp())
        if is_new or columns["revision"][row] != note.revision:
            self._describe(row, note, is_new)
        self._place(row, note, is_new)  # a thread can be renamed with no new revision

    def _new_row(self, id: str) -> int:
        row = len(self.ids)
        if row == len(self._buffers["alive"]):
            for name, kind in _COLUMNS.items():
                self._buffers[name] = np.concatenate([self._buffers[name], np.zeros(max(row // 2, 8), kind)])
        self.ids.append(sys.intern(id))
        self.rows[self.ids[row]] = row
        self.links.append({})
        self.tags.append(())
        return row

    def _describe(self, row: int, note: NoteRow, is_new: bool) -> None:
        columns = self._buffers
        role = (note.role or note.speaker or "").lower()
        terms = index_terms(note.content)
        self.words.put(row, terms + index_terms(searchable_fields(note)))
        self.tags[row] = tuple(sys.intern(fold(tag)) for tag in note.tags)
        self.years.add(note.at.year)
        columns["alive"][row] = note.role != UNINDEXED
        columns["revision"][row] = note.revision
        columns["from_user"][row] = role == "user"
        is_named = note.speaker and note.speaker.lower() not in ("user", "assistant")
        columns["speaker"][row] = self.speakers.setdefault(note.speaker or "", len(self.speakers)) if is_named else NONE
        columns["message"][row] = note.message or NONE
        columns["tokens"][row] = self._measure(note)
        columns["statement"][row] = hash((note.speaker, note.role, statement(note.content)))
        columns["periods"][row] = [*note.periods, *[[0, 0]] * MOST_PERIODS_PER_NOTE][:MOST_PERIODS_PER_NOTE]
        speaks_of_self = role != "assistant" and bool(FIRST_PERSON.search(note.content))
        asks = bool(_ENDS_IN_QUESTION.search(note.content[-500:]))
        columns["personal"][row] = speaks_of_self and not asks and not _REQUEST.match(note.content)
        if is_new:
            known = len(self._seen_terms)
            self._seen_terms.update(terms)
            novelty = math.log1p(min(len(self._seen_terms) - known, _MOST_NEW_TERMS)) * (role != "assistant")
            is_prompting = asks and role != "user"
            columns["salience"][row] = _NOVELTY * novelty + _FIRST_PERSON * speaks_of_self + _QUESTION * is_prompting

    def _place(self, row: int, note: NoteRow, is_new: bool) -> None:
        columns = self._buffers
        day, moment = note.at.toordinal(), note.at.timestamp()
        sitting = self.sittings.setdefault((note.document or note.thread, day), len(self.sittings))
        if not is_new:
            self._in_order &= columns["sitting"][row] == sitting and columns["moment"][row] == moment
        columns["day"][row], columns["moment"][row], columns["sitting"][row] = day, moment, sitting
        columns["thread"][row] = self.threads.setdefault(note.thread, len(self.threads)) if note.thread else NONE
        self._in_order &= columns["alive"][row]  # chaining again leaves it out
        if is_new:
            previous = self._last_of_sitting.get(sitting, NONE)
            self._last_of_sitting[sitting] = row
            columns["before"][row], columns["after"][row] = previous, NONE
            columns["opens"][row] = previous == NONE and note.thread is not None
            if previous != NONE:
                columns["after"][previous] = row
                self._in_order &= columns["moment"][previous] <= moment

    def _chain_sittings(self) -> None:
        rows = np.flatnonzero(self.alive)
        rows = rows[np.lexsort((self.moment[rows], self.sitting[rows]))]
        same = self.sitting[rows[1:]] == self.sitting[rows[:-1]]
        self.before[:], self.after[:] = NONE, NONE
        self.before[rows[1:][same]] = rows[:-1][same]
        self.after[rows[:-1][same]] = rows[1:][same]
        self.opens[:] = (self.before == NONE) & (self.thread != NONE)
        last = rows[self.after[rows] == NONE]
        self._last_of_sitting = dict(zip(self.sitting[last].tolist(), last.tolist(), strict=True))
        self._in_order = True

    def _expose(self) -> None:
        for name, buffer in self._buffers.items():
            setattr(self, name, buffer[: len(self)])
