"""Fills a token budget with the notes that are worth most per token."""

from collections import Counter
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

import numpy as np

from amem.indexes.catalog import Catalog
from amem.indexes.vectorizer import CHUNK_TOKENS
from amem.ports import Floats, TokenCounter
from amem.retrieval import rendering
from amem.retrieval.query import Query
from amem.retrieval.ranking import Ranked
from amem.text import chunks
from amem.text.tokens import clip
from amem.text.words import index_terms

_LENGTH_COST, _LENGTH_FLOOR = 1.5, 10
_SURE = 3
_SMALLEST_NOTE, _SMALLEST_EXCERPT = 4, 30
_PAST_MARK_TOKENS = 6


@dataclass(frozen=True)
class Pick:
    #: The note's place in the ranking.
    place: int
    #: The tokens set aside for an excerpt, if the note is too long to stand whole.
    excerpt: int | None


def choose(catalog: Catalog, ranked: Ranked, budget: int, count: TokenCounter, brevity: float) -> list[Pick]:
    """The best few notes, then the rest by score less a cost for length. Each day's heading is paid for once."""
    tokens = catalog.tokens[ranked.rows]
    excerpt_size = max(budget // 4, CHUNK_TOKENS)
    sizes = np.where(tokens > max(budget // 2, CHUNK_TOKENS), excerpt_size, tokens)
    worth = ranked.scores - brevity * _LENGTH_COST * np.log(sizes + _LENGTH_FLOOR)
    rows = ranked.rows.tolist()
    heading_tokens = count(rendering.heading(date.fromordinal(catalog.day[rows[0]])))
    if tokens[0] + heading_tokens <= budget and (catalog.from_user[rows[0]] or not catalog.from_user.any()):
        sizes[0] = tokens[0]  # the best note stands whole, unless it is an assistant's and would crowd the user out
    places = {row: place for place, row in enumerate(rows)}
    days, sizes_list, tokens_list = catalog.day[ranked.rows].tolist(), sizes.tolist(), tokens.tolist()
    is_repeat = repeats(catalog, ranked)
    picks: dict[int, Pick] = {}
    paid_days: set[int] = set()

    def take(place: int, room: int) -> int:
        overhead: int = heading_tokens * (days[place] not in paid_days) + _PAST_MARK_TOKENS * (
            rows[place] in ranked.replacements
        )
        size: int = sizes_list[place]
        if size + overhead > room:
            size = room - overhead
            if place >= _SURE or tokens_list[place] <= _SMALLEST_EXCERPT * 2 or size < _SMALLEST_EXCERPT:
                return room
        picks[place] = Pick(place, size if size < tokens_list[place] else None)
        paid_days.add(days[place])
        return room - size - overhead

    room = budget
    for place in [*range(min(_SURE, len(rows))), *np.argsort(-worth, kind="stable").tolist()]:
        if room < _SMALLEST_NOTE:
            break
        if place in picks or is_repeat[place] or not ranked.relevant[place]:
            continue
        chain = [place]
        while rows[chain[0]] in ranked.replacements:
            chain.insert(0, places[ranked.replacements[rows[chain[0]]]])
        # A past fact never stands without the current one.
        for step in dict.fromkeys((chain[0], place)):
            room = room if step in picks else take(step, room)
            if step not in picks:
                break
    return list(picks.values())


def repeats(catalog: Catalog, ranked: Ranked) -> list[bool]:
    """Of notes that say the same, the best and the newest are enough: the newest shows that it still holds."""
    statements, moments = catalog.statement[ranked.rows].tolist(), catalog.moment[ranked.rows].tolist()
    is_repeat = [False] * len(statements)
    for statement in (statement for statement, times in Counter(statements).items() if times > 1):
        places = [place for place, other in enumerate(statements) if other == statement]
        newest = max(places, key=moments.__getitem__)
        days = catalog.day[ranked.rows[[places[0], newest]]]
        for place in places[1:]:
            is_repeat[place] = place != newest or days[0] == days[1]
    return is_repeat


@lru_cache(maxsize=32)
def _chunks_of(content: str) -> list[str]:
    return chunks.split(content, CHUNK_TOKENS)


def excerpt(content: str, query: Query, closeness: Floats | None, budget: int, count: TokenCounter) -> str:
    """The part of a long note that best answers the query. `closeness` is each chunk's cosine to it."""
    wanted = set(query.terms)

    def overlap(text: str) -> float:
        return len(wanted.intersection(index_terms(text))) / max(len(wanted), 1)

    pieces = _chunks_of(content)
    cosines = closeness if closeness is not None and len(closeness) == len(pieces) else np.zeros(len(pieces))
    best = int(np.argmax([overlap(piece) + cosine for piece, cosine in zip(pieces, cosines, strict=True)]))
    start = sum(map(len, pieces[:best]))
    if count(pieces[best]) > budget:
        start += pieces[best].find(max(chunks.sentences(pieces[best]), key=overlap, default=""))
    shown = clip(("… " if start else "") + content[start:].strip(), budget, count)
    return shown if shown.endswith(("…", content.rstrip()[-40:])) else shown + " …"
