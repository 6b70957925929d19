"""Faults that heal by themselves: restores, silence, interrupts, outages, clock steps and damaged rows."""

import gc
import json
import random
import select
import socket
import sqlite3
import sys
import threading
import time
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from amem import Backlog, Reply, Settings, StorageError
from amem.cli import main
from amem.jobs.leases import Leases
from amem.storage import queue
from amem.storage.database import Database
from amem.testing import HashingEmbedder, ScriptedLLM
from support import SMALL_TALK, assistant, bytes_of, contents, eventually, user
from test_saved_indexes import notes, saved, sql

NO_WAIT = Settings(retry_delay=0, max_attempts=2)


def backup(location):
    """Returns a function that puts the rows back as they are now, under whoever has the store open."""
    if isinstance(location, Path):
        copy = sqlite3.connect(":memory:")
        with closing(sqlite3.connect(location / "amem.db")) as live:
            live.backup(copy)

        def restore():
            with closing(sqlite3.connect(location / "amem.db")) as live, closing(copy):
                copy.backup(live)

        return restore
    tables = [name for (name,) in sql(location, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")]
    sql(location, "".join(f"CREATE TABLE copy_{name} AS TABLE {name};" for name in tables))
    return lambda: sql(location, "".join(f"DELETE FROM {t}; INSERT INTO {t} TABLE copy_{t};" for t in tables))


@pytest.mark.parametrize("writes_after", [0, 1, 3, 6])
def test_a_restore_drops_the_caches_that_it_outdates(open_memory, location, writes_after):
    ada = open_memory(location).scope("ada")
    ada.add_many(SMALL_TALK)
    restore = backup(location)
    for number in range(3):
        ada.add(f"lost kayak {number}")
    ada.add_fact("Ada lost a kayak")
    assert "kayak" in ada.recall("kayak").text
    restore()
    kept = [open_memory(location).scope("ada").add(f"kept kayak {number}") for number in range(writes_after)]
    ada.add_fact("Ada paddles")
    assert {text for text in contents(ada.search("kayak", k=50)) if "kayak" in text} == {note.content for note in kept}
    assert "lost" not in ada.recall("lost a kayak").text


def test_an_index_that_a_restore_outdated_is_never_saved(open_memory, location):
    ada = open_memory(location).scope("ada")
    ada.add_many(notes(300))
    restore = backup(location)
    ada.add("zqlost")
    ada.search("zqlost")
    restore()
    for text in ("zqkept one", "zqkept two"):
        ada.add(text)
    ada.flush()
    assert b"zqkept" in saved(location) and b"zqlost" not in saved(location)
    assert contents(open_memory(location).scope("ada").search("zqkept one"))[0] == "zqkept one"


@pytest.mark.parametrize("is_embedded", [True, False])
def test_a_restore_drops_chromas_collection_too(request, open_memory, folder, is_embedded):
    index = "chroma" if is_embedded else request.getfixturevalue("chroma_url")
    memory = open_memory(index=index, settings=Settings(chroma_min_notes=0))
    ada = memory.scope("ada")
    ada.add_many(SMALL_TALK)
    restore = backup(folder)
    lost = ada.add("lost kayak")
    ada.flush()
    restore()
    kept = [ada.add(f"kept kayak {number}") for number in range(4)]
    assert contents(ada.search("kept kayak 0"))[0] == "kept kayak 0"
    ada.flush()
    with memory._engine.indexes.chroma.client() as client:
        ((pk,),) = sql(folder, "SELECT pk FROM amem_scopes")
        (name,) = [each.name for each in client.list_collections() if f"-{pk}-" in each.name]
        held = client.get_or_create_collection(name, embedding_function=None).get()["ids"]
    assert f"{lost.id}:0" not in held and {f"{note.id}:0" for note in kept} <= set(held)


def test_embedded_chroma_leaves_nothing_in_the_folder(open_memory, folder):
    ada = open_memory(index="chroma", settings=Settings(chroma_min_notes=0)).scope("ada")
    ada.add_many([*SMALL_TALK, "quillfeather"])
    ada.flush()
    assert contents(ada.search("quillfeather"))[0] == "quillfeather" and ada.erase().pending == []
    assert all(file.name.startswith("amem.") for file in folder.iterdir()) and b"quillfeath" not in bytes_of(folder)


@pytest.fixture
def relay(postgres_url):
    """A proxy in front of the test's server. While `flows` is clear, it takes all that is sent and says nothing."""
    behind, flows, listener = urlsplit(postgres_url), threading.Event(), socket.create_server(("127.0.0.1", 0))

    def carry(client):
        with client, socket.create_connection((behind.hostname, behind.port)) as server, suppress(OSError):
            while data := (source := select.select([client, server], [], [])[0][0]).recv(65536):
                if flows.is_set():
                    (server if source is client else client).sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=carry, args=listener.accept()[:1], daemon=True).start()

    flows.set()
    threading.Thread(target=accept, daemon=True).start()
    with listener:
        yield postgres_url.replace(f":{behind.port}/", f":{listener.getsockname()[1]}/"), flows
        listener.shutdown(socket.SHUT_RDWR)


def test_a_silent_server_gives_an_error_and_is_used_again_once_it_answers(open_memory, relay, monkeypatch):
    url, flows = relay
    open_memory(url).close()
    monkeypatch.setenv("AMEM_STORE_TIMEOUT", "1")
    ada = open_memory(url).scope("ada")
    ada.add("kayak")
    with closing(Database(url)) as db, pytest.raises(StorageError, match="not answered"), db.read("ada") as data:
        flows.clear()
        data.notes.count()
    with pytest.raises(StorageError, match="timeout"):
        ada.add("lost")
    flows.set()
    assert contents(ada.search("kayak")) == ["kayak"] and ada.add("canoe")


@pytest.mark.parametrize("same_process", [False, True])
def test_a_write_behind_a_frozen_peer_gives_an_error(open_memory, location, monkeypatch, same_process):
    other = open_memory(location)
    monkeypatch.setenv("AMEM_STORE_TIMEOUT", "0.5")
    memory, holding, thaw = open_memory(location), threading.Event(), threading.Event()

    def freeze():
        with suppress(StorageError), (memory if same_process else other)._engine.db.write("ada"):
            holding.set()
            thaw.wait(60)

    (peer := threading.Thread(target=freeze)).start()
    assert holding.wait(60)
    with pytest.raises(StorageError, match=r"lock|another writer"):
        memory.scope("ada").add("kayak")
    thaw.set()
    peer.join()
    assert memory.scope("ada").add("kayak")


def test_postgres_ends_a_frozen_peers_transaction(open_memory, postgres_url, monkeypatch):
    ada = open_memory(postgres_url).scope("ada")
    monkeypatch.setenv("AMEM_STORE_TIMEOUT", "0.4")
    with closing(Database(postgres_url)) as peer, pytest.raises(StorageError), peer.write("ada") as data:
        data.invalidate()
        note = ada.add("kayak")
    assert ada.get(note.id) == note


def interrupted(call, step):
    """Raises Ctrl-C at the step-th place where Python looks for signals. Returns it, and how many there were."""
    steps = 0

    def count(frame, event, argument):
        nonlocal steps
        steps += event in ("call", "c_return")
        if steps == step:
            raise KeyboardInterrupt

    sys.setprofile(count)
    try:
        call()
    except KeyboardInterrupt as interrupt:
        return interrupt, steps
    finally:
        sys.setprofile(None)
    return None, steps


# Python drops an interrupt that falls in a finalizer.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning", "ignore::ResourceWarning")
@pytest.mark.parametrize("where", ["folder", "postgres_url", ":memory:"])
def test_an_interrupt_leaves_no_lock(request, open_memory, monkeypatch, where):
    location = where if where == ":memory:" else request.getfixturevalue(where)
    open_memory(location)
    monkeypatch.setenv("AMEM_STORE_TIMEOUT", "5")
    ada = open_memory(location).scope("ada")
    peer = ada if where == ":memory:" else open_memory(location).scope("ada")
    ada.add_many(SMALL_TALK)
    rng, tracebacks, stored = random.Random(0), [], []

    def go_on():
        stored.extend([peer.add("canoe"), ada.add("canoe")])
        ada.search("canoe")

    for call in (lambda: ada.add("kayak"), lambda: ada.recall("kayak")):
        call()
        steps = interrupted(call, -1)[1]
        # The first and the last steps are where transactions begin and end.
        for step in [*rng.sample(range(1, steps), 15), *rng.sample(range(steps - 60, steps), 10)]:
            tracebacks.append(interrupted(call, step)[0])
            (thread := threading.Thread(target=go_on, daemon=True)).start()
            thread.join(60)
    assert sum(map(bool, tracebacks)) > 25 and len(stored) == 100
    assert {note.id for note in stored} <= {note.id for note in ada.notes()}
    tracebacks.clear()
    gc.collect()


class Service(HashingEmbedder):
    """An embedder and an LLM, either of which can be down."""

    def __init__(self):
        super().__init__()
        self.errors, self.calls = {}, 0

    def embed(self, texts):
        if "embedder" in self.errors:
            raise self.errors["embedder"]
        return super().embed(texts)

    def __call__(self, prompt):
        self.calls += 1
        if error := self.errors.get("llm") or ("poison" in prompt and self.errors.get("poison")):
            raise error
        return ScriptedLLM()(prompt)


class StatusError(Exception):
    def __init__(self, status_code):
        self.status_code = status_code


@pytest.mark.parametrize("down", ["llm", "embedder"])
@pytest.mark.parametrize("error", [ConnectionError(), RuntimeError(), *map(StatusError, (400, 429, 500))], ids=repr)
def test_an_outage_of_any_length_uses_up_no_attempt(open_memory, down, error):
    service = Service()
    memory = open_memory(llm=service, embedder=service, settings=NO_WAIT)
    ada = memory.scope("ada")
    ada.add("first")
    service.errors[down] = error
    note, _ = ada.add("My kayak is red"), ada.add_fact("Ada paddles")
    ada.add_document(SMALL_TALK[0] * 10, key="printer")
    for _ in range(8):
        assert memory.flush().failed == 0
    assert {job.attempts for job in memory.failures()} == {0}
    service.errors.clear()
    assert memory.flush() == Backlog(0, 0) and memory.failures() == [] and ada.get(note.id).context


def test_the_background_rests_during_an_outage_and_heals_after_it(open_memory, location):
    service = Service()
    service.errors["llm"] = ConnectionError()
    # If the outage ends between a failed call and the probe that follows it, that one call is charged to its job.
    memory = open_memory(location, llm=service, worker=True, settings=Settings(retry_delay=0.01, max_attempts=2))
    stored = [memory.scope(id).add("kayak") for id in ("ada", "bo")]
    eventually(lambda: service.calls > 6)
    service.errors.clear()
    eventually(lambda: all(memory.scope(note.scope).get(note.id).context for note in stored))


@pytest.mark.parametrize("error", [RuntimeError(), StatusError(400)], ids=repr)
def test_a_note_on_which_a_working_model_raises_still_fails_alone(open_memory, error):
    service = Service()
    service.errors["poison"] = error
    memory = open_memory(llm=service, settings=Settings(retry_delay=0))
    poison = memory.scope("ada").add("poison")
    memory.scope("bo").add("kayak")
    assert memory.flush() == Backlog(0, 1) and [job.target for job in memory.failures()] == [poison.id]


def test_work_goes_on_when_the_clock_steps_back(open_memory, location, monkeypatch):
    llm = ScriptedLLM("junk")
    memory = open_memory(location, llm=llm, settings=Settings(retry_delay=60))
    memory.scope("retry").add("kayak")
    assert memory.flush() == Backlog(1, 0)
    memory.scope("leased").add("kayak")
    with closing(Database(location)) as dead:
        assert Leases(dead).take(queue.Claim(with_llm=True, eager=True, scope="leased"))
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() - 3600)
    assert open_memory(location, llm=ScriptedLLM()).flush(timeout=60) == Backlog(0, 0)


