"""Exports, and the promise that what a release stored opens in every later one."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from amem import Imported, InvalidInputError, Settings
from amem.testing import AnalysisPrompt, HashingEmbedder, ScriptedLLM
from stored_formats import EMBEDDER, describe, fill
from support import assert_links_are_two_way, assistant, exported, user

FORMATS = sorted(Path(__file__).with_name("formats").iterdir())


@pytest.fixture
def archive(open_memory, tmp_path):
    """A scope with some of everything, and the file that it was exported to."""
    ada = fill(open_memory, tmp_path / "source")
    ada.export(tmp_path / "ada.jsonl")
    return ada, tmp_path / "ada.jsonl"


def test_a_scope_round_trips_whole_and_a_second_import_adds_nothing(reopen, archive):
    ada, file = archive
    copy = reopen().scope("another name")
    imported = copy.import_file(file)
    assert copy.flush().waiting == 0 and describe(copy) == describe(ada)
    assert imported.notes == ada.stats().notes
    assert imported.messages == sum(len(ada.thread(name).messages()) for name in ada.threads())
    assert [fact.text for fact in copy.facts()][-4:-2] == ["Ada works in York", "Always use metric units"]
    once = exported(copy)
    assert (copy.import_file(file).notes, copy.import_file(file).messages, exported(copy)) == (0, 0, once)
    assert copy.forget(thread="t", message_id="u2").messages == 2


def test_importing_beside_existing_notes_leaves_no_link_dangling(open_memory, archive):
    scope = open_memory().scope("ada")
    mine = scope.add("My own version", key="bike")
    scope.import_file(archive[1])
    assert scope.get(mine.id).content == "My own version"
    assert_links_are_two_way(scope)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda lines: lines[:-1], "cut off"),
        (lambda lines: lines[:5] + lines[6:], "line"),
        (lambda lines: [*lines[:-3], lines[-3][:30], *lines[-2:]], "line"),
        (lambda lines: [lines[0].replace("2", "99"), *lines[1:]], "newer version"),
    ],
)
def test_a_damaged_export_imports_nothing(open_memory, tmp_path, damage, cause):
    lines = (FORMATS[1] / "export.jsonl").read_text(encoding="utf-8").split("\n")[:-1]
    (file := tmp_path / "damaged.jsonl").write_text("\n".join(damage(lines)), encoding="utf-8")
    memory = open_memory()
    with pytest.raises(InvalidInputError, match=cause):
        memory.scope("ada").import_file(file)
    assert list(memory.scopes()) == []


@pytest.mark.parametrize("fixture", FORMATS, ids=lambda path: path.name)
def test_every_released_format_opens_whole(open_memory, folder, fixture):
    expected = json.loads((fixture / "expected.json").read_text(encoding="utf-8"))
    folder.mkdir()
    shutil.copy(fixture / "amem.db", folder)
    stored = open_memory(embedder=EMBEDDER).scope("ada")
    imported = open_memory(":memory:", embedder=HashingEmbedder()).scope("ada")
    imported.import_file(fixture / "export.jsonl")
    for scope in (stored, imported):
        assert describe(scope) == expected
        assert scope.search("orange bike")[0].note.key == "bike"
    stored.thread("t", budget=None).append({"role": "user", "content": "replayed", "id": "u5"})
    assert describe(stored) == expected


def test_an_old_export_does_not_bring_back_the_facts_of_a_note_that_was_since_edited(open_memory, tmp_path):
    ada = open_memory().scope("ada")
    note = ada.add("I live in Leeds")
    ada.add_fact("Ada lives in Leeds", sources=note.id)
    ada.export(tmp_path / "old.jsonl")
    ada.update(note.id, text="I live in York")
    assert (ada.import_file(tmp_path / "old.jsonl").facts, list(ada.facts())) == (0, [])


def test_notes_of_format_1_give_their_rules_at_once_and_cost_no_model_call(open_memory, folder, tmp_path):
    said, rule = "no id", "Always answer in Spanish"
    folder.mkdir()
    shutil.copy(FORMATS[0] / "amem.db", folder)
    with closing(sqlite3.connect(folder / "amem.db")) as db, db:
        db.execute("UPDATE amem_notes SET content = ? WHERE content = ?", (rule, said))
    export = (FORMATS[0] / "export.jsonl").read_text(encoding="utf-8")
    (tmp_path / "old.jsonl").write_text(export.replace(said, rule), encoding="utf-8")
    llm = ScriptedLLM()
    memory = open_memory(llm=llm, embedder=EMBEDDER)
    memory.scope("imported").import_file(tmp_path / "old.jsonl")
    for scope in (memory.scope("ada"), memory.scope("imported")):
        assert [fact.text for fact in scope.facts()] == [rule]
    memory.flush()
    # The fixture has one note that was still waiting for the model.
    assert all(AnalysisPrompt.read(prompt).new == {1: "none"} for prompt in llm.prompts)
    assert memory.scope("ada").enrich() > 20


def test_a_tools_note_of_format_1_gets_its_call_from_the_transcript(open_memory, folder, tmp_path):
    lines = (FORMATS[0] / "export.jsonl").read_text(encoding="utf-8").splitlines()
    result = next(record for record in map(json.loads, lines) if record.get("role") == "tool")
    note = next(record for record in map(json.loads, lines) if record.get("content") == "no id")
    # The fixture was written without tool_notes, so another note stands in for the result's.
    changed = note | {"role": "tool", "message": result["seq"], "content": "Seen"}
    records = [changed if record == note else record for record in map(json.loads, lines)]
    (tmp_path / "old.jsonl").write_text("\n".join(map(json.dumps, records)), encoding="utf-8")
    folder.mkdir()
    shutil.copy(FORMATS[0] / "amem.db", folder)
    with closing(sqlite3.connect(folder / "amem.db")) as db, db:
        db.execute("UPDATE amem_notes SET role = :role, message = :message, content = :content WHERE id = :id", changed)
    memory = open_memory(embedder=EMBEDDER)
    memory.scope("imported").import_file(tmp_path / "old.jsonl")
    memory.flush()
    for scope in (memory.scope("ada"), memory.scope("imported")):
        calls = [record["call"] for record in map(json.loads, exported(scope).splitlines()) if record.get("call")]
        assert calls == [{"name": "look", "args": {"at": 1}}]
        assert "look(" in scope.recall("Seen").text


def test_a_sub_agents_thread_still_belongs_to_its_turn_after_an_import(open_memory, tmp_path):
    memory = open_memory()
    chat = memory.scope("ada").thread("t")
    chat.append(user("Which ferry should I take?", id="question"))
    task = [user("Find the ferry times", id="task"), assistant("It leaves at 07:40", id="finding")]
    chat.delegate("researcher", "call-1").append(task)
    chat.append([assistant("Take the early one"), user("Thanks")])
    chat.scope.export(tmp_path / "ada.jsonl")
    copy = memory.scope("copy")
    copy.import_file(tmp_path / "ada.jsonl")
    work = copy.thread("t").delegate("researcher", "call-1")
    assert work.messages() == chat.delegate("researcher", "call-1").messages()
    work.append(task)
    assert [message.id for message in work.messages()] == ["task", "finding"]
    assert copy.import_file(tmp_path / "ada.jsonl").messages == 0
    copy.forget(thread="t", message_id="question")
    assert ([note.content for note in copy.notes()], work.messages()) == (["Thanks"], [])


def carried(source, target, tmp_path):
    source.export(tmp_path / "carried.jsonl")
    return target.import_file(tmp_path / "carried.jsonl")


def test_projects_pins_and_expiry_come_along(open_memory, tmp_path):
    memory = open_memory()
    ada, copy = memory.scope("ada"), memory.scope("copy")
    ada.thread("t", project="shop").append(user("The till runs on Linux"))
    ada.add_fact("Ada is in Lisbon", pinned=True, expires="2999-03-01", project="shop")
    carried(ada, copy, tmp_path)
    assert [replace(fact, scope="ada") for fact in copy.facts()] == list(ada.facts())
    assert all(text in copy.thread("new", project="shop").recall([user("till")]).text for text in ("Linux", "Lisbon"))
    assert not copy.recall("The till runs on Linux").text


def test_a_guest_who_joins_an_account_loses_nothing_to_names_that_clash(open_memory, tmp_path, caplog):
    memory = open_memory()
    for name in ("ada", "guest"):
        scope = memory.scope(name)
        scope.blocks.set("user", f"Likes tea\nIs {name}")
        scope.blocks.set("full", f"{name} fills it", limit=15)
        scope.add_document(f"The guide of {name}", key="guide")
        scope.add(f"A note of {name}", key="note")
        scope.add_fact(f"A fact of {name}", key="fact")
        scope.thread("default").append([user("Hi", id="0"), assistant(f"Hello, {name}", id="1")])
        scope.values.put(["cart"], {"of": name}, text="A cart")
    ada, guest = memory.scope("ada"), memory.scope("guest")
    carried(guest, ada, tmp_path)
    assert {block.name: block.text for block in ada.blocks} == {
        "user": "Likes tea\nIs ada\nIs guest",
        "full": "ada fills it",
        "full-merged": "guest fills it",
    }
    assert [ada.read_page(key, 1) for key in ("guide", "guide-merged")] == ["The guide of ada", "The guide of guest"]
    assert [message.text for message in ada.thread("default-merged").messages()] == ["Hi", "Hello, guest"]
    assert [note.content for note in ada.notes(thread="default-merged")] == ["Hi", "Hello, guest"]
    assert {"note": "A note of ada", "note-merged": "A note of guest"}.items() <= {
        n.key: n.content for n in ada.notes()
    }.items()
    assert [fact.text for fact in ada.facts()] == ["A fact of ada", "A fact of guest"]
    assert "'guide-merged'" in caplog.text and "1 record(s) are left out" in caplog.text
    once = exported(ada)
    assert carried(guest, ada, tmp_path) == Imported(notes=0, messages=0) and exported(ada) == once


def test_a_scopes_own_earlier_export_undoes_no_edit(open_memory, tmp_path):
    ada = open_memory().scope("ada")
    ada.blocks.set("user", "Lives in Leeds")
    ada.add_document("Trains leave from Leeds", key="guide")
    ada.export(tmp_path / "old.jsonl")
    ada.blocks.set("user", "Lives in York")
    ada.add_document("Trains leave from York", key="guide")
    edited = exported(ada)
    ada.import_file(tmp_path / "old.jsonl")
    assert exported(ada) == edited


def test_credentials_in_an_export_are_masked_outside_their_conversation(open_memory, tmp_path):
    secret = "Tr0ub4dor-and-3"
    source = open_memory(":memory:", settings=Settings(mask_secrets=False)).scope("ada")
    chat = source.thread("t")
    chat.append([user(f"smtp_password = {secret}"), assistant(f"I will log in with {secret}")])
    source.update(source.add_fact(f"The mail login is {secret}").id, text=f"The SMTP login is {secret}")
    copy = open_memory().scope("ada")
    carried(source, copy, tmp_path)
    records = [json.loads(line) for line in exported(copy).splitlines()]
    assert {record["type"] for record in records if secret.lower() in json.dumps(record).lower()} == {"message"}
    assert copy.thread("t").messages() == chat.messages()


def test_a_block_with_the_longest_name_gets_another_that_is_valid(open_memory, tmp_path):
    memory = open_memory()
    for scope, text in (("guest", "Rows"), ("ada", "Skis")):
        memory.scope(scope).blocks.set("x" * 64, text, limit=5)
    for source, target in (("guest", "ada"), ("ada", "copy")):
        memory.scope(source).export(tmp_path / "export.jsonl")
        memory.scope(target).import_file(tmp_path / "export.jsonl")
    assert sorted(block.text for block in memory.scope("copy").blocks) == ["Rows", "Skis"]
