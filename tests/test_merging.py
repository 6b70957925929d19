"""`merge` moves a guest's whole memory into an account."""

from pathlib import Path

import pytest

from amem import InvalidInputError
from amem.testing import HashingEmbedder, ScriptedLLM
from leaks import SECRET, all_stored, leaky, tool_turn
from support import assert_links_are_two_way, assistant, contents, exchange, exported, prompt_text, python, user


class CountingEmbedder(HashingEmbedder):
    calls = 0

    def embed(self, texts):
        self.calls += 1
        return super().embed(texts)


def fill(scope, word):
    """The same names in each scope, with other text."""
    chat = scope.thread("t", budget=400)
    for number in range(8):
        chat.append(exchange(number, f"The {word} ferry, and a long story about its timetable, part {number}"))
    chat.evict()
    scope.add(f"The till of the shop is {word}", project="shop")
    scope.add(f"Lives at {word} street", key="address")
    scope.add_fact(f"Likes {word} tea", key="tea", pinned=True)
    scope.add_document(f"The {word} lamp needs oil.", key="manual")
    scope.values.put(["memories", scope.id, "k"], {"word": word}, text=f"Saved {word}")
    scope.blocks.set("persona", "You are kind.")
    scope.blocks.set("user", f"Is called {word}.")
    scope.blocks.set("small", f"Only {word}.", limit=15)


def test_nothing_is_lost_when_every_name_clashes_and_no_model_is_called(open_memory, location):
    llm, embedder = ScriptedLLM(), CountingEmbedder()
    memory = open_memory(location, llm=llm, embedder=embedder)
    guest, ada = memory.scope("guest-17"), memory.scope("ada")
    fill(guest, "quokka")
    fill(ada, "wombat")
    memory.flush()
    elsewhere = open_memory(location).scope("ada")
    assert "quokka" not in str(contents(elsewhere.search("quokka ferry")))
    notes, summary, stats = [*ada.notes(), *guest.notes()], guest.thread("t", budget=400).summary(), memory.stats()
    calls = len(llm.prompts), embedder.calls

    merged = memory.merge("guest-17", into="ada")
    assert memory.flush().waiting == 0 and (len(llm.prompts), embedder.calls) == calls
    assert (merged.notes, merged.messages, merged.facts) == (len(notes) / 2, 16, 1)
    assert list(memory.scopes()) == ["ada"] and ada.stats().llm_calls == stats.llm_calls
    assert [(n.id, n.content, n.project) for n in ada.notes()] == [(n.id, n.content, n.project) for n in notes]
    assert (merged.threads, merged.documents) == ({"t": "t-merged"}, {"manual": "manual-merged"})
    assert (merged.keys["address"], merged.keys["tea"]) == ("address-merged", "tea-merged")
    assert summary and ada.thread("t-merged", budget=400).summary() == summary
    assert [len(ada.thread(name).messages()) for name in ("t", "t-merged")] == [16, 16]
    assert ["quokka" in ada.read_page(key, 1) for key in ("manual", "manual-merged")] == [False, True]
    assert {block.name: block.text for block in ada.blocks} == {
        "persona": "You are kind.",
        "user": "Is called wombat.\nIs called quokka.",
        "small": "Only wombat.",
        merged.blocks["small"]: "Only quokka.",
    }
    saved = ada.values.read(path for _, path in ada.values.newest(["memories", "ada"]))
    assert {value.path[-1]: value.value["word"] for value in saved} == {"k": "wombat", "k-merged": "quokka"}
    assert {fact.text for fact in ada.profile()} == {"Likes wombat tea", "Likes quokka tea"}
    assert "quokka ferry" in contents(elsewhere.search("quokka ferry"))[0]
    assert ["till of" in ada.recall("the till of the shop", project=name).text for name in ("shop", None)] == [1, 0]
    assert_links_are_two_way(ada)
    assert memory.merge("guest-17", into="ada").notes == 0


def test_a_conversation_goes_on_in_the_account_and_can_be_forgotten_there(open_memory, location):
    memory = open_memory(location, llm=leaky)
    memory.scope("ada").add("An older note")
    chat = memory.scope("guest").thread("t", budget=400)
    chat.append(user(SECRET, id="secret"))
    tool_turn(chat, "core_memory_append", block="user", text="Has a password about plumage.")
    for number in range(12):
        chat.append(exchange(number))
    history = chat.messages()
    memory.merge("guest", into="ada")
    chat = memory.scope("ada").thread("t", budget=400)
    chat.record([*history, *exchange(12)])
    assert memory.flush().waiting == 0 and len(chat.messages()) == len(history) + 2
    assert "quillfeather" in chat.summary()
    chat.scope.forget(thread="t", message_id="secret")
    assert b"quillfeather" not in all_stored(location) and b"plumage" not in all_stored(location)


