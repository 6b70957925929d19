"""`search` and `recall`: opens each scope for a request, and runs the steps."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from amem._support import validation
from amem._support.filters import Filters
from amem._support.ports import TokenCounter
from amem.errors import EmbedderError, NotFoundError
from amem.indexes import calibration
from amem.indexes.cache import Indexes, ScopeView
from amem.indexes.vectorizer import Vectorizer
from amem.retrieval import candidates, shortlist
from amem.retrieval.assembly import Recalled, assemble
from amem.retrieval.candidate import Gathered, Reason
from amem.retrieval.gathering import Gatherer
from amem.retrieval.matching import Meaning
from amem.retrieval.query import Query, Request, read_query
from amem.retrieval.scoring import Scorer
from amem.settings import Ranking
from amem.storage.database import read_property
from amem.types import Explanation, Hit

# No prompt is longer, and numpy's integers hold it.
_LARGEST_BUDGET = 10**9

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
        with self._opened(scope, Request(text=text, filters=filters)) as (view, query, meaning):
            allowed = candidates.admitted(filters, view.catalog, view.data)
            allowed &= ~candidates.in_prompt(filters, frozenset(), view.catalog)
            if not allowed.any():
                return []
            ranked = Scorer(view, query, meaning, allowed, self.ranking).rank(min(k, len(allowed)))
            positions = np.arange(len(ranked.rows))
            if distinct:
                positions = np.argsort(shortlist.repeats(view.catalog, ranked), kind="stable")
            best = sorted(positions[: min(k, len(positions))].tolist())
            notes = shortlist.read_notes(view, ranked.rows[best].tolist(), filters)
        return [
            Hit(notes[ranked.rows[each]].as_note(scope), ranked.scores.item(each), ranked.why(each)) for each in best
        ]

    def recall(self, scope: str, request: Request, budget: int, also: Sequence[str] = ()) -> Recalled:
        budget = min(budget, _LARGEST_BUDGET)
        return self.assemble(scope, self.gather(scope, request, budget, also), budget)

    def explain(self, scope: str, request: Request, budget: int, id: str, also: Sequence[str] = ()) -> Explanation:
        found = self.recall(scope, request, budget, also).explanations.get(validation.name(id, "the id"))
        return found or self.explain_missed(scope, request, budget, [id], also)[id]

    def explain_missed(
        self, scope: str, request: Request, budget: int, ids: Collection[str], also: Sequence[str] = ()
    ) -> dict[str, Explanation]:
        """For notes and facts that a recall did not consider: recalls again, with them among the candidates."""
        considered = self.recall(scope, replace(request, explaining=frozenset(ids)), budget, also).explanations
        found = {id: considered[id] for id in ids if id in considered}
        for id, explanation in found.items():
            if explanation.shown and explanation.reason != Reason.RULE.value:  # only because it was let in
                found[id] = replace(explanation, shown=False, reason=Reason.RANK.value)
        unsupported = Explanation(shown=False, rank=None, score=0.0, why={}, reason=Reason.UNSUPPORTED.value)
        for name in (scope, *also):
            with self.indexes.open(name) as view:
                found |= {id: unsupported for (id,) in view.data.facts.values("id", id__in=set(ids) - found.keys())}
        if unknown := set(ids) - found.keys():
            raise NotFoundError(f"this scope has no note or fact with the id {min(unknown)[:40]!r}")
        return found

    def gather(self, scope: str, request: Request, budget: int, also: Sequence[str] = ()) -> list[Gathered]:
        """What the scope and each of the others offer for a budget of at most this size."""
        # The window's messages, the user's rules and the last conversation are the scope's own.
        elsewhere = replace(request, filters=replace(request.filters, except_messages=()), rules=False, last_time=False)
        gathered = []
        for name, asked in [(scope, request), *((other, elsewhere) for other in also if other != scope)]:
            with self._opened(name, asked) as (view, query, meaning):
                gathered.append(Gatherer(view, query, meaning, self.ranking, budget).gather())
        return gathered

    def assemble(self, scope: str, gathered: Sequence[Gathered], budget: int) -> Recalled:
        return assemble(scope, gathered, budget, self.count, self.ranking)

    @contextmanager
    def _opened(self, scope: str, request: Request) -> Iterator[tuple[ScopeView, Query, Meaning | None]]:
        """What is embedded depends on the scope's speakers, and embedding must happen outside the transaction."""
        speakers = self.indexes.speakers(scope)
        while True:
            query = read_query(request, speakers or ())
            meaning = None if speakers is None else self._meaning(query)
            with self.indexes.open(scope) as view:
                is_empty = not view.catalog.rows and not view.facts.positions
                if is_empty or speakers == list(view.catalog.speakers):
                    if meaning is not None:
                        self._check_embedder(view)
                    yield view, query, meaning
                    return
                speakers = list(view.catalog.speakers)

    def _meaning(self, query: Query) -> Meaning | None:
        readable = query.readable_share(latin_only=self.vectorizer.reads_only_latin)
        parts = [part for part in query.parts if part.is_embedded and part.spoken.strip()]
        if not readable or not self.ranking.meaning or query.request.is_result:
            return None
        try:
            vectors = [self.vectorizer.query(part.spoken) for part in parts]
            chance = self.vectorizer.chance()
        except EmbedderError as error:
            logger.warning("searching by words alone: %s", error)
            return None
        whole = np.sum([np.float32(part.weight) * vector for part, vector in zip(parts, vectors, strict=True)], axis=0)
        whole /= np.linalg.norm(whole) or 1
        return Meaning(vectors[0], whole, calibration.query_scale(chance), calibration.note_scale(chance), readable)

    def _check_embedder(self, view: ScopeView) -> None:
        if view.catalog.embedder_checked_at != view.catalog.version:
            self.vectorizer.check(read_property(view.data.connection, "embedder"))
            view.catalog.embedder_checked_at = view.catalog.version
