"""Earlier times that the user asked the same. Nothing matches a question better, and nothing says less."""

import numpy as np

from amem._support.ports import Floats, Mask
from amem.indexes.catalog import Catalog, Role, statement_of
from amem.retrieval import tuning
from amem.retrieval.query import Query


def _word_for_word(catalog: Catalog, query: Query) -> Mask:
    """The user's notes that are the message, or one of the turns before it."""
    request = query.request
    said = [statement_of(text, request.asker, "user") for text in (request.text, *request.earlier) if text]
    return np.isin(catalog.statement, said)


def idle(catalog: Catalog, query: Query) -> Mask:
    """Those that lead to no answer: an earlier "Why was that?" was about something else."""
    if query.is_dangling or query.asks_about_a_person or not query.parts[0].terms:
        return np.isin(catalog.statement, statement_of(query.request.text, query.request.asker, "user"))
    return np.zeros(len(catalog), np.bool_)


def in_any_words(catalog: Catalog, query: Query, cosines: Floats) -> Mask:
    is_alike = (catalog.role == Role.USER) & catalog.asks & (cosines >= tuning.SAME_QUESTION_COSINE)
    found: Mask = _word_for_word(catalog, query) | is_alike
    return found
