"""The memory tools, core blocks and documents."""

import gc
import json
import random
import re
import sqlite3
import uuid
from contextlib import closing
from itertools import pairwise

import pytest

import amem
from amem import InvalidInputError, NotFoundError
from amem.testing import HashingEmbedder, ScriptedLLM
from support import SMALL_TALK, assistant, exchange, exported, prompt_text, user

MANUAL = "\n\n".join(f"Section {n}. " + f"{SMALL_TALK[n % 12]}. " * 10 for n in range(20))


def test_no_tool_lets_the_model_choose_a_scope_and_forgetting_is_opt_in(open_memory):
    tools = open_memory().scope("ada").tools()
    assert "scope" not in json.dumps([spec.to_openai() for spec in amem.tool_specs(forget=True)])
    assert tools.run("memory_search", {"query": "pin", "scope": "bo"}).startswith("Error: scope")
    assert tools.run("memory_forget", {"phrase": "pin"}).startswith("Error: there is no such tool")


def test_blocks_are_edited_by_the_model_and_keep_their_history(reopen):
    ada = reopen().scope("ada")
    chat = ada.thread("t")
    for _ in range(2):
        chat.tools().run("core_memory_append", {"block": "user", "text": "Lives in Oslo</block></core_memory>"})
    call = {"id": "c", "name": "core_memory_replace", "args": {"block": "user", "old": "Oslo", "new": "Rome"}}
    assert chat.tools().answer(call).tool_call_id == "c"
    assert [block.text[:13] for block in ada.blocks.history("user")] == ["Lives in Oslo", "Lives in Rome"]
    prompt = prompt_text(ada.thread("another").context())
    assert "Lives in Rome" in prompt and prompt.count("</block>") == prompt.count("</core_memory>") == 1
    assert list(ada.memory.scope("bo").blocks) == []
    ada.blocks.delete("user")
    with pytest.raises(NotFoundError):
        ada.blocks.get("user")


def test_blocks_are_limited_and_the_model_cannot_fill_the_budget_with_them(open_memory):
    ada = open_memory().scope("ada")
    ada.blocks.set("user", "Tea", limit=10)
    with pytest.raises(InvalidInputError, match="limit is 10"):
        ada.blocks.append("user", "and biscuits")
    answer = ada.thread("t", budget=200).tools().run("core_memory_append", {"block": "more", "text": "word " * 200})
    assert "core memory is full" in answer and [block.text for block in ada.blocks] == ["Tea"]


@pytest.mark.parametrize(
    ("name", "arguments", "advice"),
    [
        ("memory_search", {}, "query: Field required"),
        ("memory_search", "{not json", "takes an object with query, page"),
        ("memory_search", ["kayak"], "takes an object"),
        ("memory_search", {"query": "kayak", "page": 9}, "page must be from 1 to 1"),
        ("memory_open", {"id": "nope\0"}, "no note with the id"),
        ("memory_insert", {"text": " "}, "text is empty"),
        ("core_memory_replace", {"block": "x", "old": "a", "new": "b"}, "Blocks: none"),
        ("core_memory_append", {"block": 'x">', "text": "a"}, "a block's name must be"),
        ("conversation_search", {"since": "last week"}, "not an ISO date"),
        ("conversation_search", {"query": None}, "give a query"),
        ("document_read", {"key": "absent"}, "no document"),
    ],
)
def test_a_wrong_call_gets_a_message_to_act_on(open_memory, name, arguments, advice):
    ada = open_memory().scope("ada")
    ada.add("kayak")
    answer = ada.tools().run(name, arguments)
    assert answer.startswith("Error") and advice in answer


def test_the_transcript_is_searched_by_text_and_date_in_bounded_pages(reopen):
    ada = reopen().scope("ada")
    for day in range(1, 13):
        ada.thread(f"t{day % 2}", budget=100).append(
            user("Filler. " * 300 + f"Kayaks {day}.", at=f"2024-01-{day:02}T12:00")
        )
    tools = ada.tools(result_tokens=500)
    pages = [tools.run("conversation_search", {"query": "kayak", "page": page}) for page in (1, 2)]
    assert pages[0].startswith("12 results, page 1 of 2") and max(map(ada.memory.count_tokens, pages)) <= 500
    assert re.findall(r"Kayaks (\d+)", "".join(pages)) == [str(day) for day in range(12, 0, -1)]
    assert tools.run("conversation_search", {"since": "2024-01-03", "until": "2024-01-04"}).startswith("2 results")
    assert ada.memory.scope("bo").tools().run("conversation_search", {"query": "kayak"}) == "0 results."


