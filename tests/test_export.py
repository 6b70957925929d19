"""Exports, and the promise that what a release stored opens in every later one."""

import json
import shutil
from pathlib import Path

import pytest

from amem import InvalidInputError
from amem.testing import HashingEmbedder
from stored_formats import EMBEDDER, describe, fill
from support import assert_links_are_two_way, exported

FORMATS = sorted(Path(__file__).with_name("formats").iterdir())


@pytest.fixture
def archive(open_memory, tmp_path):
    """A scope with some of everything, and the file that it was exported to."""
    ada = fill(open_memory, tmp_path / "source")
    ada.export(tmp_path / "ada.jsonl")
    return ada, tmp_path / "ada.jsonl"


def test_a_scope_round_trips_whole_and_a_second_import_adds_nothing(reopen, archive):
    ada, file = archive
    copy = reopen().scope("another name")
    imported = copy.import_file(file)
    assert copy.flush().waiting == 0 and describe(copy) == describe(ada)
    assert imported.notes == ada.stats().notes and imported.messages == len(ada.thread("t").messages())
    once = exported(copy)
    assert (copy.import_file(file).notes, copy.import_file(file).messages, exported(copy)) == (0, 0, once)
    assert copy.forget(thread="t", message_id="u2").messages == 2


def test_importing_beside_existing_notes_leaves_no_link_dangling(open_memory, archive):
    scope = open_memory().scope("ada")
    mine = scope.add("My own version", key="bike")
    scope.import_file(archive[1])
    assert scope.get(mine.id).content == "My own version"
    assert_links_are_two_way(scope)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda lines: lines[:-1], "cut off"),
        (lambda lines: lines[:5] + lines[6:], "line"),
        (lambda lines: [*lines[:-3], lines[-3][:30], *lines[-2:]], "line"),
        (lambda lines: [lines[0].replace("1", "2"), *lines[1:]], "newer version"),
    ],
)
def test_a_damaged_export_imports_nothing(open_memory, archive, damage, cause):
    file = archive[1]
    file.write_text("\n".join(damage(file.read_text(encoding="utf-8").splitlines())), encoding="utf-8")
    memory = open_memory()
    with pytest.raises(InvalidInputError, match=cause):
        memory.scope("ada").import_file(file)
    assert list(memory.scopes()) == []


@pytest.mark.parametrize("fixture", FORMATS, ids=lambda path: path.name)
def test_every_released_format_opens_whole(open_memory, folder, fixture):
    expected = json.loads((fixture / "expected.json").read_text(encoding="utf-8"))
    folder.mkdir()
    shutil.copy(fixture / "amem.db", folder)
    stored = open_memory(embedder=EMBEDDER).scope("ada")
    imported = open_memory(":memory:", embedder=HashingEmbedder()).scope("ada")
    imported.import_file(fixture / "export.jsonl")
    for scope in (stored, imported):
        assert describe(scope) == expected
        assert scope.search("orange bike")[0].why["meaning"] > 0
    stored.thread("t", budget=None).append({"role": "user", "content": "replayed", "id": "u5"})
    assert describe(stored) == expected
