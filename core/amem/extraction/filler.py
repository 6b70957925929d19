"""Telling greetings and thanks from notes that say something."""

from amem.storage.rows import NoteRow
from amem.text.words import terms

_PLEASANTRIES = frozenset(
    terms(
        """hi hello hey morning afternoon evening night good great nice cool awesome wow oh ok okay yes yeah sure thanks
        thank welcome bye goodbye see talk soon later take care long time hear glad happy help anything else today
        going hope well lot much day problem worries got noted understood sounds"""
    )
)
_LONGEST_GREETING = 200


def is_filler(note: NoteRow, names: str) -> bool:
    """Whether the model skipped it, or it has only pleasantries and the `names` of those who talk."""
    if note.analyzed and not note.has_written_fields():
        return True
    return len(note.content) <= _LONGEST_GREETING and set(terms(note.content)) <= _PLEASANTRIES.union(terms(names))
