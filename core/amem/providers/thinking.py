"""The thinking that open reasoning models write into their reply."""

import re

_THINKING = re.compile(r"(?is)\A.*</think(?:ing)?>|<think(?:ing)?>.*\Z")


def without_thinking(reply: str) -> str:
    return _THINKING.sub("", reply).strip()
