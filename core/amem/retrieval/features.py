"""The ranking model's features for each pooled note and fact, and for each passage of a long note.

A feature is 0 where it has nothing to say, so that `Ranking` can scale it. docs/architecture.md says how to add one.
"""

import math
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from amem._support.ports import Floats, Mask, Positions
from amem.indexes.catalog import NONE, Role
from amem.indexes.layout import Layout
from amem.indexes.words import idf, saturated
from amem.retrieval.pool import Pool, nearness, top
from amem.storage.rows import FactRow
from amem.text import speech
from amem.text.dates import MOST_PERIODS_PER_NOTE, mentioned_periods
from amem.text.tokens import count_tokens

#: The features, by the field of `Ranking` that scales them. Those of "request" are equal for all of a query's
#: candidates, and only change how the others count. A name that starts with "+" can only raise a score.
SIGNALS = {
    "meaning": """+cosine +cosine_share +cosine_rank +cosine_rank_of_side +chunk_cosine +chunk_message_cosine
        +chunk_cosine_gap +residual_cosine +field_cosine +field_residual +field_gap""",
    "words": """+bm25 +bm25_share +bm25_rank +rarest_term +passage_terms +passage_message_terms +passage_terms_gap
        +terms_rare_in_session +terms_rare_in_note""",
    "neighbors": "+previous_cosine +next_cosine +previous_bm25 +next_bm25 +nearby_terms +record_terms +record_gap",
    "sitting": """+session_bm25 +session_bm25_share +session_tool_bm25 +session_best +session_best_share
        +session_cosine_share +opening_cosine +opening_cosine_share +session_rank +session_lead +session_coverage
        +last_session +task_lead +task_opening +task_cosine +lead_of_long_query +reply_in_lead""",
    "speaker": "+named_speaker user assistant tool +you_and_assistant",
    "date": """+said_in_period +mentions_period +date_match +rank_in_period +same_hour +same_day
        mentions_date recency""",
    "links": "+linked +cited feedback_cosine",
    "salience": f"""{" ".join(speech.Traits._fields)} note_length novelty centroid_cosine echo opens_session
        closes_session place_in_session session_size session_uses_tools +asked_figures +personal_advice passage
        siblings position field fact unsourced keyword_list""",
    "request": """readable foreign query_terms query_first_person query_second_person query_resumes query_recollects
        query_quantity query_advice query_names_speaker query_period earlier_turns session_margin best_cosine
        best_bm25 scope_size""",
}
#: Features that are the product of two others. The network would need more data to find these by itself.
PRODUCTS = {
    # A session in which tools were used is one task, so it is found or missed as a whole.
    "task_lead": ("session_uses_tools", "session_lead"),
    "task_opening": ("session_uses_tools", "opening_cosine_share"),
    "task_cosine": ("session_uses_tools", "session_cosine_share"),
    # A long request names its session surely, and what was agreed there often stands in a reply.
    "lead_of_long_query": ("session_lead", "query_terms"),
    "reply_in_lead": ("lead_of_long_query", "assistant"),
    # A field of a JSON result has a vector of its own, while sentences share one.
    "field_cosine": ("field", "chunk_message_cosine"),
    "field_residual": ("field", "residual_cosine"),
    "field_gap": ("field", "chunk_cosine_gap"),
    "you_and_assistant": ("query_second_person", "assistant"),
    "asked_figures": ("query_quantity", "figures"),
    "personal_advice": ("query_advice", "first_person"),
}
#: A plain description of each signal that `Hit.why` can name.
DESCRIPTIONS = {
    "meaning": "How close the text is to the query in meaning.",
    "words": "How many of the query's words it has, and how rare they are.",
    "neighbors": "How well the turns or passages around it match.",
    "sitting": "How well its session matches as a whole, and whether that was the last conversation.",
    "speaker": "Who said it, and whether the query names them.",
    "date": "When it was said, and the dates that it mentions.",
    "links": "How it is linked to, cited by or similar to the best matches.",
    "salience": "What kind of text it is, such as a short statement in the first person or a polite phrase.",
    "superseded": "It was replaced, or it replaces a good match.",
    "decay": "How long ago it was said or reinforced.",
}
SIGNAL_OF = {name.lstrip("+"): signal for signal, names in SIGNALS.items() for name in names.split()}
NAMES = list(SIGNAL_OF)
INCREASING = {name[1:] for names in SIGNALS.values() for name in names.split() if name.startswith("+")}

