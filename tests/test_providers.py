"""amem's own model calls, through the providers' real clients, to a local server that answers as their docs say."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from amem import Backlog, LLMError, Settings, summarize
from amem.cli import main
from amem.testing import HashingEmbedder, ScriptedLLM

NO_WAIT = Settings(retry_delay=0)
STORY = "Ada moved to Lisbon in May and took up rowing on the river."


def completion(content, finish_reason="stop"):
    return 200, {"choices": [{"message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}]}


def answered(request):
    return completion(ScriptedLLM()(request["messages"][0]["content"]))


def refusal(status, message, /, **fields):
    return status, {"error": {"message": message, **fields}}


def cap(request):
    return request.get("max_completion_tokens") or request.get("max_tokens")


@pytest.fixture
def server(monkeypatch):
    """`answer(request)` gives a status and a body. `headers` go with every response."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(request)
            status, body = server.answer(request)
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **server.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *arguments):
            """Keeps stderr quiet."""

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.headers, server.answer = [], {}, answered
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    yield server
    server.shutdown()
    server.server_close()


def analyze(memory, *scopes):
    for scope in scopes:
        memory.scope(scope).add("I paddle a kayak")
    return memory.flush()


@pytest.mark.parametrize("begun", ["", "Ada moved to", "<think>" + "Let me see. " * 100])
def test_a_reply_that_thinking_cut_short_is_asked_for_again_without_the_cap(server, begun):
    server.answer = lambda request: completion(begun, "length") if cap(request) else completion(STORY)
    assert summarize(STORY * 40, "openai:thinker", budget=50) == STORY
    assert [bool(cap(request)) for request in server.requests] == [True, False]


@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_a_reply_that_the_endpoint_always_cuts_off_is_no_summary(server, reason):
    server.answer = lambda request: completion("Ada moved to", reason)
    with pytest.raises(LLMError, match="cut the reply off"):
        summarize(STORY * 40, "openai:small", budget=50)


def test_a_model_that_runs_on_keeps_its_cap_and_gives_the_summary_that_it_would_have(server):
    long = " ".join(f"On day {day} Ada rowed." for day in range(60))
    server.answer = lambda request: completion(long)
    whole = summarize(STORY * 40, "openai:small", budget=50)
    server.answer = lambda request: completion(" ".join(long.split()[: cap(request)]), "length")
    assert summarize(STORY * 40, "openai:small", budget=50) == whole and len(server.requests) == 2


def gemini(server):
    from langchain_google_genai import ChatGoogleGenerativeAI

    return ChatGoogleGenerativeAI(model="gemini-flash", api_key="none", base_url=server.url, max_retries=1)


def claude(server):
    from langchain_anthropic import ChatAnthropic

    return ChatAnthropic(model="claude", api_key="none", base_url=server.url, max_retries=0, max_tokens=100)


def ollama(server):
    from langchain_ollama import ChatOllama

    return ChatOllama(model="small", base_url=server.url)


def claude_for_llamaindex(server):
    from llama_index.llms.anthropic import Anthropic

    return Anthropic(model="claude-sonnet-5", api_key="none", base_url=server.url, max_retries=0)


def ollama_for_llamaindex(server):
    from llama_index.llms.ollama import Ollama

    return Ollama(model="small", base_url=server.url, context_window=4000)


def as_every_provider(text, *, is_whole):
    """One body with Anthropic's, Ollama's and Gemini's fields, since each client reads only its own."""
    usage = {"input_tokens": 1, "output_tokens": 1}
    anthropic = {"id": "m", "type": "message", "role": "assistant", "content": [{"type": "text", "text": text}]}
    anthropic |= {"model": "small", "usage": usage, "stop_reason": "end_turn" if is_whole else "max_tokens"}
    ollama = {"message": {"role": "assistant", "content": text}, "done": True}
    ollama |= {"done_reason": "stop" if is_whole else "length"}
    candidate = {"content": {"parts": [{"text": text}]}, "finishReason": "STOP" if is_whole else "MAX_TOKENS"}
    return 200, anthropic | ollama | {"candidates": [candidate]}


