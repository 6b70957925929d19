"""The two runtimes of a local embedding model, and the prompts by which a model tells queries from documents."""

import math
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np

#: "plain" is the text with neither prompt.
Purpose = Literal["query", "document", "plain"]

BATCH = 32
# A part of this size takes about twice as long as a query.
_SHARED_BATCH_CHARACTERS = 400
_SHARED_SECONDS = 60.0
_ONNX_BUILD = "Xenova/all-MiniLM-L6-v2"
_ONNX_MAX_PIECES = 256
_SEARCH_INSTRUCTION = "Represent this sentence for searching relevant passages: "
# Name, query prompt and document prompt of the models whose cards ask for prompts that their configurations lack.
_UNCONFIGURED_PROMPTS = (
    (r"\be5-(small|base|large)\b(?!-instruct)", "query: ", "passage: "),
    (r"\bnomic-embed-text\b", "search_query: ", "search_document: "),
    (r"\bbge-(small|base|large)-en\b", _SEARCH_INSTRUCTION, ""),
    (r"\bmxbai-embed-large\b", _SEARCH_INSTRUCTION, ""),
)


class TorchModel:
    def __init__(self, source: str) -> None:
        self._model = _sentence_transformer(source)
        self._lock = threading.Lock()  # its tokenizer is not thread-safe
        self._next_in_line = threading.Lock()
        #: Which thread last brought a lone text, such as a query, and when.
        self._last_lone = (0, -math.inf)
        self._query_prompt, self._document_prompt = _prompts(Path(source).name, self._model.prompts)
        #: Whether a document's vector differs from that of the plain text.
        self.marks_documents = not np.allclose(self.encode(["a"], "document"), self.encode(["a"], "plain"), atol=1e-4)

    def encode(self, texts: list[str], purpose: Purpose) -> Any:
        """While other threads bring lone texts, a batch goes in small parts, so that they need not wait for it."""
        thread, when = self._last_lone
        is_shared = thread != threading.get_ident() and time.monotonic() - when < _SHARED_SECONDS
        if len(texts) == 1:
            self._last_lone = (threading.get_ident(), time.monotonic())
        size = max(_SHARED_BATCH_CHARACTERS // max(1, *map(len, texts)), 1) if is_shared else len(texts)
        parts = (texts[start : start + size] for start in range(0, len(texts), size))
        return np.concatenate([self._encode(part, purpose) for part in parts])

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """With one lock, the thread that released it would take it again before one that waits has woken."""
        with self._next_in_line:
            self._lock.acquire()
        try:
            yield
        finally:
            self._lock.release()

    def _encode(self, texts: list[str], purpose: Purpose) -> Any:
        options = {"batch_size": BATCH, "show_progress_bar": False}
        with self._turn():
            if purpose == "query":
                return self._model.encode_query(texts, prompt=self._query_prompt, **options)
            if purpose == "document":
                return self._model.encode_document(texts, prompt=self._document_prompt, **options)
            return self._model.encode(texts, **options)


class OnnxModel:
    """The default model without PyTorch: the same weights, tokenizer and mean pooling."""

    marks_documents = False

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

    def encode(self, texts: list[str], purpose: Purpose) -> Any:
        encoded = self._tokenizer.encode_batch(texts)
        ids = np.array([each.ids for each in encoded], dtype=np.int64)
        mask = np.array([each.attention_mask for each in encoded], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        pieces = self._session.run(["last_hidden_state"], inputs)[0]
        return np.einsum("ntd,nt->nd", pieces, (mask / mask.sum(axis=1, keepdims=True)).astype(np.float32))


def _prompts(name: str, configured: dict[str, str]) -> tuple[str | None, str | None]:
    """The prompts for queries and for documents. None leaves the choice to sentence-transformers."""
    query = configured.get("query")
    # It fills in an empty "document" prompt, and would prefer that to the model's own under another name.
    document = configured.get("document") or configured.get("passage") or configured.get("corpus")
    if query or document:
        return query, document
    for pattern, query, document in _UNCONFIGURED_PROMPTS:
        if re.search(pattern, name.lower()):
            return query, document
    return None, None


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
