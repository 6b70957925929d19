"""Editing a message, correcting a note and replacing a document withdraw derived text, as forgetting does."""

import pytest

from amem import Message
from amem.testing import ScriptedLLM
from leaks import SECRET, leaky, tool_turn
from support import SMALL_TALK, assistant, bytes_of, exchange, exported, prompt_text, user


def derived_text(chat):
    ada = chat.scope
    fields = [(note.keywords, note.tags, note.context) for note in ada.notes()]
    results = [message.text for message in chat.messages() if message.role == "tool"]
    return f"{fields}{results}{chat.summary()}{[block.text for block in ada.blocks]}".lower()


def leaked_conversation(memory):
    chat = memory.scope("ada").thread("t", budget=400)
    chat.append([*exchange(0), user(SECRET, id="secret")])
    tool_turn(chat, "core_memory_append", block="user", text="Has a password about plumage.")
    chat.append([assistant("Noted", id="noted"), user("What was that safe thing?")])
    tool_turn(chat, "memory_search", query="safe word")
    for number in range(1, 15):
        chat.append(exchange(number))
        memory.flush()
    assert "quillfeather" in chat.summary() and sum("quillfeather" in n.context for n in chat.scope.notes()) > 10
    return chat


@pytest.mark.parametrize("new", ["", "I would rather not say"])
def test_an_edit_invalidates_all_that_was_written_from_the_old_text(open_memory, location, new):
    memory = open_memory(location, llm=leaky)
    chat = leaked_conversation(memory)
    chat.append(user(new, id="secret"))
    for rebuild in (lambda: None, memory.flush):
        rebuild()
        assert "quillfeather" not in derived_text(chat) + prompt_text(chat.context())
    assert chat.scope.blocks.get("user").text == "" and chat.summary() == "Said nothing"


def test_a_message_edited_to_blank_and_then_forgotten_is_in_no_byte(open_memory, folder):
    chat = leaked_conversation(open_memory(llm=leaky))
    chat.append(user("", id="secret"))
    assert chat.scope.forget(thread="t", message_id="secret").pending == []
    assert b"quillfeather" not in bytes_of(folder)


@pytest.mark.parametrize("llm", [None, leaky], ids=["extract", "summary"])
def test_the_summary_follows_the_edit_of_an_evicted_message(open_memory, llm):
    memory = open_memory(llm=llm)
    chat = memory.scope("ada").thread("t", budget=1000)
    for text in ("My code name is zqold", "I like trams"):
        chat.append(user(text, id=text))
        chat.evict()
        memory.flush()
    assert "zqold" in chat.summary()
    chat.append(user("My code name is zqnew", id="My code name is zqold"))
    for rebuild in (lambda: None, memory.flush):
        rebuild()
        assert "zqnew" in chat.summary() and "zqold" not in chat.summary()


def test_every_later_summary_goes_even_if_the_words_are_everyday(open_memory):
    memory = open_memory(llm=ScriptedLLM(lambda prompt: "She is pregnant" if "pregnant" in prompt else "Small talk"))
    chat = memory.scope("ada").thread("t", budget=1000)
    for text in ("I like trams", "I am pregnant", "I like ferries", "I like buses"):
        chat.append(user(text))
        chat.evict()
        memory.flush()
    assert "pregnant" in chat.summary()
    memory.scope("ada").forget(next(note.id for note in chat.scope.notes() if "pregnant" in note.content))
    assert "pregnant" not in exported(chat.scope) and "ferries" in chat.summary()


def test_an_edit_that_only_adds_keeps_what_the_model_saved_and_no_edit_touches_the_callers_block(open_memory):
    chat = open_memory().scope("ada").thread("t")
    chat.append(user("I live in Trondlebury", id="m"))
    tool_turn(chat, "core_memory_append", block="user", text="Lives in Trondlebury.")
    chat.scope.blocks.set("shipping", "Send parcels to Trondlebury.")
    chat.append(user("I live in Trondlebury, by the sea", id="m"))
    assert chat.scope.blocks.get("user").text == "Lives in Trondlebury."
    chat.append(user("I live in Oslo", id="m"))
    assert [block.text for block in chat.scope.blocks] == ["Send parcels to Trondlebury.", ""]


def test_a_correction_resets_other_notes_and_keeps_its_own_history(open_memory):
    ada = open_memory(llm=leaky).scope("ada")
    note = ada.add(SECRET, key="k", thread="t")
    for text in SMALL_TALK:
        ada.add(text, thread="t")
        ada.flush()
    ada.add("my safe word is secret", key="k")
    others = [vars(revision) for other in ada.notes() if other.id != note.id for revision in ada.history(other.id)]
    assert "quillfeather" not in str(others) + str(vars(ada.get(note.id)))
    assert ada.history(note.id)[0].content == SECRET


