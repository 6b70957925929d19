"""`amem summarize`."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer

from amem._support.ports import Reply
from amem.cli.options import EmbedderOption, JsonOption, LLMOption, input_text
from amem.cli.output import counted, progress, report, say, say_json
from amem.errors import InvalidInputError
from amem.extraction import summarizing
from amem.extraction.summarizing import PIECE_TOKENS, Strategy
from amem.providers.openai_llm import OpenAILLM
from amem.text.tokens import count_tokens


class _CountedLLM(OpenAILLM):
    def __init__(self, llm: str, on_reply: Callable[[], None]) -> None:
        provider, _, model = llm.partition(":")
        if provider != "openai" or not model:
            raise InvalidInputError("--llm must be openai:MODEL")
        super().__init__(model)
        self._on_reply = on_reply

    def guided(self, prompt: str, *, schema: Mapping[str, Any] | None, max_tokens: int | None) -> Reply:
        reply = super().guided(prompt, schema=schema, max_tokens=max_tokens)
        self._on_reply()
        return reply


def summarize(
    file: Annotated[str, typer.Argument(help="A text file, or - for standard input.")],
    strategy: Annotated[Strategy, typer.Option(help="How a text of several pieces is combined.")] = "map-reduce",
    budget: Annotated[int, typer.Option(help="The most tokens of the summary.")] = 300,
    piece_tokens: Annotated[int, typer.Option(help="The most tokens of the text in one call.")] = PIECE_TOKENS,
    concurrency: Annotated[int, typer.Option(help="The most model calls at once.")] = 4,
    llm: LLMOption = None,
    embedder: EmbedderOption = None,
    as_json: JsonOption = False,
) -> None:
    """Summarize a text of any length. With no --llm, pick its most informative sentences."""
    text, replies = input_text(file), []
    with progress("Model calls") as update:

        def count_reply() -> None:
            replies.append(True)  # from several threads
            update(len(replies), None)

        summary = summarizing.summarize(
            text,
            None if llm is None else _CountedLLM(llm, count_reply),
            strategy=strategy,
            budget=budget,
            piece_tokens=piece_tokens,
            concurrency=concurrency,
            embedder=embedder,
        )
    used, tokens = strategy if llm else "extractive", count_tokens(summary)
    if as_json:
        say_json({"summary": summary, "strategy": used, "tokens": tokens, "llm_calls": len(replies)})
    else:
        say(summary)
        report(f"{used}: {count_tokens(text):,} tokens to {tokens:,}, with {counted(len(replies), 'model call')}.")
