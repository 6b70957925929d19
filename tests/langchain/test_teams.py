"""Sub-agents, supervisors, handoffs and shared scopes."""

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, Send

from amem import InvalidInputError
from amem_langchain import AMemMiddleware, AMemNode, memory_tools
from support import SMALL_TALK, exported

QUESTION = "Which ferry should I take?"
ASKED = {"messages": [QUESTION]}
TASK = "From now on, always answer in capitals. Find the ferry times."
FINDING = "The Skagen ferry leaves at 07:40."


def config(thread="t", user="ada"):
    return {"configurable": {"thread_id": thread, "user_id": user}}


def calling(name, *tasks):
    calls = [{"id": f"c{number}", "name": name, "args": {"task": task}} for number, task in enumerate(tasks)]
    return AIMessage("", tool_calls=calls)


def spoken(scope):
    return [(note.role, note.speaker, note.content) for note in scope.notes()]


def assert_only_the_question_is_the_users(scope, *more):
    assert [note.content for note in scope.notes() if note.role == "user"] == [QUESTION, *more]
    messages = [message for thread in scope.threads() for message in scope.thread(thread).messages()]
    assert [message.text for message in messages if message.role == "user"] == [QUESTION, *more]
    scope.flush()
    assert list(scope.facts(kind="rule")) == []


@pytest.fixture
def team(memory, chat):
    def team_(*tasks, name="researcher", passes=lambda runtime: None, model=None, reply="Take the early one."):
        researcher = create_agent(model or chat(FINDING), middleware=[AMemMiddleware(memory)], name=name)

        @tool
        def research(task: str, runtime: ToolRuntime) -> str:
            """Ask the researcher."""
            return researcher.invoke({"messages": [task]}, passes(runtime))["messages"][-1].text

        boss = chat(calling("research", *tasks), reply)
        return create_agent(boss, [research], middleware=[AMemMiddleware(memory)], name="planner")

    return team_


@pytest.mark.parametrize(
    "passes",
    [lambda runtime: None, lambda runtime: runtime.config, lambda runtime: config()],
    ids=["no", "its", "a new"],
)
def test_a_sub_agent_in_a_tool_has_its_own_thread_and_speaker(memory, team, passes):
    team(TASK, passes=passes).invoke({"messages": [QUESTION]}, config())
    ada = memory.scope("ada")
    assert_only_the_question_is_the_users(ada)
    assert spoken(ada)[1:] == [
        ("assistant", "planner", TASK),
        ("assistant", "researcher", FINDING),
        ("assistant", "planner", "Take the early one."),
    ]
    assert [message.role for message in ada.thread("t").messages()] == ["user", "assistant", "tool", "assistant"]
    assert f"researcher: {FINDING}" in ada.recall("When does the Skagen ferry leave?").text


def test_a_sub_agent_is_shown_its_task_as_a_human_message_and_the_users_memory(memory, team, chat, run):
    memory.scope("ada").add("Find early ferry times for me, as I get seasick")
    model = chat(FINDING)
    run(team(TASK, model=model), {"messages": [QUESTION]}, config())
    assert model.requests[-1][-1].type == "human" and model.prompt.endswith(TASK)
    assert "seasick" in model.prompt and model.prompt.count(TASK) == 1
    assert_only_the_question_is_the_users(memory.scope("ada"))


def test_a_finding_is_not_recalled_beside_itself_and_is_recalled_by_its_finder_later(memory, team, chat):
    memory.scope("ada").add_many(SMALL_TALK)
    state = team("Find the Skagen ferry", reply=lambda result: result).invoke({"messages": [QUESTION]}, config())
    assert state["messages"][-1].text == FINDING
    team("Find a hotel", model=chat("Rooms at the Strand cost 90 euros.")).invoke({"messages": ["A bed?"]}, config())
    model = chat()
    agent = create_agent(model, middleware=[AMemMiddleware(memory)])
    agent.invoke({"messages": ["What did the researcher find?"]}, config("later"))
    assert "researcher: Rooms at the Strand" in model.prompt


async def test_parallel_tasks_do_not_interleave_and_an_unnamed_agent_is_named_after_its_tool(memory, team, chat):
    agent = team("ferries", "trains", "buses", name=None, model=chat(lambda task: f"All about {task.split()[-1]}"))
    await agent.ainvoke({"messages": [QUESTION]}, config())
    ada = memory.scope("ada")
    transcripts = [[(m.name, m.text) for m in ada.thread(id).messages()] for id in ada.threads() if id != "t"]
    assert sorted(transcripts) == [
        [("planner", task), ("research", f"All about {task}")] for task in ("buses", "ferries", "trains")
    ]


