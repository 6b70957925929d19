"""Saved indexes, from which a new process starts fast. They must change no result and keep no secret."""

import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import stored_formats
from amem.indexes import cache, layout
from leaks import SECRET, all_stored, leaky
from support import assistant, eventually, user

WORDS = ["kayak", "violin", "garden", "harbor", "tomato", "lantern", "copper", "häuser", "東京", "running", "ran"]
QUERIES = ["kayak harbor", "What did Ada say about the violin?", "Wo stehen die häusern?", "東京", "copper last week"]


def notes(count, seed=0):
    rng = random.Random(seed)
    return [
        {
            "text": f"I saw {' '.join(rng.choices(WORDS, k=rng.randint(2, 6)))} number {seed}x{number}.",
            "speaker": rng.choice(["Ada", "Bo"]),
            "thread": f"talk {number // 20}",
            "at": f"2024-03-{1 + number // 20:02}T10:00+00:00",
            "tags": ["odd"] if number % 2 else None,
        }
        for number in range(count)
    ]


def large_scope(memory):
    scope = memory.scope("ada")
    stored = scope.add_many(notes(320))
    for note in stored[:6]:
        scope.add_fact(f"Ada knows this: {note.content}", sources=note.id, topic="sights")
    scope.add_fact("Always answer briefly", kind="rule")
    scope.supersede(stored[0].id, by=stored[30].id)
    scope.flush()
    return scope, stored


def results(scope):
    found = [scope.recall(query, budget=400).text for query in QUERIES]
    for filters in ({}, {"thread": "talk 3"}, {"thread": "none such"}, {"tags": ["odd"]}):
        found += [(hit.note.id, round(hit.score, 4)) for query in QUERIES for hit in scope.search(query, **filters)]
    return found


def sql(location, statement):
    if isinstance(location, Path):
        with closing(sqlite3.connect(location / "amem.db")) as connection, connection:
            return connection.execute(statement).fetchall()
    import psycopg

    with psycopg.connect(location) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def saved(location):
    return b"".join(data for (data,) in sql(location, "SELECT data FROM amem_saved_indexes ORDER BY part")).lower()


@pytest.fixture
def texts_read(monkeypatch):
    """The ids of the notes that were read for indexing."""
    read, original = [], layout.indexed_text
    monkeypatch.setattr(layout, "indexed_text", lambda note: read.append(note.id) or original(note))
    return read


def test_a_new_process_reads_only_what_came_since_and_ranks_the_same(open_memory, location, texts_read):
    scope, _ = large_scope(open_memory(location))
    before = saved(location)
    later = scope.add_many(notes(5, seed=1))
    scope.add_fact("Ada sold the kayak", sources=later[0].id)
    scope.flush()
    assert saved(location) == before

    texts_read.clear()
    restored = open_memory(location).scope("ada")
    assert restored.search("kayak")
    assert set(texts_read) == {note.id for note in later}
    assert results(restored) == results(scope)
    assert "Ada sold the kayak" in restored.recall("Who sold the kayak?").text


def test_what_is_saved_after_removals_and_edits_ranks_like_a_fresh_reading(open_memory, location):
    scope, stored = large_scope(open_memory(location))
    scope.forget([note.id for note in stored[3:45]], rewrite=False)
    scope.update(stored[70].id, text="The violin is in the harbor")
    scope.add_many(notes(60, seed=2))
    scope.flush()
    assert saved(location)
    restored = open_memory(location).scope("ada")
    restored.add("The kayak is made of copper", speaker="Cy", thread="new talk")
    restored.flush()
    found = results(restored)
    sql(location, "DELETE FROM amem_saved_indexes")
    assert found == results(open_memory(location).scope("ada"))


def test_short_lived_processes_save_only_once_enough_has_changed(open_memory, folder):
    large_scope(open_memory())
    versions = []
    for request in range(7):
        with open_memory() as memory:
            chat = memory.scope("ada").thread("t")
            chat.append([user(f"Where is kayak {request}x{number}?") for number in range(10)])
            chat.context()
            memory.flush()
        versions.append(saved(folder))
    assert len(set(versions)) == 2


def test_background_work_saves_them(open_memory, folder):
    open_memory(worker=True).scope("ada").add_many(notes(320))
    eventually(lambda: saved(folder))


def forget_note(scope):
    note = scope.add(SECRET)
    return lambda: scope.forget(note.id)


def forget_without_rewriting(scope):
    note = scope.add(SECRET)
    return lambda: scope.forget(note.id, rewrite=False)


