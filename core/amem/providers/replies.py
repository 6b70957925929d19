"""Which part of a model's reply can be used."""

from amem.text.speech import without_thinking
from amem.text.tokens import count_tokens


def is_long_enough(cut_off: str, max_tokens: int | None) -> bool:
    """Callers allow twice what they keep, so a reply that is cut off after half lost nothing that they would keep."""
    return max_tokens is not None and count_tokens(without_thinking(cut_off)) >= max_tokens / 2
