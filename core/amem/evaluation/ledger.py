"""A disk cache of an evaluation's results and LLM replies, keyed by digests of their inputs, so a run can resume."""

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from amem.errors import LLMError, StorageError
from amem.extraction.summarizing import summarize
from amem.providers.language_model import LanguageModel
from amem.text.quoting import inert
from amem.text.tokens import count_tokens

T = TypeVar("T")

_PACKAGE = Path(__file__).parents[1]
# Read on import, so that editing the source during a run cannot file this code's results under the next one's.
_SOURCES = {
    path.relative_to(_PACKAGE).parts: path.read_bytes()
    for path in sorted(_PACKAGE.rglob("*"))
    if path.suffix in (".py", ".json", ".toml")
}


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


@cache
def code_digest(*without: str) -> str:
    """A digest of amem's source `without` some subpackages. A version number would miss a tuned weight."""
    return digest([source for path, source in _SOURCES.items() if path[0] not in without])


class Ledger:
    """A key-value cache in SQLite. Each value is committed as it is made, so a run can be killed at any point."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "results.sqlite"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self._path, timeout=60, isolation_level=None)
        except (OSError, sqlite3.Error) as error:
            raise StorageError(f"cannot use {folder} as the work folder: {error}") from None
        self._execute("PRAGMA journal_mode = WAL")
        self._execute("PRAGMA synchronous = NORMAL")
        self._execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value TEXT NOT NULL)")

    def once(self, key: object, make: Callable[[], T]) -> T:
        """The value kept under `key`, made if there is none. It must survive a trip through JSON."""
        row = self._execute("SELECT value FROM results WHERE key = ?", digest(key))
        if row:
            kept: T = json.loads(row[0])
            return kept
        value = make()
        self._execute("INSERT OR REPLACE INTO results VALUES (?, ?)", digest(key), json.dumps(value))
        return value

    def close(self) -> None:
        self._connection.close()

    def _execute(self, statement: str, *values: str) -> Any:
        try:
            return self._connection.execute(statement, values).fetchone()
        except sqlite3.Error as error:
            raise StorageError(f"cannot use {self._path}: {error}") from None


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
    """The evaluation's LLM, with retries, usage counts, and answers and summaries cached in the ledger.

    Rows that recall the same text share one answer, which saves calls and keeps chance out of their difference.
    """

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
        """Make one test call, so that a wrong key, name or address fails before every note uses up its retries."""
        self.guided("Reply with OK.", schema=None, max_tokens=_ANSWER_TOKENS)

    def answer(self, question: str, notes: str) -> Written:
        prompt = _ANSWER_PROMPT.format(notes=notes, question=inert(question))
        key = ("answer", self.identity, prompt, _ANSWER_TOKENS)
        return self._once(key, lambda: self.guided(prompt, schema=None, max_tokens=_ANSWER_TOKENS))

    def summary(self, text: str, budget: int) -> Written:
        key = ("summary", self.identity, code_digest("cli", "viewer", "retrieval"), text, budget)
        return self._once(key, lambda: summarize(text, self, strategy="refine", budget=budget))

    def _once(self, key: object, write: Callable[[], str]) -> Written:
        self._calls = self._tokens = 0
        return self._ledger.once(key, lambda: Written(text=write(), calls=self._calls, tokens=self._tokens))
