"""Turns an adapter's arguments into an engine."""

import inspect
import logging
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.base.llms.base import BaseLLM

from amem import AgenticMemory, Embedder, InvalidInputError
from amem_llamaindex._models import WrappedEmbedding, WrappedLLM
from amem_llamaindex._references import Reference, can_pickle, refuse

Location: TypeAlias = str | os.PathLike[str] | AgenticMemory
AnyLLM: TypeAlias = BaseLLM | Callable[[str], str] | str | None
AnyEmbedder: TypeAlias = BaseEmbedding | Embedder | str | os.PathLike[str] | None

_ENGINE_OPTIONS = frozenset(inspect.signature(AgenticMemory).parameters) - {"location"}

logger = logging.getLogger("amem")


def open_engine(
    location: Location, llm: AnyLLM, embedder: AnyEmbedder, options: Mapping[str, Any]
) -> Reference[AgenticMemory]:
    unknown = sorted(options.keys() - _ENGINE_OPTIONS)
    if unknown:
        raise InvalidInputError(f"there is no option called {', '.join(unknown)}")
    models = {
        "llm": WrappedLLM(llm) if isinstance(llm, BaseLLM) else llm,
        "embedder": WrappedEmbedding(embedder) if isinstance(embedder, BaseEmbedding) else embedder,
    }
    given: dict[str, Any] = {name: value for name, value in {**models, **options}.items() if value is not None}
    if isinstance(location, AgenticMemory):
        if given:
            raise InvalidInputError(
                f"{', '.join(given)} cannot be set on a memory that is open already; pass its location instead"
            )
        return Reference(location, partial(refuse, "an open AgenticMemory"))
    return Reference(AgenticMemory.shared(location, **given), _recipe(location, given))


def _recipe(location: str | os.PathLike[str], given: dict[str, Any]) -> Callable[[], AgenticMemory]:
    """How another process opens this memory."""
    if location == ":memory:":
        return partial(refuse, 'a ":memory:" store')
    folder = Path(location).expanduser()
    where = folder.resolve() if os.path.isdir(folder) else location  # noqa: PTH112 (a URL can be too long for is_dir)
    # A function may be a method of a client that holds a key, so only a model's name is kept.
    loses_llm = not isinstance(given.get("llm", ""), str)
    kept = {name: value for name, value in given.items() if not (name == "llm" and loses_llm)}
    lost = [name for name, value in kept.items() if not can_pickle(value)]
    if lost:
        return partial(refuse, f"its {' or '.join(lost)}")
    return partial(_reopen, where, kept, loses_llm)


def _reopen(location: str | os.PathLike[str], options: dict[str, Any], lost_llm: bool) -> AgenticMemory:
    if lost_llm:
        logger.warning("An unpickled memory has no LLM: its new notes get local analysis until Scope.enrich() is run")
    return AgenticMemory.shared(location, **options)
