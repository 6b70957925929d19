"""No user waits for another, and nothing stops background work or exit."""

import asyncio
import contextvars
import json
import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import amem
from amem import Backlog, InvalidInputError, Message, Settings, StorageError
from amem.jobs import worker
from amem.storage import queue
from amem.storage.database import Database
from amem.storage.sqlite import SqliteFolder
from amem.testing import HashingEmbedder, ScriptedLLM
from support import SMALL_TALK, GatedLLM, eventually, exchange, exported, python, user

NO_WAIT = Settings(retry_delay=0, max_attempts=3)


def test_a_memory_that_the_collector_finds_on_its_own_worker_closes(folder):
    script = """import amem, amem.testing, gc, sys, threading, time
from amem.storage import queue
gc.disable()
memory = amem.AgenticMemory(sys.argv[1], embedder=amem.testing.HashingEmbedder())
memory.cycle = memory
del memory
lease = queue.lease
queue.lease = lambda *arguments: (gc.collect(), lease(*arguments))[1]
deadline = time.monotonic() + 20
while threading.active_count() > 1 and time.monotonic() < deadline:
    time.sleep(0.02)
print(threading.active_count(), flush=True)
if threading.active_count() > 1:
    __import__("os")._exit(0)"""
    assert python(script, folder) == "1\n"


def test_exit_does_not_wait_for_a_model_that_hangs_in_parallel_calls(folder):
    script = """import amem, amem.testing, sys, threading, time
called = threading.Event()
def llm(prompt):
    called.set()
    time.sleep(600)
memory = amem.AgenticMemory(sys.argv[1], llm, embedder=amem.testing.HashingEmbedder())
chat = memory.scope("ada").thread("t", budget=None, summarizer="map-reduce")
chat.append([amem.Message(role="user", content=f"Day {n} was long. " * 100) for n in range(9)])
chat.evict()
assert called.wait(60)
amem.jobs.worker._LONGEST_EXIT_WAIT = 600"""
    python(script, folder)


def test_writers_that_wait_for_one_scope_hold_up_no_other(open_memory, postgres_url):
    begun = threading.Semaphore(0)
    memory = open_memory(postgres_url)
    busy, bo = memory.scope("busy"), memory.scope("bo")
    busy.add("first")

    def add(number):
        begun.release()
        return busy.add(f"note {number}")

    with ThreadPoolExecutor(20) as pool:
        with closing(Database(postgres_url)) as importer, importer.write("busy") as importing:
            writes = pool.map(add, range(20))
            assert all(begun.acquire(timeout=30) for _ in range(20))
            waiting = "SELECT count(*) FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
            eventually(lambda: importing.connection.exec_driver_sql(waiting).scalar())
            assert bo.add("kayak").content in bo.recall("kayak").text and busy.search("first")
        assert len(list(writes)) == 20


async def test_awaited_writes_that_wait_hold_up_no_other_user(open_memory, postgres_url):
    memory = open_memory(postgres_url)
    busy, bo = memory.scope("busy"), memory.scope("bo")
    busy.add("first")
    with closing(Database(postgres_url)) as importer, importer.write("busy"):
        writes = [asyncio.create_task(busy.aadd(f"note {number}")) for number in range(100)]
        await asyncio.sleep(0)
        async with asyncio.timeout(20):
            assert await bo.aadd("kayak") and (await bo.arecall("kayak")).notes and await busy.asearch("first")
        for write in writes[10:]:
            write.cancel()
        await asyncio.wait(writes[10:])
    await asyncio.gather(*writes[:10])
    assert busy.stats().notes == 11


async def test_an_erase_holds_up_neither_reads_nor_the_applications_threads(open_memory, monkeypatch):
    rewriting, gate = threading.Event(), threading.Event()

    def long_rewrite(backend, purges):
        with backend.writing():
            rewriting.set()
            assert gate.wait(60)

    monkeypatch.setattr(SqliteFolder, "rewrite", long_rewrite)
    memory = open_memory()
    for id in ("ada", "bo"):
        memory.scope(id).add("kayak")
    erasing = asyncio.create_task(memory.scope("ada").aerase())
    assert await asyncio.to_thread(rewriting.wait, 30)
    writes = asyncio.gather(*(memory.scope(f"user {number}").aadd("canoe") for number in range(70)))
    try:
        await asyncio.sleep(0)
        async with asyncio.timeout(20):
            assert (await memory.scope("bo").arecall("kayak")).notes and await asyncio.to_thread(len, "free")
        assert not writes.done()
    finally:
        gate.set()
    assert len(await writes) == 70 and (await erasing).notes


async def test_to_thread_carries_the_context_and_the_error():
    request = contextvars.ContextVar("request")
    request.set("r1")
    assert await amem.to_thread("ada", request.get) == await amem.to_thread(None, request.get) == "r1"
    with pytest.raises(ZeroDivisionError):
        await amem.to_thread("ada", divmod, 1, 0)


