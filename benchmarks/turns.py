"""What amem adds to the turns of a LangChain agent whose model answers at once, and what its tools cost."""

import random
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from amem import AgenticMemory
from amem.indexes.layout import CHUNK_TOKENS
from amem.text.tokens import split_by_tokens
from amem.text.words import words
from benchmarks.workload import Results, Workload, against, embed, median_ms

TURNS = 60
TURNS_PER_THREAD = 10
RESULT_CHARACTERS = 5000
# Each point of a long run is the median of this many steps around it.
STEPS_PER_POINT = 21


def _agent(replies: Iterable[Any], middleware: list[Any], **options: Any) -> Any:
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel

    class Model(GenericFakeChatModel):
        def bind_tools(self, *_: Any, **__: Any) -> "Model":
            return self

    return create_agent(Model(messages=iter(replies)), middleware=middleware, **options)


def _config(thread: str) -> dict[str, Any]:
    return {"configurable": {"user_id": "bench", "thread_id": thread}, "recursion_limit": 100_000}


def _around(step: int) -> range:
    return range(step - STEPS_PER_POINT // 2, step + STEPS_PER_POINT // 2 + 1)


def turns_ms(
    exchanges: list[tuple[str, str]], middleware: list[Any], thread: str, between: Callable[[], object]
) -> float:
    from langgraph.checkpoint.memory import InMemorySaver

    agent = _agent((reply for _, reply in exchanges), middleware, checkpointer=InMemorySaver())

    def ask(number: int) -> None:
        agent.invoke({"messages": [exchanges[number][0]]}, _config(f"{thread} {number // TURNS_PER_THREAD}"))

    times = []
    for number in range(len(exchanges)):
        times.append(median_ms(ask, [number]))
        between()
    return statistics.median(times)


def _embed_both(exchange: tuple[str, str]) -> None:
    """Apart, since the reply does not exist yet when the question is needed."""
    for text in exchange:
        embed(split_by_tokens(text, CHUNK_TOKENS))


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


def _steps_ms(results: Sequence[str], middleware: list[Any]) -> list[float]:
    """The time from each tool call to the next, in one run that reads each of `results`."""
    from langchain_core.messages import AIMessage

    called = []

    def read(number: int) -> str:
        """Read a file."""
        called.append(time.perf_counter())
        return results[number]

    calls = ([{"id": f"call-{n}", "name": "read", "args": {"number": n}}] for n in range(len(results)))
    replies = [*(AIMessage("", tool_calls=each) for each in calls), "Done."]
    _agent(replies, middleware, tools=[read]).invoke({"messages": ["Find the failing test."]}, _config("loop"))
    return [1000 * (later - earlier) for earlier, later in pairwise(called)]


def tool_loop(load: Workload, scratch: Path, early: int = 20, late: int = 500) -> Results:
    from amem_langchain import AMemMiddleware

    rng = random.Random(11)
    texts = ("\n".join(load.long_reply(rng) for _ in range(8)) for _ in range(late + STEPS_PER_POINT))
    results = [text[:RESULT_CHARACTERS] for text in texts]
    without = _steps_ms(results, [])
    with AgenticMemory(load.copy_of_store(1000, scratch)) as memory:
        with_amem = _steps_ms(results, [AMemMiddleware(memory)])
    added = [
        statistics.median(with_amem[n] for n in _around(call)) - statistics.median(without[n] for n in _around(call))
        for call in (late, early)
    ]
    yield f"what amem adds to a step of a tool loop with 5 kB results: call {late}, against {early}", against(*added)


def resent(load: Workload, scratch: Path, early: int = 50, late: int = 500) -> Results:
    """The client keeps the history and sends all of it with each turn, without ids."""
    from amem_langchain import AMemMiddleware

    turns = late + STEPS_PER_POINT
    questions, replies = load.queries(200, 200 + turns), [item["text"] for item in load.items(turns, seed=13)]
    history = [
        {"role": role, "content": text}
        for exchange in zip(questions, replies, strict=True)
        for role, text in zip(("user", "assistant"), exchange, strict=True)
    ]

    def turn_ms(middleware: list[Any], numbers: range, between: Callable[[], object]) -> float:
        agent, times = _agent(replies[numbers.start :], middleware), []
        for number in numbers:
            request = {"messages": history[: 2 * number + 1]}
            times.append(median_ms(lambda each: agent.invoke(each, _config("resent")), [request]))
            between()
        return statistics.median(times)

    with AgenticMemory(load.copy_of_store(1000, scratch)) as memory:
        middleware = [AMemMiddleware(memory)]
        added = [
            turn_ms(middleware, _around(point), memory.flush) - turn_ms([], _around(point), lambda: None)
            for point in (early, late)
        ]
    yield f"what amem adds to a turn that is resent in full: turn {late}, against {early}", against(added[1], added[0])


def searches(load: Workload, scratch: Path, messages: int = 8000) -> Results:
    texts = [item["text"] for item in load.items(messages, seed=17)]
    said = [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]
    with AgenticMemory(scratch / "memory", embedder=load.filler, worker=False) as memory:
        for start in range(0, messages, 200):
            memory.scope("bench").thread(f"chat {start}", None).append(said[start : start + 200])
        memory.flush()
    with AgenticMemory(scratch / "memory", worker=False) as memory:
        tools = memory.scope("bench").tools()
        # The two longest words of a sentence, as a model would search.
        queries = sorted({" ".join(sorted(words(query), key=len)[-2:]) for query in load.queries(0, 100)})
        tools.run("memory_search", {"query": "anything"})
        costs = [
            median_ms(lambda query, name=name: tools.run(name, {"query": query}), queries)
            for name in ("conversation_search", "memory_search")
        ]
    yield f"conversation_search among {messages:,} messages, against memory_search", against(*costs)
