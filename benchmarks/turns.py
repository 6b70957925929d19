"""What amem adds to a whole turn of a LangChain agent whose model answers at once."""

import random
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from amem import AgenticMemory
from amem.indexes.layout import CHUNK_TOKENS
from amem.text import chunks
from benchmarks.workload import Results, Workload, against, embed, median_ms

TURNS = 60
TURNS_PER_THREAD = 10


def turns_ms(
    exchanges: list[tuple[str, str]], middleware: list[Any], thread: str, between: Callable[[], object]
) -> float:
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel
    from langgraph.checkpoint.memory import InMemorySaver

    model = GenericFakeChatModel(messages=(reply for _, reply in exchanges))
    agent = create_agent(model, middleware=middleware, checkpointer=InMemorySaver())

    def ask(number: int) -> None:
        names = {"user_id": "bench", "thread_id": f"{thread} {number // TURNS_PER_THREAD}"}
        agent.invoke({"messages": [exchanges[number][0]]}, {"configurable": names})

    times = []
    for number in range(len(exchanges)):
        times.append(median_ms(ask, [number]))
        between()
    return statistics.median(times)


def _embed_both(exchange: tuple[str, str]) -> None:
    """Apart, since the reply does not exist yet when the question is needed."""
    for text in exchange:
        embed(chunks.split(text, CHUNK_TOKENS))


def turn(load: Workload, scratch: Path) -> Results:
    """Background work is done between turns, as it is while a person reads."""
    from amem_langchain import AMemMiddleware

    memory, rng = AgenticMemory(load.copy_of_store(10_000, scratch)), random.Random(7)
    replies = {
        "short": [item["text"] for item in load.items(TURNS, seed=7)],
        "long": [load.long_reply(rng) for _ in range(TURNS)],
    }
    for number, (kind, texts) in enumerate(replies.items()):
        exchanges = list(zip(load.queries(number * TURNS, (number + 1) * TURNS), texts, strict=True))
        baseline = median_ms(_embed_both, exchanges)
        without = turns_ms(exchanges, [], kind, lambda: None)
        with_amem = turns_ms(exchanges, [AMemMiddleware(memory)], kind, memory.flush)
        yield (
            f"a turn with a {kind} reply at 10,000 notes, less the same without amem, against embedding its texts",
            against(with_amem - without, baseline),
        )
