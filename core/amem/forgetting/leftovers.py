"""Where a forgotten phrase still stands. Nothing here quotes it, since results end up in logs and prompts."""

from dataclasses import replace

from amem.forgetting.phrase import Phrase
from amem.forgetting.rarity import Rarity, rarity
from amem.forgetting.selection import Matches, Selection
from amem.storage.scoped import ScopeData

_SCOPE_ID = "the scope's id holds the phrase; erase() removes it, with all of the scope"
# Shorter ones are parts of other words by chance, as "Don" is of "London".
_SHORTEST_DISTINCTIVE = 6
_SHORTEST_IN_EVERYDAY_WORDS = 20
_MOST_IDS_LISTED = 10


def within_longer_words(data: ScopeData, selection: Selection) -> Matches:
    """What the selection would take if its phrase were part of a word. Ask before any of it is removed."""
    if selection.phrase is None or _length(selection.phrase) < _SHORTEST_DISTINCTIVE:
        return Matches([], [], [])
    return replace(selection, phrase=selection.phrase.within_a_word).matches(data)


def left(data: ScopeData, scope: str, selection: Selection, within: Matches) -> list[str]:
    """Ask once all is removed. A longer word may be another name or code, so it is reported and not taken."""
    phrase = selection.phrase
    if phrase is None:
        return []
    reasons = [_SCOPE_ID] if selection.phrase_everywhere and phrase.found_in(scope) else []
    if _length(phrase) < _SHORTEST_DISTINCTIVE:
        return reasons
    places = _rows(data, within)
    if selection.phrase_everywhere:
        places += _blocks_and_threads(data, phrase.within_a_word)
    if places and _is_distinctive(phrase):
        reasons.append(
            f"the phrase stands inside a longer word in {'; '.join(places)}; forgetting that whole word removes it"
        )
    return reasons


def _rows(data: ScopeData, within: Matches) -> list[str]:
    notes = data.notes.find("seq", id__in=[note.id for note in within.notes])
    facts = data.facts.find("seq", id__in=[fact.id for fact in within.facts])
    unnoted = set(within.messages) - {note.message for note in notes}
    messages = sum(row.state != "forgotten" for row in data.messages.scan(seq__in=unnoted))
    places = [_listed(kind, [row.id for row in rows]) for kind, rows in (("note", notes), ("fact", facts)) if rows]
    return [*places, f"{messages} message(s) with no note"] if messages else places


def _blocks_and_threads(data: ScopeData, phrase: Phrase) -> list[str]:
    threads = {name for (name,) in (*data.threads.values("name"), *data.notes.values("thread")) if name}
    texts = {
        "a core block": [text for block in data.blocks.scan() for text in (block.name, block.text)],
        "a thread's name": list(threads),
    }
    return [place for place, held in texts.items() if any(map(phrase.found_in, held))]


def _listed(kind: str, ids: list[str]) -> str:
    more = f" and {len(ids) - _MOST_IDS_LISTED} more" if len(ids) > _MOST_IDS_LISTED else ""
    return f"{kind}{'s' if len(ids) > 1 else ''} {', '.join(ids[:_MOST_IDS_LISTED])}{more}"


def _length(phrase: Phrase) -> int:
    return sum(map(len, phrase.words))


def _is_distinctive(phrase: Phrase) -> bool:
    if _length(phrase) >= _SHORTEST_IN_EVERYDAY_WORDS:
        return True
    return any(rarity(word, " ".join(phrase.words)) == Rarity.RARE for word in phrase.words)
