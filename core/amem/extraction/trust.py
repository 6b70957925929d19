"""Whether to believe the model. One that often fails the check on words is also wrong where the check cannot tell."""

import regex

from amem.extraction import support
from amem.storage.facts import FactRow
from amem.storage.rows import NoteRow
from amem.storage.scoped import ScopeData
from amem.text.languages import language_of, languages
from amem.text.words import STOP_WORDS, words

_RECENT_FACTS = 32
_LEAST_POOR_FACTS = 6
# A capable model has up to a twentieth of its facts unsupported, and a tenth of them thin.
_SHARE_UNSUPPORTED = 1 / 4
_SHARE_THIN = 1 / 2
# A shorter sentence, such as "Ada likes green tea", often needs no small word.
_FEWEST_WORDS_OF_A_LIST = 5
_ENDS_IN_SINGLE_WORDS = regex.compile(r"(?:[,;] *(?:and )?\w+){3}\.?$")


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
    cited = [(fact.text, [notes[id] for id in fact.sources]) for fact in facts]
    return sum(support.is_thin(text, sources) or _lists_keywords(text, sources) for text, sources in cited)


def _lists_keywords(text: str, sources: list[NoteRow]) -> bool:
    """Such a text matches a query as well as its note does, and says nothing."""
    said = words(text.removeprefix("The "))
    lacks_grammar = len(said) >= _FEWEST_WORDS_OF_A_LIST and STOP_WORDS.isdisjoint(said)
    all_english = all(
        language_of(words(note.content)) is languages()["english"] for note in sources
    )  # no other language's stop words are known
    return bool(_ENDS_IN_SINGLE_WORDS.search(text)) or (lacks_grammar and all_english)


def _is_many(poor: int, total: int, share: float) -> bool:
    return poor >= max(_LEAST_POOR_FACTS, share * total)
