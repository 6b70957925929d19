"""The files that amem writes for the user."""

import os
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from amem import InvalidInputError, StorageError
from amem.storage.sqlite import SqliteFolder
from support import exported


def test_an_export_that_fails_leaves_the_earlier_file(open_memory, tmp_path):
    ada, file = open_memory().scope("ada"), tmp_path / "out" / "ada.jsonl"
    file.parent.mkdir()
    ada.add("kayak")
    ada.export(file)
    earlier = file.read_text()
    ada.memory.close()
    with pytest.raises(StorageError, match="closed"):
        ada.export(file)
    assert "kayak" in earlier and file.read_text() == earlier and list(file.parent.iterdir()) == [file]


def test_an_export_is_private_and_follows_a_link(open_memory, tmp_path):
    ada, file, link = open_memory().scope("ada"), tmp_path / "ada.jsonl", tmp_path / "latest.jsonl"
    file.write_text("old")
    link.symlink_to(file)
    ada.export(link)
    assert link.is_symlink() and file.read_text() == exported(ada) and stat.S_IMODE(file.stat().st_mode) == 0o600


def test_an_export_streams_into_a_pipe(open_memory, tmp_path):
    ada, pipe = open_memory().scope("ada"), tmp_path / "pipe"
    os.mkfifo(pipe)
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_text)
        ada.export(pipe)
    assert received.result() == exported(ada) and pipe.is_fifo()


@pytest.mark.parametrize("name", ["amem.db", "amem.db-wal", "amem.lock", "../link"])
def test_no_store_is_overwritten(open_memory, folder, tmp_path, name):
    open_memory().scope("ada").add("kayak")
    (tmp_path / "link").symlink_to(folder / "amem.db")
    with pytest.raises(InvalidInputError, match="part of an amem store"):
        open_memory(tmp_path / "other").scope("bo").export(folder / name)
    assert open_memory().scope("ada").search("kayak")


def test_a_backup_that_fails_does_not_pass_for_an_empty_store(open_memory, tmp_path, monkeypatch):
    def disk_full(source, target):
        raise sqlite3.OperationalError("database or disk is full")

    memory, backup = open_memory(), tmp_path / "backup"
    memory.scope("ada").add("kayak")
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="full"):
        patch.setattr(SqliteFolder, "copy_to", disk_full)
        memory.copy_to(backup)
    assert list(backup.iterdir()) == []
    memory.copy_to(backup)
    assert [file.name for file in backup.iterdir()] == ["amem.db"] and open_memory(backup).stats().notes == 1
