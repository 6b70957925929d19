"""Whether to believe the model. One that often fails the check on words is also wrong where the check cannot tell."""

from amem.facts import support
from amem.storage.facts import FactRow
from amem.storage.scoped import ScopeData

_RECENT_FACTS = 32
_LEAST_POOR_FACTS = 6
# A capable model has up to a twentieth of its facts unsupported, and a tenth of them thin.
_SHARE_UNSUPPORTED = 1 / 4
_SHARE_THIN = 1 / 2


def review(data: ScopeData) -> None:
    """Doubt all of the model's latest facts in this scope if many of them are poor."""
    recent = data.facts.find("-seq", _RECENT_FACTS, author="model")
    supported = [fact for fact in recent if fact.supported]
    is_weak = _is_many(len(recent) - len(supported), len(recent), _SHARE_UNSUPPORTED)
    if is_weak or _is_many(_count_thin(data, supported), len(supported), _SHARE_THIN):
        believed = [fact for fact in supported if not fact.doubted]
        for fact in believed:
            fact.doubted = True
        data.facts.save(believed, "doubted")


def _count_thin(data: ScopeData, facts: list[FactRow]) -> int:
    notes = {note.id: note for note in data.notes.scan(id__in={id for fact in facts for id in fact.sources})}
    return sum(support.is_thin(fact.text, [notes[id] for id in fact.sources]) for fact in facts)


def _is_many(poor: int, total: int, share: float) -> bool:
    return poor >= max(_LEAST_POOR_FACTS, share * total)
