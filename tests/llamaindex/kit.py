"""Scripted LlamaIndex models, and every way to run one turn."""

from llama_index.core.agent.workflow import AgentStream, FunctionAgent, ReActAgent
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine, SimpleChatEngine
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import ChatMessage, ChatResponse, CompletionResponse, CustomLLM, LLMMetadata
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.tools import ToolSelection
from pydantic import Field

from amem.testing import HashingEmbedder

DOCUMENT = "The shop opens at nine."
QUICK = {"embedder": HashingEmbedder(), "worker": False}


class ChatModel(CustomLLM, FunctionCallingLLM):
    """Gives `replies` in order and then "OK.", in ReAct's format where that is asked for. `calls` has the prompts."""

    replies: list = Field(default_factory=list)
    calls: list = Field(default_factory=list)

    @property
    def metadata(self):
        return LLMMetadata(context_window=16_000, is_chat_model=True, is_function_calling_model=True)

    @property
    def prompt(self):
        return text_of(self.calls[-1])

    def chat(self, messages, **kwargs):
        self.calls.append(list(messages))
        reply = self.replies.pop(0) if self.replies else "OK."
        if isinstance(reply, Exception):
            raise reply
        if reply == "OK." and "Action Input" in (messages[0].content or ""):
            reply = "Thought: I can answer.\nAnswer: OK."
        message = ChatMessage(role="assistant", content=reply) if isinstance(reply, str) else reply
        return ChatResponse(message=message, delta=message.content)

    def stream_chat(self, messages, **kwargs):
        yield self.chat(messages)

    def complete(self, prompt, formatted=False, **kwargs):
        return CompletionResponse(text=self.chat([ChatMessage(content=prompt)]).message.content)

    def stream_complete(self, prompt, formatted=False, **kwargs):
        yield self.complete(prompt)

    def _prepare_chat_with_tools(self, tools, user_msg=None, chat_history=None, tool_required=False, **kwargs):
        return {"messages": chat_history}

    def get_tool_calls_from_response(self, response, error_on_no_tool_call=True, **kwargs):
        return [
            ToolSelection(tool_id=block.tool_call_id, tool_name=block.tool_name, tool_kwargs=block.tool_kwargs)
            for block in response.message.blocks
            if isinstance(block, ToolCallBlock)
        ]


class Embedding(BaseEmbedding):
    queries: list = Field(default_factory=list)

    def _get_text_embedding(self, text):
        return HashingEmbedder().embed([text])[0].tolist()

    def _get_query_embedding(self, query):
        self.queries.append(query)
        return self._get_text_embedding(query)

    async def _aget_query_embedding(self, query):
        return self._get_query_embedding(query)


class Shop(BaseRetriever):
    def _retrieve(self, query_bundle):
        return [NodeWithScore(node=TextNode(text=DOCUMENT), score=1.0)]


def user(text):
    return ChatMessage(role="user", content=text)


def assistant(text):
    return ChatMessage(role="assistant", content=text)


def calling(name, **arguments):
    return ChatMessage(
        role="assistant", blocks=[ToolCallBlock(tool_call_id="c1", tool_name=name, tool_kwargs=arguments)]
    )


def text_of(messages):
    return "\n".join(message.content or "" for message in messages)


def contents(scope):
    return [note.content for note in scope.notes()]


ENGINES = {
    "simple": lambda **given: SimpleChatEngine.from_defaults(**given),
    "context": lambda **given: ContextChatEngine.from_defaults(Shop(), **given),
    "condense": lambda **given: CondensePlusContextChatEngine.from_defaults(Shop(), **given),
}
AGENTS = {"function": FunctionAgent, "react": ReActAgent}
HOSTS = [f"{name}-chat" for name in ENGINES] + [f"{name}-run" for name in AGENTS]
WAYS = [
    *HOSTS,
    *(f"{name}-{mode}" for name in ENGINES for mode in ("achat", "stream_chat", "astream_chat")),
    *(f"{name}-stream" for name in AGENTS),
]


async def say(way, llm, memory, text, tools=()):
    """Run one turn, and return the reply as the user gets it."""
    host, mode = way.split("-")
    if host in AGENTS:
        agent = AGENTS[host](llm=llm, tools=list(tools), system_prompt="Be brief.", streaming=mode == "stream")
        run = agent.run(text, memory=memory)
        streamed = "".join([event.delta async for event in run.stream_events() if isinstance(event, AgentStream)])
        reply = str(await run)
        return streamed.rpartition("Answer: ")[2] if mode == "stream" else reply
    method = getattr(ENGINES[host](llm=llm, memory=memory), mode)
    if mode == "stream_chat":
        return "".join(method(text).response_gen)
    if mode == "astream_chat":
        return "".join([delta async for delta in (await method(text)).async_response_gen()])
    return str(await method(text) if mode == "achat" else method(text))
