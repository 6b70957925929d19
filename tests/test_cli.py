"""The `amem` command, run through its entry point with the real embedding model."""

import io
import json
import os
import pty
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from amem import Message, Settings
from amem.cli import main
from amem.testing import AnalysisPrompt, HashingEmbedder, ScriptedLLM

SAMPLES = Path(__file__).with_name("samples")
COMMAND = [sys.executable, "-c", "from amem.cli import main; main()"]
HOSTILE = "Berlin \x1b[2J\x9b31m \u202e [bold red]loud[/] [/oops]"


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        assert self.status != 0
        (line,) = self.err.splitlines()
        return line


@pytest.fixture
def amem(folder, monkeypatch, capsys):
    for name in ("AMEM_LLM", "AMEM_EMBEDDER", "AMEM_INDEX", "AMEM_PROJECT", "AMEM_MASK_SECRETS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AMEM_MEMORY", str(folder))
    monkeypatch.setenv("AMEM_SCOPE", "ada")

    def run(*arguments, stdin="", terminal=False):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin.encode()))))
        for stream in (sys.stdin, sys.stderr):
            monkeypatch.setattr(stream, "isatty", lambda: terminal)
        status = 0
        try:
            main([str(each) for each in arguments])
        except SystemExit as end:
            status = end.code
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def endpoint(monkeypatch):
    """An OpenAI-compatible server with a scripted model. Set `status` to refuse, or clear `gate` to hang."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.called.set()
            server.gate.wait()
            message = {"role": "assistant", "content": server.llm(request["messages"][0]["content"])}
            with suppress(ConnectionError):
                self.send_response(server.status)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode())

        def log_message(self, *arguments):
            """Keeps stderr to the command."""

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.llm, server.status, server.called, server.gate = ScriptedLLM(), 200, threading.Event(), threading.Event()
    server.gate.set()
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    yield server
    server.gate.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def broken_model(tmp_path):
    (tmp_path / "model" / "onnx").mkdir(parents=True)
    (tmp_path / "model" / "onnx" / "model.onnx").write_text("cut short")
    return tmp_path / "model"


def found(result):
    return [hit["note"]["content"] for hit in result.json]


def test_an_import_is_split_by_user_and_says_what_the_model_will_cost(amem, endpoint, monkeypatch):
    lines = [json.dumps({"text": f"I own kayak {n}", "user": {"id": "bo" if n else "cy"}}) for n in range(10)]
    monkeypatch.delenv("AMEM_SCOPE")
    assert "--scope" in amem("import", "-", stdin=lines[0]).error
    assert "to split by" in amem("import", "-", "--split-by", "usr", "--scope", "ada", stdin=lines[0]).error
    queued = amem("import", "-", "--split-by", "user.id", "--llm", "openai:m", "--no-wait", stdin="\n".join(lines))
    assert "cy: Imported 1 note.\nbo: Imported 9 notes." in queued.out and not endpoint.llm.prompts
    amem("worker", "--drain", "--llm", "openai:m")
    assert f"about {len(endpoint.llm.prompts)} model calls" in queued.err
    assert amem("import", SAMPLES / "mem0.json", "--scope", "ada").out == "Imported 2 facts.\n"


def test_add_search_recall_and_show(amem):
    id = amem("add", "I moved to Berlin", "--speaker", "Ada", "--at", "2024-03-01", "--key", "home").out.strip()
    amem("add", "-", "--at", "2024-06-01", "--tag", "city", "--metadata", "page=12", stdin="Berlin has good parks\n")
    assert "1 March 2024:\n Ada: I moved to Berlin" in amem("recall", "where did Ada move?").out
    recalled = amem("recall", "where did Ada move?", "--budget", 18, "--json").json
    assert [note["id"] for note in recalled["notes"]] == [id]
    assert 0 < recalled["tokens"] <= 18
    assert id in amem("search", "Berlin").out
    for narrower in (["--since", "2024-04-01"], ["--tag", "city"], ["--where", "page=12"]):
        assert found(amem("search", "Berlin", "--json", *narrower)) == ["Berlin has good parks"]
    assert found(amem("search", "Berlin", "--json", "--until", "2024-03-01")) == ["I moved to Berlin"]
    amem("add", "I moved to Berlin in March", "--key", "home")
    shown = amem("show", id).out
    assert all(part in shown for part in ("corrected", "content: I moved to Berlin\n", "Berlin has good parks"))
    assert amem("show", id, "--json").json["history"][0]["content"] == "I moved to Berlin"


def test_import_says_what_it_did_and_finishes_the_queue(amem):
    assert amem("import", SAMPLES / "chat.jsonl").out == "Imported 2 notes and 5 messages into 1 thread: chat.\n"
    assert amem("import", SAMPLES / "chat.jsonl").out == "Nothing new to import.\n"
    several = amem("import", SAMPLES / "sittings.json")
    assert (several.status, several.err) == (0, "")
    assert "2 conversations (potters, rowers)" in several.out
    assert amem("stats", "--json").json["waiting"] == 0
    assert "3 jobs waiting" in amem("import", SAMPLES / "notes.jsonl", "--no-wait").out
    assert "Replaced 1 note" in amem("import", "-", stdin='{"text": "I moved to Bern", "key": "move"}').out
    assert "1 standing rule" in amem("import", "-", stdin='{"role": "user", "content": "Never use emojis."}').out
    assert amem("import", "-", "--json", stdin="Plain words.").json["format"] == "text"


def test_an_export_goes_through_a_pipe_or_a_file(amem, tmp_path):
    amem("import", SAMPLES / "chat.jsonl")
    exported = amem("export").out
    amem("export", "--output", tmp_path / "ada.jsonl")
    assert (tmp_path / "ada.jsonl").read_text("utf-8") == exported
    imported = amem("import", "-", "--scope", "copy", "--json", stdin=exported).json
    assert (imported["format"], imported["notes"], imported["messages"]) == ("export", 2, 5)
    assert amem("scopes").out == "ada\ncopy\n"
    assert "holds nothing in this scope" in amem("export", "--scope", "adda").err


def test_stored_text_prints_harmlessly(amem):
    id = amem("add", HOSTILE, "--speaker", HOSTILE, "--tag", HOSTILE, "--scope", HOSTILE).out.strip()
    for command in (["search", "Berlin"], ["recall", "Berlin"], ["show", id], ["forget", id, "--dry-run"]):
        for form in ([], ["--json"]):
            out = amem(*command, *form, "--scope", HOSTILE).out
            assert "[bold red]loud[/] [/oops]" in out
            assert not set(out) & set("\x1b\x9b\u202e")
    assert "\x1b" not in amem("scopes").out
    assert amem("scopes", "--json").json == [HOSTILE]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *(([name], "no amem store") for name in ("export", "stats", "scopes", "jobs", "compact", "erase")),
        *(([name, "x"], "no amem store") for name in ("search", "recall", "show", "forget", "backup")),
        (["doctor"], "1 check failed: store"),
        (["worker", "--drain"], "no amem store"),
        (["serch"], "Did you mean 'search'"),
        (["search"], "Missing argument"),
        (["search", "x", "-k", "many"], "amem search --help"),
        (["add", " "], "text is empty"),
        (["add", "x", "--scope", " "], "scope id is empty"),
        (["add", "x", "--at", "soon"], "ISO"),
        (["add", "x", "--metadata", "page"], "NAME=VALUE"),
        (["add", "x", "--llm", "gpt"], "openai:MODEL"),
        (["import", "absent.json"], "No such file"),
        (["import", "-"], "standard input: it is empty"),
        (["add-fact", "x", "--expires", "soon"], "ISO"),
        (["edit", "x"], "say what to change"),
        (["prune"], "--before DATE or --days"),
        (["prune", "--days", "0"], "every conversation"),
        (["prune", "--days", "9"], "no amem store"),
        (["merge", "x", "--into", "y"], "no amem store"),
        (["forget"], "say what to forget"),
        (["supersede", "x"], "--by ID or --undo"),
        (["enrich"], "--llm"),
        (["migrate", "folder"], "postgresql://"),
    ],
)
def test_an_error_is_one_line_and_creates_no_store(amem, folder, arguments, cause):
    assert cause in amem(*arguments).error
    assert not folder.exists()


def test_forget_supersede_and_erase(amem):
    old, new = (amem("add", f"I live in {city}").out.strip() for city in ("Paris", "Quillfeather"))
    assert amem("supersede", old, "--by", new, "--json").json["superseded_by"] == new
    assert amem("supersede", old, "--undo", "--json").json["superseded_by"] is None
    assert "Would forget 1 note" in amem("forget", "--phrase", "quillfeather", "--dry-run").out
    printed = amem("forget", "--phrase", "quillfeather").out
    assert printed.startswith(f"Forgot 1 note and 0 messages.\n  {new}\n") and "Quillfeather" not in printed
    assert "--yes" in amem("erase").error
    assert "Would erase 1 note" in amem("erase", "--dry-run").out
    assert amem("stats", "--json").json["notes"] == 1
    assert "Erased 1 note" in amem("erase", "--yes").out
    assert amem("scopes", "--json").json == []


def test_forget_says_what_is_left_on_the_subject(amem, open_memory):
    said = ["We are starting IVF next month", "The injections scare me"]
    open_memory().scope("ada").thread("t").append([Message(role="user", content=text) for text in said])
    printed = amem("forget", "--phrase", "IVF").out
    assert "Notes that remain" in printed and said[1] in printed and "IVF" not in printed


def test_the_profile_is_listed_and_edited(amem):
    def profile():
        return [fact["text"] for fact in amem("profile", "--json").json]

    sesame = amem("add-fact", "Ada is allergic to sesame", "--pin").out.strip()
    trip = amem("add-fact", "Ada is in Lisbon").out.strip()
    assert profile() == ["Ada is allergic to sesame"]
    assert "sesame" in amem("recall", "a recipe for hummus").out
    amem("edit", trip, "--pin", "--expires", "2999-03-01")
    assert "(pinned)  (until 2999-03-01)\n    Ada is in Lisbon" in amem("profile").out
    amem("edit", trip, "--expires", "2020-03-01")
    amem("edit", trip, "--text", "Ada is in Porto")
    assert profile() == ["Ada is allergic to sesame"]
    amem("edit", trip, "--expires", "never")
    amem("edit", sesame, "--unpin")
    assert profile() == ["Ada is in Porto"]
    assert ["pinned", "yes"] in [line.split() for line in amem("show", trip).out.splitlines()]
    assert "fact" in amem("edit", amem("add", "A note").out.strip(), "--pin").error


def test_held_back_facts_are_listed_and_counted(amem, open_memory):
    def invent(prompt):
        return AnalysisPrompt.read(prompt).reply(facts=[{"text": "Bob owns 12 yachts in Monaco", "quote": "12 yachts"}])

    ada = open_memory(llm=invent).scope("ada")
    ada.add("The weather is mild today", role="user")
    ada.flush()
    assert amem("facts", "--json").json == []
    assert "(held back)\n    Bob owns 12 yachts" in amem("facts", "--held-back").out
    printed = dict(line.rsplit("  ", 1) for line in amem("stats").out.splitlines())
    printed = {name.strip(): value for name, value in printed.items()}
    stats = ada.stats()
    assert printed["held back"] == "1" and printed["store size"].endswith("B")
    assert printed["llm input tokens"] == f"{stats.llm_input_tokens:,}" != printed["llm output tokens"]


def test_a_project_narrows_recall_explanations_and_listings(amem, open_memory):
    ada = open_memory(embedder=None).scope("ada")
    ada.add("I install things on Fridays")
    for project, tool in [("blog", "pnpm"), ("shop", "poetry")]:
        ada.add(f"We install with {tool}", project=project)
        amem("add-fact", f"Ada maintains {tool}", "--pin", "--project", project)
    query = "What do we install with?"
    for command in (
        ["notes"],
        ["facts"],
        ["profile"],
        ["search", query],
        ["recall", query],
        ["recall", query, "--explain"],
    ):
        printed = amem(*command, "--project", "shop").out
        assert "poetry" in printed and "pnpm" not in printed.partition("\n\n")[0], command
    assert "poetry" not in amem("recall", query).out
    assert "(project blog)" in amem("notes").out
    other = amem("notes", "--json").json[1]["id"]
    assert "another project" in amem("recall", query, other, "--explain", "--project", "shop").out
    first = amem("notes", "--project", "shop", "--limit", 1)
    rest = amem("notes", "--project", "shop", "--limit", 1, "--after", first.err.split()[-1])
    assert ("Fridays" in first.out, "poetry" in rest.out, rest.err) == (True, True, "")


def test_prune_takes_the_old_conversations_of_every_scope(amem, open_memory):
    memory = open_memory()
    for name in ("ada", "bob"):
        for thread, at in [("old", "2020-01-01"), ("new", "2024-01-01")]:
            memory.scope(name).thread(thread).append(Message(role="user", content=f"A {thread} kiln", at=at))
    would = amem("prune", "--before", "2022-01-01", "--dry-run").out
    assert would == "Would prune 2 messages, 2 notes and 0 facts from 2 scopes.\n"
    assert "every conversation" in amem("prune", "--before", "2999-01-01").error
    assert amem("prune", "--days", 36500, "--json").json["notes"] == 0
    assert memory.stats().notes == 4
    assert amem("prune", "--before", "2022-01-01").out == would.replace("Would prune", "Pruned")
    assert [note.content for note in memory.scope("bob").notes()] == ["A new kiln"]


def test_a_worker_applies_a_retention_rule(amem, open_memory):
    ada = open_memory(embedder=None).scope("ada")
    ada.thread("old").append(Message(role="user", content="An old kiln", at="2020-01-01"))
    ada.thread("new").append(Message(role="user", content="A new kiln"))
    assert "retention_days" in amem("worker", "--retention-days", 0).error
    assert amem("worker", "--drain", "--retention-days", 90).status == 0
    assert [note.content for note in ada.notes()] == ["A new kiln"]


def test_merge_says_what_moved_and_what_was_renamed(amem, open_memory):
    memory = open_memory()
    for name in ("ada", "guest"):
        memory.scope(name).thread("chat").append(Message(role="user", content=f"I am {name}"))
    printed = amem("merge", "guest", "--into", "ada").out
    assert printed.startswith("Moved 1 message, 1 note and 0 facts into ada.\nBoth had the thread chat")
    assert list(memory.scopes()) == ["ada"] and memory.stats().notes == 2
    assert "holds nothing" in amem("merge", "guest", "--into", "ada").err
    assert "itself" in amem("merge", "ada", "--into", "ada").error


def test_commands_follow_an_application_that_does_not_mask(amem, open_memory, monkeypatch):
    def added(*options):
        return amem(*options, "add-fact", "The wifi password: k9-Zq7-wwp2", "--json").json["text"]

    assert "Zq7" in added("--no-mask-secrets")
    assert "Zq7" not in added("--mask-secrets")
    open_memory(embedder=None, settings=Settings(mask_secrets=False)).close()
    for command in ("stats", "doctor"):
        amem(command)
    assert "Zq7" in added()
    open_memory(embedder=None).close()
    assert "Zq7" not in added()
    monkeypatch.setenv("AMEM_MASK_SECRETS", "0")
    assert "Zq7" in added()


@pytest.mark.parametrize("command", ["stats", "doctor"])
@pytest.mark.parametrize(
    ("options", "answer", "is_kept"),
    [([], None, False), (["--no-mask-secrets"], None, True), ([], "n", True), ([], "", False)],
)
def test_upgrading_an_old_store_masks_it_unless_told_not_to(amem, folder, command, options, answer, is_kept):
    folder.mkdir()
    shutil.copy(SAMPLES.with_name("formats") / "2" / "amem.db", folder)
    with closing(sqlite3.connect(folder / "amem.db")) as db, db:
        db.execute("UPDATE amem_notes SET content = 'The wifi password: k9-Zq7-wwp2' WHERE content = 'Home is Oslo'")
    amem(*options, command, stdin=f"{answer}\n", terminal=answer is not None)
    listed = amem("notes", "--limit", 1000).out
    assert "wifi" in listed and ("Zq7" in listed) == is_kept


def test_a_store_with_the_applications_own_embedder(amem, open_memory, tmp_path):
    ada = open_memory().scope("ada")
    note = ada.add("I moved to Berlin")
    ada.thread("t1").append([Message(role="user", content="My pin is 4711", id="m1")])
    assert "1 note and 1 message" in amem("forget", "--thread", "t1", "--message-id", "m1").out
    for command in (["export"], ["show", note.id], ["stats"], ["scopes"], ["compact"], ["jobs"], ["doctor"]):
        result = amem(*command)
        assert (result.status, result.err) == (0, "")
    assert "'hashing'" in amem("search", "Berlin").error
    assert amem("backup", tmp_path / "copy", "--json").json["notes"] == 1
    assert open_memory(tmp_path / "copy").scope("ada").search("Berlin")[0].note.id == note.id
    assert "already holds" in amem("backup", tmp_path / "copy").error
    assert amem("erase", "--yes", "--memory", tmp_path / "copy").status == 0
    assert amem("reembed", "--embedder", "all-MiniLM-L6-v2", "--json").json["queued"] == 1
    assert amem("search", "relocation to Germany", "--json").json[0]["why"]["meaning"] > 0
    assert "already uses" in amem("reembed", "--embedder", "all-MiniLM-L6-v2").out


def test_migrate_to_postgresql(amem, open_memory, postgres_url):
    note = open_memory().scope("ada").add("I moved to Berlin")
    assert "no amem store" in amem("stats", "--memory", postgres_url).error
    assert "Copied 1 note in 1 scope" in amem("migrate", postgres_url).out
    assert amem("show", note.id, "--memory", postgres_url, "--json").json["content"] == "I moved to Berlin"
    assert "already holds" in amem("migrate", postgres_url).error


def test_notes_outlast_a_model_that_does_not_load(amem, broken_model):
    for command in (["add", "I moved to Berlin", "--no-wait"], ["import", SAMPLES / "notes.jsonl"]):
        error = amem(*command, "--embedder", broken_model).error
        assert "cannot load the embedding model" in error
        assert "notes are stored" in error
    assert "cannot load" in amem("worker", "--embedder", broken_model).error
    assert "4 note(s) have no vector yet" in amem("doctor").out
    assert amem("worker", "--drain").status == 0
    assert amem("doctor").status == 0
    assert "I moved to Berlin" in found(amem("search", "German capital", "--json"))


def test_enrich_and_jobs_with_a_model_that_fails_at_first(amem, endpoint):
    id = amem("add", "I moved to Berlin").out.strip()
    endpoint.status = 401
    assert "HTTP 401" in amem("enrich", "--llm", "openai:m").error
    assert f"analyze {id}  retrying: the model call failed" in amem("jobs").out
    assert amem("doctor", "--llm", "openai:m").error.endswith("failed: jobs, llm")
    assert amem("jobs", "--retry", "--json").json["retried"] == 1
    assert "give --llm" in amem("worker", "--drain").err
    assert amem("worker", "--drain", "--llm", "openai:m").status == 1
    endpoint.status = 200
    amem("jobs", "--retry")
    assert amem("worker", "--drain", "--llm", "openai:m").status == 0
    assert amem("show", id, "--json").json["context"] == "About: I moved to Berlin"
    assert amem("doctor", "--llm", "openai:m", "--json").json["ok"]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_worker_and_hands_its_job_back(amem, endpoint, folder, stop):
    amem("add", "I moved to Berlin", "--llm", "openai:m", "--no-wait")
    endpoint.gate.clear()
    with subprocess.Popen([*COMMAND, "worker", "--llm", "openai:m"], stderr=subprocess.PIPE, text=True) as worker:
        called = endpoint.called.wait(120)
        worker.send_signal(stop)
        log = worker.communicate(timeout=60)[1]
    assert (called, worker.returncode) == (True, 0)
    assert "INFO stopped" in log
    with closing(sqlite3.connect(folder / "amem.db")) as db:
        assert db.execute("SELECT lease FROM amem_scopes").fetchall() == [(None,)]
    assert amem("stats", "--json").json["waiting"] == 1


def test_doctor_finds_damage(amem, open_memory, folder):
    memory = open_memory(embedder=HashingEmbedder())
    first, _ = memory.scope("ada").add_many(["The kiln is hot", "The kiln is very hot"])
    memory.flush()
    with closing(sqlite3.connect(folder / "amem.db")) as db, db:
        db.execute("UPDATE amem_notes SET links = '{}' WHERE id = ?", [first.id])
        db.execute("DELETE FROM amem_vectors WHERE id = ?", [first.id])
    result = amem("doctor", "--embedder", "all-MiniLM-L6-v2", "--index", "faiss")
    assert result.error == "amem: 3 checks failed: rows, embedder, index"
    assert amem("doctor", "--repair", "--json").out.count("repaired") == 1


def test_doctor_checks_a_chroma_server(amem, open_memory, chroma_url, endpoint):
    open_memory().scope("ada").add("I moved to Berlin")
    assert "Chroma answers" in amem("doctor", "--index", chroma_url).out
    assert amem("doctor", "--index", f"http://127.0.0.1:{endpoint.server_port}").error.endswith("failed: index")


def test_summarize_counts_its_calls(amem, endpoint):
    text = " ".join(f"The kiln was fired for batch {number}." for number in range(40))
    options = ["summarize", "-", "--budget", 40, "--piece-tokens", 100, "--json"]
    result = amem(*options, "--llm", "openai:m", "--strategy", "refine", stdin=text).json
    assert result["llm_calls"] == len(endpoint.llm.prompts) > 1
    assert 0 < result["tokens"] <= 40
    local = amem("summarize", "-", "--budget", 40, stdin=text)
    assert "kiln" in local.out
    assert "0 model calls" in local.err


def test_a_closed_pipe_is_quiet(amem, open_memory):
    open_memory().scope("ada").add("word " * 5000)
    reader, writer = os.pipe()
    os.close(reader)
    for command in ("export", "scopes"):
        ended = subprocess.run([*COMMAND, command], stdout=writer, stderr=subprocess.PIPE, check=False)
        assert (ended.returncode, ended.stderr) == (141, b"")
    os.close(writer)


def test_a_terminal_gets_a_confirmation_and_a_bar(amem, open_memory):
    open_memory().scope("ada").add("I moved to Berlin")
    screen, terminal = pty.openpty()
    os.write(screen, b"y\n")
    environment = os.environ | {"TERM": "xterm"}
    erased = subprocess.run(
        [*COMMAND, "erase"], stdin=terminal, stderr=terminal, stdout=subprocess.PIPE, env=environment, check=True
    )
    os.close(terminal)
    shown = b""
    with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as opened:
        while part := opened.read(4096):
            shown += part
    assert b"Erase ada, with 1 note and 0 messages?" in shown
    assert b"Erasing" in shown
    assert erased.stdout.strip() == b"Erased 1 note and 0 messages."


def test_help_loads_no_model_library():
    script = "import sys; from amem.cli import main; main(['--help']); print(*sys.modules, file=sys.stderr)"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    heavy = {"torch", "transformers", "sentence_transformers", "onnxruntime", "chromadb", "openai", "sklearn", "plotly"}
    assert "recall" in ended.stdout
    assert not heavy & set(ended.stderr.split())