def test_a_correction_leaves_a_rare_word_that_another_note_says(open_memory):
    ada = open_memory(llm=leaky).scope("ada")
    for text in ["zqbuilder is ours", *SMALL_TALK, "zqbuilder called", *map(str.upper, SMALL_TALK)]:
        ada.add(text, thread="t", key=text)
        ada.flush()
    corrected = next(note.id for note in ada.notes() if note.key == "zqbuilder called")
    carrying = [note for note in ada.notes() if "zqbuilder" in note.context]
    further = [note for note in carrying if corrected not in ada.history(note.id)[-1].sources]
    ada.add("someone called", key="zqbuilder called")
    assert further and all("zqbuilder" in ada.get(note.id).context for note in further)


def test_replacing_a_document_blanks_the_results_that_showed_it(open_memory):
    chat = open_memory().scope("ada").thread("t")
    chat.scope.add_document("The spare key lies under the blue pot.", key="house")
    chat.scope.add_document("Water the roses on Sundays.", key="garden")
    chat.append(user("Read my papers"))
    tool_turn(chat, "document_read", key="house", number=1)
    tool_turn(chat, "document_read", key="garden", number=1)
    chat.scope.add_document("There is no spare key.", key="house")
    assert "blue pot" not in exported(chat.scope) and "roses" in chat.messages()[-1].text


def test_a_search_result_that_showed_a_message_of_everyday_words_is_blanked(open_memory):
    chat = open_memory().scope("ada").thread("t")
    chat.append([user("I am pregnant", id="m"), assistant("Good news"), user("What did I say?")])
    tool_turn(chat, "conversation_search", since="2000-01-01")
    assert "pregnant" in chat.messages()[-1].text
    chat.scope.forget(thread="t", message_id="m")
    assert "pregnant" not in exported(chat.scope)


@pytest.mark.parametrize("has_model", [False, True])
def test_a_memory_tools_result_with_no_name_is_never_new_text(open_memory, location, has_model):
    llm = ScriptedLLM(leaky)
    ada = open_memory(location, llm=llm if has_model else None).scope("ada")
    secret = ada.add(SECRET)
    chat = ada.thread("t", tool_notes=True)
    chat.append(user("What is my safe word?"))
    tool_turn(chat, "memory_search", named=False, query="safe word")
    assert SECRET in chat.messages()[-1].text
    chat.evict()
    ada.flush()
    assert [note.id for note in ada.notes() if "quillfeather" in note.content] == [secret.id]
    assert "quillfeather" not in chat.summary()
    assert "quillfeather" not in chat.tools().run("conversation_search", {"query": "quillfeather"})
    ada.forget(secret.id)
    assert "quillfeather" not in exported(ada)


def test_a_call_id_that_is_used_again_belongs_to_its_latest_call(open_memory):
    chat = open_memory().scope("ada").thread("t", tool_notes=True)
    for name in ("memory_search", "get_order"):
        chat.append([user(f"Use {name}"), assistant(tool_calls=[{"id": "call_0", "name": name, "args": {}}])])
        chat.append(Message(role="tool", tool_call_id="call_0", content=f"answer of {name}"))
    (note,) = [note for note in chat.scope.notes() if note.role == "tool"]
    assert "answer of get_order" in note.content


@pytest.mark.parametrize(("key", "at"), [("old", "2024-09-01"), ("new", "2023-01-01")])
def test_no_note_stays_replaced_by_one_that_a_correction_puts_before_it(open_memory, key, at):
    ada = open_memory().scope("ada")
    old = ada.add("I live in Lisbon", key="old", at="2024-01-01")
    ada.supersede(old.id, by=ada.add("I live in Porto", key="new", at="2024-06-01").id)
    ada.add("I live in Lisbon now", key="old", at="2024-02-01")
    assert ada.get(old.id).superseded_by is not None
    ada.add("I live in Faro", key=key, at=at)
    assert ada.get(old.id).superseded_by is None and "past" not in ada.recall("where do I live").text


@pytest.mark.parametrize("new", [[{"id": "c", "name": "unlock", "args": {"word": "marzipan"}}], []])
def test_a_results_note_follows_an_edit_of_its_call(open_memory, folder, new):
    memory = open_memory(llm=leaky)
    ada = memory.scope("ada")
    chat = ada.thread("t", tool_notes=True)
    call = {"id": "c", "name": "unlock", "args": {"word": "quillfeather"}}
    result = Message(role="tool", content="The safe is open", tool_call_id="c")
    chat.append([user("Open the safe"), assistant("Trying", id="a", tool_calls=[call]), result])
    memory.flush()
    assert "quillfeather" in ada.recall("safe").text and "quillfeather" in derived_text(chat)
    chat.append(assistant("Trying", id="a", tool_calls=new))
    memory.flush()
    recalled = ada.recall("safe").text
    assert "The safe is open" in recalled and ("marzipan" in recalled) == bool(new)
    assert "quillfeather" not in recalled + derived_text(chat)
    for word in ("quillfeather", "marzipan"):
        ada.forget(phrase=word)
        assert word.encode() not in bytes_of(folder)
