import operator
from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

from amem import InvalidInputError
from amem.testing import HashingEmbedder, ScriptedLLM
from amem_langchain import AMemNode, Window


class State(MessagesState):
    user_id: str
    memories: str
    window: Window


class RawState(TypedDict):
    messages: Annotated[list, operator.add]
    memories: str


class Research(TypedDict):
    question: str
    findings: Annotated[list, operator.add]
    memories: str


ADA = {"configurable": {"thread_id": "t1", "user_id": "ada"}}
LATER = {"configurable": {"thread_id": "t2", "user_id": "ada"}}


def reply(state):
    return {"messages": [("ai", "OK.")]}


def workflow(*steps, state=State, checkpointer=None, **options):
    graph = StateGraph(state)
    for number, step in enumerate(steps):
        graph.add_node(f"step{number}", step, **options)
        graph.add_edge(f"step{number - 1}" if number else START, f"step{number}")
    return graph.compile(checkpointer=checkpointer or InMemorySaver())


def test_recalled_text_goes_under_a_key_of_its_own(memory, said, run):
    graph = workflow(AMemNode(memory), reply, AMemNode(memory, output_key=None))
    run(graph, {"messages": ["I moved to Berlin"]}, ADA)
    seen = run(graph, {"messages": ["Have I moved?"]}, LATER)
    state = graph.get_state(LATER).values
    assert type(state["memories"]) is str
    assert "I moved to Berlin" in state["memories"]
    assert "Have I moved?" not in state["memories"]
    assert len(state["messages"]) == 2
    assert said(memory.scope("ada")) == ["I moved to Berlin", "OK.", "Have I moved?", "OK."]
    assert run.mode not in ("stream", "astream") or "Berlin" not in repr(seen)


def test_with_no_budget_it_recalls_from_the_states_own_messages_too(memory):
    messages = ["I moved to Berlin", ("ai", "Nice"), "Have I moved?"]
    assert "Berlin" in workflow(AMemNode(memory)).invoke({"messages": messages}, ADA)["memories"]


def test_the_user_may_be_in_the_state_and_the_run_comes_first(memory):
    graph = workflow(AMemNode(memory))
    graph.invoke({"messages": ["hi"], "user_id": "bo"}, {"configurable": {"thread_id": "t0"}})
    graph.invoke({"messages": ["hi"], "user_id": "eve"}, ADA)
    assert sorted(memory.scopes()) == ["ada", "bo"]
    with pytest.raises(InvalidInputError, match="put 'user_id' in the input"):
        graph.invoke({"messages": ["hi"]}, {"configurable": {"thread_id": "t3"}})


def test_speaker_time_and_metadata_reach_the_note(memory):
    dated = {"role": "user", "name": "Ada", "content": "Cast off!", "at": "2020-03-01", "metadata": {"room": 4}}
    workflow(AMemNode(memory)).invoke({"messages": [dated, ChatMessage("Good", role="Bo")]}, ADA)
    first, second = memory.scope("ada").notes()
    assert (first.speaker, str(first.at.date()), first.metadata) == ("Ada", "2020-03-01", {"room": 4})
    assert second.speaker == "Bo"


@pytest.mark.parametrize("state", [State, RawState])
def test_a_retry_stores_nothing_twice(memory, said, run, state):
    node, attempts = AMemNode(memory), []

    def flaky(state: Any):
        attempts.append(node.invoke(state))
        if len(attempts) < 3:
            raise ConnectionError
        return attempts[-1]

    retrying = RetryPolicy(initial_interval=0, jitter=False)
    run(workflow(flaky, reply, node, state=state, retry_policy=retrying), {"messages": [("user", "hi")]}, ADA)
    assert said(memory.scope("ada")) == ["hi", "OK."]


def test_a_subgraph_that_is_interrupted_stores_nothing_twice(memory, said, tmp_path):
    inner = StateGraph(State).add_sequence([("memory", AMemNode(memory)), ("ask", lambda state: interrupt("?") and {})])
    with SqliteSaver.from_conn_string(str(tmp_path / "checkpoints")) as saver:
        steps = AMemNode(memory, budget=500), inner.add_edge(START, "memory").compile(), reply, AMemNode(memory)
        graph, thread = workflow(*steps, checkpointer=saver), {"configurable": {"thread_id": "t1"}}
        assert graph.invoke({"messages": ["hi"]}, thread, context={"user_id": "ada"})["__interrupt__"]
        state = graph.invoke(Command(resume="yes"), thread, context={"user_id": "ada"})
    assert said(memory.scope("ada")) == ["hi", "OK."]
    assert [message.text for message in state["window"]["messages"]] == ["hi"]


@pytest.mark.parametrize("state", [State, RawState])
def test_time_travel_keeps_both_branches_once(memory, said, state):
    answers = iter(["Paris", "Sunny", "Rome"])
    node = AMemNode(memory)
    graph = workflow(node, lambda state: {"messages": [("ai", next(answers))]}, node, state=state)
    graph.invoke({"messages": [("user", "Pick a city")]}, ADA)
    graph.invoke({"messages": [("user", "Weather?")]}, ADA)
    opening = [snapshot for snapshot in graph.get_state_history(ADA) if snapshot.next == ("step0",)][-1]
    graph.invoke(None, {"configurable": opening.config["configurable"] | {"user_id": "ada"}})
    assert said(memory.scope("ada")) == ["Pick a city", "Paris", "Weather?", "Sunny", "Rome"]


