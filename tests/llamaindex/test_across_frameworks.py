"""LangChain and LlamaIndex on one store, with the real embedding model."""

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from llama_index.core.chat_engine import SimpleChatEngine

from amem_langchain import AMemMiddleware
from amem_llamaindex import AMemMemory


class LangChainModel(GenericFakeChatModel):
    prompt: str = ""

    def _generate(self, messages, *args, **kwargs):
        self.prompt = "\n".join(message.text for message in messages)
        return super()._generate(messages, *args, **kwargs)


def ask_langchain(folder, user, text):
    """Returns what the model was shown."""
    model = LangChainModel(messages=iter([AIMessage("OK.")]))
    middleware = AMemMiddleware(folder, worker=False)
    create_agent(model, middleware=[middleware]).invoke(
        {"messages": [("user", text)]}, {"configurable": {"user_id": user, "thread_id": text}}
    )
    middleware.memory.close()
    return model.prompt


def ask_llamaindex(folder, llm, user, text, session_id=None):
    memory = AMemMemory.open(folder, scope=user, session_id=session_id, worker=False)
    SimpleChatEngine.from_defaults(llm=llm, memory=memory).chat(text)
    memory.memory.close()
    return llm.prompt


def test_llamaindex_recalls_what_a_langchain_agent_learned(folder, llm):
    ask_langchain(folder, "ada", "I moved to Berlin last spring.")
    assert "Berlin" in ask_llamaindex(folder, llm, "ada", "Which city do I live in?")
    assert "Berlin" not in ask_llamaindex(folder, llm, "bob", "Which city do I live in?")


def test_a_langchain_agent_recalls_what_llamaindex_learned(folder, llm):
    ask_llamaindex(folder, llm, "ada", "I am allergic to peanuts.")
    assert "peanuts" in ask_langchain(folder, "ada", "Which foods must I avoid?")
    assert "peanuts" not in ask_langchain(folder, "bob", "Which foods must I avoid?")


def test_llamaindex_continues_a_langchain_thread(folder, llm):
    ask_langchain(folder, "ada", "Hello.")
    ask_llamaindex(folder, llm, "ada", "Goodbye.", session_id="Hello.")
    assert [message.content for message in llm.calls[-1]] == ["Hello.", "OK.", "Goodbye."]