def test_a_stuck_recall_does_not_stop_an_import(open_memory):
    asked, gate = threading.Event(), threading.Event()

    class Slow(HashingEmbedder):
        def embed_query(self, text):
            if text == "kayak":
                asked.set()
                assert gate.wait(60)
            return self.embed([text])[0]

    memory = open_memory(embedder=Slow())
    memory.scope("bo").add("kayak")
    with ThreadPoolExecutor(2) as pool:
        recall = pool.submit(memory.scope("bo").recall, "kayak")
        assert asked.wait(30)
        importing = pool.submit(memory.scope("ada").add_many, SMALL_TALK * 20)
        assert len(importing.result(30)) == 240
        gate.set()
    assert recall.result().notes


def test_every_scope_is_served_before_any_is_served_twice(open_memory, location):
    llm = ScriptedLLM()
    memory = open_memory(location, llm=llm, settings=Settings(batch_size=1))
    for scope in range(6):
        memory.scope(str(scope)).add_many([f"zqscope{scope} one", f"zqscope{scope} two"])
    memory.flush()
    served = [prompt.partition("zqscope")[2][0] for prompt in llm.prompts]
    assert sorted(served[:6]) == list("012345") and served[6:] == served[:6]


def test_a_file_import_asks_for_its_lease_once(open_memory, tmp_path, monkeypatch):
    asked, lease, file = [], queue.lease, tmp_path / "notes.jsonl"
    caller = threading.current_thread()  # an earlier test's worker may still be polling
    monkeypatch.setattr(
        queue, "lease", lambda *arguments: asked.append(threading.current_thread()) or lease(*arguments)
    )
    file.write_text("".join(json.dumps({"text": f"note {number}"}) + "\n" for number in range(400)))
    assert open_memory().scope("ada").import_file(file).notes == 400 and asked.count(caller) == 1


class Choosy(HashingEmbedder):
    """Like a server that takes 32 texts a request, and refuses one of them."""

    def embed(self, texts):
        if len(texts) > 32 or any("poison" in text for text in texts):
            raise ValueError(texts)
        return super().embed(texts)


@pytest.mark.parametrize("llm", [None, ScriptedLLM()])
def test_a_text_that_the_embedder_refuses_fails_alone(open_memory, llm):
    memory = open_memory(embedder=Choosy(), llm=llm, settings=NO_WAIT)
    ada = memory.scope("ada")
    notes = ada.add_many([*(f"kayak trip {n}" for n in range(25)), "poison", *(f"canoe trip {n}" for n in range(15))])
    assert ada.search("canoe trip 14")[0].why["meaning"] > 0
    fact = ada.add_fact("Ada avoids poison")
    assert ada.flush() == Backlog(waiting=0, failed=2)
    assert {(job.kind, job.target) for job in memory.failures()} == {("embed", notes[25].id), ("embed", fact.id)}
    assert (ada.get(notes[-1].id).context or ada.get(notes[-1].id).links) and ada.search("poison")[0].note.id == notes[
        25
    ].id


def test_a_note_of_more_than_32_pieces_is_embedded_in_several_requests(open_memory):
    ada = open_memory(embedder=Choosy()).scope("ada")
    ada.add(" ".join(f"The kiln was fired for batch {number}." for number in range(700)))
    assert ada.flush() == Backlog(0, 0)


def test_an_embedder_that_is_down_is_not_asked_for_each_note(open_memory):
    class Failing(HashingEmbedder):
        def embed(self, texts):
            if is_down:
                requests.append(texts)
                raise ConnectionError
            return super().embed(texts)

    is_down, requests = False, []
    ada = open_memory(embedder=Failing()).scope("ada")
    ada.add("first")
    is_down = True
    ada.add_many(SMALL_TALK)
    assert len(requests) == 2 and ada.stats().notes == 13


@pytest.mark.parametrize("fault", ["hangs", "exits"])
def test_background_work_outlives_model_calls_that_hang_or_exit(open_memory, monkeypatch, caplog, fault):
    monkeypatch.setenv("AMEM_LLM_TIMEOUT", "0.3")
    faults, released = threading.Semaphore(2), threading.Event()

    def llm(prompt):
        if faults.acquire(blocking=False):
            if fault == "exits":
                raise SystemExit
            released.wait(60)
        return ScriptedLLM()(prompt)

    memory = open_memory(llm=llm, worker=True, settings=Settings(retry_delay=0))
    notes = [memory.scope(id).add("kayak") for id in ("ada", "bo", "cy")]
    eventually(lambda: all(memory.scope(note.scope).get(note.id).context for note in notes), 20)
    released.set()
    assert {"hangs": "TimeoutError", "exits": "ModelExitedError"}[fault] in caplog.text


