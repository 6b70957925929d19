"""A scripted model and a hashing embedder: quick, offline stand-ins for tests."""

import json
import re
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from amem._support.ports import Floats
from amem.extraction.local import keywords
from amem.text.words import terms

__all__ = ["AnalysisPrompt", "HashingEmbedder", "ScriptedLLM"]

_LISTED_NOTE = re.compile(r'^\[(\d+)\] [^\n]*?("(?:[^"\\\n]|\\.)*")(?: \(context: "[^\n]*"\))?$', re.MULTILINE)
_LISTED_FACT = re.compile(r'^\[(F\d+)\] [^\n"]*("[^\n]*")$', re.MULTILINE)
_MATERIAL = re.compile(r"<(summary|text)>\n(.*?)\n</\1>", re.DOTALL)


@dataclass(frozen=True)
class HashingEmbedder:
    """Hashes words into dimensions, so texts are close when they share words. Other names give other vectors."""

    dimensions: int = 256
    name: str = "hashing"

    def embed(self, texts: Sequence[str]) -> Floats:
        vectors = np.zeros((len(texts), self.dimensions), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            for term in terms(text) or [text]:
                hashed = zlib.crc32(f"{self.name}:{term}".encode(errors="replace"))
                vector[(hashed >> 8) % self.dimensions] += 1 if hashed & 1 else -1
        return vectors


@dataclass(frozen=True)
class AnalysisPrompt:
    """The notes and known facts that the default analysis prompt shows, by their numbers, and a way to answer it."""

    new: dict[int, str]
    earlier: dict[int, str]
    #: By labels such as "F1".
    facts: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, prompt: str) -> "AnalysisPrompt | None":
        """None if `prompt` is another one, such as a summary's."""
        earlier, found, new = prompt.partition("\nNew notes:\n")
        if not found or not prompt.startswith("You index notes"):
            return None
        facts = {label: json.loads(text) for label, text in _LISTED_FACT.findall(earlier)}
        return cls(_listed_notes(new), _listed_notes(earlier), facts)

    def number(self, text: str) -> int | None:
        """The number of the first shown note that contains `text`."""
        return next((number for number, shown in (self.new | self.earlier).items() if text in shown), None)

    def label(self, text: str) -> str | None:
        """The label of the first known fact that contains `text`."""
        return next((label for label, shown in self.facts.items() if text in shown), None)

    def reply(
        self,
        notes: Mapping[int | None, Mapping[str, Any]] | None = None,
        updates: Mapping[int | None, Mapping[str, Any]] | None = None,
        facts: Sequence[Mapping[str, Any]] | None = None,
    ) -> str:
        """A valid reply. `notes` overrides new notes' fields, `links` and `replaces`; `updates` evolves others.

        Each of `facts` has a `text`, and may have `sources` (by default the first new note), `kind`, `topic`, `links`,
        and an `action` ("repeat", "extend", "replace" or "contradict") with its `target`.
        """
        reply: dict[str, Any] = {
            str(number): {"keywords": keywords(text) or ["note"], "context": f"About: {text}", "tags": ["general"]}
            | dict((notes or {}).get(number, {}))
            for number, text in self.new.items()
        }
        reply["updates"] = [{"n": number, **fields} for number, fields in (updates or {}).items() if number]
        if facts is not None:
            reply["facts"] = [{"sources": [1], **fact} for fact in facts]
        return json.dumps(reply)


def _listed_notes(listing: str) -> dict[int, str]:
    return {int(number): json.loads(text) for number, text in _LISTED_NOTE.findall(listing)}


class ScriptedLLM:
    """Gives `replies` in order, and then repeats the last. Each is a text, an exception or a function of the prompt.

    With no replies it gives a plain valid analysis, and for a summary repeats its material. `prompts` has the calls.
    """

    def __init__(self, *replies: str | Exception | Callable[[str], str]) -> None:
        self.prompts: list[str] = []
        self._replies = replies or (_plain_reply,)
        self._lock = threading.Lock()

    def __call__(self, prompt: str) -> str:
        with self._lock:
            reply = self._replies[min(len(self.prompts), len(self._replies) - 1)]
            self.prompts.append(prompt)
        if isinstance(reply, Exception):
            raise reply
        return reply if isinstance(reply, str) else reply(prompt)


def _plain_reply(prompt: str) -> str:
    if analysis := AnalysisPrompt.read(prompt):
        return analysis.reply()
    return " ".join(text for _, text in _MATERIAL.findall(prompt)) or "Noted."
