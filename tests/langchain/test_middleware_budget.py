import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from amem import BudgetError
from amem.testing import ScriptedLLM
from amem_langchain import AMemMiddleware

THREAD = {"configurable": {"thread_id": "t1", "user_id": "ada"}}


def conversation(turns):
    messages = []
    for turn in range(turns):
        messages += [HumanMessage(f"Fact f{turn}x concerns the garden shed and its old roof."), AIMessage("Noted.")]
    return [*messages, HumanMessage("What about the shed?")]


def tokens(memory, model):
    return sum(memory.count_tokens(message.text) + 4 for message in model.requests[-1])


def test_the_prompt_is_bounded_and_the_state_is_not(memory, chat, run):
    model = chat()
    middleware = [AMemMiddleware(memory, budget=400)]
    agent = create_agent(model, system_prompt="Reply in Dutch", middleware=middleware, checkpointer=InMemorySaver())
    run(agent, {"messages": conversation(40)}, THREAD)
    assert tokens(memory, model) <= 400
    assert model.prompt.startswith("Reply in Dutch\n\n<summary>")
    assert model.requests[-1][-1].text.endswith("What about the shed?")
    assert len(agent.get_state(THREAD).values["messages"]) == 82


def test_the_messages_that_stay_are_the_frameworks_own(memory, chat):
    requests = []

    @wrap_model_call
    def watching(request, handler):
        requests.append(request)
        return handler(request)

    agent = create_agent(chat(), middleware=[AMemMiddleware(memory, budget=400, recall_budget=0), watching])
    agent.invoke({"messages": conversation(40)}, THREAD)
    (request,) = requests
    assert 1 < len(request.messages) < 81
    assert list(map(id, request.messages)) == list(map(id, request.state["messages"][-len(request.messages) :]))


def test_the_summary_covers_every_evicted_message(open_memory, chat):
    llm, model = ScriptedLLM("A summary."), chat()
    memory = open_memory(llm=llm)
    agent = create_agent(model, middleware=[AMemMiddleware(memory, budget=300, recall_budget=0)])
    agent.invoke({"messages": conversation(30)}, THREAD)
    memory.flush()
    summarized = " ".join(prompt for prompt in llm.prompts if "<text>" in prompt)
    window = " ".join(message.text for message in model.requests[-1][1:])
    assert all((f"f{turn}x" in summarized) != (f"f{turn}x" in window) for turn in range(30))


@pytest.mark.parametrize("profile", [None, {}, {"max_input_tokens": 3000}])
def test_with_no_budget_a_history_that_fits_is_untouched(memory, chat, profile):
    model, messages = chat(profile=profile), [AIMessage("Welcome!"), *conversation(30), SystemMessage("Be brief")]
    create_agent(model, middleware=[AMemMiddleware(memory)]).invoke({"messages": messages}, THREAD)
    assert model.requests[-1] == messages


def test_with_no_budget_it_trims_near_the_limit_of_the_profile(memory, chat):
    model = chat(profile={"max_input_tokens": 1000})
    create_agent(model, middleware=[AMemMiddleware(memory)]).invoke({"messages": conversation(80)}, THREAD)
    assert 400 < tokens(memory, model) <= 850


def test_only_a_budget_that_the_caller_chose_can_be_too_small(memory, chat):
    model, prompt = chat(profile={"max_input_tokens": 100}), "word " * 90
    create_agent(model, system_prompt=prompt, middleware=[AMemMiddleware(memory)]).invoke({"messages": ["hi"]}, THREAD)
    assert [message.text for message in model.requests[-1]] == [prompt, "hi"]
    agent = create_agent(model, system_prompt=prompt, middleware=[AMemMiddleware(memory, budget=85)])
    with pytest.raises(BudgetError):
        agent.invoke({"messages": ["hi"]}, THREAD)


def test_a_huge_result_is_cut_in_a_copy_and_tool_schemas_count(memory, chat):
    @tool(description="Reads the log. " * 50)
    def read_log() -> str:
        return "line of the log\n" * 2000

    model = chat(AIMessage("", tool_calls=[{"id": "c1", "name": "read_log", "args": {}}]), "Done.")
    agent = create_agent(model, [read_log], middleware=[AMemMiddleware(memory, budget=600)])
    state = agent.invoke({"messages": ["Read the log"]}, THREAD)
    _, call, result = model.requests[-1]
    assert (call.tool_calls[0]["id"], result.tool_call_id) == ("c1", "c1")
    assert "characters cut" in result.text
    assert tokens(memory, model) <= 400
    assert state["messages"][2].text == read_log.invoke({})


def test_a_call_with_broken_arguments_keeps_its_result(memory, chat):
    broken = AIMessage("", invalid_tool_calls=[{"id": "c1", "name": "look_up", "args": "{oops", "error": None}])
    messages = [*conversation(40), broken, ToolMessage("Bad JSON", tool_call_id="c1")]
    model = chat()
    create_agent(model, middleware=[AMemMiddleware(memory, budget=400)]).invoke({"messages": messages}, THREAD)
    assert model.requests[-1][-2:] == messages[-2:]


def test_images_and_providers_fields_pass_through(memory, chat, said):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 50_000}}
    thinking = AIMessage([{"type": "reasoning", "id": "rs_1", "summary": []}, {"type": "text", "text": "Hi"}])
    messages = [HumanMessage("Hello"), thinking, HumanMessage([{"type": "text", "text": "My cat"}, image])]
    model = chat()
    create_agent(model, middleware=[AMemMiddleware(memory, budget=1500)]).invoke({"messages": messages}, THREAD)
    assert model.requests[-1] == messages
    assert said(memory.scope("ada")) == ["Hello", "Hi", "My cat", "OK."]