def forget_fact(scope):
    fact = scope.add_fact(SECRET)
    return lambda: scope.forget(fact.id)


def forget_names(scope):
    scope.add("Hello", thread="quillfeather")
    scope.add("Hello there", speaker="Quillfeather", tags=["quillfeather"])
    return lambda: scope.forget(phrase="quillfeather")


def erase(scope):
    scope.add(SECRET)
    return scope.erase


def correct_note(scope):
    scope.add(SECRET, key="k")
    return lambda: scope.add("I have no safe word", key="k")


def correct_fact(scope):
    fact = scope.add_fact(SECRET)
    return lambda: scope.update(fact.id, text="Ada has no safe word")


def edit_message(scope):
    chat = scope.thread("t")
    chat.append([user(SECRET, id="u"), assistant("Noted", id="a")])
    return lambda: chat.append(user("I have no safe word", id="u"))


def replace_document(scope):
    scope.add_document(SECRET, key="d")
    return lambda: scope.add_document("There is no safe word", key="d")


FORGETTING = [forget_note, forget_fact, forget_names, erase]


@pytest.mark.parametrize(
    "plant", [*FORGETTING, forget_without_rewriting, correct_note, correct_fact, edit_message, replace_document]
)
def test_invalidated_text_leaves_them_at_once_and_never_returns(open_memory, folder, plant):
    scope = open_memory().scope("ada")
    withdraw = plant(scope)
    scope.add_many(notes(320))
    scope.flush()
    assert b"quillfeath" in saved(folder)
    withdraw()
    assert not saved(folder)
    scope.flush()
    assert bool(saved(folder)) == (plant is not erase)
    assert b"quillfeath" not in (all_stored(folder) if plant in FORGETTING else saved(folder))


def test_what_a_model_spread_is_not_saved_again_by_another_process(open_memory, location):
    other = open_memory(location, llm=leaky).scope("ada")
    secret = other.add_many([SECRET, "The safe is in the harbor"])[0]
    other.flush()
    scope = open_memory(location).scope("ada")
    scope.add_many(notes(320))
    scope.flush()
    assert b"quillfeath" in saved(location)
    other.forget(secret.id)
    scope.recall("kayak")
    scope.flush()
    assert b"kayak" in saved(location)
    assert b"quillfeath" not in saved(location) + all_stored(location)


def test_text_that_is_forgotten_while_they_are_being_saved_stays_out(open_memory, folder, monkeypatch):
    scope = open_memory().scope("ada")
    secret, other = scope.add_many([SECRET, "Something else", *notes(320)])[:2]
    scope.flush()
    scope.forget(other.id)
    nested, forgotten = cache.nested, []

    def forget_meanwhile(name, parts):
        if not forgotten:
            forgotten.append(open_memory().scope("ada").forget(secret.id, rewrite=False))
        return nested(name, parts)

    monkeypatch.setattr(cache, "nested", forget_meanwhile)
    scope.flush()
    assert forgotten and b"quillfeath" not in saved(folder)


def test_links_that_were_made_after_a_saving_are_saved_too(open_memory, folder):
    with open_memory() as memory:
        memory.scope("ada").add_many(notes(320))
        memory.scope("ada").recall("kayak")
    unlinked = saved(folder)
    open_memory().flush()
    assert unlinked and len(saved(folder)) > len(unlinked)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE amem_saved_indexes SET data = zeroblob(length(data)) WHERE part = 'catalog.words.pairs'",
        "UPDATE amem_saved_indexes SET data = zeroblob(length(data)) WHERE part = 'seal'",
        "DELETE FROM amem_saved_indexes WHERE part = 'catalog.ids'",
    ],
)
def test_damaged_ones_are_read_afresh_and_replaced(open_memory, folder, texts_read, damage):
    expected = results(large_scope(open_memory())[0])
    sql(folder, damage)
    scope = open_memory().scope("ada")
    assert results(scope) == expected
    scope.flush()
    texts_read.clear()
    assert open_memory().scope("ada").search("kayak")
    assert not texts_read


def test_a_store_of_format_1_gets_them(open_memory, folder):
    folder.mkdir()
    shutil.copy(Path(__file__).parent / "formats" / "1" / "amem.db", folder)
    scope = open_memory(embedder=stored_formats.EMBEDDER).scope("ada")
    scope.add_many(notes(320))
    scope.flush()
    assert b"bike" in saved(folder)
    assert results(open_memory(embedder=stored_formats.EMBEDDER).scope("ada")) == results(scope)
