"""Threads that store nothing, sub-agents' threads, and what a resent history may hold."""

import json

import pytest

from amem import InvalidInputError, Message
from amem.testing import ScriptedLLM
from support import assistant, bytes_of, exchange, exported, prompt_text, user


def test_a_temporary_chat_of_any_length_reads_the_memory_and_leaves_nothing(open_memory, folder):
    llm = ScriptedLLM()
    ada = open_memory(llm=llm).scope("ada")
    ada.thread("t").append([user("My locker code is 7194"), assistant("Noted")])
    ada.blocks.set("user", "Name: Ada")
    ada.flush()
    before, prompts = exported(ada), len(llm.prompts)

    chat = ada.thread("t", budget=600, store=False)
    chat.append(user("My safe word is quillfeather"))
    assert "7194" not in str([message.text for message in chat.context().window])
    for number in range(40):
        chat.append(exchange(number))
    chat.append(user("What is my locker code?"))
    context = chat.context()
    assert "7194" in context.recalled and "Name: Ada" in context.preamble and context.summary and context.tokens <= 600
    assert len(chat.messages()) == len(ada.thread("t", store=False).messages()) == 82

    ada.flush()
    assert (exported(ada), len(llm.prompts)) == (before, prompts)
    assert b"quillfeather" not in bytes_of(folder)
    assert ada.memory.scope("bo").thread("t", store=False).messages() == []


def test_it_recalls_its_own_evicted_turns_until_it_is_reset(open_memory):
    ada = open_memory().scope("ada")
    chat = ada.thread("t", budget=600, store=False)
    chat.append(user("My safe word is quillfeather. Always answer in French."))
    chat.delegate("researcher", "1").append([user("Check the safe word"), assistant("The safe word is rare")])
    for number in range(20):
        chat.append(exchange(number))
    asked = user("What is my safe word?")
    assert "quillfeather" in chat.context(pending=asked).recalled
    assert ada.thread("other", store=False).context(pending=asked).recalled == ""
    chat.reset()
    assert chat.context(pending=asked).recalled == ""


def test_it_does_not_recall_what_the_stored_thread_that_it_continues_has_forgotten(open_memory):
    ada = open_memory().scope("ada")
    history = [user("My safe word is quillfeather", id="1"), assistant("Noted", id="2")]
    ada.thread("t").append(history)
    chat = ada.thread("t", store=False)
    chat.record(history)
    ada.forget(phrase="quillfeather")
    asked = user("What is my safe word?", id="3")
    assert "quillfeather" not in prompt_text(chat.context([*history, asked])) + prompt_text(chat.context([asked]))


def test_its_tools_read_and_refuse_to_write(open_memory):
    ada = open_memory().scope("ada")
    ada.add("My locker code is 7194")
    ada.blocks.set("user", "Name: Ada")
    before, tools = exported(ada), ada.thread("t", store=False).tools(forget=True)
    writes = {
        "memory_insert": {"text": "Likes plums"},
        "core_memory_append": {"block": "user", "text": "Likes plums"},
        "core_memory_replace": {"block": "user", "old": "Ada", "new": "Bo"},
        "memory_forget": {"phrase": "7194"},
    }
    for name, arguments in writes.items():
        assert "temporary chat" in tools.answer({"id": "c", "name": name, "args": arguments}).text
    assert "7194" in tools.run("memory_search", {"query": "locker"})
    assert exported(ada) == before


def test_a_new_user_leaves_no_scope_and_erasing_ends_the_chat(open_memory):
    memory = open_memory(before_store=lambda message: None)
    chat = memory.scope("ada").thread("t", store=False)
    chat.append(user("I like plums"))
    assert "plums" in prompt_text(chat.context()) and list(memory.scopes()) == []
    memory.scope("ada").erase()
    assert chat.messages() == []


def test_a_sub_agents_task_is_shown_as_the_users_and_stored_as_an_agents(open_memory):
    ada = open_memory().scope("ada")
    chat = ada.thread("t")
    chat.append(user("Which ferry?"))
    work = chat.delegate("researcher", "task-1")
    work.append([user("Find the ferry times"), assistant("It leaves at 07:40")])
    assert [message.role for message in work.context().window] == ["user", "assistant"]
    assert [(note.role, note.speaker) for note in ada.notes()][1:] == [("assistant", None), ("assistant", "researcher")]
    assert len(chat.messages()) == 1


def test_append_refuses_what_a_resent_history_leaves_out_with_one_warning(open_memory, caplog):
    chat = open_memory().scope("ada").thread("t")
    call = {"id": "c", "name": "measure", "args": {"value": float("nan"), "unit": "kg"}}
    history = [user("Weigh it", id="1"), assistant(tool_calls=[call], id="2")]
    history.append(Message(role="tool", tool_call_id="c", content="?", id="3"))
    with pytest.raises(InvalidInputError, match="not JSON"):
        chat.append(history)
    chat.record(history)
    assert chat.context([*history, user("Thanks", id="4")]).window[1] is history[1]
    assert chat.messages()[1].tool_calls[0]["args"] == {"value": "nan", "unit": "kg"}
    assert caplog.text.count("left out of the memory") == 1


def test_a_step_that_cannot_be_cut_to_the_budget_stays_in_outline(open_memory):
    chat = open_memory().scope("ada").thread("t", budget=200)
    photo = {"type": "image_url", "image_url": {"url": "https://example.com/receipt.png"}}
    chat.append([user("Order it"), assistant(tool_calls=[{"id": "c", "name": "order", "args": {"item": "lamp"}}])])
    chat.append(Message(role="tool", tool_call_id="c", content=[{"type": "text", "text": "Ordered"}, photo]))
    context = chat.context()
    assert [message.text for message in context.window] == ["Order it", "", "Ordered"] and context.tokens <= 200


@pytest.mark.parametrize("method", ["append", "record", "context", "reset"])
def test_it_stays_temporary_wherever_its_messages_go(open_memory, folder, method):
    private = open_memory().scope("ada").thread("t", store=False)
    private.append([user("My safe word is quillfeather"), assistant("Noted")])
    handed_on = [Message(**json.loads(message.model_dump_json())) for message in private.context().messages]

    ada = open_memory().scope("ada")
    chat = ada.thread("stored")
    tools = chat.tools()
    getattr(chat, method)([*handed_on, user("What was it?")])
    chat.append(assistant("It was quillfeather"))
    chat.delegate("checker", "1").append(user("Check quillfeather"))
    assert chat.is_temporary and "temporary chat" in tools.run("memory_insert", {"text": "quillfeather"})
    assert len(chat.messages()) == 4 and list(ada.memory.scopes()) == [] and b"quillfeather" not in bytes_of(folder)
