"""`amem.summarize`: the summarizers for use without a store."""

from amem._support import validation
from amem._support.ports import LLM, Embedder, TokenCounter
from amem.extraction.extractive import extract
from amem.extraction.strategies import PIECE_TOKENS, Strategy, Summarizer, checked_strategy
from amem.indexes.vectorizer import Vectorizer
from amem.providers.language_model import LanguageModel
from amem.settings import Prompts
from amem.text import tokens


def summarize(
    text: str,
    llm: LLM | str | None = None,
    *,
    strategy: Strategy = "map-reduce",
    budget: int = 300,
    piece_tokens: int = PIECE_TOKENS,
    concurrency: int = 4,
    embedder: Embedder | str | None = None,
    count_tokens: TokenCounter | None = None,
    prompts: Prompts | None = None,
) -> str:
    """Summarize `text` of any length within `budget` tokens. With no `llm`, pick its most informative sentences.

    The model sees at most `piece_tokens` of the text per call. "map-reduce" summarizes pieces in parallel and then
    their summaries, "refine" updates one summary piece by piece, and "cluster" groups passages by meaning first.
    Raises `LLMError` if a call fails.
    """
    validation.text(text, "the text", validation.MAX_DOCUMENT)
    validation.whole_number(budget, "budget", minimum=1)
    validation.whole_number(piece_tokens, "piece_tokens", minimum=30)
    validation.whole_number(concurrency, "concurrency", minimum=1)
    checked_strategy(strategy)
    count = count_tokens or tokens.count_tokens
    if llm is None:
        return extract(text, budget, count)
    model = LanguageModel(llm, concurrency)
    summarizer = Summarizer(
        ask=lambda prompt, max_tokens: model.ask(prompt, max_tokens=max_tokens),
        embed=Vectorizer(embedder).embed,
        count=count,
        prompts=prompts or Prompts(),
        parallel=concurrency,
        piece_tokens=piece_tokens,
    )
    return summarizer.summarize(text, budget, strategy)