def test_background_work_outlives_an_embedder_that_exits(open_memory):
    class Exiting(HashingEmbedder):
        def embed(self, texts):
            if any("About: doomed" in text for text in texts):
                raise SystemExit
            return super().embed(texts)

    memory = open_memory(llm=ScriptedLLM(), embedder=Exiting(), worker=True, settings=NO_WAIT)
    for id in ("ada", "bo", "cy"):
        memory.scope(id).add("doomed")
    eventually(lambda: memory.stats().failed == 3, 20)
    assert all("SystemExit" in job.error for job in memory.failures())


def test_background_work_says_once_that_it_is_held_up(open_memory, monkeypatch, caplog):
    monkeypatch.setattr(worker, "_SECONDS_UNTIL_HELD_UP", 0)
    monkeypatch.setattr(worker, "_POLL_SECONDS", 0.01)
    llm = GatedLLM()
    open_memory(llm=llm, worker=True, settings=Settings(concurrency=1)).scope("ada").add("kayak")
    assert llm.called.wait(30)
    eventually(lambda: "held up" in caplog.text)
    time.sleep(0.1)
    assert caplog.text.count("held up") == 1
    llm.gate.set()


def nested(levels):
    value = {}
    for _ in range(levels):
        value = {"a": value}
    return value


def test_deep_nesting_is_refused_at_once(open_memory):
    ada, as_json = open_memory().scope("ada"), '{"a":' * 5000 + "1" + "}" * 5000
    for levels in (40, 5000):
        for fields in (
            {"tool_calls": [{"id": "c", "name": "n", "args": nested(levels)}]},
            {"content": [nested(levels)]},
        ):
            with pytest.raises(InvalidInputError, match="nested"):
                ada.thread("t").append({"role": "assistant", **fields})
    with pytest.raises(InvalidInputError, match="nested"):
        ada.thread("t", tool_schemas=[nested(5000)])
    assert ada.tools().run("memory_search", as_json).startswith("Error")
    call = {"id": "c", "function": {"name": "n", "arguments": as_json}}
    assert Message(role="assistant", tool_calls=[call]).tool_calls[0]["args"] == as_json


@pytest.mark.parametrize("huge", [10**30, 10**400])
def test_huge_numbers_mean_no_limit(open_memory, huge):
    ada = open_memory().scope("ada")
    ada.add("My kayak is red")
    chat = ada.thread("t", budget=huge, recall_budget=huge)
    chat.append(user("Which color is my kayak?"))
    assert ada.recall("kayak", budget=huge).notes and ada.search("kayak", k=huge) and chat.context().window
    assert ada.blocks.set("b", "x", limit=huge) and ada.flush(timeout=huge) == Backlog(0, 0)


@pytest.mark.parametrize("part", ["ranking", "prompts"])
def test_settings_refuse_a_dict_for_a_part(part):
    with pytest.raises(InvalidInputError, match=f"amem.{part.title()}"):
        Settings(**{part: {"words": 0}})


def test_an_export_with_null_content_reads_as_an_empty_message_and_no_note(open_memory, tmp_path):
    memory, file = open_memory(), tmp_path / "export.jsonl"
    memory.scope("ada").thread("t").append(exchange(0))
    records = [json.loads(line) for line in exported(memory.scope("ada")).splitlines()]
    for record in records:
        if record["type"] == "message":
            record["body"]["content"] = None
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    memory.scope("bo").import_file(file)
    chat = memory.scope("bo").thread("t")
    assert [message.text for message in chat.messages()] == ["", ""] and chat.context().tokens
    file.write_text("".join(json.dumps(record | {"content": None}) + "\n" for record in records))
    with pytest.raises(InvalidInputError, match="content must be a string"):
        memory.scope("cy").import_file(file)


def test_a_database_cut_to_nothing_is_not_taken_for_a_new_store(open_memory, folder):
    with open_memory() as memory:
        memory.scope("ada").add("kayak")
    (folder / "amem.db").write_bytes(b"")
    with pytest.raises(StorageError, match="0 bytes"):
        open_memory()
    assert (folder / "amem.db").stat().st_size == 0


@pytest.mark.parametrize("replaced", [False, True])
def test_a_folder_that_is_deleted_while_open_takes_no_more_writes(open_memory, folder, replaced):
    ada = open_memory().scope("ada")
    ada.add("kayak")
    shutil.rmtree(folder)
    if replaced:
        open_memory().scope("bo").add("canoe")
    for call in (lambda: ada.add("lost"), lambda: ada.search("kayak"), ada.memory.compact):
        with pytest.raises(StorageError, match=r"deleted.* while it was open"):
            call()
    assert folder.exists() == replaced


@pytest.mark.parametrize("in_memory", [False, True])
def test_an_old_sqlite_is_named(open_memory, folder, monkeypatch, in_memory):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(StorageError, match=r"SQLite 3\.35 or later.*3\.31\.1"):
        open_memory(":memory:" if in_memory else folder)
    assert not folder.exists()
