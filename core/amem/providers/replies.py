"""Which part of a model's reply can be used."""

import re

from amem.text.tokens import count_tokens

_THINKING = re.compile(r"(?is)\A.*</think(?:ing)?>|<think(?:ing)?>.*\Z")


def without_thinking(reply: str) -> str:
    return _THINKING.sub("", reply).strip()


def is_long_enough(cut_off: str, max_tokens: int | None) -> bool:
    """Callers allow twice what they keep, so a reply that is cut off after half lost nothing that they would keep."""
    return max_tokens is not None and count_tokens(without_thinking(cut_off)) >= max_tokens / 2
