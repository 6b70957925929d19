"""A scope with some of everything. `python tests/stored_formats.py FOLDER` writes it as a new format's fixture."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from amem import AgenticMemory, Message
from amem.testing import HashingEmbedder
from support import SMALL_TALK, analyst, assistant, exchange, user

EMBEDDER = HashingEmbedder(32)
NOTE = "id key content at stored_at speaker role thread message_id metadata keywords tags context links superseded_by"
REVISION = "number cause at content keywords tags context sources"
FACT = "id key text kind topic at speaker sources links contradicts superseded_by tags metadata by_model"
MESSAGE = "role content id name at metadata tool_calls tool_call_id model_extra"
LEARNED = {
    "I work in Leeds": {"text": "Ada works in Leeds", "topic": "work"},
    "I work as a vet": {"text": "Ada works in Leeds as a vet", "action": "extend"},
    "I never worked": {"text": "Ada never worked", "topic": "work", "action": "contradict"},
    "Now I work in York": {"text": "Ada works in York", "topic": "work", "action": "replace"},
    "Always use metric units": {"text": "Ada owns 12 yachts"},
}


def fill(open_memory, location):
    def link_and_evolve(shown):
        bike = shown.number("bike")
        facts = [
            fact | {"sources": [number], "target": shown.label("Leeds"), "links": [shown.label("tea")]}
            for number, text in shown.new.items()
            if (fact := LEARNED.get(text))
        ]
        evolved = {bike: {"tags": [f"cycling {len(llm.prompts)}"]}}
        return {"notes": {1: {"links": [bike]}}, "updates": evolved, "facts": facts}

    llm = analyst(link_and_evolve)
    ada = open_memory(location, llm=llm, embedder=EMBEDDER).scope("ada")
    ada.add("My bike is teal", key="bike", speaker="Ada", at="2024-01-01T09:00+05:30", metadata={"n": [1, None]})
    ada.add("My bike is orange", key="bike")
    old, new = ada.add_many([{"text": "Home is 東京 \0\u2028\ud83d", "tags": ["home"]}, "Home is Oslo"])
    ada.supersede(old.id, by=new.id)
    tea = ada.add_fact("Ada likes coffee \0", key="drink", topic="taste", tags=["own"], metadata={"n": [1, None]})
    ada.update(tea.id, text="Ada likes tea")
    ada.flush()
    for text in LEARNED:
        ada.add(text, speaker="Ada", role="user")
        ada.flush()
    ada.blocks.set("user", "Likes tea", limit=500)
    ada.blocks.append("user", "Rides a bike")
    ada.add_document("\n\n".join(f"{text}. " * 6 for text in SMALL_TALK), key="guide", title="A guide")
    chat = ada.thread("t", budget=300)
    chat.append([Message(role="system", content="Be brief"), user("no id"), assistant("none", signature="abc")])
    for number in range(10):
        chat.append(exchange(number))
    ada.flush()
    chat.append([user("Look"), assistant(tool_calls=[{"id": "c", "name": "look", "args": {"at": 1}}])])
    chat.append(Message(role="tool", content=[{"type": "text", "text": "Seen"}], tool_call_id="c"))
    errand = [user("Find it"), assistant(tool_calls=[{"id": "d", "name": "find", "args": {"what": "it"}}])]
    ada.thread("errand", tool_notes=True).append([*errand, Message(role="tool", content="Found", tool_call_id="d")])
    ada.values.put(["drinks", "warm"], {"kinds": ["tea", None]}, text="Warm drinks")
    ada.add_fact("Ada is in Lisbon", pinned=True, expires="2999-03-01")
    ada.add_fact("The shop uses poetry", pinned=True, project="shop")
    ada.thread("work", project="shop").append([user("Deploy with db_password=Gurke77"), assistant("Deployed")])
    ada.forget(thread="t", message_id="u5")
    ada.flush()
    return ada


def describe(scope):
    """What a user can read of the scope, by the fields that its format had."""

    def fields(values, names):
        return [{name: getattr(value, name) for name in names.split()} for value in values]

    chat = scope.thread("t", budget=None)
    description = {
        "notes": fields(scope.notes(), NOTE),
        "revisions": [fields(scope.history(note.id), REVISION) for note in scope.notes()],
        "messages": fields(chat.messages(), MESSAGE),
        "window": [message.text for message in chat.context().window],
        "summary": chat.summary(),
        "blocks": [fields(scope.blocks.history(block.name), "name text limit at") for block in scope.blocks],
        "documents": fields(scope.documents(), "key title gists"),
        "pages": [scope.read_page("guide", number + 1) for number in range(scope.document("guide").pages)],
    }
    if facts := list(scope.facts()):
        past = [scope.get(id) for fact in facts for id in fact.contradicts]
        description["facts"] = fields([*facts, *past], FACT)
        description["fact revisions"] = [fields(scope.history(fact.id), REVISION) for fact in (*facts, *past)]
    if profile := scope.profile():
        description["profile"] = fields(profile, "text project expires")
        description["projects"] = [note.project for note in scope.notes()]
        description["work"] = fields(scope.thread("work", budget=None).messages(), MESSAGE)
        description["held back"] = fields(scope.facts(held_back=True), FACT)
    return json.loads(json.dumps(description, default=str))


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        scope = fill(lambda location, **options: AgenticMemory(location, worker=False, **options), scratch)
        scope.export(target / "export.jsonl")
        (target / "expected.json").write_text(json.dumps(describe(scope)) + "\n", encoding="utf-8")
        scope.memory.compact()
        scope.memory.close()
        shutil.copy(Path(scratch, "amem.db"), target)
