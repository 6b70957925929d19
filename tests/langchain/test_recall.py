"""Prompts with shared scopes, standing rules, what a tool's result brings, and its trace."""

import logging

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver

from amem_langchain import AMemMemory, AMemMiddleware, AMemNode, AMemRetriever, memory_tools
from support import SMALL_TALK, exported, user

ADA = {"configurable": {"user_id": "ada", "thread_id": "t"}}
RULE = "From now on, keep your answers short, and in Portuguese."
ERROR = "psycopg.OperationalError: server does not support SSL, but SSL was required"


def run_tests(command: str) -> str:
    """Run the tests."""
    return "12 passed" if "PGSSLMODE" in command else ERROR


def calling(id, command):
    return AIMessage("", tool_calls=[{"id": id, "name": "run_tests", "args": {"command": command}}])


@pytest.fixture(params=["middleware", "system", "node", "window", "classic"])
def prompt(request, memory, chat):
    """The text that an adapter, made with these options, gives the model for a question."""

    def prompt_(question, config=ADA, **options):
        if request.param in ("middleware", "system"):
            recall_in = "system" if request.param == "system" else "message"
            model, middleware = chat(), AMemMiddleware(memory, recall_in=recall_in, **options)
            create_agent(model, middleware=[middleware]).invoke({"messages": [question]}, config)
            return model.prompt
        if request.param == "classic":
            classic = AMemMemory(memory, **options)
            step = RunnableLambda(classic.load_memory_variables)
            return step.invoke({"input": question, "user_id": "ada"}, config)["history"]
        node = AMemNode(memory, budget=2000 if request.param == "window" else None, **options)
        return node.invoke({"messages": [question]}, config)["memories"]

    return prompt_


def test_a_shared_scope_is_read_and_marked_and_never_written(memory, prompt):
    company = memory.scope("company")
    company.add("Returns are free within 30 days")
    company.blocks.set("policy", "Never promise a date")
    memory.scope("ada").add_many(["My free returns go back in the blue box", *SMALL_TALK])
    before = exported(company)
    text = prompt("Are returns free?", also=["company"])
    assert "blue box" in text and "Never promise a date" in text
    assert "company" in text[text.index("<memory>") : text.index("Returns are free")]
    assert exported(company) == before


def test_the_retriever_searches_shared_scopes_too(memory):
    memory.scope("company").add("Returns are free within 30 days")
    memory.scope("ada").add_many(["My returns go back in the blue box", *SMALL_TALK])
    documents = AMemRetriever(memory, k=2, also=["company"]).invoke("Are returns free?", ADA)
    assert [document.metadata["scope"] for document in documents] == ["company", "ada"]


def test_a_standing_rule_is_in_every_prompt(memory, prompt):
    memory.scope("ada").thread("earlier").append(user(RULE))
    for question in (*SMALL_TALK[:3], "Thanks"):
        assert "in Portuguese" in prompt(question).partition("standing requests")[2]


@pytest.mark.parametrize("recall_in", ["message", "system"])
def test_a_rule_comes_after_the_developers_prompt_and_yields_to_it(memory, chat, recall_in):
    memory.scope("ada").thread("earlier").append(user(RULE))
    model, middleware = chat(), [AMemMiddleware(memory, recall_in=recall_in)]
    create_agent(model, system_prompt="Answer in English.", middleware=middleware).invoke({"messages": ["Hi"]}, ADA)
    assert model.prompt.startswith("Answer in English.") and "unless the system prompt says otherwise" in model.prompt
    assert "Portuguese" in model.requests[-1][0].text


def test_an_earlier_fix_follows_the_result_that_shows_the_same_error(memory, chat):
    memory.scope("ada").add_many(SMALL_TALK)
    model = chat(
        *[calling("a", "pytest"), calling("b", "PGSSLMODE=disable pytest"), "They pass."],
        *[calling("c", "pytest -x"), calling("d", "pytest -v"), "Done."],
    )
    middleware = [AMemMiddleware(memory, tool_notes=["run_tests"])]
    agent = create_agent(model, [run_tests], middleware=middleware, checkpointer=InMemorySaver())
    agent.invoke({"messages": ["Run the tests"]}, ADA)
    friday = {"configurable": {"user_id": "ada", "thread_id": "friday"}}
    state = agent.invoke({"messages": ["Is the invoice export in good shape?"]}, friday)

    first, second, third = ([message.text for message in request] for request in model.requests[-3:])
    assert second[-1].startswith(ERROR) and "PGSSLMODE=disable" in second[-1]
    assert second[: len(first)] == first and third[: len(second)] == second
    assert [message.text for message in state["messages"] if isinstance(message, ToolMessage)] == [ERROR, ERROR]
    assert "<memory>" not in exported(memory.scope("ada"))


