import asyncio

import pytest
from langchain_classic.agents import AgentExecutor, create_tool_calling_agent
from langchain_classic.base_memory import BaseMemory
from langchain_classic.chains import ConversationChain
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate

from amem import InvalidInputError
from amem.testing import HashingEmbedder
from amem_langchain import AMemMemory, memory_tools

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainDeprecationWarning")


@pytest.fixture(params=["invoke", "ainvoke", "stream", "astream"])
def call(request):
    async def drain(stream):
        return [chunk async for chunk in stream]

    finish = {"invoke": dict, "ainvoke": asyncio.run, "stream": list, "astream": lambda s: asyncio.run(drain(s))}
    return lambda chain, inputs: finish[request.param](getattr(chain, request.param)(inputs))


def test_a_new_object_is_a_new_conversation_that_recalls_the_old(memory, chat, call):
    model = chat()
    call(ConversationChain(llm=model, memory=AMemMemory(memory, scope="ada")), {"input": "My locker code is 7194"})
    second = AMemMemory(memory, scope="ada")
    assert isinstance(second, BaseMemory)
    assert second.buffer == ""
    call(ConversationChain(llm=model, memory=second), {"input": "What is my locker code?"})
    assert "7194" in model.prompt
    assert model.prompt.count("What is my locker code?") == 1
    assert second.buffer == "Human: What is my locker code?\nAI: OK."


def test_a_named_thread_continues_within_its_limit_after_a_restart(folder, chat):
    def opened():
        options = {"llm": chat("THE SUMMARY"), "embedder": HashingEmbedder(), "worker": False}
        return AMemMemory(folder, scope="ada", thread="t1", max_token_limit=250, **options)

    first = opened()
    for turn in range(30):
        first.save_context({"input": "My locker code is 7194" if turn == 1 else f"Plant row {turn}"}, {"out": "Done"})
    first.memory.flush()
    first.memory.close()
    second = opened()
    history = second.load_memory_variables({"input": "What is my locker code?"})["history"]
    assert "7194" in history
    assert "THE SUMMARY" in history
    assert history.endswith("Human: Plant row 29\nAI: Done")
    assert second.memory.count_tokens(history) <= 250
    assert second.moving_summary_buffer == "THE SUMMARY"
    assert len(second.chat_memory.messages) == 60


def test_an_executor_stores_only_the_input_and_the_output(memory, chat, said, call):
    searching = AIMessage("", tool_calls=[{"id": "c1", "name": "memory_search", "args": {"query": "desk"}}])
    model, tools = chat(searching, "A tall one."), memory_tools(memory, scope="ada")
    memory.scope("ada").add("I use a standing desk")
    slots = [("placeholder", "{chat_history}"), ("human", "{input} {tone}"), ("placeholder", "{agent_scratchpad}")]
    executor = AgentExecutor(
        agent=create_tool_calling_agent(model, tools, ChatPromptTemplate(slots)),
        tools=tools,
        memory=AMemMemory(memory, memory_key="chat_history", return_messages=True),
        return_intermediate_steps=True,
    )
    call(executor, {"input": "Which desk?", "tone": "warm", "user_id": "ada"})
    assert model.requests[0][0].type == "system"
    assert "standing desk" in model.requests[0][0].text
    assert said(memory.scope("ada")) == ["I use a standing desk", "Which desk?", "A tall one."]


def test_recalled_text_is_not_saved_again_and_a_repeated_exchange_is(memory, chat, said):
    memory.scope("ada").add("I use a standing desk")
    model = chat()
    chain = ConversationChain(llm=model, memory=AMemMemory(memory, scope="ada"))
    for _ in range(20):
        chain.invoke("Which desk do I use?")
        assert "standing desk" in model.prompt
    assert said(memory.scope("ada")) == ["I use a standing desk", *["Which desk do I use?", "OK."] * 20]


def test_one_object_serves_each_user_their_own(memory, chat):
    model = chat()
    chain = ConversationChain(llm=model, memory=AMemMemory(memory))
    chain.invoke({"input": "My PIN is 1111", "user_id": "red"})
    chain.invoke({"input": "What is my PIN?", "user_id": "blue"})
    assert "1111" not in model.prompt
    with pytest.raises(InvalidInputError, match="put 'user_id' in the input"):
        chain.invoke("What is my PIN?")


def test_the_usual_arguments(memory):
    classic = AMemMemory(
        memory, scope="ada", memory_key="past", input_key="q", output_key="a", human_prefix="Ada", ai_prefix="Bot"
    )
    classic.save_context({"q": "Hi", "input": "no"}, {"a": [{"type": "text", "text": "Hello"}], "output": "no"})
    assert classic.memory_variables == ["past"]
    assert classic.load_memory_variables({}) == {"past": "Ada: Hi\nBot: Hello"}
    assert "ada" not in repr(classic)


def test_keys_that_cannot_be_told_apart_are_an_error(memory):
    classic = AMemMemory(memory, scope="ada")
    with pytest.raises(InvalidInputError, match=r"input_key.*'a', 'b'"):
        classic.load_memory_variables({"a": "1", "b": "2"})
    with pytest.raises(InvalidInputError, match="output_key"):
        classic.save_context({"a": "1"}, {"b": "2", "c": "3"})
    assert memory.stats().notes == 0


async def test_clear_ends_the_conversation_and_keeps_the_notes(memory, said):
    classic = AMemMemory(memory, scope="ada")
    await classic.asave_context({"input": "My bike is teal"}, {"output": "Nice"})
    await classic.aclear()
    assert classic.buffer == ""
    assert "teal" in (await classic.aload_memory_variables({"input": "bike"}))["history"]
    assert said(memory.scope("ada")) == ["My bike is teal", "Nice"]


class SessionHistory(InMemoryChatMessageHistory):
    session_id: str


def test_a_history_is_imported_once_and_left_as_it_was(memory, said):
    call = AIMessage("", tool_calls=[{"id": "c1", "name": "look_up", "args": {"order": 7}}])
    old = [HumanMessage("Where is order 7?"), call, ToolMessage("shipped", tool_call_id="c1"), AIMessage("Shipped.")]
    history = SessionHistory(session_id="s1", messages=old)
    for turn in range(2):
        classic = AMemMemory(memory, scope="ada", chat_memory=history, return_messages=True)
        classic.save_context({"input": f"Thanks {turn}"}, {"output": "Welcome"})
    assert said(memory.scope("ada")) == ["Where is order 7?", "Shipped.", "Thanks 0", "Welcome", "Thanks 1", "Welcome"]
    assert [message.model_copy(update={"id": None}) for message in classic.buffer[:4]] == history.messages == old


def test_chat_memory_can_be_added_to(memory):
    classic = AMemMemory(memory, scope="ada")
    for _ in range(2):
        classic.chat_memory.add_user_message("yes")
        classic.chat_memory.add_ai_message("OK.")
    assert classic.buffer == "Human: yes\nAI: OK.\nHuman: yes\nAI: OK."
