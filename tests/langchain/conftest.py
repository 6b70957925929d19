import asyncio

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import Field


class ChatModel(BaseChatModel):
    """Gives `replies` in order, and repeats the last. Each is a text, a message, an exception or a function."""

    replies: list = Field(default_factory=lambda: ["OK."])
    requests: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "scripted"

    @property
    def prompt(self):
        """The text of the latest request."""
        return "\n".join(message.text for message in self.requests[-1])

    def bind_tools(self, tools, **options):
        return self

    def _reply(self, messages):
        reply = self.replies[min(len(self.requests), len(self.replies) - 1)]
        self.requests.append(messages)
        if isinstance(reply, Exception):
            raise reply
        reply = reply(messages[-1].text) if callable(reply) else reply
        return AIMessage(reply) if isinstance(reply, str) else reply.model_copy()

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages))])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        reply = self._reply(messages)
        yield ChatGenerationChunk(message=AIMessageChunk(reply.content, tool_calls=reply.tool_calls))


@pytest.fixture
def chat():
    return lambda *replies, **fields: ChatModel(replies=list(replies or ["OK."]), **fields)


@pytest.fixture
def memory(open_memory):
    return open_memory()


@pytest.fixture
def said():
    return lambda scope: [note.content for note in scope.notes()]


@pytest.fixture(params=["invoke", "ainvoke", "stream", "astream", "astream_events"])
def run(request):
    """Runs a graph in each of the five ways, and returns all that the caller gets to see."""

    async def gathered(stream):
        return [item async for item in stream]

    def run_(graph, input, config=None, **options):
        if request.param in ("stream", "astream"):
            options |= {"stream_mode": "messages", "subgraphs": True}
        result = getattr(graph, request.param)(input, config, **options)
        if request.param == "ainvoke":
            return asyncio.run(result)
        if request.param.startswith("astream"):
            return asyncio.run(gathered(result))
        return list(result) if request.param == "stream" else result

    run_.mode = request.param
    return run_
