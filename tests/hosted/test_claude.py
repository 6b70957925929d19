"""Signed thinking and the prompt cache."""

import random

import anthropic
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, dynamic_prompt
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from llama_index.core.agent.workflow import FunctionAgent

from amem_langchain import AMemMiddleware
from amem_llamaindex import AMemMemory
from hosted.clients import langchain_model, llamaindex_model
from support import SMALL_TALK

ADA = {"configurable": {"user_id": "ada", "thread_id": "t"}}
HANDBOOK = " ".join(f"Rule {number}: answer questions on topic {number} with care." for number in range(90))


def order(item: str) -> str:
    """Place an order."""
    return f"Ordered {item}."


def agent_of(claude, *middleware, tools=(order,), system=HANDBOOK, saver=None, **options):
    model = langchain_model(claude, **options)
    saver = saver or InMemorySaver()
    return create_agent(model, tools, system_prompt=system, middleware=middleware, checkpointer=saver)


def test_the_mock_refuses_thinking_after_a_changed_prompt(claude):
    agent = agent_of(claude, dynamic_prompt(lambda request: f"There are {len(request.messages)} messages."))
    agent.invoke({"messages": ["Hello"]}, ADA)
    with pytest.raises(anthropic.BadRequestError, match="bound to another prefix"):
        agent.invoke({"messages": ["Hello again"]}, ADA)


@pytest.mark.parametrize("output_version", ["v0", "v1"])
def test_a_turn_that_outgrows_its_budget_keeps_its_thinking_and_the_next_one_fits(claude, open_memory, output_version):
    def read(page: int) -> str:
        """Read a page."""
        return " ".join(SMALL_TALK * 3)

    memory = open_memory()
    agent = agent_of(
        claude, AMemMiddleware(memory, budget=1200), tools=[read], system="Hi.", output_version=output_version
    )
    agent.invoke({"messages": ["My kayak is red"]}, ADA)
    claude.script += [("read", {"page": page}) for page in range(5)]
    agent.invoke({"messages": ["Read it all"]}, ADA)
    assert claude.prompt.count('"signature"') == 5 and "My kayak is red" in claude.prompt
    agent.invoke({"messages": ["Thanks"]}, ADA)
    assert '"signature"' not in claude.prompt and claude.usage[-1].plain < 1200 < claude.usage[-2].plain


def test_a_turn_far_past_its_budget_sheds_its_thinking_and_its_oldest_steps(claude, open_memory):
    def read(page: int) -> str:
        """Read a page."""
        return " ".join(SMALL_TALK * 22)

    claude.wants_thinking_back = False
    claude.script += [("read", {"page": page}) for page in range(9)]
    agent_of(claude, AMemMiddleware(open_memory(), budget=4000), tools=[read], system="Hi.").invoke(
        {"messages": ["Go"]}, ADA
    )
    assert claude.usage[-1].plain < max(usage.plain for usage in claude.usage) < 21_000


@pytest.mark.parametrize("framework", ["langchain", "llamaindex"])
async def test_what_the_application_forgets_during_a_turn_leaves_the_prompt_at_once(claude, open_memory, framework):
    ada = open_memory().scope("ada")
    note = ada.add("My gate word is quillfeather")

    def tidy() -> str:
        """Tidy up."""
        ada.forget(note.id)
        return "Tidy."

    claude.wants_thinking_back = False
    claude.script += [("tidy", {}), ("order", {"item": "a lamp"})]
    if framework == "langchain":
        agent_of(claude, AMemMiddleware(ada.memory), tools=[tidy, order]).invoke({"messages": ["My gate word?"]}, ADA)
    else:
        agent = FunctionAgent(llm=llamaindex_model(claude), tools=[tidy, order], streaming=False)
        await agent.run("My gate word?", memory=AMemMemory.open(ada.memory, scope="ada"))
    assert ["quillfeather" in str(request) for request in claude.requests] == [True, False, False]
    assert claude.prompt.count('"signature"') == 1


