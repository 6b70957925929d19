"""What a tool's result calls to mind: earlier notes that share its telling words, and what came of them.

It goes by words alone. Results of one tool all look alike to an embedder, and a tool loop should not wait for one.
"""

from dataclasses import replace

import numpy as np

from amem._support.ports import Floats, Mask
from amem.indexes.cache import ScopeView
from amem.indexes.catalog import Catalog, Role
from amem.retrieval import companions, shortlist, tuning
from amem.retrieval.candidate import Gathered, Reason
from amem.retrieval.query import Part, Query
from amem.retrieval.scoring import Scorer
from amem.settings import Ranking
from amem.text.tokens import count_tokens
from amem.text.words import stem, words


def gather(view: ScopeView, query: Query, allowed: Mask, ranking: Ranking, budget: int) -> Gathered:
    catalog = view.catalog
    query, weights = _telling(catalog, query, allowed)
    if not query.terms or not allowed.any():
        return Gathered()
    ranked = Scorer(view, query, None, allowed, ranking).rank(0)
    shared = (ranked.has_terms * weights).sum(axis=1)
    least = np.clip(tuning.RESULT_SHARE_IN_COMMON * weights.sum(), 1, tuning.RESULT_ENOUGH_IN_COMMON)
    is_close = (shared >= max(least, shared.max() / 2)) & ~shortlist.repeats(catalog, ranked)
    best = ranked.rows[is_close][: tuning.RESULT_MATCHES].tolist()
    sequels = {row: _sequel(catalog, row, allowed) for row in best}
    rows = {*best, *(other for others in sequels.values() for other in others), *ranked.replacements.values()}
    found = shortlist.candidates_of(view, query, None, ranked, rows, budget)
    for row, candidate in found.items():
        candidate.companions = [(found[other], Reason.COMPANION) for other in sequels.get(row, ())]
        candidate.barred = None if row in sequels else Reason.FLOOR
        candidate.is_brief = candidate.is_fields
    return Gathered(notes=list(found.values()), need=1.0)


def _telling(catalog: Catalog, query: Query, allowed: Mask) -> tuple[Query, Floats]:
    """The query with only the terms that few notes have, and what each is worth: more if it is no everyday word."""
    matches = catalog.words.match([[term] for term in query.terms])
    holders = np.bincount(matches.terms[allowed[matches.rows]], minlength=len(query.terms))
    most = max(tuning.RESULT_FEW_NOTES, tuning.RESULT_SHARE_OF_NOTES * len(catalog.rows))
    terms = [term for term, held in zip(query.terms, holders, strict=True) if held <= most]
    unusual = {stem(word) for word in words(query.request.text) if _is_unusual(word)}
    weights = np.array([1.0 if term in unusual else tuning.RESULT_EVERYDAY_WORD for term in terms], np.float32)
    return replace(query, parts=[Part(1.0, query.request.text, terms)], terms=terms, speakers=[]), weights


def _is_unusual(word: str) -> bool:
    """The tokenizer has one token for each common word. A year, a time or an amount recurs by chance."""
    if word[0].isdigit():
        return len(word) > 3 and not (len(word) == 4 and word.startswith(("19", "20"))) and "t" not in word
    return len(word) > 2 and count_tokens(f" {word}") > 1


def _sequel(catalog: Catalog, row: int, allowed: Mask) -> list[int]:
    """What was done and said next. For a failure, that is the fix."""
    if catalog.role[row] != Role.TOOL:
        return companions.of_exchange(catalog, row, allowed)
    same_turn = (catalog.run == catalog.run[row]) & (catalog.before == catalog.before[row]) & allowed
    later = [other for other in np.flatnonzero(same_turn & ~catalog.filler).tolist() if other > row]
    results = [other for other in later if catalog.role[other] == Role.TOOL]
    replies = [other for other in later if catalog.role[other] == Role.ASSISTANT]
    return [*results[-1:], *replies, *results[:-1][: tuning.RESULT_SEQUEL]]
