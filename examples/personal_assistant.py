"""A personal assistant that never misses the allergy.

It needs no key, and prints what its model would be given. With AMEM_LLM=openai:MODEL, that model also writes facts,
and pins what the user mentions in passing.
"""

import os
import tempfile

from amem import AgenticMemory, Message

with tempfile.TemporaryDirectory() as folder, AgenticMemory(folder, os.environ.get("AMEM_LLM")) as memory:
    ada = memory.scope("ada")

    # What your application knows goes into the profile directly. A passing state has an end.
    ada.add_fact("Ada lives in Porto", pinned=True, key="home")
    ada.add_fact("Ada is on crutches", pinned=True, expires="2025-03-01")

    # What the user says goes through a thread.
    for thread, said, reply in [
        ("monday", "Remember that I'm allergic to sesame.", "I will."),
        ("tuesday", "Always give amounts in grams.", "Understood."),
        ("wednesday", "My sister Ines is coming to dinner on Saturday. She loves chickpeas.", "That sounds lovely."),
    ]:
        ada.thread(thread).append([Message(role="user", content=said), Message(role="assistant", content=reply)])
    memory.flush()

    chat = ada.thread("friday", system="You are Ada's assistant.")
    chat.append(Message(role="user", content="What could I cook for my sister?"))
    for message in chat.context().to_openai():  # pass this list to any chat API
        print(f"[{message['role']}]\n{message['content']}\n")

    print("Profile:", [fact.text for fact in ada.profile()])
