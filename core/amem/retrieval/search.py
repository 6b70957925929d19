"""`search` and `recall`."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from amem import validation
from amem.errors import EmbedderError
from amem.filters import Filters
from amem.indexes.cache import Indexes, ScopeView
from amem.indexes.vectorizer import Vectorizer
from amem.ports import Floats, TokenCounter
from amem.retrieval import packing, rendering
from amem.retrieval.query import Query, admitted, read_query
from amem.retrieval.ranking import Ranked, rank
from amem.settings import Ranking
from amem.storage.database import read_property
from amem.storage.rows import NoteRow
from amem.types import Hit, Recall

_TOKENS_PER_CANDIDATE = 10
_MOST_CANDIDATES = 5000

logger = logging.getLogger("amem")


@dataclass(frozen=True)
class Retriever:
    indexes: Indexes
    vectorizer: Vectorizer
    count: TokenCounter
    ranking: Ranking

    def search(self, scope: str, text: str, k: int, filters: Filters, *, distinct: bool = False) -> list[Hit]:
        validation.text(text, "the query", validation.MAX_QUERY)
        validation.whole_number(k, "k")
        return search(self, scope, text, k, filters, self.ranking, distinct=distinct)

    def recall(self, scope: str, text: str, budget: int, filters: Filters) -> Recall:
        return recall(self, scope, text, budget, filters, self.ranking)


@dataclass
class _Found:
    view: ScopeView
    query: Query
    vector: Floats | None
    filters: Filters
    ranked: Ranked

    def notes(self, places: Sequence[int]) -> list[NoteRow]:
        """The notes themselves, from SQL, as they stood at `as_of`."""
        catalog = self.view.catalog
        ids = [catalog.ids[row] for row in self.ranked.rows[list(places)]]
        notes = {note.id: note for note in self.view.data.notes.scan(id__in=ids)}
        for note in notes.values() if self.filters.as_of else ():
            if note.superseded_by and catalog.moment[catalog.rows[note.superseded_by]] > self._as_of:
                note.superseded_by = None
        return [notes[id] for id in ids]

    def hit(self, place: int, note: NoteRow) -> Hit:
        return Hit(note.as_note(self.view.data.scope.name), float(self.ranked.scores[place]), self.ranked.why(place))

    @property
    def _as_of(self) -> float:
        return self.filters.as_of.timestamp() if self.filters.as_of else np.inf


@contextmanager
def _find(
    retriever: "Retriever", scope: str, text: str, filters: Filters, wanted: int, ranking: Ranking
) -> Iterator[_Found | None]:
    """What is embedded depends on the scope's speakers, and embedding must happen outside the transaction."""
    speakers = retriever.indexes.speakers(scope)
    while True:
        query = None if speakers is None else read_query(text, speakers)
        vector = _embed(retriever, query) if query and ranking.meaning else None
        with retriever.indexes.open(scope) as view:
            allowed = admitted(filters, view.catalog, view.data)
            if not allowed.any():
                yield None
                return
            known, speakers = speakers, list(view.catalog.speakers)
            current = query if known == speakers else read_query(text, speakers)
            if query is not None and current is not None and current.spoken == query.spoken:
                if vector is not None and view.catalog.embedder_checked_at != view.catalog.version:
                    retriever.vectorizer.check(read_property(view.data.connection, "embedder"))
                    view.catalog.embedder_checked_at = view.catalog.version
                trust = current.readable_share(latin_only=retriever.vectorizer.reads_only_latin)
                ranked = rank(
                    view,
                    current,
                    vector,
                    trust=trust,
                    allowed=allowed,
                    as_of=filters.as_of,
                    wanted=wanted,
                    ranking=ranking,
                )
                yield _Found(view, current, vector, filters, ranked)
                return


def _embed(retriever: "Retriever", query: Query) -> Floats | None:
    try:
        return retriever.vectorizer.query(query.spoken)
    except EmbedderError as error:
        logger.warning("searching by words alone: %s", error)
        return None


def search(
    retriever: "Retriever", scope: str, text: str, k: int, filters: Filters, ranking: Ranking, *, distinct: bool = False
) -> list[Hit]:
    with _find(retriever, scope, text, filters, k, ranking) as found:
        if found is None:
            return []
        places: Sequence[int] = range(len(found.ranked.rows))
        if distinct:
            places = sorted(places, key=packing.repeats(found.view.catalog, found.ranked).__getitem__)
        places = sorted(places[:k])
        return [found.hit(place, note) for place, note in zip(places, found.notes(places), strict=True)]


def recall(retriever: "Retriever", scope: str, text: str, budget: int, filters: Filters, ranking: Ranking) -> Recall:
    wanted = min(budget // _TOKENS_PER_CANDIDATE, _MOST_CANDIDATES)
    with _find(retriever, scope, text, filters, wanted, ranking) as found:
        if found is None or not found.ranked.relevant.any():
            return Recall()
        picks = packing.choose(found.view.catalog, found.ranked, budget, retriever.count, ranking.brevity)
        notes = found.notes([pick.place for pick in picks])
        lines = [_line(retriever, found, note, pick.excerpt) for note, pick in zip(notes, picks, strict=True)]
        hits = [found.hit(pick.place, note) for note, pick in zip(notes, picks, strict=True)]
    # The plan adds up the parts, and the budget holds for the whole. The picks that were made last go first.
    for kept in range(len(picks), 0, -1):
        order = sorted(range(kept), key=lambda index: (notes[index].at, notes[index].seq))
        rendered = rendering.under_headings((notes[index].at.date(), lines[index]) for index in order)
        if (tokens := retriever.count(rendered)) <= budget:
            best_first = sorted(hits[:kept], key=lambda hit: -hit.score)
            return Recall(rendered, [hits[index].note for index in order], tokens, best_first)
    return Recall()


def _line(retriever: "Retriever", found: _Found, note: NoteRow, excerpt_tokens: int | None) -> str:
    past = note.superseded_by is not None
    if excerpt_tokens is None:
        return rendering.line(note, note.content, past=past)
    stored = found.view.data.vectors.first(id=note.id)
    closeness = stored.matrix() @ found.vector if stored and found.vector is not None else None
    room = excerpt_tokens - retriever.count(rendering.line(note, " …"))

    def count(text: str) -> int:
        return retriever.count(rendering.line(note, text)) - retriever.count(rendering.line(note, ""))

    return rendering.line(note, packing.excerpt(note.content, found.query, closeness, room, count), past=past)
