"""The steps from format 2 to format 3. The conversions here also serve old exports, and so do not import Alembic."""

from collections.abc import Mapping
from typing import Any

from amem.text import speech
from amem.text.secrets import masked_value


def bounded_links(links: Mapping[str, float]) -> dict[str, float]:
    """The links with their weights capped at 1. Earlier formats added 1 to a link that the model chose."""
    return {id: min(weight, 1.0) for id, weight in links.items()}


def without_thinking(content: str) -> str:
    """The content without a model's thinking, or an ellipsis if nothing is left, since a note cannot be empty."""
    return speech.without_thinking(content) or "…"


def holds_credential(body: Mapping[str, Any]) -> bool:
    said = [body.get("content"), body.get("tool_calls")]
    return bool(masked_value(said) != said)
