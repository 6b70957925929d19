"""The providers' real client packages under both frameworks, pointed at a mock. Each is slow to import."""

from hosted import mocks

CLAUDE = "claude-sonnet-5-5"
KEY = "not-a-key"


def bedrock_model(mock, client, model):
    import boto3
    import langchain_aws
    from botocore.config import Config

    # With keys and an endpoint given, boto3 looks nowhere else.
    options = {
        "aws_access_key_id": KEY,
        "aws_secret_access_key": KEY,
        "region_name": "us-east-1",
        "endpoint_url": mock.url,
    }
    config = Config(retries={"total_max_attempts": 1}, proxies={})
    clients = [boto3.client(service, config=config, **options) for service in ("bedrock-runtime", "bedrock")]
    return getattr(langchain_aws, client)(model=model, client=clients[0], bedrock_client=clients[1], **options)


def langchain_model(mock, **options):
    match mock:
        case mocks.OpenAI() | mocks.Responses():
            from langchain_openai import ChatOpenAI

            return ChatOpenAI(model="gpt-4.1", api_key=KEY, base_url=mock.url, max_retries=0, **options)
        case mocks.Anthropic():
            from langchain_anthropic import ChatAnthropic

            options |= {"thinking": {"type": "adaptive"}, "max_tokens": 2000, "max_retries": 0}
            return ChatAnthropic(model=CLAUDE, api_key=KEY, base_url=mock.url, **options)
        case mocks.Gemini():
            from langchain_google_genai import ChatGoogleGenerativeAI

            options |= {"vertexai": False, "max_retries": 1}
            return ChatGoogleGenerativeAI(model="gemini-3-pro-preview", api_key=KEY, base_url=mock.url, **options)
        case mocks.Ollama():
            from langchain_ollama import ChatOllama

            return ChatOllama(model="qwen3", base_url=mock.url, reasoning=True, **options)


def llamaindex_model(mock):
    match mock:
        case mocks.OpenAI():
            from llama_index.llms.openai import OpenAI

            return OpenAI(model="gpt-4.1", api_key=KEY, api_base=mock.url, max_retries=0)
        case mocks.Anthropic():
            from llama_index.llms.anthropic import Anthropic

            options = {"thinking_dict": {"type": "adaptive"}, "max_tokens": 2000, "max_retries": 0}
            return Anthropic(model=CLAUDE, api_key=KEY, base_url=mock.url, **options)
        case mocks.Gemini():
            from llama_index.llms.google_genai import GoogleGenAI

            options = {"max_tokens": 2000, "context_window": 100_000, "max_retries": 0}
            return GoogleGenAI("gemini-3-pro-preview", KEY, http_options={"base_url": mock.url}, **options)
        case mocks.Ollama():
            from llama_index.llms.ollama import Ollama

            return Ollama(model="qwen3", base_url=mock.url, context_window=100_000, thinking=True)
