"""`search` and `recall`: opens each scope for a request, and runs the steps."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from amem._support.concurrency import interrupt_safe
from amem._support.filters import Filters
from amem._support.ports import Mask, TokenCounter
from amem.errors import EmbedderError, NotFoundError
from amem.indexes import calibration
from amem.indexes.cache import Indexes, ScopeView
from amem.indexes.catalog import NONE
from amem.indexes.vectorizer import Vectorizer
from amem.retrieval import candidates, results
from amem.retrieval.candidates import Gathered, Reader, Reason
from amem.retrieval.model import Model, fitted
from amem.retrieval.packing import Recalled, assemble
from amem.retrieval.pool import Pool, admitted, in_prompt
from amem.retrieval.query import Embedding, Query, Request, read_query
from amem.retrieval.ranking import Ranked, pooled
from amem.settings import Ranking
from amem.storage.database import read_property
from amem.text.words import index_terms
from amem.types import Explanation, Hit

# The cap on budgets. No prompt is longer, and it fits in numpy's integers.
_LARGEST_BUDGET = 10**9
_TOKENS_PER_POOLED_NOTE = 14

logger = logging.getLogger("amem")


@dataclass(frozen=True)
class Retriever:
    indexes: Indexes
    vectorizer: Vectorizer
    count: TokenCounter
    ranking: Ranking
    model: Model = field(default_factory=fitted, kw_only=True)

    def search(
        self, scope: str, text: str, k: int, filters: Filters, also: Sequence[str] = (), *, distinct: bool = False
    ) -> list[Hit]:
        hits = self._search(scope, text, k, filters, distinct)
        for other in also:
            hits += self._search(other, text, k, replace(filters, except_messages=()), distinct)
        return sorted(hits, key=lambda hit: -hit.score)[:k] if also else hits

    def _search(self, scope: str, text: str, k: int, filters: Filters, distinct: bool) -> list[Hit]:
        with self._opened(scope, Request(text=text, filters=filters)) as (view, query, embedding):
            allowed = admitted(filters, view.catalog, view.data) & ~in_prompt(filters, frozenset(), view.catalog)
            if not allowed.any():
                return []
            pool = pooled(view, query, embedding, allowed, min(k, len(allowed)), with_facts=False)
            ranked = Ranked(pool, self.model.scaled(self.ranking), self.ranking, is_lookup=True)
            order: list[int] = ranked.order.tolist()
            wanted = set(sorted(order, key=_repeats(ranked).__contains__)[:k] if distinct else order[:k])
            best = [position for position in order if position in wanted]
            notes = candidates.read_notes(view, pool.rows[best].tolist(), filters)
        found = zip(pool.rows[best].tolist(), ranked.why(best), strict=True)
        return [Hit(notes[row].as_note(scope), sum(why.values()), why) for row, why in found]

    def containing(self, scope: str, text: str, filters: Filters) -> list[str]:
        """The ids of the notes of messages that have all of the text's terms, newest first. Nothing is embedded."""
        terms = list(dict.fromkeys(index_terms(text)))
        with self.indexes.open(scope) as view:
            catalog = view.catalog
            found = admitted(filters, catalog, view.data) & ~in_prompt(filters, frozenset(), catalog)
            held = np.bincount(catalog.words.match([[term] for term in terms]).rows, minlength=len(catalog))
            rows = np.flatnonzero(found & (held == len(terms)) & (catalog.message != NONE))
            return [catalog.ids[row] for row in rows[np.lexsort((-rows, -catalog.moment[rows]))].tolist()]

    def recall(self, scope: str, request: Request, budget: int, also: Sequence[str] = ()) -> Recalled:
        return self.assemble(scope, self.gather(scope, request, budget, also), budget)

    def explain(self, scope: str, request: Request, budget: int, id: str, also: Sequence[str] = ()) -> Explanation:
        found = self.recall(scope, request, budget, also).explanations.get(id)
        return found or self.explain_missed(scope, request, budget, [id], also)[id]

    def explain_missed(
        self, scope: str, request: Request, budget: int, ids: Collection[str], also: Sequence[str] = ()
    ) -> dict[str, Explanation]:
        """Explain notes and facts that a recall did not consider, by recalling again with them as candidates."""
        considered = self.recall(scope, replace(request, explaining=frozenset(ids)), budget, also).explanations
        found = {id: considered[id] for id in ids if id in considered}
        for id, explanation in found.items():
            if explanation.shown and explanation.reason != Reason.STANDING.value:  # only because it was let in
                found[id] = replace(explanation, shown=False, reason=Reason.BUDGET.value)
        if unknown := set(ids) - found.keys():
            raise NotFoundError(f"this scope has no note or fact with the id {min(unknown)[:40]!r}")
        return found

    def gather(self, scope: str, request: Request, budget: int, also: Sequence[str] = ()) -> list[Gathered]:
        """Collect the candidates of `scope` and then of each scope in `also`, for a budget of at most `budget`."""
        request = replace(request, filters=replace(request.filters, projects={None, request.project}))
        # The window's messages, the user's rules and the last conversation are the scope's own.
        outside = replace(request.filters, except_messages=(), before_seq=None)
        elsewhere = replace(request, filters=outside, rules=False, last_time=False)
        budget = min(budget, _LARGEST_BUDGET)
        others = [replace(self._gather(other, elsewhere, budget), standing=[]) for other in also if other != scope]
        return [self._gather(scope, request, budget), *others]

    def assemble(self, scope: str, gathered: Sequence[Gathered], budget: int) -> Recalled:
        return assemble(scope, gathered, min(budget, _LARGEST_BUDGET), self.count, self.ranking)

    @interrupt_safe
    def pool(self, scope: str, request: Request, budget: int) -> Iterator[Pool]:
        """Yield the pool that `gather` would score, for fitting the model."""
        with self._opened(scope, request) as (view, query, embedding):
            yield pooled(view, query, embedding, view.catalog.alive, budget // _TOKENS_PER_POOLED_NOTE, with_facts=True)

    def _gather(self, scope: str, request: Request, budget: int) -> Gathered:
        model = self.model.scaled(self.ranking)
        with self._opened(scope, request) as (view, query, embedding):
            passing = admitted(request.filters, view.catalog, view.data)
            shown = in_prompt(request.filters, request.except_ids, view.catalog)
            allowed = passing & ~shown
            gathered = Gathered(request=request, by_words_alone=embedding is None)
            if request.is_result:
                gathered.candidates = results.gather(view, query, allowed, model, self.ranking, budget)
                return replace(gathered, allowance=budget)
            facts = view.facts
            standing = map(facts.fact, sorted(facts.rules | facts.pinned))
            as_of = request.filters.as_of
            gathered.standing = [fact for fact in standing if as_of is None or fact.at <= as_of]
            if request.text.strip() and (allowed.any() or facts.positions):
                pool = pooled(view, query, embedding, allowed, budget // _TOKENS_PER_POOLED_NOTE, with_facts=True)
                if len(pool.rows) or pool.facts:
                    ranked = Ranked(pool, model, self.ranking)
                    gathered.allowance = ranked.allowance(self.ranking.floor)
                    gathered.candidates = Reader(ranked, shown, self.ranking, budget).best(gathered.allowance)
            missed = request.explaining - {candidate.source.id for candidate in gathered.candidates}
            gathered.unranked = _unranked(view, request, missed, passing, shown) if missed else {}
        return gathered

    @interrupt_safe
    def _opened(self, scope: str, request: Request) -> Iterator[tuple[ScopeView, Query, Embedding | None]]:
        """Open a scope's indexes, and yield them with the parsed query and its embedding.

        The query depends on the scope's speakers, but must be embedded outside the transaction. So this starts again if
        the speakers turn out to have changed.
        """
        speakers = self.indexes.speakers(scope)
        while True:
            query = read_query(request, speakers or ())
            embedding = None if speakers is None else self._embedding(query)
            with self.indexes.open(scope) as view:
                is_empty = not view.catalog.rows and not view.facts.positions
                if is_empty or speakers == list(view.catalog.speakers):
                    if embedding is not None:
                        self._check_embedder(view)
                    yield view, query, embedding
                    return
                speakers = list(view.catalog.speakers)

    def _embedding(self, query: Query) -> Embedding | None:
        if not self.ranking.meaning or query.request.is_result or not query.turns[0].text.strip():
            return None
        if not (readable := query.readable_share(latin_only=self.vectorizer.reads_only_latin)):
            return None
        turns = [turn for turn in query.turns if turn.is_embedded and turn.text.strip()]
        try:
            vectors = [self.vectorizer.query(turn.text) for turn in turns]
            chance = self.vectorizer.chance()
        except EmbedderError as error:
            logger.warning("searching by words alone: %s", error)
            return None
        whole = vectors[0]
        if len(turns) > 1:
            whole = np.average(vectors, axis=0, weights=[turn.weight for turn in turns]).astype(np.float32)
        return Embedding(vectors[0], whole, calibration.query_scale(chance), calibration.note_scale(chance), readable)

    def _check_embedder(self, view: ScopeView) -> None:
        if view.catalog.embedder_checked_at != view.catalog.version:
            self.vectorizer.check(read_property(view.data.connection, "embedder"))
            view.catalog.embedder_checked_at = view.catalog.version


def _repeats(ranked: Ranked) -> set[int]:
    """The positions of duplicate notes, except each group's best and its newest, which shows that it still holds."""
    repeated = candidates.repeated(ranked)
    days = ranked.pool.catalog.day[ranked.pool.rows].tolist()
    newest = {best: position for position, best in sorted(repeated.items(), key=lambda pair: days[pair[0]])}
    return repeated.keys() - {position for best, position in newest.items() if days[position] > days[best]}


def _unranked(view: ScopeView, request: Request, ids: Collection[str], passing: Mask, shown: Mask) -> dict[str, Reason]:
    found = {}
    for id, project in view.data.notes.values("id", "project", id__in=ids):
        row = view.catalog.rows[id]
        reason = Reason.WINDOW if shown[row] else Reason.THRESHOLD if passing[row] else Reason.FILTER
        found[id] = reason if project in (None, request.project) else Reason.PROJECT
    for id, project, is_supported in view.data.facts.values("id", "project", "supported", id__in=ids):
        reason = Reason.UNSUPPORTED if not is_supported else Reason.FILTER if request.text.strip() else Reason.THRESHOLD
        found[id] = reason if project in (None, request.project) else Reason.PROJECT
    return found