@pytest.mark.parametrize("changed", [False, True])
def test_another_process_resumes_a_turn_and_keeps_its_thinking_unless_the_memory_changed(claude, open_memory, changed):
    saver = InMemorySaver()

    def started(memory):
        return agent_of(claude, AMemMiddleware(memory), HumanInTheLoopMiddleware({"order": True}), saver=saver)

    claude.script.append(("order", {"item": "a lamp"}))
    with open_memory() as memory:
        memory.scope("ada").add("The lamp that I want is the green one")
        started(memory).invoke({"messages": ["Order the lamp"]}, ADA)
        if changed:
            memory.scope("ada").blocks.set("user", "Lives in Oslo")
            claude.wants_thinking_back = False
    started(open_memory()).invoke(Command(resume={"decisions": [{"type": "approve"}]}), ADA)
    assert "Ordered a lamp" in claude.prompt
    assert ('"signature"' in claude.prompt) != changed


def converse(claude, agent):
    """Thirty turns, every third with a tool call. Returns the share of history read from the cache, and the cost."""
    rng = random.Random(0)
    claude.usage.clear()
    claude.cache.clear()
    for number in range(30):
        calls = [("order", {"item": f"part {number}"})] if number % 3 == 2 else []
        claude.script += [*calls, ". ".join(rng.choices(SMALL_TALK, k=12))]
        agent.invoke({"messages": [". ".join(rng.choices(SMALL_TALK, k=3))]}, ADA)
    share = sum(usage.history_read for usage in claude.usage) / sum(usage.history for usage in claude.usage)
    return share, sum(usage.cost for usage in claude.usage)


def test_most_of_a_long_history_is_read_from_the_cache(claude, open_memory):
    """Run with -s for the figures."""
    caching = AnthropicPromptCachingMiddleware()
    figures = {"no amem": converse(claude, agent_of(claude, caching))}
    for name in ("amem first", "amem last"):
        memory = open_memory(":memory:")
        memory.scope("ada").add_many(f"{talk}, as of week {week}" for talk in SMALL_TALK for week in range(8))
        both = [AMemMiddleware(memory), caching]
        figures[name] = converse(claude, agent_of(claude, *(both if name == "amem first" else reversed(both))))
        assert "as of week" in claude.prompt
    for name, (share, cost) in figures.items():
        print(f"{name}: {share:.1%} of the history read from the cache, input cost {cost:,.0f} tokens")
    assert min(share for share, _ in figures.values()) >= 0.8


@pytest.mark.parametrize("amem_first", [True, False])
@pytest.mark.parametrize("output_version", ["v0", "v1"])
def test_the_breakpoint_has_the_lifetime_of_the_others(claude, open_memory, amem_first, output_version):
    both = [AMemMiddleware(open_memory()), AnthropicPromptCachingMiddleware(ttl="1h")]
    agent = agent_of(claude, *(both if amem_first else reversed(both)), output_version=output_version)
    for talk in SMALL_TALK[:3]:
        agent.invoke({"messages": [talk]}, ADA)
    assert claude.requests[-1]["messages"][-2]["content"][-1]["cache_control"] == {"type": "ephemeral", "ttl": "1h"}


def test_no_fifth_breakpoint_is_set_and_none_without_caching(claude, open_memory):
    mark = {"type": "ephemeral"}
    system = SystemMessage([{"type": "text", "text": HANDBOOK, "cache_control": mark}, {"type": "text", "text": "Hi."}])
    full = agent_of(claude, AMemMiddleware(open_memory()), AnthropicPromptCachingMiddleware(), system=system)
    for agent, marks in ((full, 4), (agent_of(claude, AMemMiddleware(open_memory(":memory:"))), 0)):
        for talk in SMALL_TALK[:3]:
            agent.invoke({"messages": [talk]}, ADA)
        assert claude.prompt.count("cache_control") == marks
