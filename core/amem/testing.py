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
from amem.extraction.grounding import content_words
from amem.extraction.writing import local_keywords
from amem.text.tokens import sentences
from amem.text.words import terms

__all__ = ["AnalysisPrompt", "HashingEmbedder", "ScriptedLLM"]

_LISTED_NOTE = re.compile(r'^\[(\d+)\] ([^\n"]*)("[^\n]*")$', re.MULTILINE)
_LISTED_FACT = re.compile(r'^\[(F\d+)\] ([^\n"]*)("[^\n]*")$', re.MULTILINE)
_FIELD_OF_ACTION = {"repeat": "same", "extend": "same", "replace": "replaces", "contradict": "contradicts"}
_FIELD_OF_NOTE = {"links": "related", "replaces": "outdates"}
_LONGEST_QUOTE = 100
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
    #: The labels of the rules and pins that amem recognized in the new notes by itself.
    unconfirmed: list[str] = field(default_factory=list)
    #: The numbers of the notes that the assistant or a tool wrote.
    replies: list[int] = field(default_factory=list)

    @classmethod
    def read(cls, prompt: str) -> "AnalysisPrompt | None":
        """Parse an analysis prompt. Returns None for any other prompt, such as a summary's."""
        earlier, found, new = prompt.partition("\nNew notes:\n")
        if not found or not prompt.startswith("You index notes"):
            return None
        facts = _LISTED_FACT.findall(earlier)
        return cls(
            new=_listed_notes(new),
            earlier=_listed_notes(earlier),
            facts={label: json.loads(text) for label, _, text in facts},
            unconfirmed=[label for label, remarks, _ in facts if remarks.endswith(", unconfirmed) ")],
            replies=[int(n) for n, who, _ in _LISTED_NOTE.findall(prompt) if re.search(r"\b(assistant|tool)\b", who)],
        )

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

        Each of `facts` has a `text`. It may have `sources` (by default the new note that is most like it), `quote`,
        `kind`, `topic`, `pinned`, `expires`, `links`, and an `action` ("repeat", "extend", "replace" or "contradict")
        with its `target`, or a list of them. `facts=[]` says that the notes hold nothing to keep, not even a rule.
        """
        entries: dict[int, dict[str, Any]] = {
            number: {"keywords": local_keywords(text) or ["note"], "context": f"About: {text}", "tags": ["general"]}
            for number, text in self.new.items()
        }
        for number, fields in (*(notes or {}).items(), *(updates or {}).items()):
            if number:
                entries.setdefault(number, {}).update({_FIELD_OF_NOTE.get(key, key): fields[key] for key in fields})
        reply = {
            "facts": [self._fact(dict(fact)) for fact in facts or ()],
            "rejected": self.unconfirmed if facts is not None and not facts else [],
            "notes": [{"n": number, **fields} for number, fields in entries.items()],
        }
        return json.dumps(reply, ensure_ascii=False, default=str)

    def _fact(self, fact: dict[str, Any]) -> dict[str, Any]:
        action, target = fact.pop("action", None), fact.pop("target", None)
        if action in _FIELD_OF_ACTION:
            fact[_FIELD_OF_ACTION[action]] = target
        if action == "repeat" and target in self.facts:
            fact["text"] = self.facts[target]
        if fact.pop("pinned", False):
            fact.setdefault("pin", "constraint")
        shown, claimed = self.new | self.earlier, content_words(str(fact.get("text", "")))

        def likeness(candidate: tuple[int, str]) -> tuple[bool, int]:
            shared = len(claimed & content_words(candidate[1]))
            is_the_users = candidate[0] not in self.replies and fact.get("kind") != "outcome"
            return is_the_users and shared > 0, shared

        cited = [number for number in fact.get("sources", self.new) if number in shown]
        candidates = [(number, sentence) for number in cited for sentence in sentences(shown[number])]
        number, sentence = max(candidates, key=likeness, default=(1, ""))
        return {"sources": [number], "quote": sentence[:_LONGEST_QUOTE], **fact}


def _listed_notes(listing: str) -> dict[int, str]:
    return {int(number): json.loads(text) for number, _, text in _LISTED_NOTE.findall(listing)}


class ScriptedLLM:
    """A fake LLM that gives `replies` in order, and then repeats the last.

    Each reply is a text, an exception or a function of the prompt. With no replies it gives a plain valid analysis, and
    for a summary repeats the text to be summarized. `prompts` has the prompt of each call.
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
