"""Helpers that several test files share."""

import io
import json
import subprocess
import sys
import threading
import time
from pathlib import Path

from amem import Message
from amem.testing import AnalysisPrompt, ScriptedLLM

SMALL_TALK = [
    "The printer on the third floor jams whenever it rains",
    "Tomatoes from the allotment ripened late this summer",
    "The night bus to the harbor now leaves at ten past",
    "Our choir is rehearsing a requiem for the spring concert",
    "The tax return needs the receipt for the new laptop",
    "A fox has been digging under the garden shed",
    "The library extended its opening hours on weekdays",
    "Sourdough needs a longer rise in a cold kitchen",
    "The ferry timetable changes after the autumn holidays",
    "My cousin repainted her kitchen in pale yellow",
    "The boiler service is overdue by several weeks",
    "Chess openings are easier to remember as stories",
]


def user(content, **fields):
    return Message(role="user", content=content, **fields)


def assistant(content="", **fields):
    return Message(role="assistant", content=content, **fields)


def exchange(number, text=None):
    said = text or f"{SMALL_TALK[number % len(SMALL_TALK)]}, part {number}"
    return [user(said, id=f"u{number}"), assistant(f"Understood, reply {number}", id=f"a{number}")]


def contents(hits):
    return [hit.note.content for hit in hits]


def prompt_text(context):
    return json.dumps(context.to_openai(), ensure_ascii=False)


def exported(scope):
    scope.export(file := io.StringIO())
    return file.getvalue()


def analyst(decide):
    """A model whose analysis is `decide(prompt)`: the arguments of `AnalysisPrompt.reply`."""

    def reply(prompt):
        shown = AnalysisPrompt.read(prompt)
        return shown.reply(**(decide(shown) or {})) if shown else ScriptedLLM()(prompt)

    return ScriptedLLM(reply)


class GatedLLM:
    """Answers like the plain scripted model, but only once `gate` is set."""

    def __init__(self):
        self.called, self.gate, self.inner = threading.Event(), threading.Event(), ScriptedLLM()

    def __call__(self, prompt):
        self.called.set()
        assert self.gate.wait(60)
        return self.inner(prompt)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def python(code, *arguments, **options):
    """Run code in a new process, and return what it prints."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def bytes_of(folder):
    """Read by another process, since closing a database file here would drop this process's locks on it."""
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout.lower()


def assert_links_are_two_way(scope):
    notes = {note.id: note for note in scope.notes()}
    for note in notes.values():
        assert all(note.id in notes[other].links for other in note.links)
        assert note.superseded_by is None or note.superseded_by in notes
