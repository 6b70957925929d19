"""Forgetting reaches everything that was derived from the text, down to the bytes."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from amem import Message, NotFoundError
from amem.testing import ScriptedLLM
from leaks import SECRET, leaky, tool_turn
from stored_formats import EMBEDDER
from support import (
    SMALL_TALK,
    GatedLLM,
    analyst,
    assert_links_are_two_way,
    assistant,
    bytes_of,
    contents,
    eventually,
    exchange,
    exported,
    prompt_text,
    python,
    user,
)


def everything_visible(scope):
    chat = scope.thread("t", budget=400)
    notes = [vars(note) for note in scope.notes()]
    histories = [vars(revision) for note in scope.notes() for revision in scope.history(note.id)]
    return f"{notes}{histories}{exported(scope)}{prompt_text(chat.context())}{scope.recall('safe word').text}".lower()


def test_a_forgotten_fact_is_gone_from_summary_block_neighbors_tool_results_and_files(reopen, folder):
    llm = ScriptedLLM(leaky)
    memory = reopen(llm=llm)
    ada = memory.scope("ada")
    chat = ada.thread("t", budget=400)
    ada.blocks.set("user", "Likes tea.")
    chat.append(exchange(0))
    chat.append(user(SECRET, id="secret"))
    tool_turn(chat, "core_memory_append", block="user", text="Has a password about plumage.")
    tool_turn(chat, "memory_insert", text="The user guards a feathery phrase")
    chat.append(assistant("Quillfeather, got it", id="echo"))
    ada.blocks.append("user", "Safe word: Quillfeather. Owns a kayak.")
    chat.append(user("What was that safe thing?"))
    tool_turn(chat, "memory_search", query="safe")
    for number in range(1, 15):
        chat.append(exchange(number))
        ada.flush()
    secret = next(note for note in ada.notes() if note.content == SECRET)
    assert "quillfeather" in chat.summary() and sum("quillfeather" in note.context for note in ada.notes()) > 3
    others = {note.id: note.content for note in ada.notes() if "feather" not in note.content}

    before = exported(ada)
    planned = ada.forget(secret.id, dry_run=True)
    assert exported(ada) == before
    forgotten = ada.forget(secret.id)
    assert (planned.notes, planned.reset, planned.messages) == (forgotten.notes, forgotten.reset, 6)
    assert (len(forgotten.notes), forgotten.blocks, forgotten.quoted_by) == (3, ["user"], [])
    assert ada.blocks.get("user").text == "Likes tea.\nOwns a kayak."
    assert {note.id: note.content for note in ada.notes()} == others
    assert_links_are_two_way(ada)
    for rebuild in (lambda: None, ada.flush):
        llm.prompts.clear()
        rebuild()
        assert "quillfeather" not in everything_visible(ada) + str(llm.prompts)
        assert not folder.exists() or b"quillfeather" not in bytes_of(folder)
    assert chat.summary() == "Said nothing" and all(ada.get(id).context for id in forgotten.reset)
    assert memory.compact() == []
    assert contents(ada.search("allotment tomatoes"))[0].startswith("Tomatoes")


def test_text_further_down_a_chain_is_reset_only_if_it_carries_a_word(open_memory):
    llm = analyst(lambda shown: {"notes": {n: {"context": f"Paraphrase {len(llm.prompts)}"} for n in shown.new}})
    ada = open_memory(llm=llm).scope("ada")
    for number in range(30):
        if number == 12:
            secret = ada.add(SECRET, thread="t")
        ada.add(f"{SMALL_TALK[number % 12]} {number}", thread="t")
        ada.flush()
    shown_with_it = {note.id for note in ada.notes() if secret.id in ada.history(note.id)[-1].sources} - {secret.id}
    written = {note.id for note in ada.notes() if note.context}
    assert set(ada.forget(secret.id).reset) == shown_with_it and 0 < len(shown_with_it) < 10
    assert {note.id for note in ada.notes() if note.context} == written - shown_with_it - {secret.id}


def test_earlier_versions_metadata_and_given_fields_are_forgotten_too(open_memory, folder):
    ada = open_memory(llm=leaky).scope("ada")
    ada.add_many([{"text": SECRET, "key": "k", "metadata": {"m": "zqmeta"}, "tags": ["zqtag"]}, "a safe place"])
    ada.flush()
    ada.add("I changed my mind", key="k")
    assert len(ada.forget(phrase="QuillFeather").notes) == 1
    assert not re.search(rb"quillfeather|zqmeta|zqtag", bytes_of(folder))


def test_forgetting_by_phrase_filter_thread_and_message(reopen):
    ada = reopen().scope("ada")
    ada.add_many(
        ["Ánn called", "planning a trip", {"text": "tagged", "tags": ["x"]}, {"text": "old", "at": "2001-01-01"}]
    )
    ada.add("labelled", metadata={"source": "crm"})
    ada.thread("gone").append([Message(role="system", content="Rules"), *exchange(0)])
    ada.thread("kept").append([*exchange(1), *exchange(2)])

    def forget(**selection):
        return [note.content for note in ada.forget(**selection).notes]

    assert forget(phrase="ann") == ["Ánn called"]
    assert forget(tags=["X"]) + forget(until="2010-01-01") + forget(where={"source": "crm"}) == [
        "tagged",
        "old",
        "labelled",
    ]
    assert ada.forget(thread="gone").messages == 3 and list(ada.threads()) == ["kept"]
    assert len(forget(thread="kept", message_id="u1")) == 2 and len(forget(thread="kept", message_id="a2")) == 1
    assert [message.id for message in ada.thread("kept").messages()] == ["u2"]
    with pytest.raises(NotFoundError):
        ada.forget("0123456789abcdef")
    assert ada.stats().notes == 2


def test_forget_names_the_notes_that_still_quote_it(open_memory):
    ada = open_memory().scope("ada")
    secret, quote, _ = ada.add_many([SECRET, "I told Bo about quillfeather", "a word to the wise"])
    assert [note.id for note in ada.forget(secret.id).quoted_by] == [quote.id]


def test_an_assistants_stock_phrases_are_no_quote(open_memory):
    chat = open_memory().scope("ada").thread("t")
    for text in (SECRET, "I like trams"):
        chat.append([user(text), assistant(f"Thanks for sharing this detail: {text}")])
    assert chat.scope.forget(phrase="quillfeather").quoted_by == []


def test_a_block_that_the_caller_wrote_earlier_is_not_derived(open_memory):
    ada = open_memory().scope("ada")
    ada.blocks.set("persona", "You are a helpful guide.")
    assert ada.forget(ada.add("That was helpful").id).blocks == []
    assert ada.forget(phrase="helpful guide").blocks == ["persona"]


def test_a_block_is_known_to_be_later_though_its_writers_clock_is_behind(open_memory, folder):
    ada = open_memory().scope("ada")
    note = ada.add("I take sertraline")
    ada.blocks.set("user", "Likes tea. Takes sertraline.")
    with closing(sqlite3.connect(folder / "amem.db")) as store, store:
        store.execute("UPDATE amem_blocks SET at = '2001-01-01T00:00:00+00:00'")
    assert ada.forget(note.id).blocks == ["user"] and b"sertraline" not in bytes_of(folder)


def test_forgetting_covers_every_project_and_shows_in_the_profile_at_once(open_memory):
    ada = open_memory().scope("ada")
    for project in (None, "shop", "blog"):
        ada.thread(f"in {project}", project=project).append(user(SECRET))
        ada.add_fact("Ada's safe word is quillfeather", pinned=True, project=project)
    chat = ada.thread("later", project="shop")
    chat.append(user("Hello"))
    assert "quillfeather" in prompt_text(chat.context())
    assert len(ada.forget(phrase="quillfeather").facts) == 3
    assert "quillfeather" not in prompt_text(chat.context()) + exported(ada)


def test_forgetting_a_passage_resets_its_gist(open_memory, folder):
    ada = open_memory(llm=leaky).scope("ada")
    ada.add_document("\n\n".join([*(f"{text}. " * 8 for text in SMALL_TALK), SECRET]), key="diary")
    ada.flush()
    assert "quillfeather" in ada.document("diary").gists[-1]
    ada.forget(phrase="quillfeather")
    assert b"quillfeather" not in bytes_of(folder) and "printer" in ada.read_page("diary", 1)
    ada.forget(where={"document": "diary"})
    assert list(ada.documents()) == [] and ada.flush().waiting == 0


@pytest.mark.parametrize("how", ["forget", "erase"])
def test_a_model_call_in_flight_cannot_write_it_back(open_memory, location, how):
    llm = GatedLLM()
    llm.inner = leaky
    memory = open_memory(location, llm=llm, worker=True)
    ada = memory.scope("ada")
    secret, _ = ada.add_many([SECRET, "a safe place"])
    assert llm.called.wait(30)
    ada.forget(secret.id) if how == "forget" else ada.erase()
    llm.gate.set()
    eventually(lambda: memory.stats().waiting == 0)
    assert "quillfeather" not in exported(ada)
    assert list(memory.scopes()) == (["ada"] if how == "forget" else [])


def test_another_process_forgetting_is_seen_at_once(open_memory, location):
    ada = open_memory(location).scope("ada")
    ada.add_many([SECRET, "a safe place"])
    assert SECRET in ada.recall("safe word").text
    opened = """import amem, amem.testing, sys
