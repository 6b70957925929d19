import subprocess
import sys

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser

from amem import EmbedderMismatchError, InvalidInputError
from amem.testing import AnalysisPrompt, HashingEmbedder
from amem_langchain import AMemMemory, AMemMiddleware, AMemNode, AMemRetriever, memory_tools

QUICK = {"embedder": HashingEmbedder(), "worker": False}
ANALYSIS = AnalysisPrompt({1: "My bike is teal"}, {}).reply()
ADAPTERS = [AMemMiddleware, AMemNode, AMemRetriever, AMemMemory, lambda *a, **k: memory_tools(*a, **k)[0]]


class Counting(BaseCallbackHandler):
    def __init__(self):
        self.tags = []

    def on_llm_end(self, response, *, tags, **others):
        self.tags.append(tags)


def analyzed(folder, **options):
    with AMemNode(folder, **QUICK, **options).memory as memory:
        note = memory.scope("ada").add("My bike is teal")
        memory.flush()
        return memory.scope("ada").get(note.id).context == "About: My bike is teal"


@pytest.mark.parametrize(
    "make",
    [
        lambda chat: FakeListChatModel(responses=[ANALYSIS]),
        lambda chat: FakeListLLM(responses=[ANALYSIS]),
        lambda chat: chat(AIMessage([{"type": "reasoning", "reasoning": "{"}, {"type": "text", "text": ANALYSIS}])),
        lambda chat: chat(ConnectionError(), ANALYSIS).with_retry(wait_exponential_jitter=False),
        lambda chat: chat(ConnectionError()).with_fallbacks([chat(ANALYSIS)]) | StrOutputParser(),
        lambda chat: lambda prompt: ANALYSIS,
    ],
    ids=["no tool calling", "completion", "content blocks", "retry", "chain", "function"],
)
def test_any_model_can_analyze(folder, chat, make):
    assert analyzed(folder, llm=make(chat))


def test_only_the_callbacks_given_to_amem_hear_its_calls(folder, chat):
    for_amem, on_the_model, on_the_binding = Counting(), Counting(), Counting()
    model = chat(ANALYSIS, callbacks=[on_the_model]).with_config(callbacks=[on_the_binding])
    assert analyzed(folder, llm=model, callbacks=[for_amem])
    assert (for_amem.tags, on_the_model.tags, on_the_binding.tags) == ([["nostream"]], [], [])
    model.invoke("The user's own call")
    assert len(on_the_model.tags) == len(on_the_binding.tags) == 1


def test_embeddings_are_used_for_notes_and_queries_and_checked_on_reopening(folder):
    calls = []

    class Watched(DeterministicFakeEmbedding):
        model: str

        def embed_query(self, text):
            calls.append(text)
            return super().embed_query(text)

    retriever = AMemRetriever(folder, scope="ada", embedder=Watched(size=16, model="first"), worker=False)
    retriever.memory.scope("ada").add("My bike is teal")
    assert [document.page_content for document in retriever.invoke("bike")] == ["My bike is teal"]
    assert calls == ["bike"]
    with pytest.raises(EmbedderMismatchError, match="'first'"):
        AMemRetriever(folder, embedder=Watched(size=16, model="second"))


def test_adapters_share_an_engine_only_for_the_same_objects(folder, chat):
    options = {"llm": chat(), "embedder": DeterministicFakeEmbedding(size=8), "worker": False}
    (shared,) = {adapter(folder, **options).memory for adapter in ADAPTERS}
    assert AMemNode(folder, **options | {"llm": chat()}).memory is not shared


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_engine_options_beside_an_open_memory_are_refused(memory, chat, adapter):
    assert adapter(memory, llm=None).memory is memory
    with pytest.raises(InvalidInputError, match="llm cannot be set"):
        adapter(memory, llm=chat())


def without(modules, code):
    program = f"import sys; sys.modules.update(dict.fromkeys({modules}))\n{code}"
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)


def test_only_the_classic_memory_needs_langchain_classic():
    code = "from amem_langchain import *; print(AMemNode.__name__); from amem_langchain import AMemMemory"
    result = without(["langchain_classic", "llama_index"], code)
    assert result.stdout == "AMemNode\n"
    assert "MissingExtraError: AMemMemory needs the 'langchain-classic' extra" in result.stderr


def test_without_langchain_the_error_names_the_extra():
    result = without(["langchain"], "import amem_langchain")
    assert "MissingExtraError: amem_langchain needs the 'langchain' extra" in result.stderr
