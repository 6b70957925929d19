"""What `amem recall --explain` prints."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from amem.cli.output import excerpt, fact_excerpt, flat, say
from amem.errors import NotFoundError
from amem.scope import Scope
from amem.types import Explanation, Fact, Note
from amem.viewer.administration import Administration

_NEAR_MISSES = 10


@dataclass(frozen=True, repr=False)
class Explained:
    id: str
    #: None for a fact that its sources do not support, which no scope hands out.
    subject: Note | Fact | None
    explanation: Explanation

    def as_json(self) -> dict[str, Any]:
        return {"id": self.id} | asdict(self.explanation)


def one(scopes: Sequence[Scope], query: str, budget: int, filters: Mapping[str, Any], id: str) -> Explained:
    """The first of `scopes` is the one that is asked, and the others are recalled from too."""
    own, *others = scopes
    explanation = own.explain(query, id, budget, also=[other.id for other in others], **filters)
    return Explained(id, _find(scopes, id), explanation)


def shown_and_near_misses(
    scopes: Sequence[Scope], query: str, budget: int, filters: Mapping[str, Any]
) -> list[Explained]:
    """Best first."""
    own, *others = scopes
    # A recall never reads a note that is below the floor, and a search has no floor.
    best = [hit.note.id for scope in scopes for hit in scope.search(query, _NEAR_MISSES, **filters)]
    also = [other.id for other in others]
    explanations = Administration(own.memory).explain_recall(own.id, query, budget, filters, also, best)
    by_score = sorted(explanations, key=lambda id: (explanations[id].rank is None, -explanations[id].score))
    shown = [id for id in by_score if explanations[id].shown]
    missed = [id for id in by_score if not explanations[id].shown]
    return [Explained(id, _find(scopes, id), explanations[id]) for id in [*shown, *missed[:_NEAR_MISSES]]]


def say_explained(explained: Explained, own_scope: str) -> None:
    subject, explanation = explained.subject, explained.explanation
    if subject is None:
        say(explained.id)
    else:
        say(excerpt(subject) if isinstance(subject, Note) else fact_excerpt(subject))
        if subject.scope != own_scope:
            say(f"    from the scope {flat(subject.scope)}")
    say(f"    {explanation.reason}")
    if explanation.rank is not None:
        largest_first = sorted(explanation.why.items(), key=lambda share: -share[1])
        shares = "".join(f"  {signal} {share:+.2f}" for signal, share in largest_first)
        say(f"    rank {explanation.rank}  score {explanation.score:.2f}{shares}")


def _find(scopes: Sequence[Scope], id: str) -> Note | Fact | None:
    for scope in scopes:
        with suppress(NotFoundError):
            found: Note | Fact = scope.get(id)
            return found
    return None