@pytest.mark.parametrize("model", [claude, gemini, ollama, claude_for_llamaindex, ollama_for_llamaindex])
def test_a_frameworks_reply_that_was_cut_off_is_no_gist(server, folder, model):
    from amem_langchain import AMemStore
    from amem_llamaindex import AMemRetriever

    options = {"llm": model(server), "embedder": HashingEmbedder(), "worker": False}
    if "llamaindex" in model.__name__:
        memory = AMemRetriever(folder, scope="ada", **options).memory
    else:
        memory = AMemStore(folder, scope_at=0, **options).memory
    with memory:
        ada = memory.scope("ada")
        ada.add_document(STORY * 10, key="story")
        server.answer = lambda request: as_every_provider("Ada went to", is_whole=False)
        assert ada.flush().waiting == 1 and "cut the reply off" in memory.failures()[0].error
        server.answer = lambda request: as_every_provider("Ada went to Lisbon.", is_whole=True)
        memory.retry_failed()
        assert ada.flush() == Backlog(0, 0) and ada.document("story").gists == ["Ada went to Lisbon."]


def test_one_flagged_text_stops_no_other_note(server, open_memory):
    def moderated(request):
        if "forbidden" not in json.dumps(request):
            return answered(request)
        return refusal(403, "Your input was flagged", code=403, metadata={"flagged_input": "forbidden"})

    server.answer = moderated
    memory = open_memory(llm="openai:routed", settings=NO_WAIT)
    memory.scope("ada").add_many(["I paddle a forbidden kayak", "I paddle a red kayak"])
    memory.flush()
    assert analyze(memory, "bo") == Backlog(0, 1)
    (job,) = memory.failures()
    assert job.scope == "ada" and "refused this text" in job.error and "forbidden" not in job.error


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (refusal(429, "You exceeded your quota", type="insufficient_quota", code="insufficient_quota"), "no credit"),
        (refusal(402, "Insufficient credits", code=402), "no credit"),
        (refusal(403, "This key may not use the model"), "check the key"),
    ],
)
def test_jobs_wait_for_an_account_to_be_put_right(server, open_memory, answer, reason):
    server.answer = lambda request: answer
    memory = open_memory(llm="openai:small", settings=NO_WAIT)
    assert analyze(memory, "ada", "bo") == Backlog(2, 0) and len(server.requests) == 1
    assert reason in memory.failures()[0].error
    server.answer = answered
    memory.retry_failed()
    assert memory.flush() == Backlog(0, 0)


def assert_waits(memory, server, monkeypatch, seconds):
    assert analyze(memory, "ada", "bo") == Backlog(2, 0)
    assert "HTTP 429" in memory.failures()[0].error
    asked, now = len(server.requests), time.time
    monkeypatch.setattr(time, "time", lambda: now() + seconds / 2)
    memory.flush()
    assert len(server.requests) == asked == 1
    monkeypatch.setattr(time, "time", lambda: now() + seconds + 1)
    memory.flush()
    assert len(server.requests) > asked


def test_a_wait_in_milliseconds_is_kept(server, open_memory, monkeypatch):
    server.answer, server.headers = lambda request: refusal(429, "Slow down"), {"retry-after-ms": "600000"}
    assert_waits(open_memory(llm="openai:small", settings=NO_WAIT), server, monkeypatch, 600)


def test_geminis_wait_is_found_behind_langchains_error(server, open_memory, monkeypatch):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "600s"}]
    server.answer = lambda request: refusal(429, "Quota", code=429, status="RESOURCE_EXHAUSTED", details=details)
    assert_waits(open_memory(llm=gemini(server).invoke, settings=NO_WAIT), server, monkeypatch, 600)


