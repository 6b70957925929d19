import pytest

from hosted import mocks


@pytest.fixture(params=[mocks.OpenAI, mocks.Anthropic, mocks.Gemini, mocks.Ollama])
def provider(request):
    mock = request.param()
    yield mock
    mock.close()


@pytest.fixture
def claude():
    mock = mocks.Anthropic()
    yield mock
    mock.close()
