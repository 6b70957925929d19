"""The results of memory tools, which copy stored text. They are blanked, so that their calls keep an answer."""

import re

from amem.conversation.calls import stored_memory_results
from amem.conversation.transcript import SCRUBBED, SCRUBBED_TEXT
from amem.extraction import graph
from amem.forgetting.texts import message_text
from amem.forgetting.withdrawal import Sources, Withdrawal
from amem.storage.scoped import ScopeData

_NOTE_ID = re.compile(r"\b[0-9a-f]{16}\b")
_LISTED_NOTE = re.compile(r"^\[[0-9a-f]{16}\] ", re.MULTILINE)


def withdraw(data: ScopeData, withdrawal: Withdrawal) -> list[str]:
    reached = []
    for row in stored_memory_results(data, withdrawal.since_version):
        text = message_text(row)
        if SCRUBBED in row.versions or row.seq in withdrawal.sources.messages:
            continue
        # Notes are listed with their ids. Messages and pages have none, but are shown word for word.
        is_copy = not _LISTED_NOTE.search(text) and withdrawal.traces.copied_in(text)
        if is_copy or withdrawal.reaches(text, Sources(notes=_NOTE_ID.findall(text))):
            reached.append(row)

    # A store of format 1 took a result with no name for new text, so it may be in a note and a summary.
    unnamed = [row.seq for row in reached if "name" not in row.body]
    copies = data.notes.find(message__in=unnamed)
    graph.remove(data, copies)
    withdrawal.sources.messages.update(unnamed)
    withdrawal.sources.notes.update(note.id for note in copies)

    for row in reached:
        row.body = {name: row.body[name] for name in ("id", "name", "tool_call_id") if name in row.body}
        row.body["content"] = SCRUBBED_TEXT
        row.versions = [*row.versions, SCRUBBED]
    data.messages.save(reached, "body", "versions")
    return [str(row.seq) for row in reached]
