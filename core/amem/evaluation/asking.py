"""Puts a question to a memory as a user's message, the way that an agent would."""

from collections.abc import Sequence
from datetime import timedelta
from itertools import cycle
from uuid import uuid4

from amem._support.messages import Message
from amem.scope import Scope
from amem.thread import Thread
from amem.types import Note

_DAYS_AWAY = 3


def new_thread(scope: Scope, held: Sequence[Note], turns: Sequence[str], budget: int) -> Thread:
    """A thread of `turns`, the user's and the assistant's by turns, begun some days after the last note held.

    It stores nothing, so no other question can recall it.
    """
    at = max(note.at for note in held) + timedelta(days=_DAYS_AWAY)
    thread = scope.thread(uuid4().hex, None, recall_budget=budget, tool_notes=True, store=False)
    roles = cycle(("user", "assistant"))
    thread.append([Message(role=role, content=text, at=at) for role, text in zip(roles, turns, strict=False)])
    return thread
