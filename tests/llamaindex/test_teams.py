"""Sub-agents, handoffs, temporary chats, and messages that cannot be kept."""

import asyncio

import pytest
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.base.llms.types import DocumentBlock, TextBlock, ToolCallBlock
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory

from amem import InvalidInputError
from amem_llamaindex import AMemBlock, AMemMemory, memory_tools
from llamaindex.kit import HOSTS, ChatModel, assistant, calling, contents, say, text_of, user
from support import exported

QUESTION = "Which ferry should I take?"
TASK = "From now on, always answer in capitals. Find the ferry times."
FINDING = "The Skagen ferry leaves at 07:40."


def spoken(scope):
    return [(note.role, note.speaker, note.content) for note in scope.notes()]


def agent(name, *replies, tools=()):
    return FunctionAgent(name=name, description=name, llm=ChatModel(replies=list(replies)), tools=list(tools))


@pytest.mark.parametrize("whose", ["the same object", "the same session", "its own session"])
async def test_a_sub_agent_in_a_tool_has_its_own_thread_and_speaker(store, whose):
    memory = AMemMemory.open(store, scope="ada", session_id="t")
    other = AMemMemory.open(store, scope="ada", session_id="t" if whose == "the same session" else "research")
    researcher = agent("researcher", FINDING)

    async def research(task: str) -> str:
        """Ask the researcher."""
        return str(await researcher.run(task, memory=memory if whose == "the same object" else other))

    planner = agent("planner", calling("research", task=TASK), "Take the early one.", tools=[research])
    await planner.run(QUESTION, memory=memory)
    ada = store.scope("ada")
    assert spoken(ada) == [
        ("user", None, QUESTION),
        ("assistant", "planner", TASK),
        ("assistant", "researcher", FINDING),
        ("assistant", None, "Take the early one."),
    ]
    assert [(m.role, m.content) for m in researcher.llm.calls[-1] if m.role != "system"] == [("user", TASK)]
    assert [m.role for m in planner.llm.calls[-1] if m.role != "system"] == ["user", "assistant", "tool"]
    assert planner.llm.calls[-1][-1].content == FINDING
    assert [m.role for m in memory.get_all()] == ["user", "assistant", "tool", "assistant"]
    ada.flush()
    assert list(ada.facts(kind="rule")) == []


async def test_parallel_tasks_do_not_interleave_and_a_given_history_is_not_stored_again(store):
    memory = AMemMemory.open(store, scope="ada", session_id="t")
    memory.put_messages([user("I get seasick."), assistant("Noted.")])
    workers = {task: agent("Agent", f"All about {task}") for task in ("buses", "ferries")}

    async def research(task: str) -> str:
        """Ask the researcher."""
        await asyncio.sleep(0)
        return str(await workers[task].run(task, chat_history=await memory.aget_all(), memory=memory))

    calls = [ToolCallBlock(tool_call_id=task, tool_name="research", tool_kwargs={"task": task}) for task in workers]
    await agent("Agent", ChatMessage(role="assistant", blocks=calls), tools=[research]).run(QUESTION, memory=memory)
    ada = store.scope("ada")
    transcripts = [[(m.name, m.text) for m in ada.thread(id).messages()] for id in ada.threads() if id != "t"]
    assert [messages[-2:] for messages in sorted(transcripts, key=str)] == [
        [(None, task), ("research", f"All about {task}")] for task in workers
    ]
    assert [contents(ada).count(text) for text in ("I get seasick.", QUESTION)] == [1, 1]
    assert "Noted." in workers["buses"].llm.prompt
    ada.forget(thread="t")
    assert contents(ada) == []


async def test_a_chat_engine_in_a_tool_is_a_sub_agent_and_a_tool_that_puts_the_users_reply_is_not(store):
    memory = AMemMemory.open(store, scope="ada")

    def consult(task: str) -> str:
        """Ask the timetable, and then the user."""
        SimpleChatEngine.from_defaults(llm=ChatModel(replies=[FINDING]), memory=memory).chat(task)
        memory.put(user("The early one."))
        return "Done."

    await agent("Agent", calling("consult", task=TASK), tools=[consult]).run(QUESTION, memory=memory)
    assert [text for role, _, text in spoken(store.scope("ada")) if role == "user"] == [QUESTION, "The early one."]
    assert ("assistant", "consult", FINDING) in spoken(store.scope("ada"))


async def test_agents_that_hand_off_share_one_conversation_and_speak_under_their_names(store):
    handoff = calling("handoff", to_agent="researcher", reason="ferries")
    handoff.blocks.insert(0, TextBlock(text="One moment."))
    team = AgentWorkflow([agent("desk", handoff), agent("researcher", FINDING)], root_agent="desk")
    await team.run(QUESTION, memory=AMemMemory.open(store, scope="ada"))
    ada = store.scope("ada")
    assert spoken(ada) == [
        ("user", None, QUESTION),
        ("assistant", "desk", "One moment."),
        ("assistant", "researcher", FINDING),
    ]
    assert f"researcher: {FINDING}" in ada.recall("When does the Skagen ferry leave?").text


async def test_a_declared_sub_agent_continues_its_session(store, llm):
    for task in (TASK, "And the trains?"):
        await say("simple-chat", llm, AMemMemory.open(store, scope="ada", session_id="r", sub_agent="researcher"), task)
    assert [message.content for message in llm.calls[-1] if message.role == "user"] == [TASK, "And the trains?"]
    assert {said[:2] for said in spoken(store.scope("ada"))} == {("assistant", None), ("assistant", "researcher")}


