"""Runs a withdrawal over every kind of derived text."""

from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import regex

from amem._support.ports import TokenCounter
from amem.conversation.sections import without_recalled
from amem.extraction.writing import Replaced
from amem.forgetting.derived import blocks, facts, fields, gists, results, summaries
from amem.forgetting.texts import message_text, own_text
from amem.forgetting.traces import Traces, units
from amem.forgetting.withdrawal import Withdrawal, Withdrawn
from amem.storage import lookups
from amem.storage.rows import MessageRow, NoteRow
from amem.storage.scoped import ScopeData, version_of
from amem.text.words import fold

#: Takes what the withdrawal reaches out of one kind of text, and returns the ids or names of what changed.
Kind: TypeAlias = Callable[[ScopeData, Withdrawal], list[str]]

#: In this order, since a kind may be a source of the later ones.
KINDS: dict[str, Kind] = {
    "results": results.withdraw,
    "facts": facts.withdraw,
    "fields": fields.withdraw,
    "summaries": summaries.withdraw,
    "gists": gists.withdraw,
    "blocks": blocks.withdraw,
}


def withdraw(data: ScopeData, withdrawal: Withdrawal) -> dict[str, list[str]]:
    """Call this once the withdrawn text itself is changed or gone. Returns what changed, by kind."""
    changed = {name: kind(data, withdrawal) for name, kind in KINDS.items()}
    if data.changed:
        data.invalidate()
    return changed


def withdraw_replaced(data: ScopeData, replaced: Replaced, count: TokenCounter) -> None:
    """The withdrawal after an edit, a correction or a document's replacement."""

    rows: list[NoteRow | MessageRow] = [*replaced.notes, *replaced.messages]
    if not rows:
        return
    notes = data.notes.find(id__in=[note.id for note in replaced.notes])
    messages = {row.seq: row for row in data.messages.scan(seq__in=[row.seq for row in replaced.messages])}

    @cache
    def new_words() -> set[str]:
        texts = [*replaced.new_texts, *map(own_text, notes), *map(message_text, messages.values())]
        return {unit for text in texts for unit in units(text)}

    def is_still_said(word: str, text: str) -> bool:
        return word in new_words() or _is_in_a_note(data, word, text)

    traces = Traces([*map(own_text, replaced.notes), *map(message_text, replaced.messages)], is_still_said)
    # What the model saved in a turn answers the user's message. It still holds if the edit only added to that.
    turns = {row.turn for row in replaced.messages if row.role == "user" and not _only_adds(row, messages[row.seq])}
    sources = Withdrawn(
        notes={note.id for note in replaced.notes},
        messages={row.seq for row in replaced.messages},
        turns=turns,
        pages=gists.pages_of(replaced.notes),
    )
    withdrawal = Withdrawal(
        sources=sources,
        traces=traces,
        stated=traces,
        is_edit=True,
        since=min(row.stored_at for row in rows),
        since_version=version_of(min(row.seq for row in rows)),
        count=count,
    )
    withdraw(data, withdrawal)


def _only_adds(old: MessageRow, new: MessageRow) -> bool:
    """A word put in the middle may be a "not", so the old words must still stand in a row."""
    before, after = (" ".join(units(without_recalled(row.as_message().text))) for row in (old, new))
    return f" {before} " in f" {after} "


def _is_in_a_note(data: ScopeData, word: str, text: str) -> bool:
    """The database folds no accents, so it is also given the word as `text` spells it."""
    spellings = {word, *(each for each in regex.findall(r"\w+", text) if fold(each) == word)}
    return any(word in units(said) for said in lookups.notes_saying(data, spellings))
