"""Models, shared engines, pickles and imports."""

import copy
import pickle
import subprocess
import sys
import threading

import pytest
from blockbuster import blockbuster_ctx
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import CompletionResponse, CustomLLM, LLMMetadata
from llama_index.core.memory import Memory
from llama_index.core.workflow import Context, JsonPickleSerializer, JsonSerializer
from pydantic import PrivateAttr

from amem import InvalidInputError
from amem.testing import ScriptedLLM
from amem_llamaindex import AMemBlock, AMemMemory, AMemRetriever, memory_tools
from llamaindex.kit import QUICK, ChatModel, Embedding, assistant, text_of, user

FACT = "My cat is called Miso."
QUESTION = "What is my cat called?"


class CompletionModel(CustomLLM):
    api_key: str = "sk-secret"
    _client = PrivateAttr(default_factory=threading.Lock)

    @property
    def metadata(self):
        return LLMMetadata()

    def complete(self, prompt, formatted=False, **kwargs):
        return CompletionResponse(text=ScriptedLLM()(prompt))

    def stream_complete(self, prompt, formatted=False, **kwargs):
        yield self.complete(prompt)


class AnalyzingChatModel(ChatModel):
    def chat(self, messages, **kwargs):
        self.replies = [ScriptedLLM()(messages[-1].content)]
        return super().chat(messages)


def python(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("model", [CompletionModel, AnalyzingChatModel, ScriptedLLM])
def test_any_llm_and_embedding_object_works(model, folder):
    memory = AMemMemory.open(folder, scope="ada", llm=model(), embedder=(embedding := Embedding()), worker=False)
    memory.put_messages([user(FACT), assistant("Nice.")])
    memory.memory.flush()
    (hit,) = memory.memory.scope("ada").search("cat", k=1)
    assert hit.note.context == f"About: {FACT}"
    assert embedding.queries == ["cat"]


def test_adapters_share_an_engine_when_they_wrap_the_same_objects(folder, llm):
    options = {"scope": "ada", "llm": llm, "embedder": Embedding(), "worker": False}
    engine = AMemMemory.open(folder, **options).memory
    assert AMemBlock.open(str(folder), **options).memory is AMemRetriever(folder, **options).memory is engine
    assert AMemMemory.open(folder, **options | {"llm": ChatModel()}).memory is not engine


@pytest.mark.parametrize("adapter", [AMemMemory.open, AMemBlock.open, AMemRetriever, memory_tools])
@pytest.mark.parametrize("option", [{"llm": "openai:small"}, {"embedder": Embedding()}, {"worker": False}])
def test_engine_options_beside_an_open_memory_are_refused(adapter, option, store):
    with pytest.raises(InvalidInputError, match=f"{next(iter(option))} cannot be set"):
        adapter(store, scope="ada", **option)


def with_block(location, **options):
    return Memory.from_defaults("t", memory_blocks=[AMemBlock.open(location, scope=lambda _: "ada", **options)])


def whole(location, **options):
    return AMemMemory.open(location, scope="ada", session_id="t", policy=lambda turns, budget: [], **options)


@pytest.mark.parametrize("adapter", [with_block, whole])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda memory: pickle.loads(pickle.dumps(memory))])
def test_a_copy_and_its_original_both_work(adapter, duplicate, open_memory):
    store = open_memory(":memory:")
    store.scope("ada").add(FACT)
    memory = adapter(store)
    assert FACT in text_of(duplicate(memory).get(QUESTION))
    assert FACT in text_of(memory.get(QUESTION))


@pytest.mark.parametrize("adapter", [with_block, whole])
async def test_a_pickled_workflow_context_keeps_its_memory(adapter, folder, open_memory, llm):
    open_memory().scope("ada").add(FACT)
    memory = adapter(folder, llm=(analyzer := CompletionModel()), **QUICK)
    agent = FunctionAgent(llm=llm)
    await agent.run("Hello.", ctx=(context := Context(agent)), memory=memory)
    saved = context.to_dict(serializer=JsonPickleSerializer())
    await agent.run(QUESTION, ctx=Context.from_dict(agent, saved, serializer=JsonPickleSerializer()))
    assert FACT in llm.prompt
    assert len(memory.memory_blocks) == (adapter is with_block)
    if adapter is whole:  # a plain Memory loses its own chat store to pickling, whatever its blocks
        assert FACT in text_of(await memory.aget(QUESTION))
    assert not analyzer._client.locked()  # still there


