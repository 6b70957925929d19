"""Recall for a tool's result: finds earlier notes that share its rare words, and the steps that followed them.

It goes by words alone. Results of one tool all look alike to an embedder, and a tool loop should not wait for one.
"""

from dataclasses import replace

import numpy as np

from amem._support.ports import Floats, Mask
from amem.indexes.cache import ScopeView
from amem.indexes.catalog import NONE, Catalog, Role
from amem.retrieval.candidates import Candidate, Reader, Reason, steps_after_failure
from amem.retrieval.model import Model
from amem.retrieval.pool import Pool, top
from amem.retrieval.query import Query, Turn
from amem.retrieval.ranking import Ranked
from amem.settings import Ranking
from amem.text.tokens import count_tokens
from amem.text.words import stem, words

# A term is rare if at most this many notes have it, or this share of them. An everyday word counts for less.
_FEW_NOTES = 6
_SHARE_OF_NOTES = 0.03
_EVERYDAY_WORD = 0.34
# A note must have this share of the result's rare terms, though this many are always enough.
_SHARE_IN_COMMON = 0.15
_ENOUGH_IN_COMMON = 4
_MOST_MATCHES = 2
_MOST_STEPS = 3


def gather(
    view: ScopeView, query: Query, allowed: Mask, model: Model, ranking: Ranking, budget: int
) -> list[Candidate]:
    catalog = view.catalog
    query, weights = _with_rare_terms(catalog, query, allowed)
    matches = catalog.words.match([[term] for term in query.terms])
    shared = np.bincount(matches.rows, weights[matches.terms], len(catalog)) * allowed
    least = max(np.clip(_SHARE_IN_COMMON * weights.sum(), 1, _ENOUGH_IN_COMMON), shared.max(initial=0) / 2)
    close = np.flatnonzero(shared >= least)
    # A file's text may hold the words of an error, but only a run that failed with it has the fix.
    merit = shared[close] * (1 + catalog.trait("failure")[close]) + close / len(catalog) / 10
    best = top(merit, _MOST_MATCHES)
    rows = close[best[np.argsort(-merit[best])]].tolist()
    rows = list(dict.fromkeys(other for row in rows for other in (row, *_sequel(catalog, row, allowed))))
    if not rows:
        return []
    pool = Pool(view, query, None, allowed, 1)
    pool.add_notes(rows)
    ids = [catalog.ids[row] for row in rows]
    found = Reader(Ranked(pool, model, ranking), ~allowed, ranking, budget).read(ids)
    for id, candidate in found.items():
        # Each is offered by its best passage, in this order, and far above the threshold.
        candidate.log_odds = {candidate.best_place: float(3 * (len(ids) - ids.index(id)))} if id in ids else {}
        candidate.barred = None if id in ids else Reason.THRESHOLD
    return list(found.values())


def _with_rare_terms(catalog: Catalog, query: Query, allowed: Mask) -> tuple[Query, Floats]:
    """The query with only the terms that few notes have, and what each is worth."""
    matches = catalog.words.match([[term] for term in query.terms])
    holders = np.bincount(matches.terms[allowed[matches.rows]], minlength=len(query.terms))
    most = max(_FEW_NOTES, _SHARE_OF_NOTES * len(catalog.rows))
    terms = [term for term, held in zip(query.terms, holders, strict=True) if held <= most]
    unusual = {stem(word) for word in words(query.request.text) if _is_unusual(word)}
    weights = np.array([1.0 if term in unusual else _EVERYDAY_WORD for term in terms], np.float32)
    return replace(query, turns=[Turn(1.0, "", terms)], terms=terms, speakers=[]), weights


def _is_unusual(word: str) -> bool:
    """Whether a word is distinctive: the tokenizer has no single token for it, or it is a long number.

    Years, times and short amounts do not count, since they recur by chance.
    """
    if word[0].isdigit():
        return len(word) > 3 and not (len(word) == 4 and word.startswith(("19", "20"))) and "t" not in word
    return len(word) > 2 and count_tokens(f" {word}") > 1


def _sequel(catalog: Catalog, row: int, allowed: Mask) -> list[int]:
    """The rows that followed up on a note: the assistant's reply and, for a failed call, the steps of the fix."""
    after = catalog.after.item(row)
    is_answered = after != NONE and allowed[after] and catalog.role[after] == Role.ASSISTANT != catalog.role[row]
    reply = [after] if is_answered and not catalog.trait("filler")[after] else []
    return steps_after_failure(catalog, row, allowed)[:_MOST_STEPS] + reply if catalog.role[row] == Role.TOOL else reply
