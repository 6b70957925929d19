"""Map-reduce, refine and cluster. Each reads all of the text, and keeps to the budget whatever the model does."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from string import Template
from typing import Literal, TypeAlias, get_args

import numpy as np

from amem._support.concurrency import map_in_threads
from amem._support.ports import Floats, TokenCounter
from amem.errors import InvalidInputError, LLMError, MissingExtraError
from amem.settings import Prompts
from amem.text import chunks
from amem.text.quoting import inert
from amem.text.tokens import clip, count_tokens
from amem.text.words import terms

Strategy: TypeAlias = Literal["map-reduce", "refine", "cluster"]

PIECE_TOKENS = 1500
_PASSAGE_TOKENS = 150
_WORDS_PER_TOKEN = 0.65
_ECHOED_TAGS = re.compile(r"</?(?:summary|text)>")
_LOOP = re.compile(r"(?<!\S)((?:\S++\s++){1,40}?)\1{4,}")
_REFUSAL = re.compile(
    r"(?i)as an ai\b|(?:(?:i'm |i am )?sorry)?[, ]*(?:but )?i (?:can't|cannot|won't) (?:help|assist|comply|summar)"
)


def checked_strategy(name: str) -> Strategy:
    if name == "cluster" and not find_spec("sklearn"):
        raise MissingExtraError(
            "the cluster strategy needs scikit-learn, which the slim install leaves out: run pip install scikit-learn"
        )
    for strategy in get_args(Strategy):
        if name == strategy:
            return strategy  # type: ignore[no-any-return]
    raise InvalidInputError(f"the summary strategy must be one of {', '.join(get_args(Strategy))}")


@dataclass(frozen=True, kw_only=True)
class Summarizer:
    #: Takes a prompt and the most tokens worth generating.
    ask: Callable[[str, int], str]
    embed: Callable[[Sequence[str]], Floats]
    count: TokenCounter
    prompts: Prompts
    parallel: int
    piece_tokens: int = PIECE_TOKENS

    def summarize(self, text: str, budget: int, strategy: Strategy, earlier: str = "") -> str:
        """A summary of `text`, and of the `earlier` summary of what came before it."""
        if strategy == "refine" or count_tokens(text) <= self.piece_tokens:
            for piece in chunks.split(text, self.piece_tokens):
                earlier = self._fold(piece, budget, earlier)
            return earlier
        groups = self._topics(text) if strategy == "cluster" else chunks.split(text, self.piece_tokens)
        # At most a third of a piece each, so that every round shrinks the text however long the model runs.
        part_budget = min(max(budget, 100), self.piece_tokens // 3)
        while True:
            write = partial(self._write, self.prompts.summary, budget=part_budget)
            joined = "\n\n".join(clip(part, part_budget) for part in map_in_threads(write, groups, self.parallel))
            groups = chunks.split(joined, self.piece_tokens)
            if len(groups) == 1:
                return self._fold(joined, budget, earlier)

    def gist(self, text: str, budget: int) -> str:
        return self._write(self.prompts.gist, text, budget)

    def _fold(self, text: str, budget: int, earlier: str) -> str:
        return self._write(self.prompts.update if earlier else self.prompts.summary, text, budget, earlier)

    def _write(self, template: str, text: str, budget: int, earlier: str = "") -> str:
        fill = partial(Template(template).substitute, words=max(int(budget * _WORDS_PER_TOKEN), 1))
        reply = self.ask(fill(text=inert(text), summary=inert(earlier)), budget * 2 + 50)
        # An echoed instruction would stand in every later prompt of the conversation.
        own_lines = set(filter(None, fill(text="", summary="").splitlines()))
        reply = "\n".join(line for line in reply.splitlines() if line not in own_lines)
        reply, loops = _LOOP.subn(r"\1", _ECHOED_TAGS.sub("", reply).strip() + " ")
        if _REFUSAL.match(reply.replace("’", "'")) or not any(map(str.isalpha, reply)) or (loops and not terms(reply)):
            raise LLMError("the model's reply was not a summary")
        if loops and earlier:  # the model got stuck, perhaps before it had retold the earlier summary
            reply = f"{clip(earlier, max(budget - self.count(reply) - 1, budget // 2), self.count)}\n{reply}"
        if not (summary := clip(reply.strip(), budget, self.count)):
            raise LLMError("no part of the model's summary fits the budget")
        return summary

    def _topics(self, text: str) -> list[str]:
        """Passages grouped by meaning. Groups, and the passages in each, keep the order of the text."""
        from sklearn.cluster import KMeans  # comes with sentence-transformers

        passages = chunks.split(text, min(_PASSAGE_TOKENS, self.piece_tokens))
        vectors = self.embed(passages)
        wanted = min(math.ceil(1.5 * count_tokens(text) / self.piece_tokens), len(np.unique(vectors, axis=0)))
        topics: dict[int, list[str]] = {}
        for passage, topic in zip(passages, KMeans(wanted, n_init=1, random_state=0).fit_predict(vectors), strict=True):
            topics.setdefault(topic, []).append(passage.strip())
        return [piece for topic in topics.values() for piece in chunks.split("\n".join(topic), self.piece_tokens)]
