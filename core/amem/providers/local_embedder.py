"""Embedding models that run in this process: the default one on ONNX Runtime, and others on sentence-transformers.

A model is loaded on first use, and shared by every memory in the process.
"""

import re
import sys
import time
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np

from amem._support.concurrency import after_fork, fork_safe_lock, no_fork
from amem._support.ports import Floats
from amem.errors import EmbedderError, MissingExtraError
from amem.text.tokens import load_tokenizer

Purpose = Literal["query", "document"]

DEFAULT_MODEL = "all-MiniLM-L6-v2"
# The revision is pinned, so that a change to this repository cannot change what amem runs.
_ONNX_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_ONNX_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_ONNX_FILES = ("tokenizer.json", "onnx/model.onnx")
_ONNX_MAX_PIECES = 256
# How the default model's vector for the word "memory" starts. It tells whether a folder holds that model.
_ONNX_FINGERPRINT = (0.45, 0.36, -0.59, 0.38, -0.1, 0.13, 0.78, 0.31)
# Larger batches are no faster on a processor, and a query may have to wait for one.
_BATCH = 8
_SECONDS_BETWEEN_LOAD_ATTEMPTS = 30
_SEARCH_INSTRUCTION = "Represent this sentence for searching relevant passages: "
# Name, query prompt and document prompt of the models whose cards ask for prompts that their configurations lack.
_UNCONFIGURED_PROMPTS = (
    (r"\be5-(small|base|large)\b(?!-instruct)", "query: ", "passage: "),
    (r"\bnomic-embed-text\b", "search_query: ", "search_document: "),
    (r"\bbge-(small|base|large)-en\b", _SEARCH_INSTRUCTION, ""),
    (r"\bmxbai-embed-large\b", _SEARCH_INSTRUCTION, ""),
)


def local_embedder(source: str) -> "LocalEmbedder":
    """This process's embedder for a model's name or folder."""
    is_folder = Path(source).is_dir()
    source = str(Path(source).resolve()) if is_folder else source.removeprefix("sentence-transformers/")
    if not _is_default_model(source) and not find_spec("sentence_transformers"):
        needs = f"the embedding model {source!r}" + (f", which has no {_ONNX_FILES[1]}," if is_folder else "")
        raise MissingExtraError.naming("sentence-transformers", needs)
    return _shared(source)


class LocalEmbedder:
    def __init__(self, source: str) -> None:
        self.source = source
        # Without the owner or the parent folders, so that a store outlives moving the model.
        self.name = DEFAULT_MODEL if _is_default_model(source) else Path(source).name
        self._model: OnnxModel | TorchModel | None = None
        self._inherited: list[OnnxModel] = []
        self._failure: tuple[float, str] | None = None
        self._loading = fork_safe_lock()
        after_fork(self._recover_from_fork)

    def embed(self, texts: Sequence[str]) -> Floats:
        return self._encode(texts, "document")

    def embed_query(self, text: str) -> Floats:
        vector: Floats = self._encode([text], "query")[0]
        return vector

    def _encode(self, texts: Sequence[str], purpose: Purpose) -> Floats:
        by_length = sorted(range(len(texts)), key=lambda index: len(texts[index]))  # less padding in each batch
        batches = []
        for start in range(0, len(texts), _BATCH):
            batch = [texts[index] for index in by_length[start : start + _BATCH]]
            with no_fork():
                batches.append(self._loaded().encode(batch, purpose))
        return np.concatenate(batches, dtype=np.float32)[np.argsort(by_length)]

    def _loaded(self) -> "OnnxModel | TorchModel":
        with self._loading:
            if self._model is None:
                self._model = self._load()
                load_tokenizer()  # so that an application which warms the model up has no slow first recall
            return self._model

    def _recover_from_fork(self) -> None:
        """In a forked child, keep PyTorch to one thread and drop the ONNX model: neither's thread pool survives."""
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(1)
        if isinstance(self._model, OnnxModel):
            self._inherited.append(self._model)  # freeing its session would wait for the parent's threads
            self._model = None

    def _load(self) -> "OnnxModel | TorchModel":
        if self._failure and time.monotonic() < self._failure[0]:
            raise EmbedderError(self._failure[1])
        try:
            return OnnxModel(self.source) if _is_default_model(self.source) else TorchModel(self.source)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:200]
            message = (
                f"cannot load the embedding model {self.source!r} ({type(error).__name__}: {reason}). Check its name "
                "and that Hugging Face can be reached once, or pass a folder that holds the model as the embedder"
            )
            self._failure = (time.monotonic() + _SECONDS_BETWEEN_LOAD_ATTEMPTS, message)
            raise EmbedderError(message) from error