def doctor(location, capsys, *options):
    with suppress(SystemExit):
        main(["doctor", "--memory", str(location), "--json", *options])
    (rows,) = [check for check in json.loads(capsys.readouterr().out)["checks"] if check["check"] == "rows"]
    return rows


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE amem_vectors SET data = substr(data, 1, 101) WHERE id = '{note}'",
        "UPDATE amem_vectors SET data = substr(data, 1, 100) WHERE id = '{note}'",
        "DELETE FROM amem_vectors WHERE id = '{note}'",
        "UPDATE amem_facts SET vector = substr(vector, 1, 101) WHERE id = '{fact}'",
        """UPDATE amem_notes SET links = '{{"gone": 0.5}}', superseded_by = 'gone' WHERE id = '{note}'""",
    ],
)
def test_work_goes_on_around_a_damaged_row_which_doctor_names_and_mends(open_memory, location, capsys, damage):
    with open_memory(location) as memory:
        note = memory.scope("ada").add_many(["My kayak is red", *SMALL_TALK])[0]
        fact = memory.scope("ada").add_fact("Ada has a kayak")
        memory.flush()
    assert doctor(location, capsys)["ok"]
    sql(location, damage.format(note=note.id, fact=fact.id))
    ada = open_memory(location).scope("ada")
    ada.add("My kayak is fast")
    assert "kayak" in ada.recall("kayak").text and ada.flush() == Backlog(0, 0)
    found = doctor(location, capsys)
    assert not found["ok"] and (fact if "{fact}" in damage else note).id in found["detail"]
    assert doctor(location, capsys, "--repair")["ok"] and ada.flush() == Backlog(0, 0)
    assert doctor(location, capsys)["detail"] == "none is damaged"


