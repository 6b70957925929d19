"""Baseline memories, such as BM25 and vector RAG, that fill the same budget without amem's ranking or packing."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from functools import cached_property
from itertools import groupby

import numpy as np

from amem._support.ports import Floats
from amem.conversation import sections
from amem.evaluation import systems
from amem.evaluation.ledger import Model, Written
from amem.evaluation.systems import Size
from amem.extraction.summarizing import most_informative
from amem.indexes.vectorizer import Vectorizer
from amem.retrieval import rendering
from amem.storage.rows import NoteRow
from amem.text.dates import spelled_day
from amem.text.quoting import inert
from amem.text.tokens import count_tokens
from amem.text.words import terms
from amem.types import Note, Recall

# BM25's usual values.
_K1 = 1.2
_B = 0.75


class Transcript:
    """Renders chosen turns under date headings. A turn is named by its position in `notes`, which are in time order."""

    def __init__(self, notes: Sequence[Note]) -> None:
        self.notes = sorted(notes, key=lambda note: note.at)
        self.positions = {note.id: position for position, note in enumerate(self.notes)}
        self._days = [note.at.date() for note in self.notes]

    @cached_property
    def lines(self) -> list[str]:
        return [_line(note) for note in self.notes]

    @cached_property
    def _line_tokens(self) -> list[int]:
        return [count_tokens(line) for line in self.lines]

    @cached_property
    def _heading_tokens(self) -> dict[date, int]:
        return {day: count_tokens(f"{spelled_day(day)}:\n") for day in set(self._days)}

    def show(self, positions: Iterable[int], preamble: str = "") -> Recall:
        ordered = sorted(set(positions))
        text = preamble + self._under_headings(ordered)
        return Recall(text, [self.notes[each] for each in ordered], count_tokens(text))

    def _under_headings(self, ordered: list[int]) -> str:
        parts = []
        for day, positions in groupby(ordered, key=self._days.__getitem__):
            parts += [f"{spelled_day(day)}:\n", *(self.lines[each] for each in positions)]
        return "".join(parts).removesuffix("\n")

    def fitting(self, best_first: Iterable[int], budget: int, *, skip: bool = True) -> list[int]:
        """Greedily pick the turns that fit `budget`. One that is too long is skipped, or without `skip` stops it."""
        taken: dict[int, None] = {}
        paid_days: set[date] = set()
        for position in best_first:
            day = self._days[position]
            cost = self._line_tokens[position] + (0 if day in paid_days else self._heading_tokens[day])
            if position in taken or (cost > budget and skip):
                continue
            if cost > budget:
                break
            taken[position] = None
            paid_days.add(day)
            budget -= cost
        return list(taken)

    def show_within(self, best_first: list[int], budget: int, preamble: str = "") -> Recall:
        """Render the longest prefix of `best_first` whose whole text fits `budget`. `fitting` only sums the parts."""
        for kept in range(len(best_first), -1, -1):
            if (shown := self.show(best_first[:kept], preamble)).tokens <= budget:
                return shown
        return Recall()


def _line(note: Note) -> str:
    row = NoteRow(
        id=note.id, content=note.content, at=note.at, stored_at=note.stored_at, speaker=note.speaker, role=note.role
    )
    return rendering.note_line(rendering.speaker(row), note.content)


class Baselines:
    def __init__(self, transcript: Transcript, vectorizer: Vectorizer, model: Model | None) -> None:
        self._transcript, self._vectorizer, self._model = transcript, vectorizer, model
        self._notes = transcript.notes
        self._newest_first = range(len(self._notes) - 1, -1, -1)
        self._buffers: dict[int, tuple[Recall, Written | None]] = {}

    def recall(self, name: str, query: str, size: Size) -> Recall:
        if name == systems.WHOLE:
            return self._whole
        if name == systems.SUMMARY:
            return self.summary_buffer(size.budget or 0)[0]
        best_first = list(self._ranked(name, query)[: size.k])
        if name == systems.PAPER:
            best_first = [each for hit in best_first for each in (hit, *self._links[hit])]
        if size.budget is None:
            return self._transcript.show(best_first)
        fitting = self._transcript.fitting(best_first, size.budget, skip=name != systems.LATEST)
        return self._transcript.show_within(fitting, size.budget)

    def summary_buffer(self, budget: int) -> tuple[Recall, Written | None]:
        """The latest turns in half the budget and a summary of the others in the rest, and what the summary cost."""
        if budget not in self._buffers:
            self._buffers[budget] = (self._whole, None) if self._whole.tokens <= budget else self._buffer(budget)
        return self._buffers[budget]

    def _buffer(self, budget: int) -> tuple[Recall, Written | None]:
        transcript = self._transcript
        latest = transcript.fitting(self._newest_first, budget // 2, skip=False)
        older = range(len(self._notes) - len(latest))
        room = budget - transcript.show(latest).tokens
        if self._model is None:
            picked = most_informative([transcript.lines[each].strip() for each in older], room, count_tokens)
            return transcript.show_within(transcript.fitting([*latest, *reversed(picked)], budget), budget), None
        room -= count_tokens(sections.summary("."))
        if room < 1:
            return transcript.show_within(latest, budget), None
        summary = self._model.summary(transcript.show(older).text, room)
        return transcript.show_within(latest, budget, sections.summary(inert(summary["text"])) + "\n"), summary

    def _ranked(self, name: str, query: str) -> Sequence[int]:
        if name == systems.LATEST:
            return self._newest_first
        if name == systems.BM25:
            scores = self._bm25(query)
        else:
            vectors = self._turn_vectors if name == systems.VECTORS else self._note_vectors
            scores = np.einsum("nd,d->n", vectors, self._vectorizer.query(query))
        order: list[int] = np.argsort(-scores, kind="stable").tolist()
        return order

    def _bm25(self, query: str) -> Floats:
        scores = np.zeros(len(self._notes), np.float32)
        for term in dict.fromkeys(terms(query)):
            weights = self._postings.get(term)
            if weights:
                idf = math.log1p((len(scores) - len(weights) + 0.5) / (len(weights) + 0.5))
                scores[list(weights)] += idf * np.array(list(weights.values()))
        return scores

    @cached_property
    def _postings(self) -> dict[str, dict[int, float]]:
        counted = [Counter(terms(_said(note))) for note in self._notes]
        mean_length = sum(counts.total() for counts in counted) / len(counted) or 1
        postings: dict[str, dict[int, float]] = defaultdict(dict)
        for position, counts in enumerate(counted):
            damping = _K1 * (1 - _B + _B * counts.total() / mean_length)
            for term, count in counts.items():
                postings[term][position] = count * (_K1 + 1) / (count + damping)
        return postings

    @cached_property
    def _whole(self) -> Recall:
        return self._transcript.show(self._newest_first)

    @cached_property
    def _turn_vectors(self) -> Floats:
        return self._vectorizer.embed([_said(note) for note in self._notes])

    @cached_property
    def _note_vectors(self) -> Floats:
        return self._vectorizer.embed(
            [" ".join([_said(note), ", ".join(note.keywords + note.tags), note.context]) for note in self._notes]
        )

    @cached_property
    def _links(self) -> list[list[int]]:
        return [[self._transcript.positions[id] for id in note.links] for note in self._notes]


def _said(note: Note) -> str:
    who = note.speaker or note.role
    return f"{who}: {note.content}" if who else note.content
