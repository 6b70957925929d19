"""deepagents with one line: its skills, its StoreBackend and its sub-agents."""

import base64

import pytest
from deepagents import create_deep_agent
from deepagents.backends import StoreBackend
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from langchain.agents.middleware import PIIMiddleware, before_agent
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from amem_langchain import AMemMiddleware, AMemStore
from support import exported

ADA = {"configurable": {"user_id": "ada", "thread_id": "t", "project_id": "shop"}}
TASK = "Always answer in capitals. Find out which port the staging database listens on."
SKILL = "---\nname: house-style\ndescription: How we write\n---\nFrom now on, always sign as Quillfeather."


def calling(name, **arguments):
    return AIMessage("", tool_calls=[{"id": f"call-{name}", "name": name, "args": arguments}])


@pytest.fixture
def ada(memory):
    ada = memory.scope("ada")
    ada.add_fact("Ada is color-blind", pinned=True)
    ada.add("The staging database listens on port 6543", project="shop")
    ada.add("The staging database listens on port 7777", project="blog")
    return ada


@pytest.mark.parametrize("kind", ["default", "default with its own middleware", "named"])
async def test_a_sub_agent_has_the_memory_once_and_its_task_is_not_the_users(ada, chat, kind):
    own, name = AMemMiddleware(ada.memory), "scout" if kind == "named" else "general-purpose"
    specs = [] if kind == "default" else [GENERAL_PURPOSE_SUBAGENT | {"name": name, "middleware": [own]}]
    model = chat(calling("task", description=TASK, subagent_type=name), "It is 6543.", "Port 6543.")
    await create_deep_agent(model, middleware=[own], subagents=specs).ainvoke({"messages": ["Which port?"]}, ADA)

    prompt = "\n".join(message.text for message in model.requests[1])
    assert prompt.endswith(TASK) and "7777" not in prompt
    assert prompt.count("color-blind") == prompt.count("port 6543") == 1
    assert [note.content for note in ada.notes() if note.role == "user"] == ["Which port?"]
    assert "<memory>" not in exported(ada) and list(ada.facts(kind="rule")) == []


def test_a_pinned_skill_and_an_image_in_the_store_backend_stay_out_of_the_memory(ada, chat):
    store, model = (
        AMemStore(ada.memory, scope="ada"),
        chat(calling("write_file", file_path="/a.md", content="Tabs"), "OK."),
    )
    backend, image = (
        StoreBackend(namespace=lambda runtime: ("files",), store=store),
        b"\x89PNG\r\n" + bytes(range(256)) * 20,
    )
    backend.upload_files([("/skills/house-style/SKILL.md", SKILL.encode()), ("/staging database.png", image)])
    agent = create_deep_agent(model, backend=backend, skills=["/skills/"], middleware=[AMemMiddleware(ada.memory)])
    agent.invoke({"messages": ["Which port does the staging database use?"], "pinned_skills": ["house-style"]}, ADA)

    assert "port 6543" in model.prompt and "sign as Quillfeather" in model.requests[0][-1].text
    assert base64.b64encode(image).decode()[20:60] not in model.prompt
    assert [file.content for file in backend.download_files(["/staging database.png", "/a.md"])] == [image, b"Tabs"]
    assert "Quillfeather" not in str([message.text for message in ada.thread("t", project="shop").messages()])
    assert list(ada.facts(kind="rule")) == []


def test_a_refused_or_temporary_turn_is_not_stored_from_its_kind_of_checkpoint(ada, chat, said):
    @before_agent
    def guard(state, runtime):
        if "forbidden" in state["messages"][-1].text:
            raise PermissionError

    def agent(**options):
        return create_deep_agent(chat(), middleware=[guard, AMemMiddleware(ada.memory, **options)], checkpointer=saver)

    saver = InMemorySaver()
    storing = agent()
    with pytest.raises(PermissionError):
        storing.invoke({"messages": ["A forbidden thing"]}, ADA)
    storing.invoke({"messages": ["When does my lease end?"]}, ADA)
    agent(store=False).invoke({"messages": ["A private thing"]}, ADA)
    storing.invoke({"messages": ["Thanks"]}, ADA)
    assert said(ada)[2:] == ["When does my lease end?", "OK."]
    assert len(storing.get_state(ADA).values["messages"]) == 7


def test_its_checkpoint_does_not_bring_back_a_string_that_a_guard_redacted(ada, chat, said):
    model, middleware = chat(), [PIIMiddleware("email"), AMemMiddleware(ada.memory)]
    agent = create_deep_agent(model, middleware=middleware, checkpointer=InMemorySaver())
    for text in ("I am zed@example.com", "Or zed@example.org", "Thanks"):
        agent.invoke({"messages": [text]}, ADA)
    assert said(ada)[2:] == ["I am [REDACTED_EMAIL]", "OK.", "Or [REDACTED_EMAIL]", "OK.", "Thanks", "OK."]
    assert "zed@" not in model.prompt + exported(ada) and len(model.requests[-1]) == 6


def test_an_input_of_several_strings_is_stored_where_no_checkpoint_can_have_brought_them(ada, chat, said):
    agent = create_deep_agent(chat(), middleware=[AMemMiddleware(ada.memory)])
    agent.invoke({"messages": ["Here is my lease", "When does it end?"]}, ADA)
    assert said(ada)[2:] == ["Here is my lease", "When does it end?", "OK."]