#: The features that predict whether a request needs any memory. Each is taken at its maximum over the pool.
_OF_NEED = """cosine bm25 bm25_alone own_cosine self_cosine foreign_cosine personal_cosine own_terms session_coverage
    date_match resumes_last named_speaker earlier_turns no_terms long_query query_first_person query_recollects
    query_advice query_quantity query_period readable foreign scope_size"""
OF_NEED = _OF_NEED.split()

_COLUMN = {name: column for column, name in enumerate(NAMES)}
_TRAITS = slice(_COLUMN["length"], _COLUMN["length"] + len(speech.Traits._fields))
_WORST_RANK = 200
_FEEDBACK_NOTES = 3
_LINK_SEEDS = 10
_TIME_SEEDS = 6
# From this value of its feature on, a fact is a list of keywords, and does not vouch for its sources.
_KEYWORD_LIST = 0.3
# The share of a term's weight that reaches a note from the two notes before it and the two after it.
_REACH = np.array([0.8, 0.6, 0.5, 0.4], np.float32)[:, None, None]
# The least values by which scores are normalized, since a weaker best match could be chance.
_LEAST_BEST_COSINE = 0.2
_LEAST_BEST_BM25 = 0.3
_MOST_SHARE = 1.3
_MOST_PASSAGES = 120
LARGE_SCOPE = 400
_BY_CHUNK = ("chunk_cosine", "chunk_message_cosine", "feedback_cosine", "centroid_cosine", "residual_cosine")


class Table:
    """A feature matrix, with a row for each candidate and columns that are accessed by name."""

    def __init__(self, values: Floats) -> None:
        self.values = values

    def __getitem__(self, name: str) -> Floats:
        return self.values[:, _COLUMN[name]]

    def __setitem__(self, name: str, column: ArrayLike) -> None:
        self.values[:, _COLUMN[name]] = column

    def multiply(self) -> None:
        for name, (first, second) in PRODUCTS.items():
            self[name] = self[first] * self[second]


