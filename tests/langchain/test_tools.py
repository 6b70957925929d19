import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_tests.integration_tests import ToolsIntegrationTests
from langchain_tests.unit_tests import ToolsUnitTests
from langgraph.checkpoint.memory import InMemorySaver

from amem import InvalidInputError, tool_specs
from amem_langchain import AMemMiddleware, memory_tools

EXAMPLES = {
    "core_memory_append": {"block": "user", "text": "Likes tea"},
    "core_memory_replace": {"block": "user", "old": "tea", "new": "coffee"},
    "conversation_search": {"query": "tea"},
    "memory_insert": {"text": "Ada likes tea"},
    "memory_search": {"query": "tea"},
    "memory_open": {"id": "n1"},
    "document_read": {},
    "memory_forget": {"phrase": "tea"},
}


def named(memory, name, **options):
    return next(tool for tool in memory_tools(memory, forget=True, **options) if tool.name == name)


def calling(name, **arguments):
    return AIMessage("", tool_calls=[{"id": f"call-{name}", "name": name, "args": arguments}])


class EachTool:
    @pytest.fixture(autouse=True, params=[spec.name for spec in tool_specs(forget=True)])
    def _each(self, request, open_memory):
        self.each = named(open_memory(":memory:"), request.param, scope="ada")

    @property
    def tool_constructor(self):
        return self.each

    @property
    def tool_invoke_params_example(self):
        return EXAMPLES[self.each.name]


class TestStandardUnitSuite(EachTool, ToolsUnitTests):
    pass


class TestStandardIntegrationSuite(EachTool, ToolsIntegrationTests):
    pass


def test_the_model_sees_only_the_tools_own_arguments(memory):
    schemas = [convert_to_openai_tool(tool)["function"] for tool in memory_tools(memory)]
    shown = {schema["name"]: set(schema["parameters"]["properties"]) for schema in schemas}
    assert shown == {spec.name: set(spec.arguments.model_fields) for spec in tool_specs()}
    assert "memory_forget" not in shown


def test_an_agent_edits_and_searches_the_memory_of_the_runs_user(memory, chat, run):
    memory.scope("ada").add("My PIN is 1111")
    memory.scope("bo").add("My PIN is 2222")
    model = chat(
        calling("core_memory_append", block="user", text="Likes tea"),
        calling("memory_search", query="PIN", page=None),
        "Done.",
    )
    agent = create_agent(model, middleware=[AMemMiddleware(memory, tools=True)])
    run(agent, {"messages": ["Hello"]}, context={"user_id": "bo"})
    assert "Likes tea" in model.requests[-1][0].text
    assert "2222" in model.requests[-1][-1].text
    assert "1111" not in model.prompt


def test_a_wrong_call_goes_back_to_the_model(memory, chat):
    memory.scope("ada").add("My PIN is 1111")
    model = chat(calling("memory_search", query="PIN", user_id="ada"), calling("memory_open", id="nope"), "Sorry.")
    state = create_agent(model, memory_tools(memory)).invoke({"messages": ["PIN?"]}, context={"user_id": "bo"})
    assert ["Error" in message.text for message in state["messages"] if message.type == "tool"] == [True, True]
    assert "1111" not in model.prompt


def test_the_model_can_forget_on_request(memory, chat, said):
    model = chat("Noted.", calling("memory_forget", phrase="quillfeather"), "Gone.", "No idea.")
    middleware = [AMemMiddleware(memory, scope="ada", tools=True, forget=True)]
    agent = create_agent(model, middleware=middleware, checkpointer=InMemorySaver())
    for text in ("My safe word is quillfeather", "Forget quillfeather", "What is my safe word?"):
        agent.invoke({"messages": [text]}, {"configurable": {"thread_id": "t1"}})
    assert "quillfeather" not in repr(model.requests[-1])
    assert said(memory.scope("ada")) == ["What is my safe word?", "No idea."]


def test_outside_a_graph_the_user_comes_from_the_config(memory):
    memory.scope("ada").add("My PIN is 1111")
    search = named(memory, "memory_search")
    assert "1111" in search.invoke("PIN", {"configurable": {"user_id": "ada"}})
    with pytest.raises(InvalidInputError, match="user_id"):
        search.invoke("PIN")
