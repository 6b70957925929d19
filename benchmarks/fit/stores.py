"""Stores the histories, asks their probes, and labels what the ranker would score."""

import hashlib
import random
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np

from amem import AgenticMemory, Ranking
from amem._support.ports import Floats
from amem.evaluation.scoring import letters_and_digits, share_standing
from amem.indexes.layout import call_text, chunks_of, layout_of
from amem.indexes.words import WordIndex
from amem.providers.local_embedder import LocalEmbedder, Purpose
from amem.retrieval.candidates import is_split
from amem.retrieval.features import NAMES, Features
from amem.retrieval.model import Model
from amem.retrieval.query import Request
from amem.storage.rows import NoteRow
from amem.text.tokens import count_tokens
from amem.text.words import index_terms
from benchmarks.fit.data import History, Probe

BUDGET = 1200
# What a conversation puts around the recalled text.
_WRAPPER_TOKENS = 32
# About this many of a probe's best rows that are not needed stay, and ever fewer of the others.
_KEPT_NEGATIVES = 24
# A fact says in few words what its sources say at length, and often what several of them say.
_WORTH_OF_FACT = 3
_FUSION_RANK = 60
_SHARE_BY_WORDS_ALONE = 0.06


class CachedEmbedder(LocalEmbedder):
    """A local model whose vectors are kept in a SQLite file."""

    def __init__(self, source: str, path: Path) -> None:
        super().__init__(source)
        self._db = sqlite3.connect(path, timeout=60, check_same_thread=False)
        self._db.execute("PRAGMA synchronous=OFF")
        self._db.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, data BLOB)")

    def _encode(self, texts: Sequence[str], purpose: Purpose) -> Floats:
        prefix = "" if self.name == "all-MiniLM-L6-v2" else f"{self.name} {purpose} "
        keys = {text: hashlib.sha256((prefix + text).encode("utf-8", "surrogatepass")).digest() for text in texts}
        found = {
            text: self._db.execute("SELECT data FROM vectors WHERE key = ?", [key]).fetchone()
            for text, key in keys.items()
        }
        if missing := [text for text, row in found.items() if row is None]:
            found |= {
                text: (each.astype("<f4").tobytes(),)
                for text, each in zip(missing, super()._encode(missing, purpose), strict=True)
            }
            with self._db:
                self._db.executemany(
                    "INSERT OR IGNORE INTO vectors VALUES (?, ?)", [(keys[text], *found[text]) for text in missing]
                )
        return np.array([np.frombuffer(found[text][0], "<f4") for text in texts])


@dataclass(frozen=True)
class Examples:
    """A sample of the rows that the model would score for one probe."""

    features: Floats
    is_needed: np.ndarray
    #: Of a needed row, its share of the probe's needs. Of another, how many rows it stands for.
    weights: Floats
    #: What tells whether the probe needs any memory, unless it asks in vain.
    of_need: Floats | None


@dataclass(frozen=True)
class Outcome:
    text: str
    tokens: int
    #: The share of the quotes that stand in the text. With facts, a turn also counts if a shown fact cites it.
    recall: float
    is_private: bool


