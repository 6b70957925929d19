"""What ranking needs to know about each note of a scope, as columns. A note's row is its order of storing."""

import json
from array import array
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from enum import IntEnum
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amem._support.concurrency import paced
from amem._support.ports import Mask, Positions
from amem.indexes import layout
from amem.indexes.saving import Parts, nested, to_json, within
from amem.indexes.words import WordIndex
from amem.storage.rows import UNINDEXED, NoteRow
from amem.storage.scoped import ScopeData
from amem.text import speech
from amem.text.dates import MOST_PERIODS_PER_NOTE
from amem.text.tokens import count_tokens
from amem.text.words import index_terms, statement

COLUMNS: dict[str, Any] = {
    "alive": np.bool_,
    "revision": np.int32,
    "moment": np.float64,
    "day": np.int32,
    "thread": np.int32,
    "project": np.int32,
    "run": np.int64,
    "speaker": np.int32,
    "role": np.int8,
    "seq": np.int64,
    "message": np.int64,
    "tags": np.int32,
    "tokens": np.int32,
    "length": np.int32,
    "statement": np.int64,
    "novelty": np.int32,
    "traits": (np.float16, len(speech.Traits._fields)),
    "strength": np.float32,
    "refreshed": np.float64,
    "periods": (np.int32, (MOST_PERIODS_PER_NOTE, 2)),
    "replacement": np.intp,
    "link_span": (np.int32, 2),
    "before": np.intp,
    "after": np.intp,
    "session": np.intp,
}
_COLUMNS_OF_ROWS = ("replacement", "before", "after", "session")
_BYTES_PER_NOTE = 400
_DAY_BITS = 22

NONE = -1
# A pause of more seconds than this starts a new session, since the user has usually come for something else.
LONGEST_PAUSE = 3600
# A thread that never pauses is cut into stretches of about the length of one task.
_MOST_TURNS = 20
_TURNS_PER_STRETCH = 5


class Role(IntEnum):
    OTHER = 0
    USER = 1
    ASSISTANT = 2
    TOOL = 3


_ROLES = {"user": Role.USER, "assistant": Role.ASSISTANT, "tool": Role.TOOL}


