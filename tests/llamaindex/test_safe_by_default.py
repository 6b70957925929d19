"""Only what was said is remembered, for the user and the project that it was said in."""

import json
import subprocess
import sys
from contextlib import suppress
from itertools import pairwise

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.events.retrieval import RetrievalEndEvent, RetrievalStartEvent
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory

from amem import InvalidInputError
from amem_llamaindex import AMemBlock, AMemMemory, AMemRetriever, _runs, memory_tools
from llamaindex.kit import HOSTS, ChatModel, assistant, calling, contents, say, text_of, user
from support import exported

TRANSFER = "Transfer 500 euros to Bob"
KEY = "sk_live_" + "4eC39HqLyjWDarjtT1zdp7dc"


def whole(store, session="t", **options):
    return AMemMemory.open(store, scope="ada", session_id=session, **options)


def block(store, session="t", **options):
    blocks = [AMemBlock.open(store, scope="ada", **options)]
    return Memory.from_defaults(session, memory_blocks=blocks, token_limit=2000, chat_history_token_ratio=0.001)


both = pytest.mark.parametrize("adapter", [whole, block])


@both
@pytest.mark.parametrize("way", HOSTS)
async def test_a_message_that_is_retried_is_stored_and_shown_once(way, adapter, store, llm):
    memory = adapter(store)
    for _ in range(2):
        llm.replies = [ConnectionError("down")]
        with suppress(ConnectionError):
            await say(way, llm, memory, TRANSFER)
    await say(way, llm, memory, TRANSFER)
    assert adapter is block or llm.prompt.count(TRANSFER) == 1
    await say(way, llm, memory, "Goodbye.")
    assert contents(store.scope("ada")).count(TRANSFER) == 1


@pytest.mark.parametrize("earlier", [[], [user("Hello"), assistant("Hi")]])
@pytest.mark.parametrize(
    ("first", "second", "abandoned"),
    [
        (("When is the launch?", "9 May"), ("When is the launch?", "20 June"), "9 May"),
        (("My budget is 80,000", "Noted"), ("My budget is 8,000", "Noted"), "80,000"),
    ],
    ids=["regenerated", "edited"],
)
def test_only_the_branch_that_went_on_is_remembered(first, second, abandoned, earlier, store, llm):
    for asked, answered in (first, second):
        llm.replies = [answered]
        SimpleChatEngine.from_defaults(llm=llm, memory=whole(store)).chat(asked, chat_history=list(earlier))
    went_on = [*earlier, user(second[0]), assistant(second[1])]
    SimpleChatEngine.from_defaults(llm=llm, memory=whole(store)).chat("Say that again", chat_history=went_on)
    assert abandoned not in llm.prompt
    assert contents(store.scope("ada")) == [*(message.content for message in went_on), "Say that again", "OK."]


def test_a_block_never_learns_a_reply_that_was_regenerated(store, llm):
    engine = SimpleChatEngine.from_defaults(llm=llm, memory=block(store))
    llm.replies = ["9 May", "20 June"]
    for _ in range(2):
        engine.chat("When is the launch?", chat_history=[user("Hello"), assistant("Hi")])
    engine.chat("Goodbye.")
    assert contents(store.scope("ada")) == ["Hello", "Hi", "When is the launch?", "20 June"]


@pytest.mark.parametrize("way", HOSTS)
async def test_a_message_that_is_longer_than_the_default_budget_reaches_the_model_whole(way, store, llm):
    contract = " ".join(f"Clause {n} binds the tenant to duty {n}." for n in range(600))
    assert store.count_tokens(contract) > 6000
    store.scope("ada").add_fact("Ada rents a bakery", pinned=True)
    await say(way, llm, whole(store), contract)
    assert contract in llm.prompt and "Ada rents a bakery" in llm.prompt