def test_each_run_may_name_its_users_time_zone(memory, chat):
    agent = create_agent(chat(), middleware=[AMemMiddleware(memory, timezone="UTC", timezone_key="zone")])
    agent.invoke({"messages": ["Hi"]}, context={"user_id": "ada", "zone": "Asia/Tokyo"})
    agent.invoke({"messages": ["Hi"]}, context={"user_id": "bo"})
    offsets = [next(memory.scope(id).notes()).at.strftime("%z") for id in ("ada", "bo")]
    assert offsets == ["+0900", "+0000"]


def test_a_recall_is_a_retriever_step_and_the_log_holds_no_text(memory, prompt, caplog):
    class Steps(BaseCallbackHandler):
        def on_retriever_start(self, serialized, query, *, name, **others):
            seen.append((name, query))

        def on_retriever_end(self, documents, **others):
            seen.append(documents)

    seen, note = [], memory.scope("ada").add("My locker code is 7194")
    with caplog.at_level(logging.DEBUG, "amem"):
        prompt("What is my locker code?", ADA | {"callbacks": [Steps()]})
    start, (document,) = seen
    assert start == ("amem", "What is my locker code?") and document.id == note.id
    assert document.metadata["score"] > 0 and 0 < document.metadata["tokens"] < document.metadata["recall_tokens"]
    assert "locker" not in caplog.text


def test_the_profile_is_in_every_prompt_and_in_the_part_that_providers_cache(memory, prompt, chat):
    memory.scope("ada").add_fact("Ada is allergic to sesame", pinned=True)
    for question in ("Convert 12 miles to kilometers", "Thanks"):
        assert prompt(question).count("allergic to sesame") == 1
    model = chat()
    create_agent(model, middleware=[AMemMiddleware(memory)]).invoke({"messages": ["Hi"]}, context={"user_id": "ada"})
    assert model.requests[-1][0].type == "system" and "sesame" in model.requests[-1][0].text


@pytest.fixture
def projects(memory):
    for project in ("shop", "blog", None):
        memory.scope("ada").add(f"The staging port is that of {project or 'nowhere'}", project=project)
    return lambda text: {name for name in ("shop", "blog", "nowhere") if f"that of {name}" in text}


def in_project(project, key="project_id"):
    return {"configurable": {"user_id": "ada", key: project}}


def test_a_conversation_recalls_its_project_and_what_was_said_outside_any(prompt, projects):
    question = "What is the staging port?"
    assert projects(prompt(question, in_project("shop"))) == {"shop", "nowhere"}
    assert projects(prompt(question, in_project("blog", "repo"), project_key="repo")) == {"blog", "nowhere"}
    assert projects(prompt(question, in_project("blog"), project="shop")) == {"shop", "nowhere"}
    assert projects(prompt(question, in_project(None))) == {"nowhere"}


def test_tools_the_retriever_and_recorded_keys_keep_to_the_project(memory, projects):
    tools, retriever = {tool.name: tool for tool in memory_tools(memory)}, AMemRetriever(memory)
    for project, expected in (("shop", {"shop", "nowhere"}), (None, {"nowhere"})):
        assert projects(tools["memory_search"].invoke("staging port", in_project(project))) == expected
        assert projects(str(retriever.invoke("staging port", in_project(project)))) == expected
    tools["memory_insert"].invoke({"text": "Uses poetry"}, in_project("shop"))
    AMemNode(memory, record="finding").invoke({"finding": "Uses pnpm", "project_id": "blog"}, in_project(None))
    classic = AMemMemory(memory, scope="ada")
    classic.save_context({"input": "Uses cargo", "project_id": "wiki"}, {"output": "OK."})
    assert [note.project for note in memory.scope("ada").notes()][3:] == ["shop", "blog", "wiki", "wiki"]
    assert classic.buffer.endswith("Human: Uses cargo\nAI: OK.")