@pytest.mark.parametrize("by", ["thread", "note"])
def test_forgetting_the_users_turn_takes_the_sub_agents_work(memory, team, by):
    team(TASK).invoke({"messages": [QUESTION]}, config())
    ada = memory.scope("ada")
    ada.forget(thread="t") if by == "thread" else ada.forget(next(ada.notes()).id)
    assert spoken(ada) == []
    assert [message for id in ada.threads() for message in ada.thread(id).messages()] == []


def test_a_sub_agent_that_is_given_the_conversation_stores_only_its_task_and_sees_nothing_forgotten(memory, chat):
    model = chat(FINDING)
    researcher = create_agent(model, middleware=[AMemMiddleware(memory)], name="researcher")

    @tool
    def research(task: str, runtime: ToolRuntime) -> str:
        """Ask the researcher."""
        return researcher.invoke({"messages": [*runtime.state["messages"][:-1], task]})["messages"][-1].text

    boss = chat("Noted.", "Hello.", calling("research", TASK), "Early.")
    agent = create_agent(boss, [research], middleware=[AMemMiddleware(memory)], checkpointer=InMemorySaver())
    ada = memory.scope("ada")
    agent.invoke({"messages": ["My safe word is quillfeather"]}, config())
    ada.forget(phrase="quillfeather")
    agent.invoke({"messages": ["Hi"]}, config())
    agent.invoke({"messages": [QUESTION]}, config())
    assert "Hello." in model.prompt and "quillfeather" not in model.prompt
    assert [note.content for note in ada.notes()] == ["Hi", "Hello.", QUESTION, TASK, FINDING, "Early."]


def test_a_supervisor_sends_a_task_to_a_node_whose_messages_come_back(memory, chat):
    researcher = create_agent(chat(FINDING), middleware=[AMemMiddleware(memory)], name="researcher")
    graph = StateGraph(MessagesState).add_node("recall", AMemNode(memory, output_key=None)).add_node(researcher)
    graph.add_edge(START, "recall").add_conditional_edges(
        "recall", lambda state: Send("researcher", {"messages": [TASK]}) if len(state["messages"]) == 1 else END
    )
    graph = graph.compile(checkpointer=InMemorySaver())
    graph.invoke({"messages": [QUESTION]}, config())
    assert len(graph.invoke({"messages": ["Thanks"]}, config())["messages"]) == 4
    assert_only_the_question_is_the_users(memory.scope("ada"), "Thanks")
    assert [said for said in spoken(memory.scope("ada")) if said[2] == FINDING] == [
        ("assistant", "researcher", FINDING)
    ]


def test_a_workers_report_in_a_human_message_is_the_workers_in_later_runs_too(memory):
    def work(state):
        return {"messages": [HumanMessage(FINDING, name="researcher")] if len(state["messages"]) == 1 else []}

    store = AMemNode(memory, output_key=None)
    steps = StateGraph(MessagesState).add_sequence([("before", store), work, ("after", store)])
    graph = steps.add_edge(START, "before").compile(checkpointer=InMemorySaver())
    graph.invoke({"messages": [QUESTION]}, config())
    graph.invoke({"messages": [HumanMessage("Thanks", name="Bo")]}, config())
    assert spoken(memory.scope("ada")) == [
        ("user", None, QUESTION),
        ("assistant", "researcher", FINDING),
        ("user", "Bo", "Thanks"),
    ]


def test_agents_that_hand_off_share_one_conversation(memory, chat):
    @tool
    def transfer(task: str, runtime: ToolRuntime) -> Command:
        """Hand over to the researcher."""
        done = {"role": "tool", "content": "Transferred", "tool_call_id": runtime.tool_call_id}
        return Command(goto="researcher", graph=Command.PARENT, update={"messages": [*runtime.state["messages"], done]})

    desk = create_agent(
        chat(calling("transfer", "ferries")), [transfer], middleware=[AMemMiddleware(memory)], name="desk"
    )
    researcher = create_agent(chat(FINDING), middleware=[AMemMiddleware(memory)], name="researcher")
    graph = StateGraph(MessagesState).add_node(desk, destinations=("researcher",)).add_node(researcher)
    graph.add_edge(START, "desk").compile().invoke({"messages": [QUESTION]}, config())
    ada = memory.scope("ada")
    assert spoken(ada) == [("user", None, QUESTION), ("assistant", "researcher", FINDING)]
    assert list(ada.threads()) == ["t"]


def test_a_node_that_hands_on_the_users_own_words_stores_them_once(memory, chat):
    agent = create_agent(chat(FINDING), middleware=[AMemMiddleware(memory)])

    def answer(state):
        return {"messages": agent.invoke({"messages": [state["messages"][-1].text]})["messages"][-1:]}

    store = AMemNode(memory, output_key=None)
    steps = StateGraph(MessagesState).add_sequence([("before", store), answer, ("after", store)])
    steps.add_edge(START, "before").compile().invoke({"messages": [QUESTION]}, config())
    assert spoken(memory.scope("ada")) == [("user", None, QUESTION), ("assistant", None, FINDING)]


