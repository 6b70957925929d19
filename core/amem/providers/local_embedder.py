"""A sentence-transformers model, loaded on first use and shared by every engine in the process."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from amem.errors import EmbedderError, InvalidInputError, MissingExtraError
from amem.forking import ForkAware, no_fork
from amem.ports import Floats

DEFAULT_MODEL = "all-MiniLM-L6-v2"
_ONNX_BUILD = "Xenova/all-MiniLM-L6-v2"
_ONNX_MAX_PIECES = 256
_BATCH = 32
_SECONDS_BETWEEN_LOAD_ATTEMPTS = 30

Encode = Callable[[list[str]], Any]

logger = logging.getLogger("amem")


class LocalEmbedder(ForkAware):
    def __init__(self, source: str, runtime: str) -> None:
        super().__init__()
        self.source = source
        # Without the owner or the parent folders, so that a store outlives moving the model.
        self.name = Path(source).name
        self._runtime = runtime
        self._encode: Encode | None = None
        self._failure: tuple[float, str] | None = None
        self._lock = threading.Lock()

    def embed(self, texts: Sequence[str]) -> Floats:
        by_length = sorted(range(len(texts)), key=lambda index: len(texts[index]))  # less padding in each batch
        batches = []
        for start in range(0, len(texts), _BATCH):
            # The tokenizer is not thread-safe. Locking per batch lets a query in between the batches of an import.
            with no_fork(), self._lock:
                batches.append(self._loaded()([texts[index] for index in by_length[start : start + _BATCH]]))
        return np.concatenate(batches, dtype=np.float32)[np.argsort(by_length)]

    def after_fork(self) -> None:
        # Neither runtime's thread pool survives a fork.
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(1)
        if isinstance(self._encode, _OnnxModel):
            _inherited_sessions.append(self._encode)
            self._encode = None

    def _loaded(self) -> Encode:
        if self._encode is not None:
            return self._encode
        if self._failure and time.monotonic() < self._failure[0]:
            raise EmbedderError(self._failure[1])
        try:
            self._encode = self._load()
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:200]
            message = (
                f"cannot load the embedding model {self.source!r} ({type(error).__name__}: {reason}). Check its name "
                "and that huggingface.co can be reached once, or pass a folder that holds the model as the embedder"
            )
            self._failure = (time.monotonic() + _SECONDS_BETWEEN_LOAD_ATTEMPTS, message)
            raise EmbedderError(message) from error
        return self._encode

    def _load(self) -> Encode:
        if self._runtime != "torch" and self.source == DEFAULT_MODEL and find_spec("onnxruntime"):
            try:
                return _OnnxModel()
            except OSError:
                if self._runtime == "onnx":
                    raise
                logger.info("the ONNX build of the embedding model cannot be fetched; using sentence-transformers")
        model = _sentence_transformer(self.source)
        return lambda texts: model.encode(texts, batch_size=_BATCH, show_progress_bar=False)


def _cached(repository: str, file: str) -> str | None:
    """The hub's loaders go to the network even for a cached model, and even when told to use local files only."""
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repository, file)
    return path if isinstance(path, str) else None


def _sentence_transformer(source: str) -> Any:
    from sentence_transformers import SentenceTransformer
    from transformers.utils import logging as transformers_logging

    repository = source if "/" in source else f"sentence-transformers/{source}"
    listing = None if Path(source).is_dir() else _cached(repository, "modules.json")
    if listing is None:
        return SentenceTransformer(source)
    shows_progress = transformers_logging.is_progress_bar_enabled()
    transformers_logging.disable_progress_bar()  # only a download is worth a bar in the user's terminal
    try:
        return SentenceTransformer(str(Path(listing).parent), local_files_only=True)
    except (OSError, ValueError, TypeError):  # an earlier download was cut short
        return SentenceTransformer(source)
    finally:
        if shows_progress:
            transformers_logging.enable_progress_bar()


class _OnnxModel:
    """The default model without PyTorch: the same weights, tokenizer and mean pooling."""

    def __init__(self) -> None:
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        files = ("tokenizer.json", "onnx/model.onnx")
        vocabulary, weights = (_cached(_ONNX_BUILD, file) or hf_hub_download(_ONNX_BUILD, file) for file in files)
        self._tokenizer = Tokenizer.from_file(vocabulary)
        self._tokenizer.enable_truncation(_ONNX_MAX_PIECES)
        self._tokenizer.enable_padding()
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # leave idle cores to the application
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])

    def __call__(self, texts: list[str]) -> Any:
        encoded = self._tokenizer.encode_batch(texts)
        ids = np.array([each.ids for each in encoded], dtype=np.int64)
        mask = np.array([each.attention_mask for each in encoded], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        pieces = self._session.run(["last_hidden_state"], inputs)[0]
        return np.einsum("ntd,nt->nd", pieces, (mask / mask.sum(axis=1, keepdims=True)).astype(np.float32))


# Freeing an inherited session would wait for threads that exist only in the parent.
_inherited_sessions: list[_OnnxModel] = []


def local_embedder(source: str) -> LocalEmbedder:
    """The process's embedder for a model name or folder. `AMEM_RUNTIME` may force `torch` or `onnx`."""
    source = str(Path(source).resolve()) if Path(source).is_dir() else source.removeprefix("sentence-transformers/")
    runtime = os.environ.get("AMEM_RUNTIME") or "auto"
    if runtime not in ("auto", "torch", "onnx"):
        raise InvalidInputError("AMEM_RUNTIME must be torch, onnx or auto")
    if runtime == "onnx" and not find_spec("onnxruntime"):
        raise MissingExtraError.naming("onnx", "AMEM_RUNTIME=onnx")
    return _shared(source, runtime)


_shared = cache(LocalEmbedder)
