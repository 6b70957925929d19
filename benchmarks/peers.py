"""Other memories beside amem, on the same text and embedding model, each through its own add and search."""

import asyncio
import os
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from amem import AgenticMemory
from amem.providers.local_embedder import DEFAULT_MODEL
from benchmarks.workload import Workload, embed, embedding_ms, median_ms

NOTES = 1000
# About as many notes as fit in amem's default budget.
TOP_K = 30

Calls = tuple[Callable[[str], object], Callable[[str], Any]]


def _amem(folder: Path) -> Calls:
    scope = AgenticMemory(folder).scope("bench")
    return scope.add, lambda query: scope.recall(query).notes


def _vector_memory_block(folder: Path) -> Calls:
    import chromadb
    from llama_index.core.embeddings import MockEmbedding
    from llama_index.core.llms import ChatMessage
    from llama_index.core.memory import VectorMemoryBlock
    from llama_index.vector_stores.chroma import ChromaVectorStore

    class SameModel(MockEmbedding):
        async def _aget_text_embedding(self, text: str) -> list[float]:
            return list(embed([text])[0].tolist())

        _aget_query_embedding = _aget_text_embedding

    client = chromadb.PersistentClient(folder, chromadb.Settings(anonymized_telemetry=False))
    store = ChromaVectorStore(chroma_collection=client.create_collection("bench"))
    block = VectorMemoryBlock(vector_store=store, embed_model=SameModel(384), similarity_top_k=TOP_K)
    run = asyncio.new_event_loop().run_until_complete
    return (
        lambda text: run(block.aput([ChatMessage(content=text)], session_id="bench")),
        lambda query: run(block.aget([ChatMessage(content=query)], session_id="bench")),
    )


def _mem0(folder: Path) -> Calls:
    os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=str(folder))
    from mem0 import Memory

    memory = Memory.from_config(
        {
            "embedder": {"provider": "huggingface", "config": {"model": DEFAULT_MODEL}},
            "vector_store": {"config": {"path": str(folder / "vectors"), "embedding_model_dims": 384, "on_disk": True}},
            "llm": {"config": {"api_key": "never used, since infer is off"}},
        }
    )
    return (
        lambda text: memory.add(text, user_id="bench", infer=False),
        lambda query: memory.search(query, filters={"user_id": "bench"}, top_k=TOP_K)["results"],
    )


def peers(load: Workload, scratch: Path) -> Iterator[tuple[str, str]]:
    if find_spec("mem0") is None:
        yield "peers", "not installed; run `make bench PEERS=1`"
        return
    texts, queries = [item["text"] for item in load.items(NOTES, seed=6)], load.queries(0, 100)
    text_ms, query_ms = embedding_ms(texts[:200]), embedding_ms(queries)
    for name, open_peer in (("amem", _amem), ("VectorMemoryBlock on Chroma", _vector_memory_block), ("mem0", _mem0)):
        add, search = open_peer(scratch / name)
        add_ms = median_ms(add, texts)
        assert search(texts[0]), f"{name} finds nothing, so its timing would mean nothing"
        ratios = f"add {add_ms / text_ms:.2f}x, recall {median_ms(search, queries) / query_ms:.2f}x"
        yield f"{name} at {NOTES:,} notes, against embedding alone", ratios
