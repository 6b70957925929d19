"""Turns notes and queries into checked unit vectors, and keeps a store to one embedding model."""

import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NotRequired, TypedDict

import numpy as np

from amem._support.ports import Embedder, Floats
from amem._support.validation import Name, parse
from amem.errors import EmbedderError, EmbedderMismatchError, InvalidInputError
from amem.indexes import calibration
from amem.indexes.layout import chunks_of, searchable_fields
from amem.providers.local_embedder import DEFAULT_MODEL, LocalEmbedder, local_embedder
from amem.storage.database import Database, read_property
from amem.storage.rows import NoteRow
from amem.text.quoting import printable

_PROBE = "A short sentence by which one embedding model can be told from another."
# The largest batch that text-embeddings-inference accepts by default.
_TEXTS_PER_REQUEST = 32
_SAME_MODEL_COSINE = 0.98
_ENGLISH_ONLY_FAMILIES = ("all-", "multi-qa-", "msmarco-")


class EmbedderOutageError(EmbedderError):
    """The embedder fails on any text."""


class Identity(TypedDict):
    name: str
    #: What to load, if amem can load it by itself.
    source: str | None
    #: The vector of a fixed text. With `chance`, it is recorded when the store first gets a vector from this model.
    probe: NotRequired[list[float]]
    chance: NotRequired[calibration.Chance]


def stored_embedder(db: Database) -> Identity | None:
    with db.transaction(write=False) as connection:
        stored: Identity | None = read_property(connection, "embedder")
        return stored


class Vectorizer:
    def __init__(self, embedder: Embedder | str | os.PathLike[str] | None) -> None:
        if embedder is None or isinstance(embedder, str | os.PathLike):
            embedder = local_embedder(parse(Name, str(DEFAULT_MODEL if embedder is None else embedder), "embedder"))
        if not isinstance(embedder, Embedder):
            raise InvalidInputError(
                "embedder must be a model's name or folder, or an object with name and embed(texts)"
            )
        self._embedder = embedder
        self.name = str(embedder.name)
        self.source = embedder.source if isinstance(embedder, LocalEmbedder) else None
        self.reads_only_latin = self.source is not None and self.name.startswith(_ENGLISH_ONLY_FAMILIES)
        self._probe: Floats | None = None
        self._chance = calibration.DEFAULT_MODELS if self.name == DEFAULT_MODEL else None
        # An agent asks again for the same user message before each of its tool calls.
        self.query = lru_cache(maxsize=64)(self._query)

    def follow(self, stored: Identity | None) -> None:
        """Adopt the calibration that the store has recorded, if any. Call this before first use."""
        if stored and "chance" in stored:
            self._chance = stored["chance"]

    def embed(self, texts: Sequence[str]) -> Floats:
        # A local model makes its own batches, of texts that are alike in length.
        if self.source or len(texts) <= _TEXTS_PER_REQUEST:
            return self._request(texts)
        starts = range(0, len(texts), _TEXTS_PER_REQUEST)
        return np.concatenate([self._request(texts[start : start + _TEXTS_PER_REQUEST]) for start in starts])

    def require_working(self) -> None:
        """Raises if the embedder fails even on a harmless text."""
        try:
            self._request([_PROBE])
        except EmbedderError as error:
            raise EmbedderOutageError(str(error)) from None

    def embed_notes(self, notes: Sequence[NoteRow]) -> list[Floats]:
        """For each note, one vector per chunk of its content, each taken together with the note's fields."""
        texts = [[f"{chunk} {searchable_fields(note)}".strip() or "." for chunk in chunks_of(note)] for note in notes]
        every_text = [text for of_note in texts for text in of_note]
        if len(every_text) == 1 and self.source == DEFAULT_MODEL:
            # A message that is stored is the next query, and this model embeds both alike.
            return [self.query(every_text[0])[None, :]]
        vectors = self.embed(every_text)
        return np.split(vectors, np.cumsum([len(of_note) for of_note in texts])[:-1])

    def identity(self) -> Identity:
        if self._probe is None:
            self._probe = self.embed([_PROBE])[0]
        return Identity(name=self.name, source=self.source, probe=self._probe.tolist())

    def described(self) -> Identity:
        """The embedder's identity and calibration, which a store records so that no later process measures them."""
        return self.identity() | {"chance": self.chance()}

    def chance(self) -> calibration.Chance:
        """The cosines that unrelated texts seldom exceed. This may call the model, so keep it out of transactions."""
        if self._chance is None:
            vectors = self.embed([*calibration.STATEMENTS, *calibration.QUESTIONS])
            statements, questions = np.split(vectors, [len(calibration.STATEMENTS)])
            if self.source:  # another embedder may be a service, which is spared a request for each
                questions = np.stack([self._query(question) for question in calibration.QUESTIONS])
            self._chance = calibration.measure(statements, questions)
        return self._chance

    def check_name(self, stored: Identity | None) -> None:
        """Raise if the store's embedder has another name. Unlike `check`, this needs no model to be loaded."""
        if stored and stored["name"] != self.name:
            raise self._mismatch(f"were made by {stored['name']!r}, not by {self.name!r}")

    def check(self, stored: Identity | None) -> None:
        self.check_name(stored)
        if stored is None or "probe" not in stored:
            return
        probe = self.identity()["probe"]
        if len(probe) != len(stored["probe"]):
            raise self._mismatch(f"have {len(stored['probe'])} dimensions, and this embedder gives {len(probe)}")
        if np.dot(probe, stored["probe"]) < _SAME_MODEL_COSINE * np.dot(probe, probe):
            raise self._mismatch(f"were made by another model that is also called {self.name!r}")

    def _query(self, text: str) -> Floats:
        self.identity()  # so that `check`, which runs inside transactions, never calls the model
        if embed_query := getattr(self._embedder, "embed_query", None):
            return self._checked(lambda: [embed_query(printable(text))], 1).ravel()
        return self.embed([text]).ravel()

    def _request(self, texts: Sequence[str]) -> Floats:
        return self._checked(lambda: self._embedder.embed([printable(text) for text in texts]), len(texts))

    def _checked(self, call: Callable[[], Any], expected: int) -> Floats:
        try:
            vectors = np.asarray(call(), dtype=np.float32)
        except Exception as error:
            if self.source and isinstance(error, EmbedderError):
                raise
            # The message of someone else's error may quote the text.
            raise EmbedderError(f"the embedder {self.name!r} failed: {type(error).__name__}") from None
        if vectors.ndim != 2 or len(vectors) != expected or not vectors.size or not np.isfinite(vectors).all():
            raise EmbedderError(f"the embedder {self.name!r} did not return one finite vector per text")
        if self._probe is not None and vectors.shape[1] != len(self._probe):
            raise EmbedderError(f"the embedder {self.name!r} returned vectors of differing sizes")
        unit: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-12))
        return unit

    @staticmethod
    def _mismatch(difference: str) -> EmbedderMismatchError:
        return EmbedderMismatchError(
            f"this store's vectors {difference}. Use that embedder, or embed every note again with reembed=True "
            "or `amem reembed`"
        )
