import pytest
from llama_index.core import Settings

from llamaindex.kit import ChatModel


@pytest.fixture(autouse=True)
def no_global_models(monkeypatch):
    """LlamaIndex's global defaults are OpenAI's models, so no test may reach them."""
    for name in ("llm", "embed_model"):
        monkeypatch.setattr(type(Settings), name, property(lambda _, name=name: pytest.fail(f"read Settings.{name}")))


@pytest.fixture
def llm():
    return ChatModel()


@pytest.fixture
def store(open_memory):
    return open_memory()
