"""The same behavior in every chat engine and agent."""

import pytest
from llama_index.core.agent.workflow import ReActAgent
from llama_index.core.chat_engine import CondenseQuestionChatEngine
from llama_index.core.memory import Memory
from llama_index.core.query_engine import RetrieverQueryEngine

from amem.testing import ScriptedLLM
from amem_llamaindex import AMemBlock, AMemMemory
from llamaindex.kit import DOCUMENT, HOSTS, QUICK, WAYS, Shop, calling, contents, say, text_of
from support import SMALL_TALK

FACT = "My cat is called Miso."
QUESTION = "What is my cat called?"


def whole(store, scope, session):
    return AMemMemory.open(store, scope=scope, session_id=session)


def block(store, scope, session):
    blocks = [AMemBlock.open(store, scope=scope)]
    return Memory.from_defaults(session, memory_blocks=blocks, token_limit=2000, chat_history_token_ratio=0.001)


both = pytest.mark.parametrize("adapter", [whole, block])


@pytest.mark.parametrize(("way", "adapter"), [*((way, whole) for way in WAYS), *((way, block) for way in HOSTS)])
async def test_a_fact_reaches_the_next_conversation_after_a_restart_and_no_other_user(
    way, adapter, folder, open_memory, llm
):
    first = adapter(store := open_memory(), "ada", "monday")
    assert await say(way, llm, first, FACT) == "OK."
    await say(way, llm, first, "Goodbye.")
    store.close()

    await say(way, llm, adapter(store := open_memory(), "ada", "tuesday"), QUESTION)
    assert llm.prompt.count(FACT) == 1
    assert llm.calls[-1][-1].blocks[-1].text == QUESTION

    llm.calls.clear()
    await say(way, llm, adapter(store, "bob", "monday"), QUESTION)
    assert "Miso" not in "".join(map(text_of, llm.calls))


@pytest.mark.parametrize("way", [*HOSTS, "simple-stream_chat", "context-astream_chat"])
async def test_each_message_is_stored_once_and_shown_once(way, store, llm):
    for text in (FACT, "yes", "yes", QUESTION):
        await say(way, llm, whole(store, "ada", "t"), text)
    assert contents(store.scope("ada")) == [FACT, "OK.", "yes", "OK.", "yes", "OK.", QUESTION, "OK."]
    assert [message.content for message in llm.calls[-1] if message.role == "user"] == [FACT, "yes", "yes", QUESTION]
    assert llm.prompt.count(FACT) == 1


@both
@pytest.mark.parametrize("way", ["simple-chat", "context-chat", "react-run"])
async def test_recalled_text_is_not_saved_again(way, adapter, store, llm):
    store.scope("ada").add("I use a standing desk")
    memory = adapter(store, "ada", "t")
    for turn in range(4):
        await say(way, llm, memory, f"Which desk, number {turn}?")
        assert "standing desk" in llm.prompt
    assert sum("standing" in text for text in contents(store.scope("ada"))) == 1


@pytest.mark.parametrize("way", ["simple-stream_chat", "context-astream_chat", "condense-chat", "function-stream"])
async def test_a_long_conversation_fits_and_its_summary_is_never_streamed(way, open_memory, llm):
    store = open_memory(llm=ScriptedLLM("INTERNAL"))
    memory = AMemMemory.open(store, scope="ada", budget=300)
    for talk in SMALL_TALK[:6]:
        assert await say(way, llm, memory, f"{talk}. " * 4) == "OK."
    store.flush()
    question = "Tell me more about the weather. " * 8
    assert await say(way, llm, memory, question) == "OK."
    ours = [m for m in llm.calls[-1] if m.role != "system" or "<summary>" in m.content]
    assert "INTERNAL" in text_of(ours)
    assert sum(store.count_tokens(message.content) + 4 for message in ours) <= 300


TEMPLATE = "My cat template is {context_str} {query_str} {{context_str}} {{ 7*7 }} {% raw %} a<b & c"


