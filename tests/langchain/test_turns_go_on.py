"""Temporary chats, messages that cannot be kept, structured answers, and servers that forbid blocking calls."""

import asyncio
from datetime import date

import pytest
from blockbuster import blockbuster_ctx
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from amem import InvalidInputError
from amem.testing import HashingEmbedder
from amem_langchain import AMemMemory, AMemMiddleware, AMemNode, AMemRetriever, AMemStore, memory_tools
from support import exported

ADA = {"configurable": {"thread_id": "t", "user_id": "ada"}}


def measure(value: object) -> str:
    """Measure something."""
    return "Measured."


def calling(name, **arguments):
    return AIMessage("", tool_calls=[{"id": "c1", "name": name, "args": arguments}])


def nested(depth):
    return {"in": nested(depth - 1)} if depth else "core"


def test_a_temporary_chat_reads_the_memory_and_no_adapter_writes_to_it(memory, chat):
    ada = memory.scope("ada")
    ada.add("My locker code is 7194")
    before = exported(ada)
    model = chat(calling("memory_insert", text="Likes plums"), "OK.")
    middleware = AMemMiddleware(memory, store=False, tools=True)
    agent = create_agent(model, middleware=[middleware], checkpointer=InMemorySaver())
    agent.invoke({"messages": ["I like plums"]}, ADA)
    agent.invoke({"messages": ["What is my locker code?"]}, ADA)
    assert "7194" in model.prompt and "I like plums" in model.prompt and "temporary chat" in model.prompt

    node = AMemNode(memory, store=False, record="findings")
    assert "7194" in node.invoke({"messages": ["My locker code?"], "findings": ["plums"]}, ADA)["memories"]
    classic = AMemMemory(memory, scope="ada", store=False)
    classic.save_context({"input": "I like plums"}, {"output": "OK."})
    history = classic.load_memory_variables({"input": "My locker code?"})["history"]
    assert "7194" in history and "I like plums" in history
    tools = {tool.name: tool for tool in memory_tools(memory, scope="ada", store=False, forget=True)}
    assert "temporary chat" in tools["memory_forget"].invoke({"phrase": "7194"})
    assert "7194" in tools["memory_search"].invoke({"query": "locker"})
    assert exported(ada) == before


def test_a_temporary_chat_without_a_checkpointer_follows_up_on_its_own_turns(memory, chat):
    old = {"configurable": {"thread_id": "old", "user_id": "ada"}}
    create_agent(chat("The Gotland."), middleware=[AMemMiddleware(memory)]).invoke({"messages": ["Ferry?"]}, old)
    before = exported(memory.scope("ada"))
    model = chat("Dr Okafor on Elm Street.", "She is close.")
    agent = create_agent(model, middleware=[AMemMiddleware(memory, store=False)])
    agent.invoke({"messages": ["Suggest a dentist. Always answer briefly."]}, ADA)
    agent.invoke({"messages": ["Why that one?"]}, ADA)
    assert "(the last conversation):\n user: Suggest a dentist" in model.prompt and "Dr Okafor" in model.prompt
    assert "- Always answer briefly." in model.prompt and model.prompt.count("(the last conversation)") == 1
    assert exported(memory.scope("ada")) == before


@pytest.mark.parametrize("store", [True, False])
def test_a_checkpointed_thread_shows_the_model_the_corrected_texts(memory, chat, store):
    model, saver, ada = chat(calling("measure", value=1), "She is tall."), InMemorySaver(), memory.scope("ada")

    def agent(**options):
        return create_agent(model, [measure], middleware=[AMemMiddleware(memory, **options)], checkpointer=saver)

    photo = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    agent(tool_notes=True).invoke({"messages": [HumanMessage([{"type": "text", "text": "Mia is six"}, photo])]}, ADA)
    corrections = ["Mia is seven", "120 cm", "She is of average height."]
    for note, text in zip(list(ada.notes()), corrections, strict=True):
        ada.update(note.id, text=text)
    agent(store=store).invoke({"messages": ["How old is Mia?"]}, ADA)
    assert [message.text for message in model.requests[-1] if message.text][:3] == corrections
    assert "six" not in model.prompt
    assert photo in model.requests[-1][0].content
    assert [note.content for note in ada.notes()][:3] == corrections


def test_a_reply_is_dated_when_it_is_stored_unless_it_has_a_time(memory, chat):
    past = {"at": "2020-03-01T10:00"}
    history = [{"role": "user", "content": "My order?", **past}, {"role": "assistant", "content": "Soon.", **past}]
    agent = create_agent(chat(), middleware=[AMemMiddleware(memory)])
    agent.invoke({"messages": [*history, {"role": "user", "content": "And now?", **past}]}, ADA)
    assert [note.at.year == 2020 for note in memory.scope("ada").notes()] == [True, True, True, False]


