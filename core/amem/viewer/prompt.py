"""The prompt text for a query, and the fate of each note and fact on the page, as JSON values."""

from typing import Any

from amem.errors import EmbedderError
from amem.extraction import writing
from amem.scope import Scope
from amem.types import Explanation
from amem.viewer.administration import Administration
from amem.viewer.snapshot import Snapshot

# The page shows two.
_DECIMALS = 3


def describe(seen: Snapshot, scope: Scope, query: str, budget: int) -> dict[str, Any]:
    admin = Administration(scope.memory)
    ids = [note.id for note in seen.notes] + [fact.id for fact in seen.facts]
    asked = admin.prompt_for(scope.id, query, budget, ids)
    return {
        "query": query,
        "budget": budget,
        "text": asked.text,
        "tokens": scope.memory.count_tokens(asked.text),
        "recalledTokens": asked.recall.tokens,
        "byWordsAlone": asked.by_words_alone,
        "embedderFailure": _embedder_failure(admin, query) if asked.by_words_alone else None,
        "fates": {id: _fate(asked.explanations[id], excerpted=id in asked.excerpted) for id in ids},
    }


def _embedder_failure(admin: Administration, query: str) -> str | None:
    """A recall also goes by words alone if the query is filler, or in a script that the embedder cannot read."""
    try:
        admin.embed([writing.draft(query)])
    except EmbedderError as error:
        return str(error)
    return None


def _fate(explanation: Explanation, *, excerpted: bool) -> dict[str, Any]:
    return {
        "shown": explanation.shown,
        "excerpted": excerpted,
        "rank": explanation.rank,
        "score": round(explanation.score, _DECIMALS),
        "why": {signal: round(share, _DECIMALS) for signal, share in explanation.why.items()},
        "reason": explanation.reason,
    }