@pytest.mark.parametrize("how", ["message", "thread", "erase"])
def test_what_either_had_forgotten_stays_forgotten(open_memory, location, how):
    memory = open_memory(location)
    histories = {name: [user(f"zq{name}", id=f"id-of-{name}"), assistant("Noted")] for name in ("visitor", "ada")}
    for name, history in histories.items():
        scope = memory.scope(name)
        scope.thread(f"chat {len(name)}").record(history)
        scope.forget(scope.add(f"zq{name}", key=f"key {len(name)}").id)
        selection = {"message": {"phrase": f"zq{name}"}, "thread": {"thread": f"chat {len(name)}"}}.get(how)
        scope.forget(**selection) if selection else scope.erase()
        scope.add("Something else")
    memory.merge("visitor", into="second")
    memory.merge("second", into="ada")
    for _ in range(2):
        ada = open_memory(location).scope("ada")
        for name, history in histories.items():
            ada.thread(f"chat {len(name)}").record(history)
            ada.add_many([{"text": f"zq{name}", "key": f"key {len(name)}"}], revive=False)
        assert "zq" not in exported(ada)
        ada.erase()
    memory.scope("bo").add("Bo stays")
    assert b"visitor" not in all_stored(location) and b"second" not in all_stored(location)


def test_threads_that_only_notes_name_are_kept_apart(open_memory):
    memory = open_memory()
    for name in ("guest", "ada"):
        memory.scope(name).add(f"Said by {name}", thread="t")
    assert memory.merge("guest", into="ada").threads == {"t": "t-merged"}
    assert [note.content for note in memory.scope("ada").notes(thread="t")] == ["Said by ada"]


def test_a_chat_that_both_hold_loses_what_either_forgot_of_it(open_memory):
    memory = open_memory()
    for name, word in (("guest", "zqfirst"), ("ada", "zqsecond")):
        memory.scope(name).thread("t").record([*exchange(0), *exchange(1, "zqfirst"), *exchange(2, "zqsecond")])
        memory.scope(name).forget(phrase=word)
    memory.merge("guest", into="ada")
    assert "zq" not in exported(memory.scope("ada"))


def test_two_chats_that_number_their_messages_alike_do_not_forget_for_each_other(open_memory):
    memory = open_memory()
    guest, ada = memory.scope("guest"), memory.scope("ada")
    history = [*exchange(0, "Hello from the guest"), *exchange(1, SECRET)]
    guest.thread("t").record(history)
    guest.forget(phrase="quillfeather")
    ada.thread("t").record(exchange(0, "Hello from Ada"))
    renamed = memory.merge("guest", into="ada").threads["t"]
    ada.thread("t").append(exchange(1, "I am allergic to sesame"))
    assert "quillfeather" not in prompt_text(ada.thread(renamed).context([*history, user("Hi")])) + exported(ada)
    assert "sesame" in exported(ada) and len(ada.thread(renamed).messages()) == 3


def test_the_default_threads_chats_forget_only_for_themselves(open_memory):
    memory = open_memory()
    for name in ("guest", "ada"):
        memory.scope(name).thread("default").context([user("Yes", id="0"), assistant(name, id="1"), user("Go", id="2")])
    memory.scope("guest").forget(phrase="yes")
    memory.merge("guest", into="ada")
    assert [note.content for note in memory.scope("ada").notes()] == ["Yes", "ada", "Go", "Go"]


def test_a_guest_whose_export_the_account_has_imported_is_merged_whole(open_memory, location, tmp_path):
    memory = open_memory(location, llm=leaky)
    guest, ada = memory.scope("guest"), memory.scope("ada")
    guest.add_many([{"text": "The ferry is late", "key": "k"}, "The ferry is early"])
    guest.flush()
    guest.export(tmp_path / "guest.jsonl")
    ada.import_file(tmp_path / "guest.jsonl")
    guest.add("The ferry is gone", key="k")
    memory.merge("guest", into="ada")
    assert sorted(note.content.split()[-1] for note in ada.notes()) == ["early", "early", "gone", "late"]
    assert all(ada.get(source) for fact in ada.facts() for source in fact.sources)
    assert_links_are_two_way(ada)


async def test_wrong_calls_change_nothing_and_temporary_chats_end(open_memory):
    memory = open_memory()
    chats = [memory.scope(name).thread("t", store=False) for name in ("guest", "bo")]
    for chat in chats:
        chat.append(user(SECRET))
    with pytest.raises(InvalidInputError, match="itself"):
        memory.merge("guest", into="guest")
    with pytest.raises(InvalidInputError, match="into"):
        memory.merge("guest", into="")
    assert (await memory.amerge("guest", into="ada")).notes == 0 and list(memory.scopes()) == []
    assert [len(chat.messages()) for chat in chats] == [0, 1]
    memory.erase(["bo"])
    assert chats[1].messages() == []


def test_the_example_signs_a_visitor_in():
    printed = python((Path(__file__).parent.parent / "examples" / "sign_in.py").read_text())
    assert printed.startswith(
        "Moved 2 messages. Scopes: ['ada']\nThe conversation has 3 messages\nLives in Leeds.\nPrefers"
    )
    assert "Finch desk lamp" in printed
