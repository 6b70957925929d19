from concurrent.futures import ThreadPoolExecutor

import pytest
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import BaseMemoryBlock, Memory, StaticMemoryBlock
from llama_index.core.storage.chat_store.base_db import MessageStatus
from pydantic import Field

from amem import BudgetError, FifoPolicy, InvalidInputError, StorageError
from amem_llamaindex import AMemBlock, AMemMemory
from llamaindex.kit import assistant, contents, text_of, user


def turns(count):
    return [each for n in range(count) for each in (user(f"Entry {n} is about the hills."), assistant(f"Noted {n}."))]


def test_it_is_a_memory_and_reopening_a_session_continues_it(open_memory):
    memory = AMemMemory.open(open_memory(), scope="ada", session_id="t", budget=200, policy=FifoPolicy())
    assert isinstance(memory, Memory)
    for message in turns(20):
        memory.put(message)
    shown = memory.get()
    memory.memory.close()

    again = AMemMemory.open(open_memory(), scope="ada", session_id="t", budget=200)
    assert again.get() == shown
    assert "<summary>" in shown[0].content
    assert again.get_all() == turns(20)
    archived, active = again.get_all(MessageStatus.ARCHIVED), again.get_all(MessageStatus.ACTIVE)
    assert archived + active == turns(20)
    assert active == shown[1:]


def test_without_a_session_id_each_conversation_is_new(store):
    AMemMemory.open(store, scope="ada").put(user("I play the oboe."))
    second = AMemMemory.open(store, scope="ada")
    assert second.get_all() == []
    assert "oboe" in text_of(second.get("What do I play?"))


@pytest.mark.parametrize("question", ["What do I play?", user("What do I play?")])
def test_reading_stores_nothing(question, store):
    store.scope("ada").add("I play the oboe.")
    memory = AMemMemory.open(store, scope="ada")
    assert [message.role for message in memory.get(input=question)] == ["system"]
    assert memory.get_all() == []
    assert store.stats().notes == 1


def test_reset_clears_the_conversation_and_keeps_the_notes(store, llm):
    memory = AMemMemory.open(store, scope="ada", budget=200)
    memory.put_messages([user("I play the oboe."), assistant("Nice."), *turns(20)])
    SimpleChatEngine.from_defaults(llm=llm, memory=memory).reset()
    assert memory.get() == memory.get_all() == []
    assert "oboe" in text_of(memory.get("What do I play?"))


@pytest.mark.parametrize("status", list(MessageStatus))
async def test_reset_of_one_status_keeps_the_other(status, store):
    memory = AMemMemory.open(store, scope="ada", budget=200)
    await memory.aput_messages(turns(20))
    leaving = await memory.aget_all(status)
    await memory.areset(status)
    assert 0 < len(leaving) < 40
    assert await memory.aget_all() == [message for message in turns(20) if message not in leaving]
    assert store.stats().notes == 40


def test_a_client_that_resends_its_history_makes_each_note_once(store, llm):
    engine = SimpleChatEngine.from_defaults(llm=llm, memory=AMemMemory.open(store, scope="ada"))
    history = [ChatMessage(role="system", content="Reply in Dutch.")]
    for text in ("I play the oboe.", "yes", "yes"):
        engine.chat(text, chat_history=history)
        history += [user(text), assistant("OK.")]
    assert engine.chat_history == history
    assert contents(store.scope("ada")) == [message.content for message in history[1:]]
    assert llm.prompt.count("Reply in Dutch.") == 1


def test_set_replaces_the_conversation(store):
    memory = AMemMemory.open(store, scope="ada")
    memory.put_messages([user("I play the oboe."), assistant("Nice.")])
    memory.set(turns(1))
    assert memory.get_all() == turns(1)
    assert len(contents(store.scope("ada"))) == 4


