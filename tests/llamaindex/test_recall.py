"""Prompts with shared scopes, standing rules, what a tool's result brings, and its trace."""

import pickle

import pytest
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.events.retrieval import RetrievalEndEvent
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory
from llama_index.core.schema import MetadataMode

from amem_llamaindex import AMemBlock, AMemMemory, AMemRetriever
from llamaindex.kit import HOSTS, say, text_of, user
from support import SMALL_TALK, exported

RULE = "From now on, keep your answers short, and in Portuguese."
ERROR = "psycopg.OperationalError: server does not support SSL, but SSL was required"


def whole(store, **options):
    return AMemMemory.open(store, scope="ada", **options)


def block(store, **options):
    return Memory.from_defaults(memory_blocks=[AMemBlock.open(store, scope="ada", **options)])


both = pytest.mark.parametrize("adapter", [whole, block])


@both
async def test_a_shared_scope_is_read_and_marked_and_never_written(store, llm, adapter):
    company = store.scope("company")
    company.add("Returns are free within 30 days")
    company.blocks.set("policy", "Never promise a date")
    before = exported(company)
    await say("function-run", llm, adapter(store, also=["company"]), "Are returns free?")
    assert "Never promise a date" in llm.prompt
    assert "company" in llm.prompt[llm.prompt.index("Recalled notes") : llm.prompt.index("Returns are free")]
    assert exported(company) == before


def test_the_retriever_searches_shared_scopes_too(store):
    store.scope("company").add("Returns are free within 30 days")
    store.scope("ada").add_many(["My returns go back in the blue box", *SMALL_TALK])
    nodes = AMemRetriever(store, scope="ada", k=2, also=["company"]).retrieve("Are returns free?")
    assert ["from: company" in node.get_content(MetadataMode.LLM) for node in nodes] == [True, False]


@both
@pytest.mark.parametrize("way", HOSTS)
async def test_a_standing_rule_is_in_every_prompt(way, adapter, store, llm):
    whole(store).put(user(RULE))
    memory = adapter(store)
    for question in (SMALL_TALK[0], "Thanks"):
        await say(way, llm, memory, question)
        assert "in Portuguese" in llm.prompt.partition("unless the system prompt says otherwise")[2]


def test_memory_comes_after_the_developers_system_message(store):
    whole(store).put(user(RULE))
    memory = whole(store)
    memory.put_messages([ChatMessage(role="system", content="Answer in English."), user("Hi")])
    shown = memory.get()
    assert shown[0].content.startswith("Answer in English.") and "Portuguese" in shown[0].content
    memory.set(shown)
    assert "Portuguese" not in text_of(memory.get_all())


async def test_an_earlier_fix_follows_the_result_that_shows_the_same_error(store, llm):
    def run_tests(command: str) -> str:
        """Run the tests."""
        return "12 passed" if "PGSSLMODE" in command else ERROR

    def calling(id, command):
        call = ToolCallBlock(tool_call_id=id, tool_name="run_tests", tool_kwargs={"command": command})
        return ChatMessage(role="assistant", blocks=[call])

    store.scope("ada").add_many(SMALL_TALK)
    llm.replies = [calling("a", "pytest"), calling("b", "PGSSLMODE=disable pytest"), "They pass."]
    await say("function-run", llm, whole(store, tool_notes=True), "Run the tests", [run_tests])
    llm.replies = [calling("c", "pytest -x"), calling("d", "pytest -v")]
    await say("function-run", llm, whole(store, tool_notes=True), "Is the invoice export in good shape?", [run_tests])

    first, second, third = ([message.content for message in call] for call in llm.calls[-3:])
    assert second[-1].startswith(ERROR) and "PGSSLMODE=disable" in second[-1]
    assert second[: len(first)] == first and third[: len(second)] == second
    assert "<memory>" not in exported(store.scope("ada"))


@both
def test_a_recall_is_a_retriever_step(store, adapter, monkeypatch):
    class Steps(BaseEventHandler):
        def handle(self, event, **others):
            if isinstance(event, RetrievalEndEvent):
                seen.append(event)

    seen, note = [], store.scope("ada").add("My locker code is 7194")
    monkeypatch.setattr(get_dispatcher(), "event_handlers", [Steps()])
    adapter(store).get("What is my locker code?")
    (event,) = seen
    (node,) = event.nodes
    assert event.span_id.startswith("AMemRecall") and node.node_id == note.id
    assert node.score > 0 and 0 < node.metadata["tokens"] < node.metadata["recall_tokens"]


def test_a_pickled_memory_stays_temporary_or_a_sub_agents(store):
    temporary = pickle.loads(pickle.dumps(AMemMemory.open(store, scope="ada", store=False)))
    temporary.put(user("I like plums."))
    pickle.loads(pickle.dumps(whole(store, sub_agent="researcher"))).put(user("Find the ferry times."))
    assert [(note.role, note.content) for note in store.scope("ada").notes()] == [
        ("assistant", "Find the ferry times.")
    ]
