import asyncio
import threading
from dataclasses import dataclass
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    SummarizationMiddleware,
    wrap_model_call,
)
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from amem import InvalidInputError, StorageError
from amem.testing import HashingEmbedder, ScriptedLLM
from amem_langchain import AMemMiddleware


@dataclass
class User:
    user_id: str


@tool
def look_up(order: str) -> str:
    """Look up an order."""
    return "shipped on Monday"


LOOKING_UP = AIMessage("", tool_calls=[{"id": "c1", "name": "look_up", "args": {"order": "7"}}])


def ask(text):
    return {"messages": [{"role": "user", "content": text}]}


def config(thread="t1", user="ada"):
    return {"configurable": {"thread_id": thread, "user_id": user}}


def test_a_fact_reaches_its_user_after_a_restart_and_nobody_else(open_memory, chat, run):
    model = chat()
    with open_memory() as memory:
        run(create_agent(model, middleware=[AMemMiddleware(memory)]), ask("My locker code is 7194"), config())
    agent = create_agent(model, middleware=[AMemMiddleware(open_memory())], checkpointer=InMemorySaver())

    run(agent, ask("What is my locker code?"), config("t2"))
    (asked,) = model.requests[-1]
    assert "7194" in asked.text and asked.text.endswith("\n\nWhat is my locker code?")
    assert [message.type for message in agent.get_state(config("t2")).values["messages"]] == ["human", "ai"]

    run(agent, ask("What is my locker code?"), config("t3", "bo@example.com"))
    assert "7194" not in model.prompt


@pytest.mark.parametrize(("context", "schema"), [(User("ada"), User), ({"user_id": "ada"}, None)])
def test_the_user_may_come_from_the_context(memory, chat, said, run, context, schema):
    run(create_agent(chat(), middleware=[AMemMiddleware(memory)], context_schema=schema), ask("hi"), context=context)
    assert said(memory.scope("ada")) == ["hi", "OK."]


@pytest.mark.parametrize("user", [0, uuid4()], ids=["number", "uuid"])
def test_ids_from_a_database_work(memory, chat, user):
    create_agent(chat(), middleware=[AMemMiddleware(memory)]).invoke(ask("hi"), config(user, user))
    assert list(memory.scope(str(user)).threads()) == [str(user)]


def test_a_missing_user_is_an_error_that_says_how_to_pass_one(memory, chat, run):
    with pytest.raises(InvalidInputError, match=r"scope=.*context=\{'user_id'.*configurable"):
        run(create_agent(chat(), middleware=[AMemMiddleware(memory)]), ask("hi"))
    assert list(memory.scopes()) == []


def test_resuming_needs_the_user_again_and_stores_nothing_twice(memory, chat, said):
    middleware = [AMemMiddleware(memory), HumanInTheLoopMiddleware({"look_up": True})]
    agent = create_agent(chat(LOOKING_UP, "Monday."), [look_up], middleware=middleware, checkpointer=InMemorySaver())
    thread, user = {"configurable": {"thread_id": "t1"}}, {"user_id": "ada"}
    agent.invoke(ask("Where is order 7?"), thread, context=user)
    assert said(memory.scope("ada")) == ["Where is order 7?"]

    with pytest.raises(InvalidInputError, match="resuming"):
        agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread)
    agent.invoke(None, thread, context=user)
    assert said(memory.scope("ada")) == ["Where is order 7?", "Monday."]
    assert [m.role for m in memory.scope("ada").thread("t1").messages()] == ["user", "assistant", "tool", "assistant"]


def test_the_question_is_kept_when_the_model_fails(memory, chat, said, run):
    with pytest.raises(TimeoutError):
        run(create_agent(chat(TimeoutError()), middleware=[AMemMiddleware(memory)]), ask("My bike is teal"), config())
    assert said(memory.scope("ada")) == ["My bike is teal"]


def test_a_storage_failure_is_raised(memory, chat, run):
    agent = create_agent(chat(), middleware=[AMemMiddleware(memory)])
    memory.close()
    with pytest.raises(StorageError):
        run(agent, ask("hi"), config())


def test_recalled_text_is_not_saved_again(memory, chat, said):
    memory.scope("ada").add("I use a standing desk")
    model = chat()
    agent = create_agent(model, middleware=[AMemMiddleware(memory)], checkpointer=InMemorySaver())
    for turn in range(20):
        agent.invoke(ask(f"Which desk do I use? ({turn})"), config())
        assert "standing desk" in model.prompt
    assert sum("standing" in text for text in said(memory.scope("ada"))) == 1


def test_a_history_resent_as_dicts_is_stored_once_and_a_second_yes_is_kept(memory, chat, said):
    agent, history = create_agent(chat(), middleware=[AMemMiddleware(memory, scope="ada")]), []
    for text in ("Book a table", "yes", "yes"):
        history.append({"role": "user", "content": text})
        history.append({"role": "assistant", "content": agent.invoke({"messages": history})["messages"][-1].text})
    agent.invoke(ask("yes"))
    assert said(memory.scope("ada")) == ["Book a table", "OK.", *["yes", "OK."] * 3]


def test_a_summary_by_other_middleware_is_not_stored_as_speech(memory, chat, said, run):
    summarizing = SummarizationMiddleware(chat("CONDENSED"), trigger=("messages", 3), keep=("messages", 1))
    model = chat(LOOKING_UP, "Monday.")
    agent = create_agent(model, [look_up], middleware=[summarizing, AMemMiddleware(memory)])
    run(agent, ask("Where is order 7?"), config())
    assert "CONDENSED" in model.prompt
    assert said(memory.scope("ada")) == ["Where is order 7?", "Monday."]


