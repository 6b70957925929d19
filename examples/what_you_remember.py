"""A "What do you remember about me?" page: list what is known, correct one thing, and delete another.

Set AMEM_LLM=openai:MODEL to let a real model write the facts.
"""

import os
import tempfile

from amem import AgenticMemory, Fact, Message, Scope
from amem.testing import AnalysisPrompt

PAGE_SIZE = 2
CHAT = [
    ("Keep your answers short. I live in Leeds.", "Will do."),
    ("I take sertraline.", "Thank you for telling me."),
    ("My dog is called Biscuit.", "A fine name."),
    ("Which wine goes with risotto?", "Since you take sertraline, ask your doctor about alcohol first."),
]
FACTS = {
    "I live in Leeds": "The user lives in Leeds",
    "I take sertraline": "The user takes sertraline",
    "My dog": "The user's dog is called Biscuit",
}


def stand_in(prompt: str) -> str:
    """Writes the facts that a model would."""
    shown = AnalysisPrompt.read(prompt)
    facts = [
        {"text": fact, "sources": [number]}
        for number, said in shown.new.items()
        for words, fact in FACTS.items()
        if words in said
    ]
    return shown.reply(facts=facts)


def show_pages(user: Scope) -> None:
    after = None
    while page := list(user.facts(limit=PAGE_SIZE, after=after)):
        for fact in page:
            said = user.get(fact.sources[0]).content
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
    print("What I remember about you:")
    show_pages(ada)

    # Editing the note corrects the record itself, so the old words cannot be recalled either.
    ada.update(chosen(ada, "Biscuit").sources[0], text="My dog is called Biscuit, and she is a whippet.")
    ada.flush()
    ada.update(chosen(ada, "Leeds").id, text="The user lives near Leeds")

    deleted = ada.forget(chosen(ada, "sertraline").id, quotes=True)
    print(f"\nDeleted, with {len(deleted.notes)} notes. Now I remember:")
    show_pages(ada)

    print("\nWhat you said:")
    for note in ada.notes(role="user"):
        print(f"  {note.content}")

    print("\nWhat the model would be told:")
    print(ada.recall("What medicine do I take, and where do I live?").text)
