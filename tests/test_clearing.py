"""Deleted bytes: what is owed is recorded, reported and finished."""

import json
import shutil
import sqlite3
import uuid
from contextlib import closing, suppress
from pathlib import Path

import pytest

from amem import InvalidInputError, Settings, StorageError
from amem.cli import main
from amem.storage import postgres, sqlite
from amem.storage.database import Database
from stored_formats import EMBEDDER
from support import SMALL_TALK, bytes_of, eventually, python

SECRET = "My safe word is quillfeather"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(sqlite, "_LOG_WAIT_SECONDS", 0)
    monkeypatch.setattr(postgres, "_TABLE_LOCK_WAIT_SECONDS", 1)


@pytest.fixture
def amem(folder, capsys, monkeypatch):
    monkeypatch.setenv("AMEM_MEMORY", str(folder))

    def run(*arguments):
        with suppress(SystemExit):
            main([str(each) for each in arguments])
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def rewrites(monkeypatch):
    done, rewrite = [], sqlite.SqliteFolder.rewrite
    monkeypatch.setattr(sqlite.SqliteFolder, "rewrite", lambda *arguments: done.append(1) or rewrite(*arguments))
    return done


def reading(folder):
    reader = sqlite3.connect(folder / "amem.db", isolation_level=None)
    reader.execute("BEGIN").execute("SELECT * FROM amem_notes").fetchall()
    return closing(reader)


FINISHERS = {
    "erase": lambda memory: memory.scope("ada").erase().pending,
    "erase many": lambda memory: memory.erase(["ada"]).pending,
    "forget": lambda memory: memory.scope("bo").forget(phrase="nothing").pending,
    "compact": lambda memory: memory.compact(),
    "flush": lambda memory: memory.flush() and memory.stats().pending,
}


@pytest.mark.parametrize("finisher", FINISHERS)
def test_an_erase_that_dies_after_its_commit_is_reported_and_finished(open_memory, folder, monkeypatch, finisher):
    def out_of_memory(*arguments, **options):
        raise MemoryError

    ada = open_memory().scope("ada")
    ada.add(SECRET)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Database, "clear_deleted", out_of_memory)
        ada.erase()
    memory = open_memory()
    assert list(memory.scopes()) == [] and b"quillfeather" in bytes_of(folder)
    assert memory.stats().pending == memory.scope("ada").erase(dry_run=True).pending != []
    assert FINISHERS[finisher](memory) == []
    assert memory.stats().pending == [] and b"quillfeather" not in bytes_of(folder)


def test_a_held_log_is_reported_by_everything_and_costs_one_rewrite(open_memory, folder, amem, rewrites):
    memory = open_memory()
    memory.scope("ada").add(SECRET)
    with reading(folder):
        memory.scope("ada").erase()
        for name in ("erase", "erase many", "forget", "flush"):
            assert "write-ahead log" in FINISHERS[name](memory)[0]
        assert len(rewrites) == 1 and "write-ahead log" in memory.compact()[0]
        assert "write-ahead log" in amem("stats") and "failed: deleted" in amem("doctor")
    assert "remain" not in amem("erase", "--scope", "ada", "--yes")
    assert "FAIL" not in amem("doctor") and b"quillfeather" not in bytes_of(folder)


def test_rewrites_that_are_left_owed_are_done_at_once_by_background_work(open_memory, folder, rewrites):
    ada = open_memory().scope("ada")
    for note in ada.add_many(f"{SECRET} {number}" for number in range(5)):
        assert "not been rewritten" in ada.forget(note.id, rewrite=False).pending[0]
    assert not rewrites and not ada.search("quillfeather")
    open_memory(worker=True)
    eventually(lambda: not ada.stats().pending)
    assert len(rewrites) == 1 and b"quillfeather" not in bytes_of(folder)


def test_a_large_file_stays_owed_until_it_is_asked_for(open_memory, monkeypatch, rewrites):
    monkeypatch.setattr(sqlite, "_LARGEST_REWRITE_BYTES", 1)
    memory = open_memory()
    memory.scope("ada").add(SECRET)
    memory.flush()
    memory.compact()
    assert "too large" in memory.scope("ada").erase().pending[0]
    memory.flush()
    assert "too large" in memory.stats().pending[0] and len(rewrites) == 1
    assert memory.erase([]).pending == memory.stats().pending == []


def test_a_store_in_memory_owes_nothing(open_memory):
    ada = open_memory(":memory:").scope("ada")
    assert ada.forget(ada.add(SECRET).id, rewrite=False).pending == ada.memory.compact() == []


def test_the_upgrade_clears_what_format_1_left_unrecorded(open_memory, folder):
    folder.mkdir()
    shutil.copy(Path(__file__).with_name("formats") / "1" / "amem.db", folder)
    with closing(sqlite3.connect(folder / "amem.db", isolation_level=None)) as old:
        old.execute("PRAGMA secure_delete=OFF")
        old.execute("INSERT INTO amem_tombstones VALUES (?)", [SECRET * 5000])
        old.execute("DELETE FROM amem_tombstones WHERE digest = ?", [SECRET * 5000])
    assert b"quillfeather" in bytes_of(folder)
    assert open_memory(embedder=EMBEDDER).stats().pending == [] and b"quillfeather" not in bytes_of(folder)


