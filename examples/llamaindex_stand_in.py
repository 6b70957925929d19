"""The model of the LlamaIndex examples.

With AMEM_LLM=openai:MODEL and llama-index-llms-openai-like installed, it is that model, at OPENAI_BASE_URL if that is
set. Otherwise it is a stand-in that quotes the notes in its prompt.
"""

import os
import re
from typing import Any

from llama_index.core.llms import LLM, CompletionResponse, CompletionResponseGen, CustomLLM, LLMMetadata


class StandIn(CustomLLM):
    @property
    def metadata(self) -> LLMMetadata:
        return LLMMetadata(context_window=8000)

    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        notes = re.findall(r"^(?: user: |speaker: user\n(?:.+\n)*\n)(.+)", prompt, re.MULTILINE)
        reply = f"You told me: {' '.join(notes)}" if notes else "I have no notes on that."
        if "Action Input" in prompt:  # a ReAct agent is asking
            reply = f"Thought: I can answer.\nAnswer: {reply}"
        return CompletionResponse(text=reply, delta=reply)

    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponseGen:
        yield self.complete(prompt)


def example_models() -> tuple[LLM, LLM | None]:
    """The model that chats, and the one that writes notes. With the stand-in, amem analyzes notes locally."""
    if not (name := os.environ.get("AMEM_LLM")):
        return StandIn(), None
    from llama_index.llms.openai_like import OpenAILike

    llm = OpenAILike(
        model=name.removeprefix("openai:"),
        api_base=os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1"),
        api_key=os.environ.get("OPENAI_API_KEY", "none"),
        is_chat_model=True,
        context_window=8000,
        max_tokens=400,
        timeout=600,  # a local model on a CPU can be slow
    )
    return llm, llm