def test_what_other_middleware_puts_in_a_request_is_shown_and_not_stored(memory, chat, said):
    @wrap_model_call
    def reminding(request, handler):
        louder = request.messages[-1].model_copy(update={"content": "HELLO"})
        return handler(request.override(messages=[HumanMessage("Be brief"), louder]))

    model = chat()
    create_agent(model, middleware=[reminding, AMemMiddleware(memory)]).invoke(ask("hello"), config())
    assert [m.text for m in model.requests[-1]] == ["Be brief", "HELLO"]
    assert said(memory.scope("ada")) == ["hello", "OK."]
    assert len(memory.scope("ada").history(next(memory.scope("ada").notes()).id)) == 1


def test_two_instances_do_not_store_each_others_notes(memory, chat, said):
    memory.scope("ada").add("My parking spot is 12")
    memory.scope("team").add("The parking gate closes at nine")
    model = chat()
    both = [AMemMiddleware(memory), AMemMiddleware(memory, scope="team", scope_key=None, name="team")]
    create_agent(model, middleware=both).invoke(ask("parking?"), config())
    assert "spot is 12" in model.prompt
    assert "closes at nine" in model.prompt
    assert said(memory.scope("team")) == ["The parking gate closes at nine", "parking?", "OK."]


def test_blocks_join_the_system_message_and_leave_its_content_blocks_alone(memory, chat):
    memory.scope("ada").blocks.set("user", "Prefers Dutch")
    cached = {"type": "text", "text": "Be kind.", "cache_control": {"type": "ephemeral"}}
    model, middleware = chat(), [AMemMiddleware(memory)]
    create_agent(model, system_prompt=SystemMessage([cached]), middleware=middleware).invoke(ask("hi"), config())
    assert model.requests[-1][0].content[0] == cached
    assert "Prefers Dutch" in model.requests[-1][0].text

    create_agent(model, middleware=middleware).invoke({"messages": [("system", "Be kind."), "yo"]}, config("t2"))
    (system,) = [message.text for message in model.requests[-1] if message.type == "system"]
    assert system.startswith("Be kind.")
    assert "Prefers Dutch" in system


def test_notes_can_go_in_the_system_message(memory, chat):
    memory.scope("ada").add("My locker code is 7194")
    model = chat()
    create_agent(model, middleware=[AMemMiddleware(memory, recall_in="system")]).invoke(ask("locker code?"), config())
    assert [message.type for message in model.requests[-1]] == ["system", "human"]
    assert "7194" in model.requests[-1][0].text


def test_a_forgotten_turn_leaves_the_prompt_though_the_checkpoint_has_it(memory, chat, said):
    model = chat()
    agent = create_agent(model, middleware=[AMemMiddleware(memory)], checkpointer=InMemorySaver())
    agent.invoke(ask("my safe word is quillfeather"), config())
    memory.scope("ada").forget(phrase="quillfeather")
    agent.invoke(ask("What is my safe word?"), config())
    assert "quillfeather" not in model.prompt
    assert said(memory.scope("ada")) == ["What is my safe word?", "OK."]


async def test_concurrent_users_stay_apart_and_off_the_event_loop(open_memory, chat, said):
    threads = set()
    memory = open_memory(before_store=lambda message: threads.add(threading.get_ident()) or message)
    agent = create_agent(chat(), middleware=[AMemMiddleware(memory)])
    users = [f"user{number}" for number in range(6)]
    await asyncio.gather(*(agent.ainvoke(ask(f"I am {user}"), context={"user_id": user}) for user in users))
    assert [said(memory.scope(user)) for user in users] == [[f"I am {user}", "OK."] for user in users]
    assert threading.get_ident() not in threads


def test_internal_output_is_not_streamed(folder, chat, run):
    @tool
    def finish() -> str:
        """Has amem call its model inside the run."""
        middleware.memory.flush()
        return "done"

    internal = chat("INTERNAL")
    middleware = AMemMiddleware(folder, llm=internal, budget=400, embedder=HashingEmbedder(), worker=False)
    model = chat(AIMessage("", tool_calls=[{"id": "c1", "name": "finish", "args": {}}]), "Visible.")
    turns = [(role, f"Turn {n} is about gardening tools. " * 4) for n in range(12) for role in ("user", "ai")]
    seen = run(create_agent(model, [finish], middleware=[middleware]), {"messages": [*turns, "Go on"]}, config())
    if run.mode == "astream_events":  # the other events show the prompt, of which the summary is rightly a part
        seen = [event["data"]["chunk"] for event in seen if event["event"] == "on_chat_model_stream"]
    assert "INTERNAL" in model.prompt
    assert "Visible." in repr(seen)
    assert "INTERNAL" not in repr(seen)


def test_a_failure_of_amems_model_does_not_fail_the_turn(open_memory, chat):
    memory = open_memory(llm=ScriptedLLM(TimeoutError()))
    agent = create_agent(chat(), middleware=[AMemMiddleware(memory, budget=200)], checkpointer=InMemorySaver())
    for turn in range(8):
        assert agent.invoke(ask(f"Turn {turn} is long. " * 5), config())["messages"][-1].text == "OK."
        memory.flush()
    assert memory.stats().llm_failures


@pytest.mark.parametrize(
    "wrong", [{"budget": 0}, {"recall_budget": -1}, {"scope": ""}, {"recall_in": "x"}, {"forget": True}, {"buget": 5}]
)
def test_a_wrong_argument_fails_at_once(memory, wrong):
    with pytest.raises(InvalidInputError, match=next(iter(wrong))):
        AMemMiddleware(memory, **wrong)