def test_many_users_are_erased_with_one_rewrite(open_memory, folder, rewrites):
    memory, doomed = open_memory(), [f"zquser {number}" for number in range(10)]
    for id in doomed:
        memory.scope(id).add(SECRET, key="k")
    memory.scope("bo").add("Bo stays")
    plan = memory.erase([*doomed, "nobody", doomed[0]], dry_run=True)
    assert (plan.scopes, plan.notes, memory.stats().notes) == (doomed, 10, 11)
    for wrong in ("bo", ["bo", None]):
        with pytest.raises(InvalidInputError):
            memory.erase(wrong)
    erased = memory.erase(iter(doomed))
    assert (erased.scopes, erased.notes, erased.pending, len(rewrites)) == (doomed, 10, [], 1)
    assert list(memory.scopes()) == ["bo"] and not any(gone in bytes_of(folder) for gone in (b"quillf", b"zquser"))
    assert memory.scope(doomed[0]).add_many([{"text": SECRET, "key": "k"}], revive=False) == []


def test_the_command_erases_a_list(open_memory, amem, tmp_path, monkeypatch, rewrites):
    memory, listing = open_memory(), tmp_path / "users.txt"
    for id in ("ada l", "bo", "zoë", "di", "ed", "kept too"):
        memory.scope(id).add(SECRET)
    monkeypatch.setenv("AMEM_SCOPE", "kept too")
    listing.write_text("ada l \r\n\r\nzoë\r\nnobody", encoding="utf-8-sig")
    assert "--yes" in amem("erase", "--scopes-from", listing)
    said = amem("erase", "--scopes-from", listing, "--scope", "bo", "--yes")
    assert "Erased 3 scopes, with 3 notes" in said and "nothing under 1 of these ids" in said and len(rewrites) == 1
    assert json.loads(amem("erase", "--scope", "di", "--scope", "ed", "--yes", "--json"))["scopes"] == ["di", "ed"]
    listing.write_text("")
    assert "empty" in amem("erase", "--scopes-from", listing, "--yes") and list(memory.scopes()) == ["kept too"]
    assert "Erased 1 note" in amem("erase", "--yes")


def test_erasing_takes_memory_that_does_not_grow_with_the_store(open_memory, folder):
    memory = open_memory()
    for id in ("ada", "bo"):
        memory.scope(id).add("kayak")
    with closing(sqlite3.connect(folder / "amem.db", isolation_level=None)) as db:
        for version in range(100):
            db.execute("INSERT INTO amem_removals SELECT pk, ?, zeroblob(500000) FROM amem_scopes", [-version])
    script = """import amem, amem.testing, resource, sys
memory = amem.AgenticMemory(sys.argv[1], embedder=amem.testing.HashingEmbedder(), worker=False)
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
before = peak()
assert memory.erase(["ada"]).pending == []
print(peak() - before)"""
    assert int(python(script, folder)) < (folder / "amem.db").stat().st_size / 2


@pytest.fixture
def superuser(postgres_url):
    import psycopg

    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection


def on_the_servers_disk(superuser):
    superuser.execute("CHECKPOINT")
    files = "SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class "
    own = "WHERE relfilenode > 0 AND (oid >= 16384 OR relname = 'pg_statistic')"
    return b"".join(content for (content,) in superuser.execute(files + own))


def with_a_secret(memory):
    memory.scope("ada").add_many([*SMALL_TALK, SECRET, SECRET])
    return memory.scope("ada")


def test_postgres_owes_until_its_tables_are_rewritten_and_keeps_no_sample(open_memory, postgres_url, superuser):
    ada = with_a_secret(open_memory(postgres_url))
    superuser.execute("ANALYZE")
    assert ada.erase().pending == ada.erase().pending == open_memory(postgres_url).stats().pending != []
    assert b"quillfeather" in on_the_servers_disk(superuser)
    eventually(lambda: ada.memory.compact() == [])  # another database's transaction may hold it back
    assert ada.stats().pending == [] and b"quillfeather" not in on_the_servers_disk(superuser)


@pytest.mark.parametrize(
    ("query", "cause"),
    [("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1", "older snapshot"), ("BEGIN; TABLE amem_blocks", "long trans")],
)
def test_postgres_says_when_an_old_snapshot_keeps_the_rows(
    open_memory, postgres_url, superuser, monkeypatch, query, cause
):
    ada = with_a_secret(open_memory(postgres_url))
    monkeypatch.setattr(postgres, "_SNAPSHOT_WAIT_SECONDS", 0)
    superuser.execute(query)
    ada.forget(phrase="quillfeather")
    assert cause in ada.memory.compact()[0] and ada.stats().pending
    superuser.execute("COMMIT")
    assert b"quillfeather" in on_the_servers_disk(superuser)
    eventually(lambda: ada.memory.compact() == [])
    assert b"quillfeather" not in on_the_servers_disk(superuser)


def test_postgres_says_when_the_role_may_not_rewrite(open_memory, postgres_url, superuser):
    with_a_secret(open_memory(postgres_url))
    role = f"app_{uuid.uuid4().hex}"
    superuser.execute(f"CREATE ROLE {role} LOGIN")
    try:
        superuser.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}")
        with open_memory(postgres_url.replace("amem@", f"{role}@")) as memory:
            memory.scope("ada").erase()
            assert "could not be rewritten" in memory.compact()[0] and memory.stats().pending
    finally:
        superuser.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")


def test_a_process_without_the_chroma_server_still_owes_its_vectors(open_memory, chroma_url):
    application = open_memory(index=chroma_url, settings=Settings(chroma_min_notes=0))
    with_a_secret(application).flush()
    without = open_memory()
    assert "Chroma server" in without.scope("ada").erase().pending[0]
    assert "its URL" in without.compact()[0]
    assert application.compact() == without.stats().pending == []


def test_a_closed_memory_does_not_pass_for_clean(open_memory):
    memory = open_memory()
    memory.close()
    with pytest.raises(StorageError, match="closed"):
        memory.compact()
