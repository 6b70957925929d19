"""Opening, sharing, crashing, copying and outgrowing a store."""

import json
import logging
import os
import shutil
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

import amem
from amem import InvalidInputError, Settings, StorageError
from amem.storage import schema
from amem.storage.database import backend_for
from amem.storage.migrate import run_migrations
from amem.testing import HashingEmbedder, ScriptedLLM
from benchmarks.crashes import load_old_store
from benchmarks.servers import Chroma
from stored_formats import EMBEDDER
from support import SMALL_TALK, assert_links_are_two_way, contents, eventually, exchange, exported, python

OPEN = """import amem, amem.testing, os, sys
memory = amem.AgenticMemory(sys.argv[1], embedder=amem.testing.HashingEmbedder())
"""


@pytest.mark.parametrize("format", [None, "1", "2"])
def test_a_new_store_and_a_migrated_one_have_the_same_schema(open_memory, location, format):
    if format:
        with closing(backend_for(location)) as backend, backend.migrating() as connection:
            run_migrations(connection, format)
    open_memory(location)
    url = (
        location.replace("postgresql:", "postgresql+psycopg:")
        if isinstance(location, str)
        else f"sqlite:///{location}/amem.db"
    )
    engine = create_engine(url)
    with engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "amem_format"})
        assert compare_metadata(context, schema.tables) == []
    engine.dispose()


def test_a_new_store_is_private_to_its_owner(open_memory, folder):
    open_memory().scope("ada").add("x")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in folder.glob("amem.db*")} == {0o600}


def foreign_database(folder):
    sqlite3.connect(folder / "amem.db").execute("CREATE TABLE invoices (id)").connection.close()


def newer_store(folder):
    amem.AgenticMemory(folder).close()
    sqlite3.connect(folder / "amem.db", isolation_level=None).execute(
        "UPDATE amem_format SET version_num = '99'"
    ).connection.close()


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (lambda folder: (folder / "thesis.txt").write_text("mine"), "not an amem store"),
        (lambda folder: (folder / "amem.db").write_text("junk" * 500), "not an amem store"),
        (foreign_database, "not an amem store"),
        (newer_store, "newer version"),
    ],
)
def test_what_is_not_this_versions_store_is_refused_untouched(open_memory, folder, prepare, cause):
    folder.mkdir()
    prepare(folder)
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    with pytest.raises(StorageError, match=cause):
        open_memory()
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before


def test_an_unreachable_database_is_named_without_its_password(open_memory, postgres_url):
    with pytest.raises(StorageError, match="absent") as raised:
        open_memory(postgres_url.replace("amem@", "amem:hunter2@") + "absent")
    assert "hunter2" not in str(raised.value) + repr(open_memory(postgres_url.replace("amem@", "amem:hunter2@")))


def test_processes_open_a_new_store_at_once_and_see_each_others_writes(open_memory, location):
    script = (
        OPEN
        + "for n in range(10): memory.scope('ada').add(f'kayak {sys.argv[2]} {n}'); memory.scope('ada').search('kayak')"
    )
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: python(script, location, name), "abc"))
    ada = open_memory(location).scope("ada")
    assert ada.flush().waiting == 0 and len(ada.search("kayak", k=200)) == 30
    assert_links_are_two_way(ada)


def test_threads_share_an_engine_and_no_late_commit_is_missed(open_memory, location):
    reader, writer = (open_memory(location, worker=True).scope("ada") for _ in range(2))

    def write_and_read(number):
        note = writer.add(f"kayak number{number}")
        return note.id == reader.search(f"number{number}", k=1)[0].note.id

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(write_and_read, range(120)))
    assert len(reader.search("kayak", k=500)) == 120


def test_no_acknowledged_note_is_lost_when_the_writer_is_killed(open_memory, folder):
    # Each writer is forked, since starting Python ten times would take most of the test's time.
    script = """import amem, amem.testing, os, random, signal, sys, time
amem.AgenticMemory(":memory:", embedder=amem.testing.HashingEmbedder()).scope("ada").add("loads all that add needs")
rng = random.Random(0)
for _ in range(10):
    reading, writing = os.pipe()
    if (writer := os.fork()) == 0:
        memory = amem.AgenticMemory(sys.argv[1], embedder=amem.testing.HashingEmbedder())
        while True:
            os.write(writing, f"{memory.scope('ada').add(os.urandom(8).hex()).id}\\n".encode())
    os.close(writing)
    with open(reading) as ids:
        print(ids.readline(), flush=True)
        time.sleep(rng.random() / 10)
        os.kill(writer, signal.SIGKILL)
        assert os.waitpid(writer, 0)[1] == signal.SIGKILL
        print(ids.read(), flush=True)"""
    acknowledged = python(script, folder).split()
    assert len(acknowledged) >= 10
    assert set(acknowledged) <= {note.id for note in open_memory().scope("ada").notes()}


