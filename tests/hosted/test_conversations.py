"""One long conversation with tools, through each provider's client, under each framework."""

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.memory import Memory

import amem_langchain
import amem_llamaindex
from hosted import mocks
from hosted.clients import langchain_model, llamaindex_model
from support import SMALL_TALK

BUDGET = 2200
SYSTEM = "You work for a parcel service."
ADA = {"configurable": {"user_id": "ada", "thread_id": "t"}}


def track(parcel: str) -> str:
    """Say where a parcel is."""
    return f"Parcel {parcel} has passed these depots: " + ", ".join(f"depot {number}" for number in range(70))


def langchain_agent(mock, memory, streaming):
    middleware = amem_langchain.AMemMiddleware(memory, budget=BUDGET, tools=True, forget=True)
    model = langchain_model(mock)
    agent = create_agent(model, [track], system_prompt=SYSTEM, middleware=[middleware], checkpointer=InMemorySaver())

    async def say(text):
        if not streaming:
            return agent.invoke({"messages": [text]}, ADA)["messages"][-1].text
        async for _ in agent.astream({"messages": [text]}, ADA, stream_mode="messages"):
            pass
        return agent.get_state(ADA).values["messages"][-1].text

    return say


def llamaindex_agent(mock, memory, streaming):
    llm = llamaindex_model(mock)

    async def say(text):
        chat = amem_llamaindex.AMemMemory.open(memory, scope="ada", session_id="t", budget=BUDGET - 800)
        tools = [track, *chat.tools(forget=True)]
        return str(
            await FunctionAgent(llm=llm, tools=tools, system_prompt=SYSTEM, streaming=streaming).run(text, memory=chat)
        )

    return say


# Each framework's default way to call a model: LangChain waits for the whole reply, and LlamaIndex streams it.
@pytest.mark.parametrize(("framework", "streaming"), [(langchain_agent, False), (llamaindex_agent, True)])
async def test_a_conversation_goes_through_eviction_a_changed_block_and_a_forget(
    provider, framework, streaming, open_memory
):
    await converse(provider, framework, streaming, open_memory)


@pytest.mark.parametrize(("framework", "streaming"), [(langchain_agent, True), (llamaindex_agent, False)])
async def test_signed_thinking_also_survives_the_other_way_to_call(claude, framework, streaming, open_memory):
    await converse(claude, framework, streaming, open_memory)


async def converse(provider, framework, streaming, open_memory):
    ada = open_memory().scope("ada")
    ada.add("My parcels go to the blue door on Elm Street")
    say = framework(provider, ada.memory, streaming)

    async def turn(text, *calls):
        provider.script += [*calls, "Done."]
        assert await say(text) == "Done."
        assert provider.script == []

    await turn("Which door do my parcels go to?", ("track", {"parcel": "A1"}))
    assert "Elm Street" in provider.prompt and "Parcel A1 has passed" in provider.prompt

    saving = ("core_memory_append", {"block": "user", "text": "Has a dog named Biscuit"})
    await turn("Note that I have a dog", ("track", {"parcel": "B2"}), saving, ("memory_search", {"query": "dog"}))
    assert "Biscuit" in ada.blocks.get("user").text

    await turn("My gate word is quillfeather")
    await turn("Forget my gate word", ("memory_forget", {"phrase": "quillfeather"}), ("track", {"parcel": "C3"}))
    after_forgetting = len(provider.requests)

    await turn("Track them all", *[("track", {"parcel": f"D{number}"}) for number in range(6)])
    assert "Parcel D5 has passed" in provider.prompt
    for talk in SMALL_TALK[:3]:
        await turn(talk, ("track", {"parcel": "E1"}))
    await turn("What is my gate word?")

    assert provider.refusals == []
    assert "quillfeather" not in str(provider.requests[after_forgetting:])
    assert "<summary>" in provider.prompt and "Which door do my parcels go to?" not in str(
        ada.thread("t").context().window
    )
    assert "Has a dog named Biscuit" in provider.prompt.partition("<core_memory>")[2].partition("</core_memory>")[0]
    assert SYSTEM in provider.prompt
    assert "Let me see" not in str([note.content for note in ada.notes()])


async def test_a_block_in_a_plain_memory(provider, open_memory):
    ada = open_memory().scope("ada")
    ada.add("My parcels go to the blue door on Elm Street")
    ada.add("The printer on my floor is called Gutenberg")
    block = amem_llamaindex.AMemBlock.open(ada.memory, scope="ada")
    # By default LlamaIndex's own Memory adds a second system message, which strict templates refuse.
    method = "user" if isinstance(provider, mocks.Ollama) else "system"
    chat = Memory.from_defaults("t", memory_blocks=[block], insert_method=method)
    tools = [track, *amem_llamaindex.memory_tools(ada.memory, scope="ada")]
    agent = FunctionAgent(llm=llamaindex_model(provider), tools=tools, system_prompt=SYSTEM, streaming=False)

    provider.script += [("core_memory_append", {"block": "user", "text": "Has a dog"}), ("track", {"parcel": "A1"})]
    await agent.run("Which door do my parcels go to?", memory=chat)
    assert "Elm Street" in provider.prompt
    await agent.run("What is the printer called?", memory=chat)
    assert "Gutenberg" in provider.prompt and "<core_memory>" in provider.prompt
    assert provider.refusals == []