ada = amem.AgenticMemory(sys.argv[1], embedder=amem.testing.HashingEmbedder()).scope("ada")"""
    python(f"{opened}; ada.forget(phrase='quillfeather')", location)
    assert contents(ada.search("safe word")) == ["a safe place"]
    python(f"{opened}; ada.erase(); ada.add('a new start')", location)
    assert contents(ada.search("safe word")) == ["a new start"]


@pytest.mark.parametrize("ids", ["same", "fresh", "none"])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_replay_does_not_revive_it(open_memory, ids, place):
    chat = open_memory().scope("ada").thread("t")
    history = [m for n in range(3) for m in exchange(n, SECRET if n == place else None)]
    chat.record(history)
    chat.scope.forget(phrase="quillfeather")
    for number in (3, 4):
        history += exchange(number)
        renamed = {"same": lambda id: id, "fresh": lambda id, n=number: f"{id}-{n}", "none": lambda id: None}[ids]
        context = chat.context([message.model_copy(update={"id": renamed(message.id)}) for message in history])
    assert "quillfeather" not in exported(chat.scope) + prompt_text(context)
    assert len(chat.messages()) == 8


def test_a_client_that_dropped_the_forgotten_turn_loses_no_new_message(open_memory):
    chat = open_memory().scope("ada").thread("t")
    chat.append([user("a"), assistant("b"), user(SECRET), assistant("ok")])
    chat.scope.forget(phrase="quillfeather")
    chat.append([user("a"), assistant("b"), user("c"), assistant("d")])
    chat.append([user("a"), assistant("b"), user("c"), assistant("d"), user("e")])
    assert [message.text for message in chat.messages()] == list("abcde")


def test_erase_removes_the_scopes_id_and_only_an_explicit_add_stores_again(reopen, folder):
    memory = reopen(llm=leaky)
    ada, bo = memory.scope("zqada@example.com"), memory.scope("bo")
    bo.add("Bo stays")
    ada.thread("zqthread").append(exchange(0, SECRET))
    ada.blocks.set("user", "zqblock")
    ada.add_document("zqdocument", key="zqkey")
    memory.flush()
    assert len(ada.erase(dry_run=True).notes) == len(ada.erase().notes) == 3
    ada.thread("zqthread").append([*exchange(0, SECRET), assistant("late quillfeather", id="late")])
    assert list(memory.scopes()) == ["bo"] and contents(bo.search("stays")) == ["Bo stays"]
    assert not folder.exists() or not re.search(rb"quillfeather|zq(ada|thread|block|document|key)", bytes_of(folder))
    assert ada.add(SECRET).content == SECRET


def test_a_blocked_checkpoint_is_reported_and_finished_by_compact(open_memory, folder):
    memory = open_memory()
    note = memory.scope("ada").add(SECRET)
    reader = sqlite3.connect(folder / "amem.db", isolation_level=None)
    reader.execute("BEGIN").execute("SELECT * FROM amem_notes").fetchall()
    assert "write-ahead log" in memory.scope("ada").forget(note.id).pending[0]
    reader.close()
    assert memory.compact() == [] and b"quillfeather" not in bytes_of(folder)


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("phrase", ["Müller", "王伟", "Trondlebury", "Dr Müller"])
def test_a_phrase_is_found_in_a_tool_result_that_json_has_escaped(open_memory, folder, phrase, depth):
    ada = open_memory().scope("ada")
    result = "Dr\nMüller, 王伟 🙂, Street 1\nTrondlebury"
    for _ in range(depth):
        result = json.dumps({"found": result.replace(" ", "/"), "ids": list(range(200))}, separators=(",", ":"))
    call = assistant(tool_calls=[{"id": "c", "name": "lookup", "args": {}}])
    ada.thread("t").append([user("Who is my doctor?"), call, Message(role="tool", tool_call_id="c", content=result)])
    assert ada.forget(phrase=phrase).messages == 2
    assert b"trondlebury" not in bytes_of(folder)


@pytest.mark.parametrize("source", ["store", "export"])
def test_forgetting_reaches_all_of_format_1(open_memory, folder, source):
    released = Path(__file__).parent / "formats" / "1"
    if source == "store":
        folder.mkdir()
        shutil.copy(released / "amem.db", folder)
    ada = open_memory(embedder=EMBEDDER).scope("ada")
    if source == "export":
        ada.import_file(released / "export.jsonl")
    assert "printer" in ada.thread("t").summary().lower() + str(ada.document("guide").gists).lower()
    kept = {note.id for note in ada.notes() if "printer" not in note.content and note.role == "user"}
    assert ada.forget(phrase="printer").reset and ada.forget(phrase="bike").blocks == ["user"]
    assert not re.search(rb"printer|bike|teal", bytes_of(folder))
    assert kept and kept <= {note.id for note in ada.notes()}


def test_the_rest_of_a_blocks_line_stays_as_it_was_written(open_memory):
    ada = open_memory().scope("ada")
    ada.blocks.set("user", "我喜欢茶。我的密码是青蛙。我住北京。\n  - Rows.  Skis. Says 青蛙.\n青蛙\nWalks.")
    ada.forget(phrase="青蛙")
    assert ada.blocks.get("user").text == "我喜欢茶。我住北京。\n  - Rows.  Skis.\nWalks."


def test_a_project_that_is_named_after_the_phrase_is_reported(open_memory):
    ada = open_memory().scope("ada")
    note = ada.add("The deadline is in May", project="Nightingale")
    assert "a project's name" in "".join(ada.forget(phrase="nightingale").left)
    ada.forget(note.id)
    assert ada.forget(phrase="nightingale").left == []