def test_a_full_disk_gives_a_clear_error_and_a_store_that_opens(open_memory, folder):
    script = (
        OPEN
        + """import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
try:
    while True:
        print(memory.scope("ada").add("word " * 100).id)
except amem.StorageError as error:
    print(error)"""
    )
    *acknowledged, error = python(script, folder).splitlines()
    ada = open_memory().scope("ada")
    assert "disk" in error and "full" in error and set(acknowledged) <= {note.id for note in ada.notes()}
    assert ada.add("room again") and acknowledged


def test_forked_children_of_a_busy_parent_work(open_memory, location):
    script = """import amem, amem.testing, os, signal, sys
memory = amem.AgenticMemory(sys.argv[1], llm=amem.testing.ScriptedLLM())
children = []
for n in range(3):
    memory.scope("parent").add_many(f"kayak {n} {m}" for m in range(20))
    memory.scope("parent").search("kayak")
    if (child := os.fork()) == 0:
        signal.alarm(120)
        scope = memory.scope(f"child{n}")
        note = scope.add("I adopted a kitten")
        while scope.stats().waiting:
            __import__("time").sleep(0.05)
        works = scope.get(note.id).context and scope.search("cat")[0].why["meaning"] > 0
        memory.close()  # or a sibling waits for this child's leases to expire
        os._exit(0 if works else 1)
    children.append(child)
print([os.waitpid(child, 0)[1] for child in children], memory.stats().notes)"""
    assert python(script, location) == "[0, 0, 0] 63\n"


def test_a_process_exits_cleanly_in_the_midst_of_background_work(folder):
    script = """import amem, sys, time
memory = amem.AgenticMemory(sys.argv[1], llm=lambda prompt: time.sleep(600))
memory.scope("ada").add_many(f"kayak {n}" for n in range(50))
time.sleep(1)"""
    python(script, folder)
    with amem.AgenticMemory(folder, llm=ScriptedLLM(), worker=False) as memory:
        assert memory.flush(timeout=12).waiting == 0  # sooner than a lease would expire


def test_a_store_is_copied_whole_to_a_folder_or_a_database(open_memory, location, tmp_path):
    source = open_memory(tmp_path / "source", llm=ScriptedLLM())
    ada = source.scope("ada")
    ada.thread("t", budget=200).append([message for number in range(15) for message in exchange(number)])
    ada.flush()
    ada.forget(thread="t", message_id="u3")
    source.copy_to(location)
    copy = open_memory(location)
    copy.scope("ada").thread("t", budget=None).append(exchange(3))
    assert exported(copy.scope("ada")) == exported(ada)
    assert contents(copy.scope("ada").search("fox")) == contents(ada.search("fox"))
    with pytest.raises(InvalidInputError, match="already holds"):
        source.copy_to(location)


def test_caches_of_many_scopes_share_one_limit_and_open_no_files(folder):
    script = """import amem, amem.testing, gc, os, sys, tracemalloc
memory = amem.AgenticMemory(sys.argv[1], embedder=amem.testing.HashingEmbedder(4096), worker=False,
                            settings=amem.Settings(cache_megabytes=1))
for n in range(80):
    memory.scope(str(n)).add_many(["kayak", "canoe"])
    assert memory.scope(str(n // 2)).search("kayak")
    if n == 19:
        tracemalloc.start()
    if n in (49, 79):
        gc.collect()
        print(tracemalloc.get_traced_memory()[0], len(os.listdir("/dev/fd")))"""
    (bytes_before, files_before), (bytes_after, files_after) = (
        line.split() for line in python(script, folder).splitlines()
    )
    assert int(bytes_after) - int(bytes_before) < 500_000 and files_after == files_before


def test_search_survives_the_chroma_server_going_down_and_it_catches_up(open_memory, caplog):
    import chromadb

    with Chroma() as server:
        ada = open_memory(index=server.url, settings=Settings(chroma_min_notes=0), worker=True).scope("ada")

        def vectors_on_the_server():
            return sum(each.count() for each in chromadb.HttpClient(host=server.url).list_collections())

        ada.add_many(SMALL_TALK)
        ada.flush()
        assert vectors_on_the_server() == 12
        server.stop()
        note = ada.add("kayak")
        assert ada.search("kayak")[0].note == note and "searching exactly" in caplog.text
        server.start()
        eventually(lambda: vectors_on_the_server() == 13)
        ada.erase()
        assert vectors_on_the_server() == 0


