"""A "What do you remember about me?" page: show the profile and the other facts, and let the user change them.

Set AMEM_LLM=openai:MODEL to let a real model write the facts.
"""

import os
import tempfile
from datetime import UTC, datetime, timedelta

from amem import AgenticMemory, Fact, Message, Scope
from amem.testing import AnalysisPrompt

PAGE_SIZE = 2
CHAT = [
    ("Always keep your answers short.", "Will do."),
    ("I live in Leeds.", "Good to know."),
    ("I am allergic to sesame.", "I will keep that in mind."),
    ("I take sertraline.", "Thank you for telling me."),
    ("My dog is called Biscuit.", "A fine name."),
    ("Which wine goes with risotto?", "Since you take sertraline, ask your doctor about alcohol first."),
]
FACTS = {
    "Always keep": {"text": "Keep your answers short.", "kind": "rule"},
    "I live in Leeds": {"text": "The user lives in Leeds", "pinned": True},
    "I am allergic": {"text": "The user is allergic to sesame", "pinned": True},
    "I take sertraline": {"text": "The user takes sertraline"},
    "My dog": {"text": "The user's dog is called Biscuit"},
}


def stand_in(prompt: str) -> str:
    """Writes the facts that a model would."""
    shown = AnalysisPrompt.read(prompt)
    facts = [
        fact | {"sources": [number]}
        for number, said in shown.new.items()
        for words, fact in FACTS.items()
        if words in said
    ]
    return shown.reply(facts=facts)


def show(user: Scope) -> None:
    print("Your profile, which is in every prompt:")
    profile = user.profile()
    for fact in profile:
        print(f"  {fact.text}" + (f"  (until {fact.expires:%d %B})" if fact.expires else ""))
    print("What else I remember:")
    after = None
    while page := list(user.facts(limit=PAGE_SIZE, after=after)):
        for fact in page:
            if fact not in profile:
                said = user.get(fact.sources[0]).content if fact.sources else "this page"
                print(f"  [{fact.kind}] {fact.text}  (from: {said})")
        after = page[-1].id


def chosen(user: Scope, word: str) -> Fact:
    """Stands for the user's click on a row."""
    return next(fact for fact in user.facts() if word in fact.text)


with tempfile.TemporaryDirectory() as folder, AgenticMemory(folder, os.environ.get("AMEM_LLM") or stand_in) as memory:
    ada = memory.scope("ada")
    for said, reply in CHAT:
        ada.thread("monday").append([Message(role="user", content=said), Message(role="assistant", content=reply)])
    ada.flush()
    show(ada)

    # Editing the note corrects the record itself, so the old words cannot be recalled either.
    ada.update(chosen(ada, "Biscuit").sources[0], text="My dog is called Biscuit, and she is a whippet.")
    ada.flush()
    ada.update(chosen(ada, "Biscuit").id, pinned=True)
    ada.update(chosen(ada, "Leeds").id, text="The user lives near Leeds", pinned=False)
    ada.add_fact("The user is in Lisbon", pinned=True, expires=datetime.now(UTC) + timedelta(days=14))

    deleted = ada.forget(chosen(ada, "sertraline").id)
    print(f"\nDeleted one fact, with {len(deleted.notes)} notes, and changed the profile.\n")
    show(ada)

    print("\nWhat you said:")
    for note in ada.notes(role="user"):
        print(f"  {note.content}")

    print("\nWhat the model would be told:")
    print(ada.recall("What medicine do I take, and where do I live?").text)
