"""The queue and its workers."""

import json
import logging
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from amem import Backlog, InvalidInputError, Settings
from amem.testing import AnalysisPrompt, HashingEmbedder, ScriptedLLM
from support import SMALL_TALK, GatedLLM, analyst, assert_links_are_two_way, eventually

NO_WAIT = Settings(retry_delay=0, max_attempts=3)


def test_adds_return_and_are_searchable_while_the_model_is_busy(reopen):
    llm = GatedLLM()
    memory = reopen(llm=llm, worker=True)
    ada = memory.scope("ada")
    ada.add("first")
    assert llm.called.wait(30)
    for text in SMALL_TALK[:10]:
        assert ada.add(text).id == ada.search(text)[0].note.id
    assert ada.flush(timeout=0.1) == Backlog(waiting=11, failed=0)
    llm.gate.set()
    assert memory.flush() == Backlog(0, 0)
    assert memory.stats().llm_calls == len(llm.inner.prompts) == 2


def test_without_a_worker_flush_does_the_work_in_the_caller(open_memory):
    callers, threads = [], set(threading.enumerate())
    ada = open_memory(llm=lambda prompt: callers.append(threading.current_thread()) or ScriptedLLM()(prompt)).scope(
        "ada"
    )
    ada.add("kayak")
    assert set(threading.enumerate()) <= threads and not callers
    ada.flush()
    assert callers == [threading.current_thread()]


def test_a_worker_does_not_embed_an_import_beside_the_caller(open_memory, location):
    embedded, other = [], open_memory(location)

    class Embedder(HashingEmbedder):
        def embed(self, texts):
            if len(texts) > 1:
                embedded.append(other.flush(timeout=0.3).waiting)
            return super().embed(texts)

    memory = open_memory(location, embedder=Embedder())
    memory.scope("ada").add_many(f"note {number}" for number in range(100))
    assert set(embedded) == {100} and other.flush() == Backlog(0, 0)


def test_a_scopes_flush_leaves_other_scopes_alone(reopen):
    memory = reopen(llm=ScriptedLLM())
    memory.scope("ada").add("kayak")
    memory.scope("bo").add("canoe")
    assert (memory.scope("ada").flush(), memory.stats().waiting) == (Backlog(0, 0), 1)
    assert memory.stats().oldest_waiting_seconds > 0


def test_failed_work_is_visible_after_a_restart_and_can_be_retried(reopen):
    broken = ScriptedLLM("junk")
    with reopen(llm=broken, settings=NO_WAIT) as memory:
        notes = memory.scope("ada").add_many(["one kayak", "two kayak", "three"])
        assert memory.flush() == Backlog(waiting=0, failed=3)
        assert memory.scope("ada").get(notes[0].id).links == [notes[1].id]
    memory = reopen(llm=ScriptedLLM())
    assert memory.flush() == Backlog(waiting=0, failed=3)
    assert {(job.target, job.attempts, job.failed) for job in memory.failures()} == {(n.id, 3, True) for n in notes}
    assert "no usable" in memory.failures()[0].error
    assert (memory.retry_failed(), memory.flush()) == (3, Backlog(0, 0))


def test_retries_back_off_and_a_note_that_always_fails_holds_back_no_other(open_memory):
    def choke(prompt):
        return "no" if "poison" in AnalysisPrompt.read(prompt).new.values() else ScriptedLLM()(prompt)

    llm = ScriptedLLM(choke)
    waiting = open_memory(llm=llm, settings=Settings(retry_delay=1000))
    waiting.scope("ada").add_many(["poison", *SMALL_TALK[:7]])
    assert waiting.flush() == waiting.flush() == Backlog(8, 0) and len(llm.prompts) == 1
    hasty = open_memory(llm=llm, settings=Settings(retry_delay=0))
    hasty.retry_failed()
    assert hasty.flush() == Backlog(0, 1)


def test_closing_hands_back_the_jobs_and_the_next_opening_resumes_them(reopen):
    stuck = GatedLLM()
    memory = reopen(llm=stuck, worker=True)
    note = memory.scope("ada").add("kayak")
    assert stuck.called.wait(30)
    memory.close()
    assert reopen().flush() == Backlog(1, 0)  # an engine with no model leaves it
    resumed = reopen(llm=ScriptedLLM(), worker=True)
    eventually(lambda: resumed.stats().waiting == 0, seconds=10)
    stuck.gate.set()
    assert [revision.cause for revision in resumed.scope("ada").history(note.id)] == ["added", "analyzed"]


def test_a_worker_with_a_model_analyzes_for_an_application_without_one(open_memory, location):
    ada = open_memory(location).scope("ada")
    note = ada.add("kayak")
    open_memory(location, llm=ScriptedLLM(), worker=True)
    eventually(lambda: ada.get(note.id).context)


def test_scopes_take_turns(open_memory, location):
    llm = ScriptedLLM()
    memory = open_memory(location, llm=llm)
    memory.scope("busy").add_many(f"busy {n}" for n in range(80))
    memory.scope("quiet").add("quiet")
    memory.flush()
    assert "quiet" in llm.prompts[0] + llm.prompts[1]