class Store:
    """One history in a scope of `memory`."""

    def __init__(self, memory: AgenticMemory, history: History, original: "Store | None" = None) -> None:
        self.history = history
        self.retriever = memory._engine.retriever
        self.scope: str = original.scope if original else history.scope
        #: The keys of the turns that each sound fact rests on, by its id.
        self._cited: dict[str, list[str]] = {}
        if original is None:
            self._fill(memory)
        self._today = history.today if history.items or history.threads else None

    def _fill(self, memory: AgenticMemory) -> None:
        history, scope = self.history, memory.scope(self.scope)
        ids = {note.key: note.id for note in scope.add_many(history.items)}
        for thread in history.threads:
            scope.thread(thread["id"], None, tool_notes=True).append(thread["messages"])
        for document in history.documents:
            scope.add_document(document["text"], key=document["key"], at=document["at"])
        for fact in history.facts:
            sources = [] if "is_unsourced" in fact else [ids[key] for key in fact["sources"]]
            added = scope.add_fact(fact["text"], sources=sources, kind=fact["kind"], topic=fact["topic"] or None)
            self._cited[added.id] = [] if "is_junk" in fact else fact["sources"]
        scope.flush()

    def request(self, probe: Probe) -> Request:
        """As a new conversation makes it, or for bare notes as `recall` does."""
        request = Request(text=probe.message, earlier=(*probe.before[-2:], *probe.before[-4:-3]))
        today = probe.today or self._today or request.today
        return replace(request, today=today, last_time=bool(self.history.threads) and not probe.before)

    def ask(self, probe: Probe, model: Model, budget: int = BUDGET) -> Outcome:
        wrapper = _WRAPPER_TOKENS if self.history.threads else 0
        recalled = replace(self.retriever, model=model).recall(self.scope, self.request(probe), budget - wrapper).recall
        text, recall = recalled.text, 0.0
        if any(self._cited.values()) and probe.evidence:
            whole = {note.key for note in recalled.notes if share_standing([note.content], text)}
            covered = whole.union(*(self._cited.get(fact.id, ()) for fact in recalled.facts))
            recall = len(covered.intersection(probe.evidence)) / len(probe.evidence)
        elif probe.quotes:
            recall = share_standing(probe.quotes, text)
        is_private = bool(self.history.private) and share_standing(self.history.private, text) > 0
        return Outcome(text, recalled.tokens + wrapper * bool(text), recall, is_private)

    def search_plainly(self, probe: Probe, *, with_bm25: bool) -> float:
        """The recall of the nearest chunks that fit the budget, or of their fusion with BM25 by reciprocal rank."""
        texts, vectors, index = self._chunks
        query = "\n".join([*probe.before, probe.message])
        scores = [np.vecdot(vectors, self.retriever.vectorizer.query(query))]
        if with_bm25:
            found = index.match([[term] for term in set(index_terms(query))])
            scores.append(np.bincount(found.rows, found.strengths * found.idf[found.terms], len(texts)))
        fused = sum(1 / (_FUSION_RANK + np.argsort(np.argsort(-each))) for each in scores)
        taken, room = [], BUDGET
        for position in np.argsort(-fused)[:200].tolist():
            if (tokens := count_tokens(texts[position])) <= room:
                taken.append(position)
                room -= tokens
        return share_standing(probe.quotes, " ".join(texts[position] for position in sorted(taken)))

    @cached_property
    def _chunks(self) -> tuple[list[str], Floats, WordIndex]:
        with self.retriever.indexes.open(self.scope) as view:
            texts = [chunk for note in view.data.notes.find("seq") for chunk in chunks_of(note)]
        index = WordIndex()
        for position, text in enumerate(texts):
            index.put(position, index_terms(text))
        return texts, self.retriever.vectorizer.embed([text.strip() or "." for text in texts]), index

    def examples(self) -> list[tuple[Probe, Examples]]:
        with self.retriever.indexes.open(self.scope) as view:
            notes = {view.catalog.rows[note.id]: _Labeller(note) for note in view.data.notes.scan()}
        lot = random.Random(self.history.scope)
        return [(probe, found) for probe in self.history.probes if (found := self._examples(probe, notes, lot))]

    def _examples(self, probe: Probe, notes: dict[int, "_Labeller"], lot: random.Random) -> Examples | None:
        retriever, request = self.retriever, self.request(probe)
        if lot.random() < _SHARE_BY_WORDS_ALONE:  # as when the embedder is down
            retriever = replace(retriever, ranking=Ranking(meaning=0))
        if not self.history.threads and lot.random() < 0.5:
            request = replace(request, last_time=True)
        with retriever.pool(self.scope, request, BUDGET) as pool:
            features, rows = Features(pool), pool.rows.tolist()
            tables, owners, places = [features.wholes.values], [], []
            if split := np.flatnonzero(is_split(pool.catalog, pool.rows, BUDGET)).tolist():
                found = features.of_passages(split, [layout_of(notes[rows[each]].note) for each in split])
                owners, places, tables = found[0].tolist(), found[1].tolist(), [*tables, found[2]]
        table, first_passage = np.concatenate(tables), len(tables[0])
        passages = {part: first_passage + number for number, part in enumerate(zip(owners, places, strict=True))}
        needs = np.zeros(len(table), np.float32)
        for quote in map(letters_and_digits, probe.quotes):
            holders = [position for position, row in enumerate(rows) if quote in notes[row].text]
            for position in holders:
                parts = (
                    [(position, place) for place in notes[rows[position]].places(quote)] if position in split else []
                )
                needs[[position, *(passages[part] for part in parts if part in passages)]] += 1 / np.sqrt(len(holders))
        for key in probe.evidence:
            citing = [
                number for number, fact in enumerate(pool.facts, len(rows)) if key in self._cited.get(fact.id, ())
            ]
            needs[citing] += (_WORTH_OF_FACT if probe.quotes else 1) / np.sqrt(len(citing) or 1)
        if (probe.quotes or probe.evidence) and not needs.any():
            return None
        needs /= np.sqrt(len(probe.quotes) or len(probe.evidence) or 1)
        of_need = None if probe.is_in_vain else features.of_need()
        return _sampled(table, needs, of_need, np.random.default_rng(lot.getrandbits(32)))


def _sampled(table: Floats, needs: Floats, of_need: Floats | None, lot: np.random.Generator) -> Examples:
    signals = ("cosine_rank_of_side", "bm25_rank", "session_rank", "chunk_cosine", "passage_terms", "last_session")
    rough = table[:, [NAMES.index(name) for name in signals]].sum(axis=1) - table[:, NAMES.index("siblings")] / 2
    chances = np.minimum((_KEPT_NEGATIVES / (1 + np.argsort(np.argsort(-rough)))) ** 0.7, 1)
    is_needed = needs > 0
    kept = is_needed | (lot.random(len(table)) < chances)
    return Examples(
        table[kept], is_needed[kept], np.where(is_needed, needs, 1 / chances)[kept].astype(np.float32), of_need
    )


class _Labeller:
    """Finds quotes in a note, as it would be shown."""

    def __init__(self, note: NoteRow) -> None:
        self.note = note
        self._call = letters_and_digits(call_text(note))
        passages = [letters_and_digits(passage.text) for passage in layout_of(note).passages]
        self._ends = list(accumulate(map(len, passages)))
        self._content = "".join(passages)
        self.text = f"{self._call} {self._content}"

    def places(self, quote: str) -> list[int]:
        """Those of the passages that the quote's first occurrence touches. Any passage shows a tool's call."""
        start = self._content.find(quote)
        if start < 0:
            return [0]
        bounds = zip([0, *self._ends], self._ends, strict=False)
        return [place for place, (first, end) in enumerate(bounds) if first < start + len(quote) and end > start]