@pytest.mark.parametrize("budget", [None, 3000])
@pytest.mark.parametrize(
    ("fields", "argument"),
    [
        ({"content": [{"type": "text", "text": "My lease"}, {"type": "file", "base64": "A" * 21_000_000}]}, 1),
        ({"additional_kwargs": {"at": "in May"}}, 1),
        ({"additional_kwargs": {"metadata": {"on": date(2024, 5, 1)}}}, 1),
        ({"name": "A" * 20_000}, 1),
        ({}, float("nan")),
        ({}, b"bytes"),
        ({}, nested(40)),
    ],
    ids=["pdf", "time", "metadata", "name", "nan", "bytes", "deep"],
)
def test_what_cannot_be_kept_is_left_out_and_the_turns_go_on(memory, chat, said, caplog, budget, fields, argument):
    model = chat(calling("measure", value=argument), "Read.")
    middleware = [AMemMiddleware(memory, budget=budget)]
    agent = create_agent(model, [measure], middleware=middleware, checkpointer=InMemorySaver())
    first = HumanMessage(**{"content": "My lease"} | fields)
    config = {"configurable": {"user_id": "ada", "thread_id": f"within {budget}"}}
    agent.invoke({"messages": [first]}, config)
    agent.invoke({"messages": ["Thanks"]}, config)
    assert first.content in [message.content for message in model.requests[-1]]
    assert "Measured." in model.prompt
    assert [text.partition("\n")[0] for text in said(memory.scope("ada"))] == ["My lease", "Read.", "Thanks", "Read."]
    assert "left out of the memory" in caplog.text and "lease" not in caplog.text


def test_a_long_signature_does_not_push_the_current_step_out(memory, chat):
    thinking = [{"type": "thinking", "thinking": "", "signature": "x9Kq" * 1500}]
    model = chat(calling("measure", value=1).model_copy(update={"content": thinking}), "Done.")
    create_agent(model, [measure], middleware=[AMemMiddleware(memory, budget=4000)]).invoke({"messages": ["Go"]}, ADA)
    assert [model.requests[-1][-2].content, model.requests[-1][-1].text] == [thinking, "Measured."]


def test_an_answer_given_through_a_tool_strategy_is_recalled(memory, chat, said):
    class Advice(BaseModel):
        desk: str

    model = chat(calling("Advice", desk="Varidesk Pro"))
    options = {"response_format": ToolStrategy(Advice), "checkpointer": InMemorySaver()}
    agent = create_agent(model, middleware=[AMemMiddleware(memory)], **options)
    agent.invoke({"messages": ["Which desk should I buy?"]}, ADA)
    assert said(memory.scope("ada")) == ["Which desk should I buy?", '{"desk": "Varidesk Pro"}']
    agent.invoke({"messages": ["Which desk did you advise?"]}, {"configurable": {"thread_id": "u", "user_id": "ada"}})
    assert "Varidesk Pro" in model.prompt


def test_adapters_are_built_and_run_on_an_event_loop_without_a_blocking_call(folder, chat, said):
    """`langgraph dev` runs graph factories and graphs under this same check."""
    options = {"embedder": HashingEmbedder(), "worker": False}
    model = chat(calling("memory_search", query="code"), "OK.")

    async def serve():
        with blockbuster_ctx() as guard:
            guard.functions["threading.Lock.acquire"].deactivate()  # as the server does
            middleware = AMemMiddleware(folder, tools=True, **options)
            await create_agent(model, middleware=[middleware]).ainvoke({"messages": ["My code is 7194"]}, ADA)
            await AMemNode(folder, **options).ainvoke({"messages": ["Hello"]}, ADA)
            await memory_tools(folder, **options)[2].ainvoke({"query": "code"}, ADA)
            store = AMemStore(folder, scope_at=0, **options)
            await store.aput(("bo",), "drink", {"text": "Likes tea"})
            assert [item.key for item in await store.asearch(("bo",), query="tea")] == ["drink"]
            assert (await store.aget(("bo",), "drink")).value and await store.alist_namespaces() == [("bo",)]
            await store.adelete(("bo",), "drink")
            return middleware, await AMemRetriever(folder, **options).ainvoke("code", ADA)

    middleware, documents = asyncio.run(serve())
    assert documents[0].page_content == "My code is 7194"
    assert said(middleware.memory.scope("ada")) == ["My code is 7194", "OK.", "Hello"]


async def test_on_an_event_loop_a_wrong_name_fails_at_once_and_a_wrong_value_at_first_use(folder):
    with pytest.raises(InvalidInputError, match="buget"):
        AMemMiddleware(folder, buget=5)
    node = AMemNode(folder, budget=0, embedder=HashingEmbedder())
    with pytest.raises(InvalidInputError, match="budget"):
        await node.ainvoke({"messages": ["Hi"]}, ADA)