def test_scopes_run_in_parallel_up_to_the_bound(open_memory, location):
    meeting, running, most = threading.Barrier(3, timeout=60), [], []

    def reply(prompt):
        running.append(prompt)
        most.append(len(running))
        meeting.wait()
        running.remove(prompt)
        return ScriptedLLM()(prompt)

    memory = open_memory(location, llm=reply, worker=True, settings=Settings(concurrency=3))
    for n in range(9):
        memory.scope(f"s{n}").add(f"note {n}")
    assert memory.flush() == Backlog(0, 0) and max(most) == 3


def test_workers_never_lose_each_others_evolution_of_one_note(open_memory, location):
    def sign_the_hub(shown):
        hubs = [number for number, text in shown.earlier.items() if text == "kayak hub"]
        return {"updates": {number: {"keywords": [f"by {shown.new[1]}"]} for number in hubs}}

    settings = Settings(batch_size=1, max_revisions=100)
    ada = open_memory(location, llm=ScriptedLLM(), settings=settings).scope("ada")
    hub = ada.add("kayak hub")
    ada.flush()
    ada.add_many(f"kayak hub{n}" for n in range(5))
    llm = analyst(sign_the_hub)
    workers = [threading.Thread(target=open_memory(location, llm=llm, settings=settings).flush) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    evolutions = Counter(revision.keywords[0] for revision in ada.history(hub.id) if revision.cause == "evolved")
    assert evolutions == {f"by kayak hub{n}": 1 for n in range(5)} and len(llm.prompts) == 5
    assert_links_are_two_way(ada)


@pytest.fixture
def endpoint(monkeypatch):
    """An OpenAI-compatible server. `answers` holds (status, headers, error text) for its first requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.requests.append(request := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            status, headers, error = server.answers.pop(0) if server.answers else (200, {}, "")
            if status is None:
                server.finished.wait(30)
                return
            message = {"role": "assistant", "content": ScriptedLLM()(request["messages"][0]["content"])}
            body = (
                {"error": {"message": error}} if error else {"choices": [{"message": message, "finish_reason": "stop"}]}
            )
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.answers, server.finished = [], [], threading.Event()
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    yield server
    server.finished.set()
    server.shutdown()
    server.server_close()


def test_an_endpoint_gets_a_schema_unless_it_refuses_one(open_memory, endpoint):
    endpoint.answers = [(400, {}, "response_format is not supported")]
    ada = open_memory(llm="openai:small").scope("ada")
    for text in ("kayak", "canoe"):
        note = ada.add(text)
        assert ada.flush() == Backlog(0, 0) and ada.get(note.id).context == f"About: {text}"
    assert ["response_format" in request for request in endpoint.requests] == [True, False, False]
    assert endpoint.requests[0]["model"] == "small" and "kayak" not in str(endpoint.requests[0]["response_format"])


def test_an_endpoint_that_is_not_a_model_is_named(open_memory, endpoint):
    endpoint.answers = [(200, {"Content-Type": "text/html"}, "Welcome")]
    memory = open_memory(llm="openai:small")
    memory.scope("ada").add("kayak")
    assert memory.flush() == Backlog(1, 0) and "check OPENAI_BASE_URL" in memory.failures()[0].error


def test_an_endpoint_that_hangs_times_out(open_memory, endpoint, monkeypatch):
    monkeypatch.setenv("AMEM_LLM_TIMEOUT", "0.2")
    endpoint.answers = [(None, {}, "")]
    memory = open_memory(llm="openai:small")
    memory.scope("ada").add("kayak")
    assert memory.flush() == Backlog(1, 0) and "Timeout" in memory.failures()[0].error


def test_retry_after_holds_back_every_scope(open_memory, endpoint, monkeypatch):
    endpoint.answers = [(429, {"Retry-After": "600"}, "slow down")]
    memory, application = open_memory(llm="openai:small", settings=NO_WAIT), open_memory()
    for scope in ("ada", "bo"):
        application.scope(scope).add("kayak")
    assert memory.flush() == Backlog(2, 0) and len(endpoint.requests) == 1
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 601)
    assert memory.flush() == Backlog(0, 0) and len(endpoint.requests) == 3


def test_a_bad_key_is_reported_once_and_not_tried_again(open_memory, endpoint, caplog):
    endpoint.answers = [(401, {}, "Incorrect API key sk-secret")]
    memory = open_memory(llm="openai:small", settings=NO_WAIT)
    for n in range(5):
        memory.scope(f"s{n}").add("kayak")
        memory.flush()
    (report,) = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert "HTTP 401" in report.getMessage() and "sk-secret" not in caplog.text + memory.failures()[0].error
    assert len(endpoint.requests) == 1
    memory.retry_failed()
    assert memory.flush() == Backlog(0, 0)


@pytest.mark.parametrize("llm", ["gpt", "other:model", "openai:", 3])
def test_an_unknown_llm_is_refused_before_a_folder_is_made(open_memory, folder, llm):
    with pytest.raises(InvalidInputError, match="openai:MODEL"):
        open_memory(llm=llm)
    assert not folder.exists()
