"""Keeps stored text as text in LlamaIndex's prompts. Its context engines treat every message as a template."""

import re

from llama_index.core.base.llms.types import ContentBlock, TextBlock

from amem import Thread

# The variables of LlamaIndex's templates: context_str, query_str, context_msg and the like.
_PLACEHOLDER = re.compile(r"\{(\w+_(?:str|msg)|existing_answer)\}")


class LiteralText(TextBlock):
    """Text in which no template fills anything in."""

    @property
    def templatable_attributes(self) -> list[str]:
        return []


def text_block(text: str) -> TextBlock:
    return LiteralText(text=text) if "{" in text else TextBlock(text=text)


def is_injected(block: ContentBlock) -> bool:
    return isinstance(block, TextBlock) and Thread.is_memory_text(block.text)


def inside_block(text: str, name: str) -> str:
    """For a memory block, whose text `Memory` copies between tags of the block's name, into a plain TextBlock."""
    text = re.sub(rf"<(?=\W{{0,8}}{re.escape(name)}(?!\w))", "‹", text, flags=re.IGNORECASE)
    return _PLACEHOLDER.sub(r"{ \1 }", text)
