"""Servers as they are deployed: behind a pooler, on several hosts, and asking for a token."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx
import pytest

from amem import Backlog, InvalidInputError, Settings, StorageError
from amem.testing import ScriptedLLM
from benchmarks.servers import PgBouncer, free_port
from support import SMALL_TALK, contents, eventually, exchange, exported


@pytest.fixture
def pooled_url(postgres_url):
    if not PgBouncer.program() and not os.environ.get("CI"):
        pytest.skip("install pgbouncer to run this")
    with PgBouncer(postgres_url) as pooler:
        yield pooler.url


def test_everything_works_behind_pgbouncer_in_transaction_mode(pooled_url, open_memory):
    memory = open_memory(pooled_url, llm=ScriptedLLM(), worker=True)

    def use(id):
        scope = memory.scope(id)
        for number, text in enumerate(SMALL_TALK[:8]):
            scope.thread("t", budget=200).append(exchange(number, text))
        return contents(scope.search("fox garden shed"))[0]

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(use, ["ada", "bo", "cy"])) == {SMALL_TALK[5]}
    assert memory.flush() == Backlog(0, 0)
    memory.scope("ada").forget(phrase="fox")
    assert memory.erase(["bo"]).pending and "fox" not in exported(memory.scope("ada"))
    eventually(lambda: memory.compact() == [])


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://amem:hunter%402@{down},{up}/{name}?target_session_attrs=read-write",
        "postgresql+psycopg://amem:hunter%402@{up},{down}/{name}",
        "postgresql://amem:hunter,2@/{name}?host={down}&host={up}",
        "postgresql://amem:hunter,2@{up}/{name}",
    ],
)
def test_a_url_may_name_several_hosts(open_memory, postgres_url, form):
    server = urlsplit(postgres_url)
    url = form.format(down=f"127.0.0.1:{free_port()}", up=f"{server.hostname}:{server.port}", name=server.path[1:])
    memory = open_memory(url)
    note = memory.scope("ada").add("kayak")
    assert open_memory(postgres_url).scope("ada").get(note.id) == note
    assert server.path in repr(memory) and "hunter" not in repr(memory)


def test_faults_in_a_list_of_hosts_are_named_without_the_password(open_memory):
    with pytest.raises(InvalidInputError, match="not of the form"):
        open_memory("postgresql://amem:hunter2@127.0.0.1:first,127.0.0.1:second/db")
    with pytest.raises(StorageError, match="refused") as raised:
        open_memory(f"postgresql://amem:hunter2@127.0.0.1:{free_port()},127.0.0.1:{free_port()}/db")
    assert "hunter2" not in str(raised.value)


@pytest.fixture
def guarded_chroma(chroma_url):
    """Chroma's own server checks no tokens, so deployments put a proxy like this one in front of it."""

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            answer = httpx.Response(401, json={"error": "Unauthorized"})
            if self.headers["Authorization"] == "Bearer opensesame" or self.headers["X-Chroma-Token"] == "opensesame":
                headers = {"Content-Type": "application/json"}
                answer = behind.request(self.command, self.path, content=body, headers=headers)
            server.statuses.append((self.path.rpartition("/")[2], answer.status_code))
            self.send_response(answer.status_code)
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = do_PUT = do_DELETE = forward

        def log_message(self, *arguments):
            pass

    with httpx.Client(base_url=chroma_url) as behind, ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.statuses, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("header", ["Authorization", "X-Chroma-Token"])
def test_chromas_token_goes_with_every_request(open_memory, guarded_chroma, monkeypatch, caplog, header):
    monkeypatch.setenv("CHROMA_CLIENT_AUTH_PROVIDER", "chromadb.auth.token_authn.TokenAuthClientProvider")
    monkeypatch.setenv("CHROMA_CLIENT_AUTH_CREDENTIALS", "opensesame")
    monkeypatch.setenv("CHROMA_AUTH_TOKEN_TRANSPORT_HEADER", header)
    ada = open_memory(index=guarded_chroma.url, settings=Settings(chroma_min_notes=0)).scope("ada")
    ada.add_many(SMALL_TALK)
    ada.flush()
    assert contents(ada.search("fox garden shed"))[0] == SMALL_TALK[5]
    assert {("upsert", 200), ("query", 200)} <= set(guarded_chroma.statuses) and not caplog.text
    assert all(status != 401 for _, status in guarded_chroma.statuses)
