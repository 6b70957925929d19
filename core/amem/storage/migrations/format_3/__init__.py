"""The steps from format 2 to format 3. The conversions here also serve old exports, and so do not import Alembic."""

from collections.abc import Mapping
from typing import Any

from amem.text import speech
from amem.text.secrets import masked_value


def bounded_links(links: Mapping[str, float]) -> dict[str, float]:
    """Earlier formats added 1 to the weight of a link that the model chose. Such a link now has the weight 1."""
    return {id: min(weight, 1.0) for id, weight in links.items()}


def without_thinking(content: str) -> str:
    """A note cannot be empty, so one that is nothing but thinking keeps an ellipsis."""
    return speech.without_thinking(content) or "…"


def holds_credential(body: Mapping[str, Any]) -> bool:
    said = [body.get("content"), body.get("tool_calls")]
    return bool(masked_value(said) != said)