@pytest.mark.parametrize("insert_method", ["system", "user"])
def test_setting_what_get_returned_does_not_store_recalled_text(insert_method, store):
    store.scope("ada").add("I use a standing desk")
    store.scope("ada").blocks.set("user", "Name: Ada")
    memory = AMemMemory.open(store, scope="ada", insert_method=insert_method)
    memory.put(user("Which desk?"))
    shown = memory.get()
    assert "standing" in text_of(shown) and "Name: Ada" in text_of(shown)
    memory.set(shown)
    assert memory.get_all() == [user("Which desk?")]
    assert store.stats().notes == 2


def test_a_batch_that_repeats_the_last_one_is_added(store):
    memory = AMemMemory.open(store, scope="ada")
    memory.put_messages(turns(1))
    memory.put_messages(turns(1))
    assert memory.get_all() == turns(1) * 2


def test_a_forgotten_question_leaves_the_prompt(store):
    memory = AMemMemory.open(store, scope="ada")
    memory.put(user("my safe word is quillfeather"))
    store.scope("ada").forget(phrase="quillfeather")
    assert memory.get() == []


def test_the_engines_system_prompt_counts_against_the_budget(store, llm):
    memory = AMemMemory.open(store, scope="ada", budget=300)
    memory.put_messages(turns(20))
    SimpleChatEngine.from_defaults(llm=llm, memory=memory, system_prompt="Be very brief. " * 40).chat("The hills?")
    assert store.count_tokens(llm.prompt) <= 300
    with pytest.raises(BudgetError, match="system prompt"):
        SimpleChatEngine.from_defaults(llm=llm, memory=memory, system_prompt="Be very brief. " * 90).chat("And?")


class Diary(BaseMemoryBlock[str]):
    entries: list[str] = Field(default_factory=list)

    async def _aput(self, messages):
        self.entries += [message.content for message in messages]

    async def _aget(self, messages=None, **others):
        return " ".join(self.entries)

    async def atruncate(self, content, tokens_to_truncate):
        return self.entries[0]


def test_other_blocks_are_shown_fed_truncated_and_counted(store):
    rules = StaticMemoryBlock(name="rules", static_content="Never discuss prices. " * 10)
    memory = AMemMemory.open(store, scope="ada", budget=400, memory_blocks=[rules, Diary(name="diary", priority=1)])
    memory.put_messages(given := turns(30))
    shown = text_of(memory.get())
    assert "Never discuss prices." in shown and "Noted 29." in shown
    assert shown.partition("<diary>")[2].partition("</diary>")[0].strip() == given[0].content
    assert store.count_tokens(shown) <= 400
    assert len(memory.memory_blocks[1].entries) == 60
    assert given == turns(30)


def test_threads_with_their_own_event_loops_lose_nothing(store):
    def converse(number):
        memory = AMemMemory.open(store, scope=f"user {number % 2}", session_id=str(number))
        for message in turns(3):
            memory.put(message)
        return memory.get_all()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(converse, range(4))) == [turns(3)] * 4


def test_a_storage_error_is_not_reported_as_nested_async(store):
    memory = AMemMemory.open(store, scope="ada")
    store.close()
    with pytest.raises(StorageError):
        memory.put(user("Hello."))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scope": ""}, "scope"),
        ({"scope": None}, "scope"),
        ({"session_id": ""}, "thread"),
        ({"budget": 0}, "budget"),
        ({"budget": None}, "budget"),
        ({"insert_method": "top"}, "insert_method"),
        ({"token_limit": 5}, "token_limit"),
    ],
)
def test_bad_arguments_are_named(options, cause, store):
    with pytest.raises(InvalidInputError, match=cause):
        AMemMemory.open(store, **{"scope": "ada", **options})


def test_misuse_is_explained(store):
    with pytest.raises(InvalidInputError, match=r"AMemMemory\.open"):
        AMemMemory.from_defaults()
    with pytest.raises(InvalidInputError, match="leave the block out"):
        AMemMemory.open(store, scope="ada", memory_blocks=[AMemBlock.open(store, scope="ada")])
    with pytest.raises(InvalidInputError, match="ChatMessage"):
        AMemMemory.open(store, scope="ada").put("Hello.")