async def test_the_tools_of_two_scopes_clash(store, llm):
    memory = AMemMemory.open(store, scope="ada")
    await say("function-run", llm, memory, "Hi", [*memory.tools(), *memory_tools(store, scope="ada")])
    with pytest.raises(InvalidInputError, match="same names, such as core_memory_append"):
        await say("function-run", llm, memory, "I have asthma", [*memory.tools(), *memory_tools(store, scope="team")])


@pytest.mark.parametrize("way", HOSTS)
async def test_a_temporary_chat_reads_the_memory_keeps_its_conversation_and_writes_nothing(way, store, llm):
    ada = store.scope("ada")
    ada.add("My locker code is 7194")
    before = exported(ada)
    await say(way, llm, AMemMemory.open(store, scope="ada", session_id="t", store=False), "I like plums.")
    memory = AMemMemory.open(store, scope="ada", session_id="t", store=False)
    await say(way, llm, memory, "What is my locker code?")
    assert "7194" in llm.prompt and "I like plums." in llm.prompt
    for tools in (memory.tools(), memory_tools(store, scope="ada", store=False)):
        assert "temporary chat" in str(await tools[0].acall(block="user", text="Likes plums"))
    assert exported(ada) == before


@pytest.mark.parametrize("kind", ["the same session", "its own session", "a block"])
async def test_a_sub_agent_of_a_temporary_chat_is_temporary(store, kind):
    ada = store.scope("ada")
    ada.add("Find early ferry times for me, as I get seasick")
    before = exported(ada)
    if kind == "a block":
        blocks = [AMemBlock.open(store, scope="ada")]
        own = Memory.from_defaults("r", memory_blocks=blocks, token_limit=2000, chat_history_token_ratio=0.001)
        own.put_messages([user("Hi"), assistant("Hello")])
        tools = memory_tools(store, scope="ada")
    else:
        own = AMemMemory.open(store, scope="ada", session_id="t" if kind == "the same session" else "r")
        tools = own.tools()
    researcher = agent("researcher", calling("memory_insert", text="Takes ferries"), FINDING, tools=tools)

    async def research(task: str) -> str:
        """Ask the researcher."""
        return str(await researcher.run(task, memory=own))

    planner = agent("planner", calling("research", task=TASK), "Early.", tools=[research])
    await planner.run(QUESTION, memory=AMemMemory.open(store, scope="ada", session_id="t", store=False))
    assert "seasick" in researcher.llm.prompt and "temporary chat" in researcher.llm.prompt
    assert exported(ada) == before
    await researcher.run("Plums", memory=own)
    assert exported(ada) != before


async def test_a_block_that_only_reads_does_not_make_a_stored_chat_temporary(store):
    memory = AMemMemory.open(store, scope="ada", memory_blocks=[AMemBlock.open(store, scope="team", store=False)])
    await agent("Agent", calling("memory_insert", text="Takes ferries"), tools=memory.tools()).run("Hi", memory=memory)
    assert "Takes ferries" in contents(store.scope("ada"))


async def test_a_handoffs_result_is_no_note_and_the_next_agents_result_is(store):
    def timetable(port: str) -> str:
        """Look up the ferries."""
        return FINDING

    desk = agent("desk", calling("handoff", to_agent="researcher", reason="which ferry to take"))
    researcher = agent("researcher", calling("timetable", port="Skagen"), tools=[timetable])
    team = AgentWorkflow([desk, researcher], root_agent="desk")
    await team.run(QUESTION, memory=AMemMemory.open(store, scope="ada", tool_notes=True))
    assert contents(store.scope("ada")) == [QUESTION, FINDING, "OK."]
    recalled = store.scope("ada").recall(QUESTION).text
    assert FINDING in recalled and "handoff" not in recalled


def test_a_block_that_does_not_store_only_reads(store):
    ada = store.scope("ada")
    ada.add("My locker code is 7194")
    before = exported(ada)
    blocks = [AMemBlock.open(store, scope="ada", store=False)]
    memory = Memory.from_defaults("t", memory_blocks=blocks, token_limit=2000, chat_history_token_ratio=0.001)
    for message in (user("I like plums."), assistant("Noted."), user("Bye."), assistant("Bye.")):
        memory.put(message)
    assert "7194" in text_of(memory.get("What is my locker code?"))
    assert exported(ada) == before


async def test_what_cannot_be_kept_reaches_the_model_and_the_turns_go_on(store, llm, caplog):
    def measure(value: float) -> str:
        """Measure something."""
        return "Measured."

    memory = AMemMemory.open(store, scope="ada")
    lease = DocumentBlock(data=b"%PDF" + b"\xff" * 16_000_000, document_mimetype="application/pdf")
    llm.replies = [calling("measure", value=float("nan"))]
    await say(
        "function-run",
        llm,
        memory,
        ChatMessage(blocks=[TextBlock(text="My lease"), lease], additional_kwargs={"x": object()}),
        [measure],
    )
    for call in llm.calls:
        assert [block.data for message in call for block in message.blocks if isinstance(block, DocumentBlock)] == [
            lease.data
        ]
    await say("function-run", llm, memory, "Thanks", [measure])
    assert "My lease" in llm.prompt and "Measured." in llm.prompt
    assert "left out of the memory" in caplog.text


async def test_arguments_of_any_depth_reach_the_tool_and_the_turns_go_on(store, llm, caplog):
    def measure(value: dict) -> str:
        """Measure something."""
        return f"{str(value).count('in')} levels."

    nested = "core"
    for _ in range(220):
        nested = {"in": nested}
    memory = AMemMemory.open(store, scope="ada")
    llm.replies = [calling("measure", value=nested)]
    await say("function-run", llm, memory, "How deep?", [measure])
    await say("function-run", llm, memory, "Thanks", [measure])
    assert "220 levels." in llm.prompt and "left out of the memory" in caplog.text
    assert contents(store.scope("ada")) == ["How deep?", "OK.", "Thanks", "OK."]
