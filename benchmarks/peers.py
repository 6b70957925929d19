"""Other memories beside amem, on the same text and embedding model, each through its own add and search."""

import asyncio
import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from amem import AgenticMemory
from benchmarks.workload import (
    NOTES_PER_FACT,
    Results,
    Workload,
    add_facts,
    embed,
    embedding_ms,
    in_a_new_process,
    median_ms,
    seconds,
    steady_ms,
)

NOTES = 1000
# About as many notes as fit in amem's default budget.
TOP_K = 30


class Opened(NamedTuple):
    add: Callable[[dict[str, Any]], object]
    search: Callable[[str], Any]
    #: Called once everything is added.
    finish: Callable[[], object] = lambda: None


#: Each of these imports its library and returns what opens the store, so that imports are not timed.
Opener = Callable[[], Opened]


def _amem(folder: Path) -> Opener:
    def open_store() -> Opened:
        memory = AgenticMemory(folder)
        scope = memory.scope("bench")

        def finish() -> None:
            add_facts(memory, [note.id for note in scope.notes()][::NOTES_PER_FACT])
            memory.flush()
            memory.close()

        return Opened(lambda item: scope.add(**item), lambda query: scope.recall(query).text, finish)

    return open_store


def _vector_memory_block(folder: Path) -> Opener:
    import chromadb
    from llama_index.core.embeddings import MockEmbedding
    from llama_index.core.llms import ChatMessage
    from llama_index.core.memory import VectorMemoryBlock
    from llama_index.vector_stores.chroma import ChromaVectorStore

    class SameModel(MockEmbedding):
        async def _aget_text_embedding(self, text: str) -> list[float]:
            return list(embed([text])[0].tolist())

        _aget_query_embedding = _aget_text_embedding

    def open_store() -> Opened:
        client = chromadb.PersistentClient(folder, chromadb.Settings(anonymized_telemetry=False))
        store = ChromaVectorStore(chroma_collection=client.get_or_create_collection("bench"))
        block = VectorMemoryBlock(vector_store=store, embed_model=SameModel(384), similarity_top_k=TOP_K)
        run = asyncio.new_event_loop().run_until_complete
        return Opened(
            lambda item: run(block.aput([ChatMessage(content=item["text"])], session_id="bench")),
            lambda query: run(block.aget([ChatMessage(content=query)], session_id="bench")),
        )

    return open_store


def _mem0(folder: Path) -> Opener:
    os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=str(folder))
    # mem0 imports these while it opens a store.
    import mem0.embeddings.langchain
    import mem0.llms.openai
    import mem0.vector_stores.qdrant
    from langchain_core.embeddings import Embeddings

    class SameModel(Embeddings):
        def embed_documents(self, texts: list[str]) -> list[list[float]]:
            return list(embed(texts).tolist())

        def embed_query(self, text: str) -> list[float]:
            return self.embed_documents([text])[0]

    def open_store() -> Opened:
        vectors = {"path": str(folder / "vectors"), "embedding_model_dims": 384, "on_disk": True}
        memory = mem0.Memory.from_config(
            {
                "embedder": {"provider": "langchain", "config": {"model": SameModel()}},
                "vector_store": {"config": vectors},
                "llm": {"config": {"api_key": "never used, since infer is off"}},
            }
        )
        return Opened(
            lambda item: memory.add(item["text"], user_id="bench", infer=False),
            lambda query: memory.search(query, filters={"user_id": "bench"}, top_k=TOP_K)["results"],
        )

    return open_store


PEERS = {"amem": _amem, "VectorMemoryBlock on Chroma": _vector_memory_block, "mem0": _mem0}


def _fill(load: Workload, scratch: Path, notes: int) -> dict[str, float]:
    """Each one's time for an add, against embedding the text."""
    items = load.agents_items(notes, seed=6)
    baseline, ratios = embedding_ms([item["text"] for item in items[:200]]), {}
    for name, peer in PEERS.items():
        opened = peer(scratch / name)()
        ratios[name] = median_ms(opened.add, items) / baseline
        opened.finish()
    return ratios


def _searches_ms(open_store: Opener, load: Workload) -> tuple[float, float]:
    """Opening with the first search, since some read their store on opening; and a steady search."""
    opened: list[Opened] = []
    opening = seconds(lambda: opened.append(open_store()))
    search = opened[0].search
    cold = 1000 * opening + median_ms(search, load.queries(0, 1))
    if not search(load.agents_items(1, seed=6)[0]["text"]):
        raise RuntimeError("it finds nothing, so its timing would mean nothing")
    return cold, steady_ms(search, load, 100)


def peers(load: Workload, scratch: Path) -> Results:
    if find_spec("mem0") is None:
        yield "peers", "not installed; run `make bench PEERS=1`"
        return
    adds = in_a_new_process(_fill, load, scratch, NOTES)  # so that this process meets each store cold
    baseline = embedding_ms(load.queries(20, 120))
    for name, peer in PEERS.items():
        cold, steady = _searches_ms(peer(scratch / name), load)
        ratios = f"add {adds[name]:.2f}x, recall {steady / baseline:.2f}x, open and first recall {cold / baseline:.1f}x"
        yield f"{name} at {NOTES:,} notes, against embedding alone", ratios