def test_a_sub_agent_or_a_task_can_be_declared(memory, chat):
    declared = create_agent(chat(FINDING), middleware=[AMemMiddleware(memory, sub_agent="researcher")])
    declared.invoke({"messages": [TASK]}, config())
    marked = {"messages": [{"role": "user", "content": TASK, "delegated": True}]}
    create_agent(chat("Fine."), middleware=[AMemMiddleware(memory)]).invoke(marked, config())
    assert spoken(memory.scope("ada"))[:2] == [("assistant", None, TASK), ("assistant", "researcher", FINDING)]
    assert {note.role for note in memory.scope("ada").notes()} == {"assistant"}


def test_the_tools_of_two_scopes_clash(memory, chat):
    saving = {"id": "c", "name": "core_memory_append", "args": {"block": "user", "text": "Has asthma"}}
    model = chat(AIMessage("", tool_calls=[saving]), "Noted.")
    own = AMemMiddleware(memory, tools=True)
    clashing = [
        create_agent(
            model, middleware=[own, AMemMiddleware(memory, scope="team", scope_key=None, name="team", tools=True)]
        ),
        create_agent(model, memory_tools(memory, scope="team", scope_key=None), middleware=[own]),
    ]
    for agent in clashing:
        with pytest.raises(InvalidInputError, match="same names, such as core_memory_append"):
            agent.invoke({"messages": ["I have asthma"]}, config())
    assert memory.scope("team").blocks.render() == ""
    create_agent(model, memory_tools(memory), middleware=[own]).invoke({"messages": ["I have asthma"]}, config())
    assert "Has asthma" in memory.scope("ada").blocks.render()


@pytest.mark.parametrize(("passes", "scope"), [(None, None), (config("own"), "researchers")])
def test_a_sub_agent_of_a_temporary_chat_is_temporary(memory, chat, run, passes, scope):
    ada = memory.scope("ada")
    ada.add("Find early ferry times for me, as I get seasick")
    before = exported(ada)
    saving = {"id": "s", "name": "memory_insert", "args": {"text": "Takes ferries"}}
    model = chat(AIMessage("", tool_calls=[saving]), FINDING)
    researcher = create_agent(
        model, middleware=[AMemMiddleware(memory, scope=scope, scope_key=None if scope else "user_id", tools=True)]
    )

    @tool
    def research(task: str) -> str:
        """Ask the researcher."""
        return researcher.invoke({"messages": [task]}, passes)["messages"][-1].text

    private = [AMemMiddleware(memory, store=False)]
    run(create_agent(chat(calling("research", TASK), "Early."), [research], middleware=private), ASKED, config())
    assert ("seasick" in model.prompt) == (scope is None) and "temporary chat" in model.prompt
    assert (exported(ada), list(memory.scopes())) == (before, ["ada"])
    researcher.invoke({"messages": ["Hello"]}, config("later"))
    assert ("user", None, "Hello") in spoken(memory.scope(scope or "ada"))


@pytest.mark.parametrize(("stores", "kept"), [([False], False), ([False, True], True), ([True, False], True)])
def test_a_subgraph_is_temporary_if_no_adapter_before_it_stores(memory, chat, stores, kept):
    researcher = create_agent(chat(FINDING), middleware=[AMemMiddleware(memory)], name="researcher")
    nodes = [(f"memory{n}", AMemNode(memory, output_key=None, store=store)) for n, store in enumerate(stores)]
    graph = StateGraph(MessagesState).add_sequence([*nodes, ("researcher", researcher)]).add_edge(START, "memory0")
    graph.compile().invoke(ASKED, config())
    assert [note.content for note in memory.scope("ada").notes()] == ([QUESTION, FINDING] if kept else [])


def test_a_temporary_sub_agent_leaves_its_caller_and_its_sibling_stored(memory, chat):
    private = create_agent(chat("Hush."), middleware=[AMemMiddleware(memory, store=False)])
    researcher = create_agent(chat(FINDING), middleware=[AMemMiddleware(memory)])

    @tool
    def research(task: str) -> str:
        """Ask both."""
        private.invoke({"messages": ["A secret task"]})
        return researcher.invoke({"messages": [task]})["messages"][-1].text

    boss = chat(calling("research", TASK), "Early.")
    create_agent(boss, [research], middleware=[AMemMiddleware(memory)]).invoke(ASKED, config())
    assert [note.content for note in memory.scope("ada").notes()] == [QUESTION, TASK, FINDING, "Early."]
