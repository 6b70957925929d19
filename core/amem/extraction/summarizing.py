"""Summaries of any text: map-reduce, refine and cluster with an LLM, and an extract of its sentences without one.

Each strategy reads all of the text, and keeps to the budget whatever the model does.
"""

import heapq
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from string import Template
from typing import Annotated, Literal, TypeAlias

import numpy as np
from pydantic import Field, InstanceOf, SkipValidation

from amem._support.concurrency import map_in_threads
from amem._support.ports import LLM, Embedder, Floats, TokenCounter
from amem._support.validation import (
    Count,
    LongText,
    Positive,
    checked,
)
from amem.errors import LLMError
from amem.extraction.task import Task
from amem.indexes.vectorizer import Vectorizer
from amem.providers.language_model import LanguageModel
from amem.settings import Prompts
from amem.text import tokens
from amem.text.quoting import inert
from amem.text.tokens import clip, count_tokens, sentences, split_by_tokens
from amem.text.words import FIRST_PERSON, STOP_WORDS, stem, terms, words

Strategy: TypeAlias = Literal["map-reduce", "refine", "cluster"]

PIECE_TOKENS = 1500
_PASSAGE_TOKENS = 150
_WORDS_PER_TOKEN = 0.65
_ECHOED_TAGS = re.compile(r"</?(?:summary|text)>")
_LOOP = re.compile(r"(?<!\S)((?:\S++\s++){1,40}?)\1{4,}")
_REFUSAL = re.compile(
    r"(?i)as an ai\b|(?:(?:i'm |i am )?sorry)?[, ]*(?:but )?i (?:can't|cannot|won't) (?:help|assist|comply|summar)"
)
_KMEANS_ROUNDS = 20

# An ordinary word weighs about 1. Longer words are rarer, up to a point.
_ORDINARY_LENGTH = 5
_LONGEST_COUNTED = 8
# Codes and amounts weigh most, since a reader cannot guess them once they are left out.
_FIGURE_WEIGHT = 5.0
# A question states little, and what people say of themselves is what they expect to be remembered.
_QUESTION_WEIGHT = 0.5
_FIRST_PERSON_WEIGHT = 1.3
# Added to each line's cost, so that a bare "Great!" does not beat a sentence with a fact in it.
_LINE_OVERHEAD = 6


@checked
def summarize(
    text: LongText,
    llm: SkipValidation[LLM | str | None] = None,
    *,
    strategy: Strategy = "map-reduce",
    budget: Positive = 300,
    piece_tokens: Annotated[Count, Field(ge=30)] = PIECE_TOKENS,
    concurrency: Positive = 4,
    embedder: SkipValidation[Embedder | str | None] = None,
    count_tokens: TokenCounter | None = None,
    prompts: InstanceOf[Prompts] | None = None,
) -> str:
    """Summarize `text` of any length within `budget` tokens. With no `llm`, pick its most informative sentences.

    The model sees at most `piece_tokens` of the text per call. "map-reduce" summarizes pieces in parallel and then
    their summaries, "refine" updates one summary piece by piece, and "cluster" groups passages by meaning first.
    Raises `LLMError` if a call fails.
    """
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


