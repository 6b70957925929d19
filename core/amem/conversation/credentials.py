"""The credentials that a conversation holds.

The transcript keeps them, and marks each message that has one. So they can be masked where a later message repeats one
without its label, and shown to their own conversation after they have left its window.
"""

import json
from collections.abc import Iterable

from amem._support.messages import Message
from amem.storage import transcripts
from amem.storage.scoped import ScopeData
from amem.text import secrets
from amem.text.quoting import one_line

_CHARACTERS_BEFORE = 80


class Credentials:
    """Keeps what it found in each stored message, so that a long tool loop searches each only once."""

    def __init__(self) -> None:
        #: By a message's `seq`, each of its credentials with a line that shows it.
        self._lines: dict[int, dict[str, str]] = {}

    def of_threads(self, data: ScopeData, threads: Iterable[str]) -> set[str]:
        """The credentials in the threads with these digests."""
        seqs = [seq for thread in threads for seq in transcripts.with_secrets(data, thread)]
        self._read(data, seqs)
        return {credential for seq in seqs for credential in self._lines[seq]}

    def evicted_lines(self, data: ScopeData, thread: str) -> list[str]:
        """Each credential that has left the thread's window, with the words before it. The user's come first."""
        stored = data.messages.values("seq", "role", "state", seq__in=transcripts.with_secrets(data, thread))
        evicted = sorted((role != "user", -seq) for seq, role, state in stored if state in transcripts.OUT_OF_WINDOW)
        seqs = [-seq for _, seq in evicted]
        self._read(data, seqs)
        lines: dict[str, str] = {}
        for seq in seqs:
            for credential, line in self._lines[seq].items():
                lines.setdefault(credential, line)
        return list(lines.values())

    def _read(self, data: ScopeData, seqs: Iterable[int]) -> None:
        for row in data.messages.find(seq__in=[seq for seq in seqs if seq not in self._lines]):
            message = row.as_message()
            text, lines, done = spoken(message), {}, 0
            for credential in sorted(credentials_in(data, message), key=text.find):
                start = text.find(credential)
                before = text[max(start - _CHARACTERS_BEFORE, done) : start].rpartition("\n")[2]
                done = start + len(credential)
                lines[credential] = f"{row.role}: {one_line(before + credential)}"
            self._lines[row.seq] = lines


def credentials_in(data: ScopeData, message: Message) -> set[str]:
    """Empty if the memory does not mask credentials."""
    return set() if data.mask is secrets.unmasked else secrets.credentials(spoken(message))


def spoken(message: Message) -> str:
    """A message's text and tool calls."""
    calls = (
        f"[calls {call['name']} {json.dumps(call['args'], ensure_ascii=False, default=str)}]"
        for call in message.tool_calls
    )
    return " ".join(filter(None, [message.text, *calls]))