@pytest.mark.parametrize(
    ("model", "answer", "reason"),
    [
        (gemini, refusal(403, "Denied", code=403, status="PERMISSION_DENIED"), "HTTP 403); check the key"),
        (gemini, refusal(400, "Not valid", code=400, details=[{"reason": "API_KEY_INVALID"}]), "check the key"),
        (claude, refusal(400, "Your credit balance is too low", type="invalid_request_error"), "no credit"),
    ],
)
def test_a_frameworks_model_stops_for_the_same_reasons(server, open_memory, model, answer, reason):
    server.answer = lambda request: answer
    memory = open_memory(llm=model(server).invoke, settings=NO_WAIT)
    assert analyze(memory, "ada", "bo") == Backlog(2, 0) and len(server.requests) == 1
    assert reason in memory.failures()[0].error


def reasoning_model(request):
    if "max_tokens" in request:
        return refusal(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if "temperature" in request:
        return refusal(400, "Unsupported value: 'temperature' does not support 0.2 with this model.")
    if request.get("max_completion_tokens", 1000) < 100:
        return refusal(400, "Could not finish the message because max_tokens or model output limit was reached.")
    return answered(request)


def test_options_that_are_refused_one_at_a_time_are_each_left_out_and_remembered(server, open_memory, folder, capsys):
    server.answer = reasoning_model
    assert analyze(open_memory(llm="openai:thinker"), "ada", "bo") == Backlog(0, 0) and len(server.requests) == 4
    assert {"max_completion_tokens", "response_format"} <= server.requests[-1].keys()
    main(["doctor", "--memory", str(folder), "--llm", "openai:thinker", "--json"])
    assert json.loads(capsys.readouterr().out)["ok"]


def test_the_endpoints_count_of_tokens_is_taken(server, open_memory):
    usage = {"usage": {"prompt_tokens": 900, "completion_tokens": 70}}
    server.answer = lambda request: (200, answered(request)[1] | usage)
    memory = open_memory(llm="openai:small")
    analyze(memory, "ada")
    assert (memory.stats().llm_input_tokens, memory.stats().llm_output_tokens) == (900, 70)


def test_a_prompt_that_is_refused_costs_no_option(server, open_memory):
    server.answer = lambda request: refusal(400, "The prompt is too long")
    memory = open_memory(llm="openai:small")
    assert analyze(memory, "ada") == Backlog(1, 0) and len(server.requests) == 2
    server.answer = answered
    analyze(memory, "bo")
    assert server.requests[-1].keys() == server.requests[0].keys()


def test_the_cap_reaches_an_endpoint_under_the_name_that_it_reads(server):
    def mistral(request):
        if "max_completion_tokens" in request:
            return 422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "max_completion_tokens"]}]}
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Let me see."}]}
        return completion([thinking, {"type": "text", "text": STORY}])

    server.answer = mistral
    assert summarize(STORY * 40, "openai:magistral", budget=50) == STORY
    first, second = server.requests
    assert first["max_tokens"] == first["max_completion_tokens"] == second["max_tokens"]  # Ollama reads the first


def assert_is_strict(schema):
    if schema.get("type") == "object":
        assert schema["additionalProperties"] is False and set(schema["required"]) == schema["properties"].keys()
        for part in schema["properties"].values():
            assert_is_strict(part)
    if "items" in schema:
        assert_is_strict(schema["items"])


def test_the_schema_is_strict_unless_the_endpoint_refuses_that(server, open_memory):
    def fine_tuned(request):
        if request["response_format"]["json_schema"].get("strict"):
            return refusal(400, "Invalid schema for response_format 'reply': 'minLength' is not permitted.")
        return answered(request)

    server.answer = fine_tuned
    assert analyze(open_memory(llm="openai:tuned"), "ada", "bo") == Backlog(0, 0)
    formats = [request["response_format"]["json_schema"] for request in server.requests]
    assert [each.get("strict") for each in formats] == [True, None, None]
    assert_is_strict(formats[0]["schema"])