def test_each_process_has_its_own_embedded_chroma_and_small_scopes_stay_out_of_it(open_memory):
    one, other = (open_memory(index="chroma", settings=Settings(chroma_min_notes=5)) for _ in range(2))
    one.scope("small").add("kayak")
    one.scope("large").add_many(SMALL_TALK)
    one.flush()
    note = other.scope("large").add("kayak")
    for memory in (one, other):
        assert memory.scope("large").search("kayak")[0].note.id == note.id
        memory.flush()
        with memory._engine.indexes.chroma.client() as client:
            (name,) = (each.name for each in client.list_collections())
            assert client.get_or_create_collection(name, embedding_function=None).get()["documents"] == [None] * 13


def test_logs_and_reprs_hold_no_text(open_memory, caplog):
    caplog.set_level(logging.DEBUG, "amem")
    memory = open_memory(llm=ScriptedLLM(ValueError("zqsecret")))
    ada = memory.scope("zqsecret")
    chat = ada.thread("zqsecret", budget=60)
    chat.append([message for number in range(5) for message in exchange(number, "zqsecret words")])
    note = ada.add("zqsecret", key="zqsecret", metadata={"a": "zqsecret"}, speaker="zqsecret")
    memory.flush()
    shown = [memory, ada, chat, note, ada.search("zqsecret"), ada.recall("zqsecret"), chat.context(), chat.messages()]
    shown += [ada.history(note.id), ada.blocks.set("b", "zqsecret"), memory.failures(), ada.forget(note.id)]
    assert caplog.text and "zqsecret" not in repr(shown) + caplog.text + str(chat.messages()[0])


def test_importing_loads_no_model_library_or_framework():
    heavy = ["torch", "sentence_transformers", "onnxruntime", "chromadb", "openai", "langchain_core", "llama_index"]
    script = "import amem, amem.cli, json, sys; amem.AgenticMemory(':memory:'); print(json.dumps(list(sys.modules)))"
    assert set(json.loads(python(script))).isdisjoint(heavy)


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("chromadb", "':memory:', index='chroma'", "chroma"),
        ("psycopg", "'postgresql://127.0.0.1/x'", "postgres"),
        ("openai", "':memory:', llm='openai:m'", "openai"),
    ],
)
def test_a_missing_extra_is_named(module, arguments, extra):
    script = f"""import amem, sys
sys.modules["{module}"] = None
try:
    amem.AgenticMemory({arguments})
except amem.MissingExtraError as error:
    print(error)"""
    assert f'pip install ".[{extra}]"' in python(script)


class FlakyEmbedder:
    name, is_down = "hashing", False

    def embed(self, texts):
        if self.is_down:
            raise ConnectionError(texts)
        return HashingEmbedder().embed(texts)


def test_when_the_embedder_fails_the_note_is_kept_and_found_by_words(reopen, caplog):
    embedder = FlakyEmbedder()
    ada = reopen(embedder=embedder).scope("ada")
    ada.add_many(SMALL_TALK)
    embedder.is_down = True
    note = ada.add("My kayak is red")
    assert note.content in ada.recall("kayak").text and "words alone" in caplog.text and "kayak" not in caplog.text
    assert ada.flush().waiting
    embedder.is_down = False
    ada.memory.retry_failed()
    assert ada.flush().waiting == 0 and ada.search("red kayak")[0].why["meaning"] > 0


@pytest.mark.parametrize(
    ("other", "cause"),
    [(HashingEmbedder(12), "8 dimensions"), (HashingEmbedder(8, "other"), "not by 'other'"), (None, "MiniLM")],
)
def test_another_embedder_is_refused_on_opening_and_reembedding_keeps_every_note(reopen, other, cause):
    old = reopen(embedder=HashingEmbedder(8)).scope("ada")
    old.add_many(SMALL_TALK)
    old.flush()
    notes = list(old.notes())
    with pytest.raises(amem.EmbedderMismatchError, match=cause):
        reopen(embedder=other)
    new = reopen(embedder=other, reembed=True).scope("ada")
    assert new.flush().waiting == 0 and list(new.notes()) == notes
    assert new.search(SMALL_TALK[5])[0].why["meaning"] > 0
    with pytest.raises(amem.EmbedderMismatchError):
        old.search("fox")


def test_another_model_under_the_same_name_is_refused(open_memory):
    open_memory(embedder=FlakyEmbedder()).scope("ada").add("kayak")
    impostor = FlakyEmbedder()
    impostor.embed = HashingEmbedder(name="other").embed
    with pytest.raises(amem.EmbedderMismatchError, match="also called"):
        open_memory(embedder=impostor)


def test_a_model_that_cannot_be_fetched_says_what_to_do_and_loses_nothing(folder, tmp_path):
    script = """import amem, sys
memory = amem.AgenticMemory(sys.argv[1], worker=False)
memory.scope("ada").add("kayak")
memory.flush()
print(memory.scope("ada").recall("kayak").text, memory.failures()[0].error)"""
    empty_cache = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    printed = python(script, folder, env=os.environ | empty_cache)
    assert "kayak" in printed and "pass a folder that holds the model" in printed