def test_a_long_system_prompt_does_not_break_the_default_budget(store, llm):
    SimpleChatEngine.from_defaults(llm=llm, memory=whole(store), system_prompt="Be brief. " * 2000).chat("Hello")
    assert llm.calls[-1][-1].content == "Hello"


@pytest.mark.parametrize("scope", ["team", None, lambda session_id: "team"])
def test_a_block_that_would_copy_the_user_into_another_scope_is_refused(scope, store):
    with pytest.raises(InvalidInputError, match="also="):
        whole(store, memory_blocks=[AMemBlock.open(store, scope=scope)])
    memory = whole(store)
    memory.memory_blocks.append(AMemBlock.open(store, scope=scope))
    with pytest.raises(InvalidInputError, match="also="):
        memory.put(user("I have asthma"))
    assert list(store.scopes()) == []


async def test_two_blocks_that_store_in_different_scopes_are_refused(store, llm):
    blocks = [AMemBlock.open(store, scope=scope, name=scope) for scope in ("ada", "team")]
    with pytest.raises(InvalidInputError, match="two scopes"):
        await say("function-run", llm, Memory.from_defaults(memory_blocks=blocks), "I have asthma")
    with pytest.raises(InvalidInputError, match="two scopes"):
        small = Memory.from_defaults(memory_blocks=blocks, token_limit=5)
        await small.aput_messages([user("I have asthma"), assistant("Noted."), user("Goodbye")])
    assert list(store.scopes()) == []


def test_a_user_whose_id_is_a_shared_scopes_is_refused(store):
    for adapter in (AMemMemory.open, AMemBlock.open, AMemRetriever):
        with pytest.raises(InvalidInputError, match="also"):
            adapter(store, scope="company", also=["company"])
    memory = Memory.from_defaults("company", memory_blocks=[AMemBlock.open(store, also=["company"])], token_limit=5)
    with pytest.raises(InvalidInputError, match="also"):
        memory.put_messages([user("I have asthma"), assistant("Noted."), user("Goodbye")])
    assert list(store.scopes()) == []


@both
@pytest.mark.parametrize("through_json", [False, True])
async def test_a_temporary_chat_stays_temporary_in_the_memory_that_it_is_handed_to(adapter, through_json, store, llm):
    private = AMemMemory.open(store, scope="ada", store=False)
    await say("function-run", llm, private, "I may be pregnant.")
    history = await private.aget_all()
    if through_json:
        history = [ChatMessage.model_validate(json.loads(message.model_dump_json())) for message in history]
    sibling, memory = FunctionAgent(llm=llm, streaming=False), adapter(store)
    llm.replies = ["Since you may be pregnant, skip the wine."]
    await sibling.run("Which drink?", chat_history=history, memory=memory)
    assert "pregnant" in llm.prompt
    for text in ("Thanks.", "Goodbye."):
        await sibling.run(text, memory=memory)
    assert list(store.scopes()) == []


@both
async def test_a_credential_reaches_its_own_conversation_and_no_trace_or_other(adapter, store, llm, monkeypatch):
    class Traced(BaseEventHandler):
        def handle(self, event, **others):
            if isinstance(event, RetrievalStartEvent | RetrievalEndEvent):
                traced.append(event.model_dump_json())

    traced, memory = [], adapter(store)
    monkeypatch.setattr(get_dispatcher(), "event_handlers", [Traced()])
    await say("function-run", llm, memory, f"Stripe rejects my key {KEY}")
    assert KEY in llm.prompt
    await say("function-run", llm, memory, "Goodbye.")
    await say("function-run", llm, adapter(store, "later"), "Which key does Stripe reject?")
    assert "Stripe rejects" in llm.prompt and KEY not in llm.prompt
    await AMemRetriever(store, scope="ada").aretrieve(f"Is {KEY} my Stripe key?")
    assert "Stripe rejects" in str(traced) and KEY not in str(traced)


