"""Stores the standing rules and the pins that users plainly ask for, as their notes are stored and with no model."""

from collections.abc import Iterable
from datetime import timedelta

from amem.extraction import records
from amem.storage.rows import FactRow, NoteRow
from amem.storage.scoped import ScopeData
from amem.text.requests import ROLE_PLAY_HOURS, plain_requests, sets_up_a_role_play
from amem.text.words import statement

# Messages imported from these products make no rules, since an instruction there held only for its own chat.
_PRODUCTS_WITHOUT_RULES = ("chatgpt", "claude")
_MESSAGES_SEARCHED = 200


def is_from_the_user(note: NoteRow) -> bool:
    return (note.role or note.speaker or "").lower() == "user"


def may_make_a_rule(data: ScopeData, note: NoteRow) -> bool:
    is_imported = note.message_id is not None and note.metadata.get("source") in _PRODUCTS_WITHOUT_RULES
    return is_from_the_user(note) and not is_imported and role_play_opening(data, note) is None


def role_play_opening(data: ScopeData, note: NoteRow) -> NoteRow | None:
    """The user's note that set up the role-play in which this one was said, which may be this one itself."""
    notes = [note]
    if note.thread is not None:
        notes += data.notes.find("-seq", _MESSAGES_SEARCHED, thread=note.thread, role="user", seq__below=note.seq)
    recent = (each for each in notes if note.at - each.at < timedelta(hours=ROLE_PLAY_HOURS))
    return next((each for each in recent if is_from_the_user(each) and sets_up_a_role_play(each.content)), None)


def recognize(data: ScopeData, notes: Iterable[NoteRow]) -> None:
    """Store the plain requests in these notes. Doing it twice changes nothing."""
    stated = [(note, *request) for note in notes if is_from_the_user(note) for request in plain_requests(note.content)]
    stated = [(note, kind, text) for note, kind, text in stated if may_make_a_rule(data, note)]
    if not stated:
        return
    stored = data.facts.find("seq", kind="rule", supported=True) + data.facts.find("seq", kind="fact", pinned=True)
    kept = {(id, statement(fact.history[0]["text"])) for fact in stored for id in fact.sources}
    current = {_identity(fact): fact for fact in stored if fact.superseded_by is None}
    for note, kind, text in stated:
        if (note.id, statement(text)) in kept:
            continue
        fact = records.draft(text, kind, "recognizer", [note])
        if kind == "fact":
            records.pin(fact)
        known = current.setdefault(_identity(fact), fact)
        if known is fact:
            records.insert(data, [fact])
        else:
            records.add_sources(data, known, [note])


def _identity(fact: FactRow) -> tuple[object, ...]:
    return fact.project, fact.speaker, statement(fact.text)