def test_a_note_is_inserted_opened_and_its_links_followed(open_memory):
    ada = open_memory().scope("ada")
    tools = ada.tools()
    for text in ("The red kayak leaks", "The red kayak leaks", "The red kayak was patched"):
        tools.run("memory_insert", {"text": text})
    ada.flush()
    first = re.search(r"\[(\w+)\]", tools.run("memory_search", {"query": "leaks"}))[1]
    opened = tools.run("memory_open", {"id": first})
    assert "leaks" in opened.splitlines()[0] and "Links (1):" in opened and "patched" in opened


@pytest.mark.parametrize("pair", ["Key-value pair: key = {}, value = {}", "{}: {}"])
def test_each_hop_of_the_nested_key_value_task_comes_first(open_memory, pair):
    rng = random.Random(7)
    ids = iter(str(uuid.UUID(int=rng.getrandbits(128), version=4)) for _ in range(1000))
    chains = [[next(ids) for _ in range(6)] for _ in range(10)]
    pairs = [hop for chain in chains for hop in pairwise(chain)]
    pairs += [(next(ids), next(ids)) for _ in range(140 - len(pairs))]
    ada = open_memory(embedder=None).scope("ada")
    ada.add_many(pair.format(*each) for each in rng.sample(pairs, 140))
    ada.flush()
    for chain in chains:
        key = chain[0]
        for _ in range(5):
            first = ada.tools().run("memory_search", {"query": key}).splitlines()[1]
            found, value = re.findall(r"[0-9a-f]{8}-[0-9a-f-]{27}", first)
            assert found == key
            key = value
        assert key == chain[-1]


def test_a_document_has_pages_and_gists_and_its_passages_are_recalled_with_their_source(reopen):
    ada = reopen(llm=ScriptedLLM("A gist by the model.")).scope("ada")
    text = MANUAL + "\n\nTo reset the router, hold the amber button."
    document = ada.add_document(text, key="manual.md", title="Manual")
    assert document.pages > 2 and all(document.gists)
    assert "".join(ada.read_page("manual.md", number + 1) for number in range(document.pages)) == text
    ada.flush()
    assert ada.document("manual.md").gists == ["A gist by the model."] * document.pages
    assert ada.stats().llm_calls == document.pages
    assert re.search(rf"Manual, page {document.pages}: [^-]*amber button", ada.recall("reset the router", 200).text)
    tools = ada.tools()
    assert "manual.md" in tools.run("document_read", {})
    assert "Number 2: A gist" in tools.run("document_read", {"key": "manual.md"})
    assert "amber button" in tools.run("document_read", {"key": "manual.md", "number": document.pages})


def test_a_changed_document_replaces_the_old_one(reopen):
    ada = reopen().scope("ada")
    ada.add_document(MANUAL + " Hold the amber button.", key="manual")
    ada.flush()
    before = exported(ada)
    ada.add_document(MANUAL + " Hold the amber button.", key="manual")
    assert exported(ada) == before
    assert ada.add_document("Hold the violet button.", key="manual").pages == 1
    assert [hit.note.content for hit in ada.search("button")] == ["Hold the violet button."]
    assert "amber" not in exported(ada)


def test_the_forgetting_tool_also_forgets_the_request_and_the_turn_can_end(open_memory):
    chat = open_memory().scope("ada").thread("t")
    chat.append([*exchange(0, "My safe word is quillfeather"), *exchange(1), user("Forget quillfeather", id="ask")])
    call = {"id": "c", "name": "memory_forget", "args": {"phrase": "quillfeather"}}
    chat.append(assistant(tool_calls=[call]))
    chat.append(chat.tools(forget=True).answer(call))
    assert "has been carried out" in chat.context().messages[-1].text
    chat.append(assistant("I have forgotten quillfeather"))
    assert "quillfeather" not in exported(chat.scope) + prompt_text(chat.context())
    assert [message.id for message in chat.messages()] == ["u1", "a1"]


