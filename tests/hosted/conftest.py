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


@pytest.fixture
def responses():
    mock = mocks.Responses()
    yield mock
    mock.close()


@pytest.fixture
def bedrock(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    mock = mocks.Bedrock()
    yield mock
    mock.close()