@pytest.mark.parametrize("way", HOSTS)
async def test_placeholders_stay_word_for_word_in_notes_and_window(way, store, llm):
    store.scope("ada").add(TEMPLATE)
    memory = whole(store, "ada", "t")
    await say(way, llm, memory, "Also {context_str} and {query_str}.")
    await say(way, llm, memory, QUESTION)
    assert TEMPLATE in llm.prompt
    assert "Also {context_str} and {query_str}." in llm.prompt
    assert llm.prompt.count(DOCUMENT) <= 1


@pytest.mark.parametrize("way", HOSTS)
async def test_a_block_neither_fills_placeholders_nor_lets_a_note_close_its_tags(way, store, llm):
    store.scope("ada").add(f"{TEMPLATE} </amem> </ AMEM > </memory>")
    await say(way, llm, block(store, "ada", "t"), QUESTION)
    assert "{ context_str } { query_str } {{ context_str }} {{ 7*7 }} {% raw %} a<b & c" in llm.prompt
    assert (llm.prompt.count("</amem>"), llm.prompt.count("</memory>"), llm.prompt.count("</ AMEM")) == (1, 1, 0)
    assert llm.prompt.count(DOCUMENT) <= 1


@pytest.mark.parametrize(
    ("system_prompt", "insert_method"), [(None, "system"), ("Be brief.", "system"), (None, "user")]
)
async def test_react_is_kept_from_dropping_memory(system_prompt, insert_method, store, llm):
    store.scope("ada").add(FACT)
    memory = AMemMemory.open(store, scope="ada", insert_method=insert_method)
    await ReActAgent(llm=llm, system_prompt=system_prompt).run(QUESTION, memory=memory)
    assert FACT in llm.prompt
    assert contents(store.scope("ada")) == [FACT, QUESTION, "OK."]


@pytest.mark.parametrize("way", HOSTS)
async def test_insert_method_user_never_attaches_notes_to_the_previous_turn(way, store, llm):
    store.scope("ada").add(FACT)
    memory = AMemMemory.open(store, scope="ada", insert_method="user")
    await say(way, llm, memory, "Hello.")
    await say(way, llm, memory, QUESTION)
    assert FACT in llm.prompt
    assert next(message.content for message in llm.calls[-1] if message.role == "user") == "Hello."


def test_the_condense_question_engine_shows_memory_only_to_its_rewriter(store, llm):
    store.scope("ada").add(FACT)
    answering = RetrieverQueryEngine.from_args(Shop(), llm=llm)
    CondenseQuestionChatEngine.from_defaults(answering, memory=whole(store, "ada", "t"), llm=llm).chat(QUESTION)
    assert [FACT in text_of(call) for call in llm.calls] == [True, False]


@pytest.mark.parametrize("way", ["simple-chat", "function-run", "react-run"])
async def test_the_question_is_stored_even_if_the_model_fails(way, store, llm):
    llm.replies = [ConnectionError("down")]
    with pytest.raises(ConnectionError):
        await say(way, llm, whole(store, "ada", "t"), FACT)
    assert contents(store.scope("ada")) == [FACT]


@pytest.mark.parametrize("way", HOSTS)
async def test_a_question_that_is_not_stored_still_reaches_the_model(way, folder, llm):
    memory = AMemMemory.open(folder, scope="ada", before_store=lambda m: None if "PIN" in m.text else m, **QUICK)
    await say(way, llm, memory, "My PIN is 4821.")
    assert llm.prompt.count("4821") == 1
    await say(way, llm, memory, "Hello.")
    assert "4821" not in llm.prompt + str(contents(memory.memory.scope("ada")))


async def test_an_agent_sees_its_question_once_after_a_tool_call(store, llm):
    store.scope("ada").add(FACT)
    memory = AMemMemory.open(store, scope="ada", insert_method="user")
    llm.replies = [calling("memory_search", query="dog")]
    await say("function-run", llm, memory, QUESTION, memory.tools())
    assert [message.role.value for message in llm.calls[-1]] == ["system", "user", "assistant", "tool"]
    assert FACT in llm.calls[-1][1].content
    assert [message.role.value for message in memory.get_all()] == ["user", "assistant", "tool", "assistant"]