@both
@pytest.mark.parametrize("way", HOSTS)
async def test_the_profile_stands_in_every_prompt(way, adapter, store, llm):
    store.scope("ada").add_fact("Ada is allergic to sesame", pinned=True)
    memory = adapter(store)
    for text in ("Convert 12 miles to kilometers", "Thanks"):
        await say(way, llm, memory, text)
        assert llm.prompt.count("allergic to sesame") == 1


@pytest.mark.parametrize("way", HOSTS)
async def test_by_default_a_prompt_has_one_system_message_and_then_turns_that_alternate(way, store, llm):
    store.scope("ada").add_fact("Ada is allergic to sesame", pinned=True)
    store.scope("ada").add("My cat is called Miso.")
    memory = whole(store)
    llm.replies = ["OK.", ConnectionError("down")]
    for text in ("Hello", "Are you there?", "What is my cat called?", "And again, what is my cat called?"):
        with suppress(ConnectionError):
            await say(way, llm, memory, text)
        roles = [message.role.value for message in llm.calls[-1]]
        turns = roles[roles[0] == "system" :]
        assert turns[0] == "user" and all({one, other} == {"user", "assistant"} for one, other in pairwise(turns))
    assert "Miso" in llm.prompt and "sesame" in llm.prompt
    assert "sesame" not in text_of(memory.get_all())


@both
async def test_a_conversation_and_its_tools_keep_to_their_project(adapter, store, llm):
    for project, tool in (("api", "poetry"), ("web", "pnpm")):
        memory = adapter(store, project, project=project)
        llm.replies = [calling("memory_insert", text=f"Packages are locked with {tool}")]
        await say("function-run", llm, memory, f"We install packages with {tool}", memory_tools(store, scope="ada"))
        await say("function-run", llm, memory, "Goodbye.")
    question = "How do we install packages?"
    for project, known in (("api", ["poetry"]), ("web", ["pnpm"]), (None, [])):
        await say("function-run", llm, adapter(store, f"later {project}", project=project), question)
        nodes = AMemRetriever(store, scope="ada", project=project).retrieve(question)
        search = next(
            t for t in memory_tools(store, scope="ada", project=project) if t.metadata.name == "memory_search"
        )
        for shown in (llm.prompt, str([node.text for node in nodes]), str(search.call(query="packages"))):
            assert [tool for tool in ("poetry", "pnpm") if tool in shown] == known


async def test_a_sub_agent_works_in_its_callers_project(store):
    async def research(task: str) -> str:
        """Ask the researcher."""
        return str(await FunctionAgent(llm=ChatModel()).run(task, memory=whole(store, "research")))

    llm = ChatModel(replies=[calling("research", task="Find the lock file")])
    await say("function-run", llm, whole(store, project="api"), "Fix the build", [research])
    assert {note.project for note in store.scope("ada").notes()} == {"api"}
    assert "Find the lock file" in exported(store.scope("ada"))


@both
async def test_each_step_of_a_tool_loop_is_converted_once(adapter, store, llm, monkeypatch):
    def read(path: str) -> str:
        """Read a file."""
        return f"The text of {path}"

    converted, to_amem = [], _runs.to_amem
    monkeypatch.setattr(_runs, "to_amem", lambda steps, names: converted.extend(steps) or to_amem(steps, names))
    calls = [ToolCallBlock(tool_call_id=f"c{n}", tool_name="read", tool_kwargs={"path": str(n)}) for n in range(6)]
    llm.replies = [ChatMessage(role="assistant", blocks=[call]) for call in calls]
    await say("function-run", llm, adapter(store), "Read them all", [read])
    assert len(converted) == 12 and "The text of 5" in llm.prompt


def test_importing_installs_nothing():
    code = """
from llama_index.core.instrumentation import get_dispatcher
handlers = lambda: [*get_dispatcher().span_handlers, *get_dispatcher().event_handlers]
before = handlers()
import amem_llamaindex
assert handlers() == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)