async def test_after_a_json_context_passing_the_memory_again_continues_the_conversation(store, llm):
    agent = FunctionAgent(llm=llm)
    await agent.run(FACT, ctx=(context := Context(agent)), memory=whole(store))
    with pytest.warns(Warning, match="memory"):
        saved = context.to_dict(serializer=JsonSerializer())
    await agent.run(QUESTION, ctx=Context.from_dict(agent, saved), memory=whole(store))
    assert [message.content for message in llm.calls[-1]] == [FACT, "OK.", QUESTION]


def test_a_new_process_continues_a_session_and_opens_pickles_without_langchain(folder, tmp_path):
    options = {"scope": "ada", "llm": CompletionModel(), **QUICK}
    memory = AMemMemory.open(folder, session_id="t", **options)
    memory.put_messages([user(FACT), assistant("Nice.")])
    unopenable = [
        AMemBlock.open(":memory:", scope="ada", **QUICK),
        AMemBlock.open(folder, scope="ada", before_store=lambda message: message, **QUICK),
        AMemBlock.open(folder, scope=lambda _: "ada", **QUICK),
        AMemBlock.open(memory.memory, scope="ada"),
    ]
    (file := tmp_path / "pickle").write_bytes(pickle.dumps([memory, AMemBlock.open(folder, **options), *unopenable]))
    assert b"sk-secret" not in file.read_bytes()
    done = python(
        f"""
import pickle, sys
sys.modules.update(dict.fromkeys(["langchain", "langchain_core", "langchain_classic", "langgraph"]))
from llama_index.core.memory import Memory
from amem import InvalidInputError
from amem.testing import HashingEmbedder
from amem_llamaindex import AMemMemory

reopened = AMemMemory.open(sys.argv[1], scope="ada", session_id="t", embedder=HashingEmbedder(), worker=False)
memory, *blocks = pickle.load(open(sys.argv[2], "rb"))
for each in (reopened, memory):
    print([message.content for message in each.get()])
for block in blocks:
    try:
        print({FACT!r} in Memory.from_defaults(memory_blocks=[block]).get({QUESTION!r})[0].content)
    except InvalidInputError as error:
        print(error)
""",
        folder,
        file,
    )
    lines = done.stdout.splitlines()
    assert lines[:3] == [str([FACT, "Nice."])] * 2 + ["True"]
    for line, lost in zip(lines[3:], [":memory:", "before_store", "scope function", "open AgenticMemory"], strict=True):
        assert lost in line
    assert "has no LLM" in done.stderr


def test_without_llamaindex_the_error_names_the_extra():
    code = """
import sys, amem
sys.modules["llama_index"] = None
try:
    import amem_llamaindex
except amem.MissingExtraError as error:
    print(error)
"""
    assert ".[llamaindex]" in python(code).stdout


def test_reprs_and_dumps_leave_out_the_scope_and_the_text(store):
    memory = AMemMemory.open(store, scope="ada@example.com")
    memory.put(user(FACT))
    block = AMemBlock.open(store, scope="ada@example.com")
    shown = f"{memory!r} {block!r} {memory.model_dump()} {block.model_dump()}"
    assert "ada@" not in shown and "Miso" not in shown


@pytest.mark.parametrize("adapter", [with_block, whole])
async def test_on_an_open_memory_neither_building_nor_a_turn_blocks_the_event_loop(adapter, store):
    store.scope("ada").add(FACT)
    await adapter(store).aget(QUESTION)  # LlamaIndex loads its tokenizer from disk, once
    with blockbuster_ctx(scanned_modules=["amem", "amem_llamaindex"]) as guard:
        guard.functions["threading.Lock.acquire"].deactivate()  # as LangGraph's server does
        memory = adapter(store)
        await memory.aput(user(QUESTION))
        assert FACT in text_of(await memory.aget())
        await memory.aset([user("Hello")])
        assert text_of(await memory.aget_all()) == "Hello"
        await memory.areset()
        await AMemBlock.open(store, scope="ada").aput([user("I like plums")], session_id="t")
        assert await AMemRetriever(store, scope="ada").aretrieve(QUESTION)
        search = next(tool for tool in memory_tools(store, scope="ada") if tool.metadata.name == "memory_search")
        assert "I like plums" in str(await search.acall(query="plums"))