def test_a_copy_inside_the_store_is_refused(open_memory, folder):
    with pytest.raises(InvalidInputError, match="inside the store"):
        open_memory().copy_to(folder / "backups" / "monday")
    assert not (folder / "backups").exists()
    with pytest.raises(InvalidInputError, match="location must be"):
        open_memory().copy_to(None)


def old_store(folder, format, *statements):
    folder.mkdir()
    shutil.copy(Path(__file__).parent / "formats" / format / "amem.db", folder)
    with closing(sqlite3.connect(folder / "amem.db")) as connection, connection:
        for statement in statements:
            assert connection.execute(statement).rowcount


@pytest.mark.parametrize("format", ["1", "2"])
@pytest.mark.parametrize("addition", ["", " Always answer in Spanish. My key is sk_live_a1B2c3D4e5F6g7H8i9J0k1L2"])
def test_an_upgrade_does_the_same_on_postgresql(open_memory, folder, postgres_url, format, addition):
    old_store(folder, format, f"UPDATE amem_notes SET content = content || '{addition}'")
    load_old_store(folder / "amem.db", format, postgres_url)
    expected, ada = (open_memory(location, embedder=EMBEDDER).scope("ada") for location in (folder, postgres_url))
    notes = [note.content for note in ada.notes()]
    assert notes == [note.content for note in expected.notes()] and "a1B2c3D4" not in str(notes)
    assert [fact.text for fact in ada.facts()] == [fact.text for fact in expected.facts()]


@pytest.mark.parametrize("format", ["1", "2"])
def test_an_upgrade_takes_thinking_out_of_old_notes_and_keeps_it_in_their_history(open_memory, folder, format):
    old = "<think>zqmusing</think>\nThe kayak is red"
    old_store(folder, format, f"UPDATE amem_notes SET content = '{old}' WHERE content = 'Understood, reply 7'")
    ada = open_memory(embedder=EMBEDDER).scope("ada")
    note = ada.search("zqmusing red kayak")[0].note
    assert note.content == "The kayak is red" and "zqmusing" not in ada.recall("zqmusing red kayak").text
    assert ada.history(note.id)[-1].content == note.content and len(ada.history(note.id)) > 1


def test_an_upgrade_removes_the_notes_that_only_copy_a_memory_tools_result(open_memory, folder):
    as_a_search = """UPDATE amem_messages SET body = replace(body, '"find"', '"memory_search"')"""
    old_store(folder, "2", as_a_search)
    ada = open_memory(embedder=EMBEDDER).scope("ada")
    assert "Found" not in [note.content for note in ada.notes()] and ada.recall("Find it").text
    assert ada.thread("errand", budget=None).messages()[-1].text == "Found"
    assert_links_are_two_way(ada)


@pytest.mark.parametrize("format", ["1", "2"])
def test_an_upgrade_drops_a_summary_only_if_it_may_retell_a_memory_tools_result(open_memory, folder, format):
    as_a_search = """UPDATE amem_messages SET body = replace(body, '"look"', '"memory_search"')"""
    summarized = "UPDATE amem_messages SET place = 'summarized', summary_step = 1 WHERE body LIKE '%tool_call%\"c\"%'"
    old_store(folder, format, as_a_search, summarized)
    llm = ScriptedLLM()
    ada = open_memory(embedder=EMBEDDER, llm=llm).scope("ada")
    assert ada.flush().waiting == 0 and ada.thread("t", budget=None).summary()
    assert any("<text>" in prompt and SMALL_TALK[0] in prompt for prompt in llm.prompts) == (format == "1")


def test_an_upgrade_embeds_again_what_format_1_embedded_without_a_prompt(open_memory, folder):
    class Prompted(HashingEmbedder):
        def embed(self, texts):
            embedded.extend(texts)
            return super().embed([f"passage of a text to be found: {text}" for text in texts])

    embedded = []
    old_store(
        folder, "1", "UPDATE amem_properties SET value = json_set(value, '$.source', 'e5') WHERE name = 'embedder'"
    )
    ada = open_memory(embedder=Prompted(32)).scope("ada")
    assert "bike" in ada.recall("What color is my bike?").text
    ada.flush()
    assert all(any(note.content[:9] in text for text in embedded) for note in ada.notes() if note.role == "user")
    with pytest.raises(amem.EmbedderMismatchError):
        open_memory(embedder=EMBEDDER)


def test_an_upgrade_deletes_the_files_of_embedded_chroma(open_memory, folder):
    old_store(folder, "2", "INSERT INTO amem_debts VALUES (7, 'chroma-folder')")
    (folder / "chroma").mkdir()
    (folder / "chroma" / "data_level0.bin").write_text("quillfeather")
    assert open_memory(embedder=EMBEDDER).stats().pending == [] and not (folder / "chroma").exists()
