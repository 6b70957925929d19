"""A sentence-transformers model, loaded on first use and shared by every engine in the process."""

import logging
import os
import sys
import threading
import time
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from amem._support.concurrency import after_fork, no_fork
from amem._support.ports import Floats
from amem.errors import EmbedderError, InvalidInputError, MissingExtraError
from amem.providers.encoders import BATCH, OnnxModel, Purpose, TorchModel
from amem.text.tokens import load_tokenizer

DEFAULT_MODEL = "all-MiniLM-L6-v2"
_SECONDS_BETWEEN_LOAD_ATTEMPTS = 30

logger = logging.getLogger("amem")

# Freeing an inherited session would wait for threads that exist only in the parent.
_inherited_sessions: list[OnnxModel] = []


class LocalEmbedder:
    def __init__(self, model: "_SharedModel", *, plain_documents: bool = False) -> None:
        self.source = model.source
        # Without the owner or the parent folders, so that a store outlives moving the model.
        self.name = Path(model.source).name
        self._model = model
        self._plain_documents = plain_documents

    def embed(self, texts: Sequence[str]) -> Floats:
        return self._model.encode(texts, "plain" if self._plain_documents else "document")

    def embed_query(self, text: str) -> Floats:
        # A model that was trained on a pair of prompts gets both or neither.
        plain = self._plain_documents and self._model.marks_documents()
        vector: Floats = self._model.encode([text], "plain" if plain else "query")[0]
        return vector

    def marks_documents(self) -> bool:
        """Whether the vectors of `embed` are made with a prompt. Loads the model."""
        return not self._plain_documents and self._model.marks_documents()

    def with_plain_documents(self) -> "LocalEmbedder":
        """The same model, for a store whose vectors were made with no prompt."""
        return LocalEmbedder(self._model, plain_documents=True)


class _SharedModel:
    def __init__(self, source: str, runtime: str) -> None:
        after_fork(self._reset)
        self.source = source
        self._runtime = runtime
        self._model: OnnxModel | TorchModel | None = None
        self._failure: tuple[float, str] | None = None
        self._loading = threading.Lock()

    def encode(self, texts: Sequence[str], purpose: Purpose) -> Floats:
        by_length = sorted(range(len(texts)), key=lambda index: len(texts[index]))  # less padding in each batch
        batches = []
        for start in range(0, len(texts), BATCH):
            batch = [texts[index] for index in by_length[start : start + BATCH]]
            with no_fork():
                batches.append(self._loaded().encode(batch, purpose))
        return np.concatenate(batches, dtype=np.float32)[np.argsort(by_length)]

    def marks_documents(self) -> bool:
        with no_fork():
            return self._loaded().marks_documents

    def _reset(self) -> None:
        # Neither runtime's thread pool survives a fork.
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(1)
        if isinstance(self._model, OnnxModel):
            _inherited_sessions.append(self._model)
            self._model = None

    def _loaded(self) -> OnnxModel | TorchModel:
        with self._loading:
            if self._model is None:
                self._model = self._load_or_explain()
                load_tokenizer()  # so that an application which warms the model up has no slow first recall
            return self._model

    def _load_or_explain(self) -> OnnxModel | TorchModel:
        if self._failure and time.monotonic() < self._failure[0]:
            raise EmbedderError(self._failure[1])
        try:
            return self._load()
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:200]
            message = (
                f"cannot load the embedding model {self.source!r} ({type(error).__name__}: {reason}). Check its name "
                "and that huggingface.co can be reached once, or pass a folder that holds the model as the embedder"
            )
            self._failure = (time.monotonic() + _SECONDS_BETWEEN_LOAD_ATTEMPTS, message)
            raise EmbedderError(message) from error

    def _load(self) -> OnnxModel | TorchModel:
        if self._runtime != "torch" and self.source == DEFAULT_MODEL and find_spec("onnxruntime"):
            try:
                return OnnxModel()
            except OSError:
                if self._runtime == "onnx" or not find_spec("sentence_transformers"):
                    raise
                logger.info("the ONNX build of the embedding model cannot be fetched; using sentence-transformers")
        _require_sentence_transformers("it")
        return TorchModel(self.source)


def local_embedder(source: str) -> LocalEmbedder:
    """The process's embedder for a model name or folder. `AMEM_RUNTIME` may force `torch` or `onnx`."""
    source = str(Path(source).resolve()) if Path(source).is_dir() else source.removeprefix("sentence-transformers/")
    runtime = os.environ.get("AMEM_RUNTIME") or "auto"
    if runtime not in ("auto", "torch", "onnx"):
        raise InvalidInputError("AMEM_RUNTIME must be torch, onnx or auto")
    if runtime == "onnx" and not find_spec("onnxruntime"):
        raise MissingExtraError.naming("onnx", "AMEM_RUNTIME=onnx")
    runs_on_onnx = source == DEFAULT_MODEL and runtime != "torch" and find_spec("onnxruntime")
    # A folder's faults show when it is loaded, by which time the notes are stored.
    if not runs_on_onnx and not Path(source).is_dir():
        _require_sentence_transformers(
            "AMEM_RUNTIME=torch" if runtime == "torch" else f"the embedding model {source!r}"
        )
    return LocalEmbedder(_shared(source, runtime))


def _require_sentence_transformers(feature: str) -> None:
    if not find_spec("sentence_transformers"):
        raise MissingExtraError(
            f"{feature} needs sentence-transformers, which the slim install leaves out: "
            "run pip install sentence-transformers"
        )


_shared = cache(_SharedModel)