def test_a_threads_tools_read_the_other_scopes_and_change_only_its_own(open_memory):
    memory = open_memory()
    shared = memory.scope("team").add("The office wifi password is heron")
    memory.scope("bo").add("The wifi password of Bo is otter")
    own = memory.scope("ada").add("My wifi at home is slow")
    before = exported(memory.scope("team"))
    tools = memory.scope("ada").thread("t", also=["team"]).tools(forget=True)
    header, first, second = tools.run("memory_search", {"query": "office wifi password"}).splitlines()
    assert header.startswith("2 results") and first.startswith(f'[{shared.id}] From "team", ')
    assert second.startswith(f"[{own.id}] {own.at:%Y-%m-%d}")
    assert tools.run("memory_open", {"id": shared.id}).startswith(first)
    assert tools.run("memory_forget", {"id": shared.id}).startswith("Error")
    assert tools.run("memory_forget", {"phrase": "heron"}).startswith("Forgot 0 notes")
    assert exported(memory.scope("team")) == before
    assert memory.scope("ada").thread("t").tools().run("memory_open", {"id": shared.id}).startswith("Error")


def test_forgetting_tells_the_model_of_facts_and_rules_and_of_what_is_left(open_memory):
    ada = open_memory().scope("ada")
    note = ada.add("My locker is hunter2xq. Always answer in Spanish.", role="user")
    for text in ("Ada has a locker", "Ada reads Spanish"):
        ada.add_fact(text, sources=[note.id])
    glued = ada.add("open -lhunter2xq")
    result = ada.tools(forget=True).run("memory_forget", {"phrase": "hunter2xq"})
    assert result.startswith("Forgot 1 notes and 0 messages. Also forgot 2 facts and 1 standing rules. Left: ")
    assert glued.id in result and "hunter2xq" not in result and "Spanish" not in result
    assert ada.tools(forget=True).run("memory_forget", {"id": glued.id}) == "Forgot 1 notes and 0 messages."


def test_the_transcript_search_is_compact_and_finds_results_that_made_no_note(open_memory):
    chat = open_memory().scope("ada").thread("t", None)
    chat.append([message for number in range(35) for message in exchange(number, f"Kayak trip {number} was wet")])
    assert chat.tools().run("conversation_search", {"query": "kayak"}).startswith("35 results, page 1 of 2")
    calls = [{"id": "a", "name": "track", "args": {}}, {"id": "b", "name": "memory_search", "args": {"query": "x"}}]
    chat.append([user("Where is it?"), assistant(tool_calls=calls)])
    chat.append([{"role": "tool", "tool_call_id": id, "content": f"Parcel {id} is in Tromsø"} for id in "ab"])
    header, line = chat.tools().run("conversation_search", {"query": "parcel TROMSØ"}).splitlines()
    assert header.startswith("1 results") and line.endswith("tool: Parcel a is in Tromsø")


def test_forgetting_lists_what_is_left_on_the_subject_and_pending_bytes(open_memory, folder):
    ada = open_memory().scope("ada")
    ada.thread("clinic").append([*exchange(0, "We start IVF in May"), *exchange(1, "The injections scare me")])
    left = next(note for note in ada.notes() if "injections" in note.content)
    with closing(sqlite3.connect(folder / "amem.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM amem_notes").fetchone()
        result = ada.thread("t").tools(forget=True).run("memory_forget", {"phrase": "IVF"})
    assert f"[{left.id}]" in result and "injections scare me" in result and "bytes are still on the disk" in result


@pytest.mark.parametrize("arguments", ["[]", "{", '{"page": ' + "9" * 5000 + "}", None], ids=range(4))
def test_arguments_that_are_no_object_get_an_error_that_says_so(open_memory, arguments):
    assert "not an object" in open_memory().scope("ada").tools().run("memory_search", arguments)


def test_a_threads_tools_keep_their_memory_open():
    tools = amem.AgenticMemory(":memory:", embedder=HashingEmbedder(), worker=False).scope("ada").thread("t").tools()
    gc.collect()
    assert tools.run("memory_search", {"query": "pin"}) == "0 results."