class Features:
    """Computes a pool's features. `wholes` has a row for each pooled note, and then for each pooled fact."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._catalog = pool, pool.catalog
        self._notes = len(pool.rows)
        #: The catalog row that gives each text its neighbors, time and session. For a fact, that is its best source.
        self._anchors = np.concatenate([pool.rows, np.array([self._best_source(fact) for fact in pool.facts], np.intp)])
        self._placed = np.flatnonzero(self._anchors != NONE)
        self.wholes = table = Table(np.zeros((len(self._anchors), len(NAMES)), np.float32, order="F"))
        self._terms = self._term_strengths()
        self._session_weights = np.tile(pool.message_weights, (len(self._anchors), 1))
        self._session_margin = 0.0
        self._match(table)
        if len(self._placed):
            placed = Table(np.zeros((len(self._placed), len(NAMES)), np.float32, order="F"))
            self._surroundings(placed, self._anchors[self._placed])
            self._times(placed, self._anchors[self._placed])
            self._sessions(placed, self._anchors[self._placed])
            table.values[self._placed] += placed.values
        table.values[: self._notes, _TRAITS] = self._catalog.traits[pool.rows]
        self._links(table)
        if pool.facts:
            self._facts(table)
        self._vectors(table)
        held = self._terms > 0
        self._passage_terms(table, held, self._session_weights)
        table["terms_rare_in_note"] = table["passage_terms"]
        table["note_length"] = table["length"]
        table["cosine_rank_of_side"] = _rank_by_side(table["cosine"], table["assistant"] + table["tool"] > 0)
        table["date_match"] = np.maximum(table["said_in_period"], table["mentions_period"]) * pool.period_idf / 4
        self._request(table)
        table.multiply()

    def of_need(self) -> Floats:
        """The features that predict whether the request needs any memory, in the order of `OF_NEED`."""
        table = self.wholes
        counted, no_terms = 1 - table["echo"], table["query_terms"] == 0
        own = counted - counted * (table["assistant"] + table["tool"])
        columns = {
            # The match with what people said themselves, and with their statements about themselves.
            "own_cosine": own * table["cosine"],
            "own_terms": own * table["passage_terms"],
            "self_cosine": 2 * own * table["cosine"] * table["first_person"] * (1 - table["question"]),
            "personal_cosine": own * table["cosine"] * table["query_first_person"],
            # To an embedder that knows only English, all texts in one other language look alike.
            "foreign_cosine": counted * table["cosine"] * table["foreign"],
            "resumes_last": table["last_session"] * np.maximum(table["query_resumes"], no_terms),
            "no_terms": no_terms,
            "long_query": 3 * np.maximum(table["query_terms"] - 1, 0),
            "bm25_alone": counted * table["bm25"] * (1 - table["readable"]),
        }
        if not counted.any():
            counted = counted + 1
        found: Floats = np.max(
            [columns[name] if name in columns else counted * table[name] for name in OF_NEED], axis=1
        )
        return found

    def of_passages(self, positions: Sequence[int], layouts: Sequence[Layout]) -> tuple[Positions, Positions, Floats]:
        """Measure the passages of the notes at `positions` in `wholes`. Returns each one's note, place and features.

        Of very many passages, only those that match best are measured.
        """
        pool = self._pool
        sizes = np.array([len(layout.passages) for layout in layouts])
        starts = np.cumsum(sizes) - sizes
        note = np.repeat(np.arange(len(sizes)), sizes)
        owners, place = np.asarray(positions)[note], np.arange(len(note)) - starts[note]

        held = np.zeros((len(pool.forms), len(note)), np.bool_)
        term_of = {form: term for term, forms in enumerate(pool.forms) for form in forms}
        for start, layout in zip(starts.tolist(), layouts, strict=True):
            for form in term_of.keys() & layout.index.postings.keys():
                held[term_of[form], start:][layout.index.postings[form]] = True
        holders = np.add.reduceat(held, starts, axis=1, dtype=np.float32)
        rare = (held * (pool.weights[:, None] / np.sqrt(np.maximum(holders, 1))).repeat(sizes, axis=1)).sum(axis=0)
        # A record's passages share its best match: every flight in a list has a gate, but only one has the number.
        parents = np.concatenate([layout.index.parents for layout in layouts]) + starts[note]
        of_record = rare.copy()
        np.maximum.at(of_record, parents, rare)
        of_record = np.maximum(of_record, of_record[parents])

        # Vectors that are about to be replaced may follow other chunks. A passage then takes its note's cosines.
        has_chunk = (self._chunk_counts[positions] == [len(layout.chunks) for layout in layouts])[note]
        chunk = self._chunk_starts[owners] + np.concatenate([layout.chunk_of for layout in layouts]) * has_chunk
        rough = rare + of_record + self._chunk_cosines[0][chunk]
        long_notes = [(start, size) for start, size in zip(starts, sizes, strict=True) if size > _MOST_PASSAGES]
        is_kept = sizes[note] <= _MOST_PASSAGES
        for start, size in long_notes:
            is_kept[start + top(rough[start : start + size], _MOST_PASSAGES)] = True
        kept = np.flatnonzero(is_kept)
        note, owners, place, has_chunk = note[kept], owners[kept], place[kept], has_chunk[kept]

        table = Table(self.wholes.values[owners])
        table.values[:, _TRAITS] = np.concatenate([layout.index.traits for layout in layouts])[kept]
        table["passage"], table["position"] = 1, place / sizes[note]
        table["siblings"] = (np.log(np.minimum(sizes, _MOST_PASSAGES)) / 2)[note]
        table["field"] = np.array([layout.is_fields for layout in layouts])[note]
        self._passage_terms(table, held[:, kept].T, self._session_weights[owners])
        table["terms_rare_in_note"], table["record_terms"] = rare[kept], of_record[kept]
        for name, cosines in zip(_BY_CHUNK, self._chunk_cosines, strict=True):
            table[name] = np.where(has_chunk, cosines[chunk[kept]], table[name])
        table["record_gap"] = _below_best(table["record_terms"], note) * table["field"]
        table["passage_terms_gap"] = _below_best(table["passage_terms"], note)
        table["chunk_cosine_gap"] = _below_best(table["chunk_message_cosine"], note)
        table.multiply()
        return owners, place, table.values

    def _best_source(self, fact: FactRow) -> int:
        return max(self._pool.sources(fact), key=self._pool.match.item, default=NONE)

    def _term_strengths(self) -> Floats:
        """For each candidate, how strongly it has each of the query's terms."""
        pool = self._pool
        found = [self._strengths_of(pool.rows)]
        if pool.facts:
            of_facts = np.zeros((len(pool.fact_match), len(pool.weights)), np.float32)
            of_facts[pool.fact_matches.rows, pool.fact_matches.terms] = pool.fact_matches.strengths
            found.append(of_facts[pool.fact_positions])
        return np.concatenate(found)

    def _strengths_of(self, rows: Positions) -> Floats:
        """The BM25 strength of each query term in each of `rows`, along a new last axis. A row of NONE gets zeros."""
        matches = self._pool.matches
        slots = np.zeros(len(self._catalog) + 1, np.intp)
        slots[rows.ravel()] = np.arange(1, rows.size + 1)
        slots[NONE] = 0
        strengths = np.zeros((rows.size + 1, len(self._pool.weights)), np.float32)
        strengths[slots[matches.rows], matches.terms] = matches.strengths
        strengths[0] = 0
        return strengths[slots[rows]]

    def _match(self, table: Table) -> None:
        pool = self._pool
        cosine, bm25, self._rough = pool.cosine[pool.rows], pool.bm25[pool.rows], pool.match[pool.rows]
        if pool.facts:
            cosine = np.concatenate([cosine, pool.fact_cosine[pool.fact_positions]])
            bm25 = np.concatenate([bm25, pool.fact_bm25[pool.fact_positions]])
            self._rough = np.concatenate([self._rough, pool.fact_match[pool.fact_positions]])
        table["echo"][: self._notes] = pool.is_echo[pool.rows]
        counts = 1 - table["echo"]
        self._rough = self._rough * counts
        self._best_cosine = max(float((cosine * counts).max()), _LEAST_BEST_COSINE)
        self._best_bm25 = max(float((bm25 * counts).max()), _LEAST_BEST_BM25)
        table["cosine"], table["bm25"] = cosine, np.log1p(bm25)
        table["cosine_share"], table["bm25_share"] = _share(cosine, self._best_cosine), _share(bm25, self._best_bm25)
        table["cosine_rank"], table["bm25_rank"] = _rank(cosine), _rank(bm25)
        rarity = pool.matches.idf / math.log(len(self._catalog.rows) + 2)
        table["rarest_term"] = ((self._terms > 0) * np.minimum(rarity, 1)).max(axis=1, initial=0)

    def _surroundings(self, table: Table, rows: Positions) -> None:
        pool, catalog = self._pool, self._catalog
        window = pool.neighbors(rows)
        beside = window[::2]
        exists = beside != NONE
        table["previous_cosine"], table["next_cosine"] = _share(pool.cosine[beside] * exists, self._best_cosine)
        table["previous_bm25"], table["next_bm25"] = _share(pool.bm25[beside] * exists, self._best_bm25)
        nearby = (self._strengths_of(window) * _REACH).max(axis=0)
        table["nearby_terms"] = np.log1p(np.maximum(nearby - self._terms[self._placed], 0) @ pool.weights)
        role = catalog.role[rows]
        table["user"], table["assistant"], table["tool"] = role == Role.USER, role == Role.ASSISTANT, role == Role.TOOL
        table["named_speaker"] = pool.named[rows]
        table["novelty"] = np.log1p(np.minimum(catalog.novelty[rows], 20)) / 2
        table["mentions_date"] = catalog.periods[rows, 0, 0] > 0
        table["said_in_period"], table["mentions_period"] = pool.dated[:, rows]
        moment = catalog.moment[rows]
        table["recency"] = (moment - moment.min()) / (np.ptp(moment) or 1)

    def _times(self, table: Table, rows: Positions) -> None:
        """Set the features for nearness in time to the best matches, and for rank within an asked period.

        Notes from around the same time are often about the same event, in whichever thread.
        """
        pool, moment = self._pool, self._catalog.moment[rows]
        dated = pool.dated[:, rows].max(axis=0)
        rough = self._rough[self._placed]
        table["rank_in_period"] = _rank(rough * dated)
        rough = rough + dated * pool.period_idf / 2
        seeds = top(rough, _TIME_SEEDS)
        weights = (rough[seeds] / (rough.max() or 1)) ** 4
        hours = np.abs(moment[:, None] - moment[seeds]) / 3600
        for name, reach in (("same_hour", 1), ("same_day", 24)):
            table[name] = np.vecdot(np.exp(-hours / reach), weights) / (weights.sum() or 1)

    def _sessions(self, table: Table, rows: Positions) -> None:
        pool, catalog, matches = self._pool, self._catalog, self._pool.matches
        sessions, own = np.unique(catalog.session[rows], return_inverse=True)
        slots = np.full(len(catalog), len(sessions), np.intp)
        slots[sessions] = np.arange(len(sessions))
        # Each session's term counts, apart for what was spoken and what tools returned.
        shape = (len(sessions) + 1, 2, len(pool.weights))
        is_tool = catalog.role[matches.rows] == Role.TOOL
        cells = (slots[catalog.session[matches.rows]] * 2 + is_tool) * shape[2] + matches.terms
        counts = np.bincount(cells, minlength=math.prod(shape)).reshape(shape)[:-1]
        sizes = np.maximum(pool.session_size[sessions], 1)
        rarity = idf(
            np.maximum(counts.any(axis=1).sum(axis=0), 1), max(int(np.count_nonzero(pool.session_size)), len(sessions))
        )
        weights = pool.weights * rarity / np.maximum(matches.idf, 1e-6)
        weights /= np.sqrt(weights @ weights) or 1
        spoken, of_tools = (saturated(counts, (sizes / sizes.mean())[:, None, None]) @ weights).T
        best, mean, opening = pool.session_best[sessions], pool.session_cosine[sessions], pool.cosine[sessions]
        counted = np.ones(len(sessions), np.float32)
        counted[own[pool.is_echo[rows]]] = 0
        shares = [
            _share(each, max((each * counted).max(), least))
            for each, least in ((spoken, 0.3), (best, 1), (mean, 0.15), (opening, 0.2))
        ]
        overall = np.mean(shares, axis=0)
        for name, values in {
            "session_bm25": np.log1p(spoken),
            "session_bm25_share": shares[0],
            "session_tool_bm25": _share(of_tools, self._best_bm25) / 2,
            "session_best": np.log1p(best) / 2,
            "session_best_share": shares[1],
            "session_cosine_share": shares[2],
            "opening_cosine": opening,
            "opening_cosine_share": shares[3],
            "session_rank": _rank(overall),
            "session_lead": _share(overall, max((overall * counted).max(), 0.3)) ** 4,
            "session_coverage": counts.any(axis=1) @ weights**2,
            "last_session": sessions == pool.last_session,
            "session_uses_tools": np.isin(sessions, catalog.session[pool.allowed & (catalog.role == Role.TOOL)]),
            "session_size": np.log(sizes) / 3,
        }.items():
            table[name] = values[own]
        leaders = np.sort(overall * counted)[-4:]
        self._session_margin = float(leaders[-1] - leaders[:-1].sum() / 3)
        stored = np.cumsum(catalog.alive)  # not the rows themselves, among which removed notes leave gaps
        table["place_in_session"] = np.clip((stored[rows] - stored[sessions[own]]) / sizes[own], 0, 1)
        table["opens_session"] = rows == sessions[own]
        after = catalog.after[rows]
        table["closes_session"] = np.where(after == NONE, 1, 0.5 * (catalog.after[after] == NONE))
        # In "the coupon for those shirts", the shirts find the session, and should not also choose among its lines.
        self._session_weights[self._placed] /= np.sqrt(1 + counts[:, 0])[own]

    def _links(self, table: Table) -> None:
        pool, rough = self._pool, self._rough[: self._notes]
        positions = dict(zip(pool.rows.tolist(), range(self._notes), strict=True))
        linked = table["linked"]
        for seed in top(rough, _LINK_SEEDS).tolist():
            reach = (rough.item(seed) / max(rough.max(), 1)) ** 2
            for row, weight in self._catalog.links(pool.rows.item(seed)).items():
                if row in positions:
                    linked[positions[row]] = max(linked.item(positions[row]), reach * min(weight, 1))

    def _facts(self, table: Table) -> None:
        pool, notes = self._pool, self._notes
        facts, anchors = Table(table.values[notes:]), self._anchors[notes:]
        share = _share(self._rough, max(self._rough.max(), 1))
        facts.values[:, _TRAITS] = [_fact_traits(fact.text) for fact in pool.facts]
        facts["fact"], facts["unsourced"] = 1, anchors == NONE
        cites = anchors != NONE
        # A weak model's facts are lists of keywords, with under half the function words of their sources.
        expected = np.maximum(self._catalog.trait("function_words")[anchors[cites]] / 2, 0.01)
        facts["keyword_list"][cites] = np.maximum(1 - facts["function_words"][cites] / expected, 0) * (expected > 0.1)
        facts["cited"][cites] = _share(pool.match[anchors[cites]], max(self._rough.max(), 1))
        positions = dict(zip(pool.rows.tolist(), range(notes), strict=True))
        cited = table["cited"]
        best_of: dict[str, float] = {}
        for fact, match in zip(
            pool.facts, (share[notes:] * (facts["keyword_list"] < _KEYWORD_LIST)).tolist(), strict=True
        ):
            best_of[fact.id] = match
            best_of[fact.topic] = max(match, best_of.get(fact.topic, 0)) if fact.topic else 0
            for position in (positions[row] for row in pool.sources(fact) if row in positions):
                cited[position] = max(cited.item(position), match)
        facts["linked"] = [max(best_of.get(key, 0) for key in (fact.topic, *fact.links)) for fact in pool.facts]
        if pool.periods:
            days = np.array([fact.at.toordinal() for fact in pool.facts])
            said, mentions = nearness(
                pool.periods, days, np.array([_fact_periods(fact.text, fact.at, fact.expires) for fact in pool.facts])
            )
            facts["said_in_period"], facts["mentions_period"] = said, np.maximum(mentions, facts["mentions_period"])

    def _vectors(self, table: Table) -> None:
        """Set the features that are cosines of chunks. A note takes its best chunk's value, and a passage its own."""
        pool, embedding = self._pool, self._pool.embedding
        self._chunk_counts = np.zeros(len(self._anchors), np.intp)
        self._chunk_starts = np.zeros(len(self._anchors), np.intp)
        self._chunk_cosines = np.zeros((len(_BY_CHUNK), 1), np.float32)
        if embedding is None:
            return
        rows = pool.rows.tolist()
        of_notes = pool.view.vectors(rows)
        missing = np.full((1, len(embedding.whole)), np.nan, np.float32)
        matrices = [of_notes.get(row, missing) for row in rows]
        counts = np.array([*map(len, matrices), *[1] * len(pool.facts)])
        starts = np.cumsum(counts) - counts
        chunks = np.concatenate(
            [*matrices, pool.view.facts.vectors(pool.fact_positions) if pool.facts else missing[:0]]
        )
        # vecdot stays on this thread; a matrix product would wake threads that fight the embedding model's.
        whole = np.vecdot(chunks, embedding.whole)
        message = whole if len(pool.query.turns) == 1 else np.vecdot(chunks, embedding.message)
        is_embedded = ~np.isnan(whole)
        if not is_embedded.any():
            return
        seeds = top(np.where(is_embedded[starts], self._rough, -np.inf), _FEEDBACK_NOTES).tolist()
        best_chunks = [starts[seed] + whole[starts[seed] : starts[seed] + counts[seed]].argmax() for seed in seeds]
        # A text that is near the pool's centroid is near everything, and so says little.
        others = np.array([chunks[best_chunks].mean(axis=0), chunks[starts[is_embedded[starts]]].mean(axis=0)])
        to_others = np.fmax(embedding.note_scale.common(np.vecdot(others[:, None], chunks)), 0)
        self._chunk_counts, self._chunk_starts = counts, starts
        # In a small pool, the feedback vector and the centroid are mostly the text itself, so they are discounted.
        embedded = int(is_embedded[starts].sum())
        to_others[0] *= len(seeds) / _FEEDBACK_NOTES
        to_others[1] = np.maximum(embedded * to_others[1] - 1, 0) / (embedded + _FEEDBACK_NOTES)
        to_query = pool.common(np.array([whole, message]))
        # What the message asks beyond the subject of the best matches tells which of their details it wants.
        overlap = to_query[1, best_chunks].mean() / max(to_others[0, best_chunks].mean(), _LEAST_BEST_COSINE)
        self._chunk_cosines = np.vstack([to_query, to_others, np.maximum(to_query[1] - overlap * to_others[0], 0)])
        for name, cosines in zip(_BY_CHUNK, np.maximum.reduceat(self._chunk_cosines, starts, axis=1), strict=True):
            table[name] = cosines

    def _passage_terms(self, table: Table, held: Mask, session_weights: Floats) -> None:
        pool = self._pool
        table["passage_terms"] = np.vecdot(held, pool.weights**2)
        table["passage_message_terms"] = np.log1p(np.vecdot(held, pool.message_weights))
        table["terms_rare_in_session"] = np.log1p(np.vecdot(held, session_weights))

    def _request(self, table: Table) -> None:
        pool, query = self._pool, self._pool.query
        for name, value in {
            "readable": pool.embedding.readable if pool.embedding else 0,
            "foreign": query.is_foreign,
            "query_terms": math.log1p(min(len(query.turns[0].terms), 20)) / 2,
            "query_first_person": query.has("first_person"),
            "query_second_person": query.has("second_person"),
            "query_resumes": query.has("resumption"),
            "query_recollects": query.has("recollection"),
            "query_quantity": query.has("quantity"),
            "query_advice": query.has("advice"),
            "session_margin": self._session_margin,
            "query_names_speaker": bool(query.speakers),
            "query_period": bool(pool.periods),
            "earlier_turns": max((turn.weight for turn in query.turns[1:]), default=0),
            "best_cosine": self._best_cosine,
            "best_bm25": math.log1p(self._best_bm25),
            "scope_size": math.log(min(pool.texts, LARGE_SCOPE) + 1) / 5,
        }.items():
            table[name] = value