@dataclass(frozen=True, kw_only=True)
class Summarizer:
    #: Takes a prompt and the most tokens worth generating.
    ask: Callable[[str, int], str]
    embed: Callable[[Sequence[str]], Floats]
    count: TokenCounter
    prompts: Prompts
    parallel: int
    piece_tokens: int = PIECE_TOKENS

    def summarize(self, text: str, budget: int, strategy: str, earlier: str = "") -> str:
        """A summary of `text`, and of the `earlier` summary of what came before it."""
        if strategy == "refine" or count_tokens(text) <= self.piece_tokens:
            for piece in split_by_tokens(text, self.piece_tokens):
                earlier = self._fold(piece, budget, earlier)
            return earlier
        groups = self._topics(text) if strategy == "cluster" else split_by_tokens(text, self.piece_tokens)
        # At most a third of a piece each, so that every round shrinks the text however long the model runs.
        part_budget = min(max(budget, 100), self.piece_tokens // 3)
        while True:
            write = partial(self._write, self.prompts.summary, budget=part_budget)
            joined = "\n\n".join(clip(part, part_budget) for part in map_in_threads(write, groups, self.parallel))
            groups = split_by_tokens(joined, self.piece_tokens)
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
        passages = split_by_tokens(text, min(_PASSAGE_TOKENS, self.piece_tokens))
        vectors = self.embed(passages)
        wanted = min(math.ceil(1.5 * count_tokens(text) / self.piece_tokens), len(np.unique(vectors, axis=0)))
        topics: dict[int, list[str]] = {}
        for passage, topic in zip(passages, _kmeans(vectors, wanted), strict=True):
            topics.setdefault(topic, []).append(passage.strip())
        return [piece for topic in topics.values() for piece in split_by_tokens("\n".join(topic), self.piece_tokens)]


def summarizer_for(task: Task, vectorizer: Vectorizer) -> Summarizer:
    """A summarizer whose model calls belong to a background job."""

    def ask(prompt: str, max_tokens: int) -> str:
        with task.model_call(prompt, max_tokens) as reply:
            return reply

    return Summarizer(
        ask=ask,
        embed=vectorizer.embed,
        count=task.count,
        prompts=task.settings.prompts,
        parallel=task.settings.concurrency,
    )


def most_informative(lines: Sequence[str], budget: int, count: TokenCounter) -> list[int]:
    """The positions, in order, of the lines that say the most distinct things within `budget` tokens."""
    weights = [_word_weights(line) for line in lines]
    costs = [count(line) + 1 for line in lines]
    covered: set[str] = set()

    def worth(position: int) -> float:
        new = sum(weight for term, weight in weights[position].items() if term not in covered)
        return new / (costs[position] + _LINE_OVERHEAD)

    # A line's worth only falls as others are chosen, so a stale value is rechecked only when it reaches the top.
    heap = [(-worth(position), position) for position in range(len(lines))]
    heapq.heapify(heap)
    chosen = []
    while heap:
        assumed, position = heapq.heappop(heap)
        if costs[position] > budget:
            continue
        actual = worth(position)
        if not actual:
            continue
        if actual < -assumed:
            heapq.heappush(heap, (-actual, position))
            continue
        chosen.append(position)
        covered.update(weights[position])
        budget -= costs[position]
    return sorted(chosen)


def extract(text: str, budget: int, count: TokenCounter) -> str:
    said = sentences(text)
    return clip(" ".join(said[at] for at in most_informative(said, budget, count)) or text.strip(), budget, count)


def _word_weights(line: str) -> dict[str, float]:
    scale = 1.0
    if line.endswith(("?", "？")):
        scale = _QUESTION_WEIGHT
    elif FIRST_PERSON.search(line):
        scale = _FIRST_PERSON_WEIGHT
    return {stem(word): scale * _weight(word) for word in words(line) if word not in STOP_WORDS}


def _weight(word: str) -> float:
    is_figure = not word.isalpha() and len(word) >= 3
    return _FIGURE_WEIGHT if is_figure else min(len(word), _LONGEST_COUNTED) / _ORDINARY_LENGTH


def _kmeans(vectors: Floats, k: int) -> list[int]:
    """The cluster of each unit vector. Each starting center is the vector farthest from those before it."""
    centers = vectors[:1]
    while len(centers) < k:
        centers = np.vstack([centers, vectors[(vectors @ centers.T).max(axis=1).argmin()]])
    for _ in range(_KMEANS_ROUNDS):
        nearest = (vectors @ centers.T).argmax(axis=1)
        sums = np.stack([vectors[nearest == cluster].sum(axis=0) for cluster in np.unique(nearest)])
        centers = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-9)
    return list(map(int, nearest))
