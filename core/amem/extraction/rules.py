"""Keeping the standing rules that users state in their own messages."""

from collections.abc import Iterable

from amem.extraction import records
from amem.extraction.recognizer import limits_to_one_chat, standing_requests
from amem.storage.database import Database, drop_property, read_property
from amem.storage.facts import FactRow
from amem.storage.rows import NoteRow
from amem.storage.scoped import ScopeData
from amem.text.words import statement

_OWED = "rules_owed"
# In these products an instruction held only for its own chat. Their exports' messages name them as their source.
_PRODUCTS_WITHOUT_RULES = ("chatgpt", "claude")


def is_from_the_user(note: NoteRow) -> bool:
    return (note.role or note.speaker or "").lower() == "user"


def held_for_one_chat(note: NoteRow, request: str) -> bool:
    """Whether a request that the model found in this note was never meant for other chats."""
    return _is_from_an_account_export(note) or limits_to_one_chat(note.content, request)


def recognize(data: ScopeData, notes: Iterable[NoteRow]) -> None:
    """Store the plain instructions in these notes. Doing it twice changes nothing."""
    own = (note for note in notes if is_from_the_user(note) and not _is_from_an_account_export(note))
    stated = [(note, text) for note in own for text in standing_requests(note.content)]
    if not stated:
        return
    stored = data.facts.find("seq", kind="rule", supported=True)
    kept = {(id, statement(rule.history[0]["text"])) for rule in stored for id in rule.sources}
    current = {_identity(rule): rule for rule in stored if rule.superseded_by is None}
    for note, text in stated:
        if (note.id, statement(text)) in kept:
            continue
        rule = records.draft(text, "rule", "recognizer", [note])
        known = current.setdefault(_identity(rule), rule)
        if known is rule:
            records.insert(data, [rule])
        else:
            records.add_sources(data, known, [note])


def follow_replacement(data: ScopeData, old: NoteRow, new: NoteRow, keep: int) -> None:
    """A note that is nothing but a rule was replaced by one that states a rule, so its rule is replaced too."""
    current = [rule for rule in data.facts.find("seq", kind="rule", author="recognizer") if not rule.superseded_by]
    successor = next((rule for rule in current if new.id in rule.sources), None)
    for rule in current:
        is_the_note = rule.sources[-1] == old.id and statement(rule.text) == statement(old.content)
        if successor and successor is not rule and is_the_note and rule.speaker == successor.speaker:
            records.supersede(data, rule, successor, keep)


def recognize_in_old_notes(db: Database) -> None:
    """Finish the upgrade of a store whose notes were written before rules were kept."""
    with db.transaction(write=False) as connection:
        if not read_property(connection, _OWED):
            return
    for scope in db.scope_names():
        with db.write(scope) as data:
            recognize(data, data.notes.scan("seq"))
    with db.transaction(write=True) as connection:
        drop_property(connection, _OWED)


def _is_from_an_account_export(note: NoteRow) -> bool:
    return note.message_id is not None and note.metadata.get("source") in _PRODUCTS_WITHOUT_RULES


def _identity(rule: FactRow) -> tuple[str | None, tuple[str, ...]]:
    return rule.speaker, statement(rule.text)