def test_doctor_names_a_saved_note_that_is_no_value_and_a_row_that_cannot_be_read(open_memory, location, capsys):
    ada = open_memory(location).scope("ada")
    ada.values.put(["drink"], "tea")
    note = ada.add("kayak")
    sql(location, f"UPDATE amem_notes SET role = 'saved', key = 'value:junk' WHERE id = '{note.id}'")
    assert ada.values.paths() == [("drink",)] and note.id in doctor(location, capsys)["detail"]
    sql(location, f"UPDATE amem_notes SET tags = '[\"zqsecret' WHERE id = '{note.id}'")
    with pytest.raises(StorageError, match="amem doctor") as raised:
        ada.get(note.id)
    detail = doctor(location, capsys)["detail"]
    assert note.id in detail and "tags" in detail and "zqsecret" not in detail + str(raised.value)


def test_stats_take_the_providers_count_of_tokens_where_there_is_one(open_memory, location):
    def counting(prompt):
        return Reply(ScriptedLLM()(prompt), input_tokens=700, output_tokens=30)

    plain = ScriptedLLM()
    for id, llm in (("ada", counting), ("bo", plain)):
        memory = open_memory(location, llm=llm)
        memory.scope(id).add("kayak")
        memory.flush()
    ada, bo, both = memory.scope("ada").stats(), memory.scope("bo").stats(), memory.stats()
    assert (ada.llm_input_tokens, ada.llm_output_tokens, ada.llm_tokens) == (700, 30, 730)
    assert bo.llm_input_tokens == memory.count_tokens(plain.prompts[0]) and bo.llm_output_tokens > 0
    assert both.llm_output_tokens == 30 + bo.llm_output_tokens
    memory.scope("bo").add_many(notes(100))
    assert 0 < both.store_bytes < memory.stats().store_bytes


@pytest.mark.parametrize("worker", [False, True])
def test_retention_prunes_by_itself(open_memory, location, worker):
    with open_memory(location) as memory:
        for days in (40, 20):
            at = datetime.now(UTC) - timedelta(days)
            memory.scope("ada").thread(str(days)).append([user(f"kayak {days}", at=at), assistant("Noted", at=at)])
    memory = open_memory(location, worker=worker, settings=Settings(retention_days=30))
    if not worker:
        memory.flush()
    eventually(lambda: {note.thread for note in memory.scope("ada").notes()} == {"20"})
