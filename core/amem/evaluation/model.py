"""The LLM that answers questions and writes the summary buffer's summary."""

import os
import time
from collections.abc import Mapping
from typing import Any, TypedDict

from amem.errors import LLMError
from amem.evaluation.ledger import Ledger, code_digest
from amem.extraction.summarizing import summarize
from amem.providers.language_model import LanguageModel
from amem.text.quoting import inert
from amem.text.tokens import count_tokens

_ANSWER_PROMPT = """\
The notes below are from earlier conversations, under the dates when they were said.

<memory>
{notes}
</memory>

Question: {question}
Give only the answer, as a short phrase in the notes' own words. For a time, give a date and not "yesterday".
Answer:"""
_ANSWER_TOKENS = 100
_RETRY_SECONDS = (0.5, 2.0)


class Written(TypedDict):
    text: str
    calls: int
    tokens: int


class Model:
    """Rows that recall the same text share one answer, which saves calls and keeps chance out of their difference."""

    def __init__(self, name: str, ledger: Ledger) -> None:
        self.name = name
        self.identity = (name, os.environ.get("OPENAI_BASE_URL"))
        self._model = LanguageModel(name, concurrency=1)
        self._ledger = ledger
        self._calls = self._tokens = 0

    def __call__(self, prompt: str) -> str:
        return self.guided(prompt, schema=None, max_tokens=None)

    def guided(self, prompt: str, *, schema: Mapping[str, Any] | None, max_tokens: int | None) -> str:
        waits = iter(_RETRY_SECONDS)
        while True:
            self._calls += 1
            try:
                reply = self._model.ask(prompt, schema=schema, max_tokens=max_tokens)
            except LLMError as error:
                wait = next(waits, None)
                if error.permanent or wait is None:
                    raise
                time.sleep(error.retry_after or wait)
            else:
                self._tokens += count_tokens(prompt) + count_tokens(reply)
                return reply

    def check(self) -> None:
        """Fail now on a wrong key, name or address, and not after every note has used up its retries."""
        self.guided("Reply with OK.", schema=None, max_tokens=_ANSWER_TOKENS)

    def answer(self, question: str, notes: str) -> Written:
        prompt = _ANSWER_PROMPT.format(notes=notes, question=inert(question))

        def write() -> Written:
            self._calls = self._tokens = 0
            return self._with_cost(self.guided(prompt, schema=None, max_tokens=_ANSWER_TOKENS))

        return self._ledger.once(("answer", self.identity, prompt, _ANSWER_TOKENS), write)

    def summary(self, text: str, budget: int) -> Written:
        def write() -> Written:
            self._calls = self._tokens = 0
            return self._with_cost(summarize(text, self, strategy="refine", budget=budget))

        return self._ledger.once(("summary", self.identity, code_digest("cli", "retrieval"), text, budget), write)

    def _with_cost(self, text: str) -> Written:
        return Written(text=text, calls=self._calls, tokens=self._tokens)