def test_an_edit_corrects_the_note_and_a_removal_leaves_it(memory, said):
    graph, ada = workflow(AMemNode(memory)), memory.scope("ada")
    graph.invoke({"messages": [HumanMessage("I live in Bonn", id="m1"), AIMessage("Nice", id="m2")]}, ADA)
    graph.update_state(ADA, {"messages": [HumanMessage("I live in Bern", id="m1"), RemoveMessage("m2")]})
    graph.invoke({"messages": ["Thanks"]}, ADA)
    assert said(ada) == ["I live in Bern", "Nice", "Thanks"]
    assert [each.content for each in ada.history(next(ada.notes()).id)] == ["I live in Bonn", "I live in Bern"]


def test_a_channel_without_ids_keeps_a_second_yes(memory, said):
    graph = workflow(AMemNode(memory), reply, AMemNode(memory), state=RawState)
    for message in (("user", "yes"), {"role": "user", "content": "yes"}, "yes"):
        graph.invoke({"messages": [message]}, ADA)
    assert said(memory.scope("ada")) == ["yes", "OK."] * 3


def test_parallel_branches_store_each_thing_once(memory, said, run):
    class Shared(State):
        findings: Annotated[list, operator.add]

    graph = StateGraph(Shared).add_node("store", AMemNode(memory, record="findings", output_key=None))
    branches = [["Kilns run hot", f"Glaze {number} cracks"] for number in range(4)]
    graph.add_conditional_edges(START, lambda state: [Send("store", state | {"findings": each}) for each in branches])
    run(graph.compile(), {"messages": ["Study glazes"]}, ADA)
    expected = [*(f"Glaze {number} cracks" for number in range(4)), "Kilns run hot", "Study glazes"]
    assert sorted(said(memory.scope("ada"))) == expected


class ResearchModel(BaseModel):
    question: str
    findings: list = []
    memories: str = ""


@dataclass
class ResearchRecord:
    question: str
    findings: list = field(default_factory=list)
    memories: str = ""


@pytest.mark.parametrize("state", [Research, ResearchModel, ResearchRecord])
def test_a_state_without_messages_records_keys_and_recalls_for_a_query(memory, said, state):
    node = AMemNode(memory, record=["findings"], query_key="question")
    findings = ["The pump leaks", {"valve": "défaut"}, Document("Seals wear out"), "", None]
    graph = workflow(node, node, state=state)
    assert "The pump leaks" in graph.invoke({"question": "What leaks?", "findings": findings}, ADA)["memories"]
    assert said(memory.scope("ada")) == ["The pump leaks", '{"valve": "défaut"}', "Seals wear out"]


def test_a_forgotten_finding_does_not_come_back_from_the_checkpoint(memory, said):
    graph = workflow(AMemNode(memory, record="findings", query_key="question"), state=Research)
    graph.invoke({"question": "Code?", "findings": ["The code is quillfeather"]}, ADA)
    memory.scope("ada").forget(phrase="quillfeather")
    assert graph.invoke({"question": "Code?"}, ADA)["memories"] == ""
    assert said(memory.scope("ada")) == []


@pytest.mark.parametrize(("flush", "context"), [(True, "About: hi"), (30, "About: hi"), (False, "")])
def test_flush_finishes_analysis_before_the_next_step(open_memory, flush, context):
    memory, seen = open_memory(llm=ScriptedLLM()), []
    graph = workflow(AMemNode(memory, flush=flush), lambda state: seen.extend(memory.scope("ada").notes()))
    graph.invoke({"messages": ["hi"]}, ADA)
    assert [note.context for note in seen] == [context]


def test_a_budget_gives_a_summary_and_window_that_are_not_streamed(folder, chat, run):
    node = AMemNode(folder, llm=chat("INTERNAL"), budget=400, flush=True, embedder=HashingEmbedder(), worker=False)
    node.memory.scope("ada").blocks.set("user", "Prefers Dutch")
    turns = [(role, f"Turn {n} is about gardening tools. " * 4) for n in range(12) for role in ("user", "ai")]
    graph = workflow(node)
    seen = run(graph, {"messages": [("system", "Be kind"), *turns, "Which tools?"]}, ADA)

    state = graph.get_state(ADA).values
    summary, messages = state["window"]["summary"], state["window"]["messages"]
    assert "INTERNAL" in summary
    assert "Prefers Dutch" in state["memories"]
    assert "INTERNAL" not in state["memories"]
    assert len(state["messages"]) == 26
    assert messages == [state["messages"][0], *state["messages"][1 - len(messages) :]]
    assert sum(map(node.memory.count_tokens, [summary, state["memories"], *(m.text for m in messages)])) <= 400
    if run.mode == "astream_events":
        assert not [event for event in seen if "chat_model" in event["event"]]
    elif "stream" in run.mode:
        assert seen == []


@pytest.mark.parametrize(
    ("state", "options", "cause"),
    [
        ({"chat": []}, {}, "no 'messages'"),
        ({"findings": ["x"]}, {"record": "findings", "query_key": "question"}, "no 'question'"),
        ({"messages": "secret"}, {}, "must be a list"),
        ({"messages": [{"text": "secret"}]}, {}, "each message must be"),
        ({"messages": [{"role": "user", "content": "secret", "at": "May"}]}, {}, "ISO"),
        ({"findings": ["secret", object()]}, {"record": "findings"}, "'findings' must be text or JSON"),
        ({}, {"record": "memories"}, "writes and reads"),
        ({}, {"flush": -1}, "flush"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(memory, state, options, cause):
    with pytest.raises(InvalidInputError, match=cause) as raised:
        AMemNode(memory, **options).invoke(state, ADA)
    assert "secret" not in str(raised.value)
    assert memory.stats().notes == 0