def _share(values: Floats, best: float) -> Floats:
    shares: Floats = np.minimum(values / np.float32(best), np.float32(_MOST_SHARE))
    return shares


def _rank(values: Floats) -> Floats:
    """A score for each value's rank: 1 for the best, falling with the log of the rank. Ties are equal; 0 scores 0."""
    above = len(values) - np.searchsorted(np.sort(values), values, side="right")
    ranks: Floats = np.maximum(1 - np.log1p(above, dtype=np.float32) / math.log(_WORST_RANK), 0) * (values > 0)
    return ranks


def _rank_by_side(values: Floats, is_assistants: Mask) -> Floats:
    """`_rank` for people's texts and the assistant's apart, so that long replies do not bury passing remarks."""
    return _rank(values * is_assistants) + _rank(values * ~is_assistants)


def _below_best(values: Floats, groups: Positions) -> Floats:
    best = np.zeros(groups[-1] + 1, np.float32)
    np.maximum.at(best, groups, values)
    gaps: Floats = values - best[groups]
    return gaps


@lru_cache(maxsize=5000)
def _fact_traits(text: str) -> speech.Traits:
    return speech.traits(text, count_tokens(text))


@lru_cache(maxsize=5000)
def _fact_periods(text: str, at: datetime, expires: datetime | None) -> list[tuple[int, int]]:
    periods = mentioned_periods(text, at) + ([(expires.toordinal(), expires.toordinal())] if expires else [])
    return [*periods, *[(0, 0)] * MOST_PERIODS_PER_NOTE][:MOST_PERIODS_PER_NOTE]