_shared = cache(LocalEmbedder)


def _is_default_model(source: str) -> bool:
    """Whether `source` names the default model, or is a folder with its ONNX build.

    Other sentence-transformers folders may have an ONNX build too, and are known by their modules.json.
    """
    folder = Path(source)
    may_be_default = folder.name == DEFAULT_MODEL or not (folder / "modules.json").exists()
    return source == DEFAULT_MODEL or (may_be_default and (folder / _ONNX_FILES[1]).is_file())


class OnnxModel:
    """The default model without PyTorch: the same weights, tokenizer and mean pooling."""

    def __init__(self, source: str) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        vocabulary, weights = (_fetch(file) if source == DEFAULT_MODEL else f"{source}/{file}" for file in _ONNX_FILES)
        self._tokenizer = Tokenizer.from_file(vocabulary)
        self._tokenizer.enable_truncation(_ONNX_MAX_PIECES)
        self._tokenizer.enable_padding()
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # leave idle cores to the application
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        if not np.allclose(self.encode(["memory"], "query")[0, : len(_ONNX_FINGERPRINT)], _ONNX_FINGERPRINT, atol=0.1):
            raise ValueError(f"it is not {DEFAULT_MODEL}, the only model that amem runs from an ONNX file")

    def encode(self, texts: list[str], purpose: Purpose) -> Any:
        encoded = self._tokenizer.encode_batch(texts)
        ids = np.array([each.ids for each in encoded], dtype=np.int64)
        mask = np.array([each.attention_mask for each in encoded], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        pieces = self._session.run(["last_hidden_state"], inputs)[0]
        return np.einsum("ntd,nt->nd", pieces, (mask / mask.sum(axis=1, keepdims=True)).astype(np.float32))


def _fetch(file: str) -> str:
    """The local path of one of the default model's files, which is downloaded if need be.

    The cache is asked first, since `hf_hub_download` goes to the network even for a cached file.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(_ONNX_REPOSITORY, file, revision=_ONNX_REVISION)
    return cached if isinstance(cached, str) else str(hf_hub_download(_ONNX_REPOSITORY, file, revision=_ONNX_REVISION))


class TorchModel:
    """Any sentence-transformers model, with its prompts for queries and documents."""

    def __init__(self, source: str) -> None:
        self._model = _sentence_transformer(source)
        self._lock = fork_safe_lock()  # its tokenizer is not thread-safe
        self._next_in_line = fork_safe_lock()
        self._query_prompt, self._document_prompt = _prompts(Path(source).name, self._model.prompts)

    def encode(self, texts: list[str], purpose: Purpose) -> Any:
        # With one lock, a long import would take it again before a waiting query has woken.
        with self._next_in_line:
            self._lock.acquire()
        try:
            if purpose == "query":
                return self._model.encode_query(texts, prompt=self._query_prompt, show_progress_bar=False)
            return self._model.encode_document(texts, prompt=self._document_prompt, show_progress_bar=False)
        finally:
            self._lock.release()


def _prompts(name: str, configured: dict[str, str]) -> tuple[str | None, str | None]:
    """The prompts for queries and for documents. None leaves the choice to sentence-transformers."""
    query = configured.get("query")
    # sentence-transformers fills in an empty "document" prompt, and would prefer that to one under another name.
    document = configured.get("document") or configured.get("passage") or configured.get("corpus")
    if query or document:
        return query, document
    for pattern, query, document in _UNCONFIGURED_PROMPTS:
        if re.search(pattern, name.lower()):
            return query, document
    return None, None


def _sentence_transformer(source: str) -> Any:
    from huggingface_hub import try_to_load_from_cache
    from sentence_transformers import SentenceTransformer
    from transformers.utils import logging as transformers_logging

    # Given a name, sentence-transformers goes to the network even for a cached model.
    repository = source if "/" in source else f"sentence-transformers/{source}"
    listing = None if Path(source).is_dir() else try_to_load_from_cache(repository, "modules.json")
    if not isinstance(listing, str):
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