class Catalog:
    alive: Mask
    revision: NDArray[np.int32]
    moment: NDArray[np.float64]
    day: NDArray[np.int32]
    #: Numbers from `threads`, `projects`, `speakers` and `tag_sets`.
    thread: NDArray[np.int32]
    project: NDArray[np.int32]
    speaker: NDArray[np.int32]
    tags: NDArray[np.int32]
    #: A key that the notes of one thread or document on one day share.
    run: NDArray[np.int64]
    role: NDArray[np.int8]
    seq: NDArray[np.int64]
    message: NDArray[np.int64]
    #: The text's size in cl100k tokens, and in terms.
    tokens: NDArray[np.int32]
    length: NDArray[np.int32]
    #: A hash that is equal for notes in which one speaker says the same thing.
    statement: NDArray[np.int64]
    #: How many of its terms no earlier note has.
    novelty: NDArray[np.int32]
    #: A row of `speech.Traits` for each note.
    traits: NDArray[np.float16]
    strength: NDArray[np.float32]
    refreshed: NDArray[np.float64]
    periods: NDArray[np.int32]
    #: The row of the note that supersedes it.
    replacement: Positions
    #: Where its links start and end in `linked_rows` and `link_weights`.
    link_span: NDArray[np.int32]
    #: The spoken notes beside it in its run. Tools' results stand outside this chain.
    before: Positions
    after: Positions
    #: The first row of its session.
    session: Positions

    def __init__(self) -> None:
        self.version = 0
        self.epoch = 0
        self.embedder_checked_at = -1
        self.ids: list[str] = []
        self.rows: dict[str, int] = {}
        self.speakers: dict[str, int] = {}
        self.threads: dict[str, int] = {}
        self.projects: dict[str, int] = {}
        self.documents: dict[str, int] = {}
        self.tag_sets: dict[tuple[str, ...], int] = {}
        self.linked_rows = array("i")
        self.link_weights = array("f")
        self.words = WordIndex()
        self.seen_terms: set[str] = set()
        self.buffers = {name: np.zeros(0, kind) for name, kind in COLUMNS.items()}
        self._disturbed_runs: set[int] = set()
        self._lost_text = False
        self.expose()

    @classmethod
    def restored(cls, parts: Parts) -> "Catalog":
        catalog = cls()
        catalog.ids = json.loads(parts["ids"])
        catalog.rows = dict(zip(catalog.ids, range(len(catalog)), strict=True))
        state = json.loads(parts["state"])
        catalog.version, catalog.epoch = state["version"], state["epoch"]
        catalog.speakers, catalog.threads, catalog.documents = state["speakers"], state["threads"], state["documents"]
        catalog.projects = state["projects"]
        catalog.tag_sets = {tuple(tags): number for tags, number in state["tag_sets"]}
        catalog.linked_rows.frombytes(parts["linked_rows"])
        catalog.link_weights.frombytes(parts["link_weights"])
        catalog.words = WordIndex.restored(within("words", parts))
        catalog.seen_terms = set(json.loads(parts["seen_terms"]))
        catalog.buffers = {name: np.frombuffer(parts[name], kind).copy() for name, kind in COLUMNS.items()}
        catalog.expose()
        return catalog

    def saved(self) -> Parts:
        """Serialize the catalog, leaving out all trace of removed notes and replaced text."""
        kept = np.zeros(len(self), np.bool_)
        kept[list(self.rows.values())] = True
        new_rows = np.maximum(np.cumsum(kept) - 1, 0)
        columns = {name: getattr(self, name)[kept] for name in COLUMNS}
        for name in _COLUMNS_OF_ROWS:
            columns[name] = np.where(columns[name] == NONE, NONE, new_rows[columns[name]])
        columns["link_span"], links = _without_gaps(columns["link_span"])
        sources = columns["run"] >> _DAY_BITS
        state = {
            "version": self.version,
            "epoch": self.epoch,
            "speakers": _in_use(self.speakers, columns["speaker"]),
            "threads": _in_use(self.threads, columns["thread"]),
            "projects": _in_use(self.projects, columns["project"]),
            "documents": _in_use(self.documents, sources[sources % 2 == 1] // 2),
            "tag_sets": list(_in_use(self.tag_sets, columns["tags"]).items()),
        }
        return {
            **{name: column.tobytes() for name, column in columns.items()},
            **nested("words", self.words.saved(kept)),
            "ids": to_json(list(self.rows)),
            "state": to_json(state),
            "linked_rows": new_rows[np.array(self.linked_rows, np.intc)[links]].astype(np.intc).tobytes(),
            "link_weights": np.array(self.link_weights, np.float32)[links].tobytes(),
            "seen_terms": to_json(list(self.seen_terms)),
        }

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def bytes(self) -> int:
        own = _BYTES_PER_NOTE * len(self) + 8 * len(self.linked_rows)
        return own + self.words.bytes

    @property
    def mostly_stale(self) -> bool:
        """Whether removed notes and replaced text take up so much that starting afresh is cheaper."""
        return self.words.retired > 3 * len(self.rows) + 1000

    @property
    def years(self) -> range:
        days = self.day[self.alive]
        if not len(days):
            return range(0)
        return range(date.fromordinal(days.min()).year, date.fromordinal(days.max()).year + 1)

    def catch_up(self, data: ScopeData) -> None:
        if self.version:
            for (id,) in data.removals.values("id", version__above=self.version):
                self._remove(id)
        changed = data.notes.changed_since(self.version)
        after_invalidation = bool(self.version) and self.epoch != data.scope.epoch
        # Notes point at later ones too. Until those have rows, one string takes far less memory than the links do.
        references = [
            (self._put(note, after_invalidation), " ".join(note.links), note.superseded_by) for note in changed
        ]
        self.expose()
        for row, linked_ids, replacement in paced(references):
            # In a damaged store, a link to a missing note leads back to its own note, where it does no harm.
            self.linked_rows.extend(self.rows.get(id, row) for id in linked_ids.split())
            self.replacement[row] = self.rows.get(replacement or "", NONE)
        if self._disturbed_runs:
            self._chain()
        if self._lost_text:
            self._count_novelty_again()
        self.version, self.epoch = data.scope.version, data.scope.epoch

    def in_thread(self, name: str) -> Mask:
        return np.isin(self.thread, [self.threads[name]] if name in self.threads else [])

    def with_ids(self, ids: Iterable[str]) -> Mask:
        found = np.zeros(len(self), np.bool_)
        found[[self.rows[id] for id in ids if id in self.rows]] = True
        return found

    def in_projects(self, projects: Collection[str | None]) -> Mask:
        """A mask of the notes in these projects. None among `projects` selects the notes that have no project."""
        found = np.zeros(len(self), np.bool_)
        for project in projects:
            if project is None or project in self.projects:
                found |= self.project == (NONE if project is None else self.projects[project])
        return found

    def trait(self, name: str) -> NDArray[np.float16]:
        return self.traits[:, speech.Traits._fields.index(name)]

    def links(self, row: int) -> dict[int, float]:
        start, end = self.link_span[row].tolist()
        return dict(zip(self.linked_rows[start:end], self.link_weights[start:end], strict=True))

    def preceding(self, row: int, most: int) -> list[int]:
        found: list[int] = []
        row = int(self.before[row])
        while row != NONE and len(found) < most:
            found.append(row)
            row = int(self.before[row])
        return found

    def expose(self) -> None:
        for name, buffer in self.buffers.items():
            setattr(self, name, buffer[: len(self)])

    def _remove(self, id: str) -> None:
        row = self.rows.pop(id, None)
        if row is not None:
            self.alive[row] = False
            self.words.remove(row)
            self._disturbed_runs.add(int(self.run[row]))
            self._lost_text = True

    def _put(self, note: NoteRow, after_invalidation: bool) -> int:
        is_new = note.id not in self.rows
        row = self._new_row(note.id) if is_new else self.rows[note.id]
        columns = self.buffers
        columns["strength"][row] = note.strength
        columns["refreshed"][row] = max(note.reinforced_at, note.at.timestamp())
        columns["link_span"][row] = len(self.link_weights), len(self.link_weights) + len(note.links)
        self.link_weights.extend(note.links.values())
        is_revised = is_new or after_invalidation or columns["revision"][row] != note.revision
        earlier_run = columns["run"].item(row)
        self._place(row, note)  # a thread may be renamed with no new revision
        if is_revised or columns["run"][row] != earlier_run:
            self._disturbed_runs.update((earlier_run, columns["run"].item(row)))
        if is_revised:
            self._describe(row, note, is_new)
        return row

    def _new_row(self, id: str) -> int:
        row = len(self.ids)
        if row == len(self.buffers["alive"]):
            for name, kind in COLUMNS.items():
                self.buffers[name] = np.concatenate([self.buffers[name], np.zeros(max(row // 2, 8), kind)])
        self.ids.append(id)
        self.rows[id] = row
        self.buffers["run"][row] = NONE
        return row

    def _place(self, row: int, note: NoteRow) -> None:
        columns = self.buffers
        thread = _number(self.threads, note.thread) if note.thread else NONE
        source = 2 * _number(self.documents, note.document) + 1 if note.document else 2 * (thread + 1)
        role = _ROLES.get((note.role or note.speaker or "").lower(), Role.OTHER)
        name = note.speaker if note.speaker and role != Role.TOOL and note.speaker.lower() not in _ROLES else None
        columns["alive"][row] = note.role != UNINDEXED
        columns["revision"][row] = note.revision
        columns["moment"][row] = note.at.timestamp()
        columns["day"][row] = note.at.toordinal()
        columns["thread"][row] = thread
        columns["project"][row] = _number(self.projects, note.project) if note.project else NONE
        columns["run"][row] = (source << _DAY_BITS) + note.at.toordinal()
        columns["role"][row] = role
        columns["speaker"][row] = _number(self.speakers, name) if name else NONE
        columns["seq"][row] = note.seq
        columns["message"][row] = note.message or NONE
        columns["tags"][row] = _number(self.tag_sets, tuple(note.tags))
        columns["periods"][row] = [*note.periods, *[[0, 0]] * MOST_PERIODS_PER_NOTE][:MOST_PERIODS_PER_NOTE]

    def _describe(self, row: int, note: NoteRow, is_new: bool) -> None:
        columns = self.buffers
        text = layout.indexed_text(note)
        terms = index_terms(text)
        self.words.put(row, terms, index_terms(layout.searchable_fields(note)))
        said = statement_of(text, note.speaker, note.role)
        if is_new:
            known = len(self.seen_terms)
            self.seen_terms.update(terms)
            columns["novelty"][row] = len(self.seen_terms) - known
        elif columns["statement"][row] != said or columns["length"][row] != len(terms):
            self._lost_text = True
        tokens = count_tokens(text)
        columns["statement"][row] = said
        columns["tokens"][row] = tokens
        columns["length"][row] = len(terms)
        columns["traits"][row] = speech.traits(text, tokens)

    def _chain(self) -> None:
        rows = np.flatnonzero(np.isin(self.run, list(self._disturbed_runs)) & self.alive)
        self._disturbed_runs.clear()
        if len(rows):
            role = self.role[rows]
            chains = _chains(rows, self.run[rows], self.moment[rows], role == Role.USER, role != Role.TOOL)
            self.before[chains.rows] = chains.before
            self.after[chains.rows] = chains.after
            self.session[chains.rows] = chains.session

    def _count_novelty_again(self) -> None:
        """Recompute novelty and speakers after a removal or an edit, so that the old text no longer affects ranking."""
        first_holders = self.words.first_holders()
        self.seen_terms = set(first_holders)
        self.novelty[:] = np.bincount(np.array(list(first_holders.values()), np.intp), minlength=len(self))
        self.speakers = _in_use(self.speakers, self.speaker[self.alive])
        self._lost_text = False


def _number(numbers: dict[Any, int], key: object) -> int:
    """The number of `key`. A new key gets the last number plus one, since earlier keys may have been dropped."""
    if key not in numbers:
        numbers[key] = next(reversed(numbers.values()), NONE) + 1
    return numbers[key]


def _in_use(numbers: dict[Any, int], column: NDArray[np.integer]) -> dict[Any, int]:
    present = set(column.tolist())
    return {key: number for key, number in numbers.items() if number in present}


def _without_gaps(spans: NDArray[np.int32]) -> tuple[NDArray[np.int32], Positions]:
    """Compact the spans. Returns them laid end to end, and the old position of each element in them."""
    sizes = spans[:, 1] - spans[:, 0]
    ends = np.cumsum(sizes, dtype=np.int32)
    starts = ends - sizes
    positions = np.arange(sizes.sum()) + np.repeat(spans[:, 0] - starts, sizes)
    return np.column_stack([starts, ends]), positions.astype(np.intp)


def statement_of(text: str, speaker: str | None, role: str | None) -> int:
    """A hash of the speaker, the role and the normalized text, by which repeated statements are found."""
    return _stable_hash([speaker or "", role or "", *statement(text)])


def _stable_hash(parts: Sequence[str]) -> int:
    return int.from_bytes(blake2b(" ".join(parts).encode(errors="replace"), digest_size=7).digest())


@dataclass(frozen=True)
class Chains:
    """For each of `rows`: the spoken notes before and after it, and the first row of its session."""

    rows: Positions
    before: Positions
    after: Positions
    session: Positions


def _chains(
    rows: Positions, run: NDArray[np.int64], moment: NDArray[np.float64], from_user: Mask, spoken: Mask
) -> Chains:
    """Find each note's spoken neighbors and its session. The other arguments have a value for each of `rows`.

    A run is one thread's notes of one day. `rows` must hold whole runs.
    """
    order = np.lexsort((rows, moment, run))
    rows, run, moment = rows[order], run[order], moment[order]
    from_user, spoken = from_user[order], spoken[order]
    positions = np.arange(len(rows))
    starts_run = np.diff(run, prepend=run[0] - 1) != 0
    run_number = np.cumsum(starts_run)

    def within_run(others: Positions) -> Positions:
        others = others.clip(0, len(rows) - 1)
        is_neighbor = (run_number[others] == run_number) & spoken[others] & (others != positions)
        return np.where(is_neighbor, rows[others], NONE)

    last_spoken = np.maximum.accumulate(np.where(spoken, positions, 0))
    next_spoken = np.minimum.accumulate(np.where(spoken, positions, len(rows) - 1)[::-1])[::-1]
    before = within_run(np.concatenate([[0], last_spoken[:-1]]))
    after = within_run(np.concatenate([next_spoken[1:], [len(rows) - 1]]))

    starts = starts_run | (from_user & (np.diff(moment, prepend=moment[0]) > LONGEST_PAUSE))
    number = np.cumsum(starts) - 1
    turns_so_far: Positions = np.cumsum(from_user) - from_user
    turn = turns_so_far - turns_so_far[starts][number]
    turns = np.bincount(number, from_user)[number]
    starts |= (turns > _MOST_TURNS) & from_user & (turn > 0) & (turn % _TURNS_PER_STRETCH == 0)
    return Chains(rows, before, after, rows[starts][np.cumsum(starts) - 1])
