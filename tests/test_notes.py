"""Storing and reading notes, on every backend."""

import asyncio
from datetime import UTC, datetime, timedelta, timezone

import pytest
from pydantic import TypeAdapter, ValidationError

from amem import AgenticMemory, AmemError, InvalidInputError, NotFoundError, Settings
from amem.testing import HashingEmbedder, ScriptedLLM
from support import contents

ODD_TEXT = [
    "nul \0 inside",
    "half \ud83d pair",
    "\uffff0000",
    "x) OR (secret'; --",
    "👩‍👩‍👧",
    "{x} $y %s",
    " a\r\n b\n",
]


def test_a_note_keeps_all_it_was_given_across_reopening(reopen):
    when = datetime(2024, 3, 1, 9, 30, tzinfo=timezone(timedelta(hours=5, minutes=30)))
    with reopen() as memory:
        added = memory.scope("ada").add(
            "I moved to Berlin", speaker="Ada", at=when, thread="t1", key="m1", metadata={"n": [1, {"a": None}]}
        )
    ada = reopen().scope("ada")
    note = ada.get(added.id)
    assert note == added
    assert (note.at.isoformat(), note.scope, note.key, note.thread) == (when.isoformat(), "ada", "m1", "t1")
    assert "berlin" in note.keywords
    assert list(ada.threads()) == ["t1"]


def test_any_text_and_any_scope_id_round_trip(reopen):
    memory = reopen()
    for text in ODD_TEXT:
        scope = memory.scope(text)
        note = scope.add(text, speaker=text, thread=text, key=text, tags=[text], metadata={text: text})
        assert scope.get(note.id) == note
        assert contents(scope.search(text, thread=text, tags=[text], where={text: text})) == [text]
        scope.recall(text).text.encode()
    assert sorted(memory.scopes()) == sorted(ODD_TEXT)


def test_nothing_crosses_scopes(reopen):
    llm = ScriptedLLM()
    memory = reopen(llm=llm)
    ids = ["alice", "ALICE", "alice-smith", "alice ", "a" * 5000]
    notes = [memory.scope(id).add(f"my pin is {1111 * (n + 1)}", key="same") for n, id in enumerate(ids)]
    memory.flush()
    for id, own in zip(ids, notes, strict=True):
        assert contents(memory.scope(id).search("pin")) == [own.content]
        assert memory.scope(id).get(own.id).links == []
    assert all(sum(note.content in prompt for note in notes) == 1 for prompt in llm.prompts)
    with pytest.raises(NotFoundError):
        memory.scope("ALICE").get(notes[0].id)


def test_word_statistics_are_per_scope(reopen):
    memory = reopen()
    ada = memory.scope("ada")
    ada.add_many(["cancer screening", "garden party", "tax office"])
    before = [hit.score for hit in ada.search("cancer")]
    memory.scope("bob").add_many([f"cancer ward {n}" for n in range(100)])
    assert [hit.score for hit in ada.search("cancer")] == before


def test_the_same_key_is_the_same_note_and_other_text_corrects_it(reopen):
    ada = reopen().scope("ada")
    first = ada.add("My bike is teal", key="bike", at="2024-01-01", speaker="Ada")
    assert ada.add("My bike is teal", key="bike", at="2030-01-01") == first
    assert contents(ada.search("teal")) == ["My bike is teal"]
    corrected = ada.add("My bike is orange", key="bike")
    assert (corrected.id, corrected.at, corrected.speaker) == (first.id, first.at, "Ada")
    assert [(r.cause, r.content) for r in ada.history(first.id)] == [
        ("added", "My bike is teal"),
        ("corrected", "My bike is orange"),
    ]
    assert "words" in ada.search("orange")[0].why and "words" not in ada.search("teal")[0].why
    assert ada.stats().notes == 1


def test_a_key_repeated_in_one_batch_is_one_note(reopen):
    ada = reopen().scope("ada")
    notes = ada.add_many([{"text": "one", "key": "k"}, {"text": "one", "key": "k"}, {"text": "two", "key": "k"}])
    assert len({note.id for note in notes}) == 1
    assert [note.content for note in ada.notes()] == ["two"]


def test_times_without_an_offset_are_utc(open_memory):
    assert open_memory().scope("a").add("x", at="2024-03-01 09:00").at == datetime(2024, 3, 1, 9, tzinfo=UTC)


def test_iterators_read_past_one_page(open_memory, location):
    ada = open_memory(location).scope("ada")
    ada.add_many({"text": f"note {n}", "thread": f"t{n}"} for n in range(1100))
    assert [note.content for note in ada.notes()] == [f"note {n}" for n in range(1100)]
    assert sorted(ada.threads()) == sorted(f"t{n}" for n in range(1100))


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda ada: ada.add(""), "text is empty"),
        (lambda ada: ada.add(" \n"), "text is empty"),
        (lambda ada: ada.add(None), "must be a string"),
        (lambda ada: ada.add("x" * 1_000_001), "limit is 1,000,000"),
        (lambda ada: ada.add("x", metadata={"a": object()}), "metadata is not JSON"),
        (lambda ada: ada.add("x", metadata={"a": float("nan")}), "metadata is not JSON"),
        (lambda ada: ada.add("x", metadata={1: 2}), "keys must be strings"),
        (lambda ada: ada.add("x", metadata=nested(40)), "nested deeper"),
        (lambda ada: ada.add("x", metadata={"a": "b" * 100_000}), "limit is 100,000"),
        (lambda ada: ada.add("x", at="yesterday-ish"), "at is not an ISO date"),
        (lambda ada: ada.add("x", tags=[3]), "tags"),
        (lambda ada: ada.add_many([{"text": "fine"}, {"text": ""}]), "item 1: text is empty"),
        (lambda ada: ada.add_many([{"text": "fine", "colour": 1}]), "'colour' is not one of"),
        (lambda ada: ada.add_many("text"), "must be a list"),
        (lambda ada: ada.recall("x", budget=-1), "budget must be at least 0"),
        (lambda ada: ada.search("x", k=-1), "k must be at least 0"),
        (lambda ada: ada.search(""), "query is empty"),
        (lambda ada: ada.search("x" * 100_001), "limit"),
        (lambda ada: ada.memory.scope(""), "scope id is empty"),
        (lambda ada: ada.thread("t", budget=-5), "budget"),
        (lambda ada: ada.thread("t").append([{"role": "user", "content": "hi"}, {"role": "wizard"}]), "role"),
        (lambda ada: ada.forget(), "say what to forget"),
        (lambda ada: ada.forget(tags=[]), "say what to forget"),
        (lambda ada: ada.flush(timeout=-1), "timeout"),
        (lambda ada: Settings(batch_size=0), "batch_size"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(open_memory, call, cause):
    memory = open_memory()
    with pytest.raises(InvalidInputError, match=cause):
        call(memory.scope("ada"))
    assert list(memory.scopes()) == []


def test_reading_creates_no_scope(reopen):
    memory = reopen()
    ada = memory.scope("ada")
    assert (ada.search("x"), ada.recall("x").text, ada.thread("t").context().messages) == ([], "", [])
    assert (ada.erase().notes, ada.forget(phrase="x").notes, ada.add_many([])) == ([], [], [])
    assert list(memory.scopes()) == []


def test_a_memory_stays_open_while_anything_of_it_is_in_use(folder):
    AgenticMemory(folder, embedder=HashingEmbedder()).scope("ada").add("x")
    assert list(AgenticMemory(folder, embedder=HashingEmbedder()).scopes()) == ["ada"]


def test_a_closed_memory_says_so(open_memory):
    memory = open_memory()
    memory.close()
    memory.close()
    with pytest.raises(AmemError, match="closed"):
        memory.scope("ada").add("x")


async def test_awaitable_twins():
    async with AgenticMemory(":memory:", embedder=HashingEmbedder()) as memory:
        ada = memory.scope("ada")
        notes = await asyncio.gather(*(ada.aadd(f"kayak trip {n}") for n in range(20)))
        assert (await memory.aflush()).waiting == 0
        assert len(await ada.asearch("kayak", k=50)) == 20
        assert "kayak" in (await ada.arecall("kayak")).text
        await ada.aforget(notes[0].id)
        assert (await ada.astats()).notes == 19


def test_shared_engines(folder):
    embedder = HashingEmbedder()
    first = AgenticMemory.shared(folder, embedder=embedder)
    assert AgenticMemory.shared(str(folder), None, embedder=embedder, index="exact", settings=None) is first
    other = AgenticMemory.shared(folder, embedder=embedder, worker=False)
    assert other is not first
    assert AgenticMemory.shared(":memory:") is not AgenticMemory.shared(":memory:")
    first.close()
    reopened = AgenticMemory.shared(folder, embedder=embedder)
    assert reopened is not first
    other.close()
    reopened.close()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ada: ada.thread("t", 0), "budget must be at least 1"),
        (lambda ada: ada.thread("t", budget="big"), "budget must be a whole number, not str"),
        (lambda ada: ada.add("x", tags=["a", 3]), "tags[1] must be a string, not int"),
        (lambda ada: ada.forget(ada.add("x")), "ids[0] must be a string, such as note.id, not Note"),
        (lambda ada: ada.forget(phrase="x", dry_run="maybe"), "dry_run must be True or False"),
    ],
)
def test_a_refusal_is_one_plain_sentence_about_the_argument(open_memory, call, message):
    with pytest.raises(InvalidInputError) as refused:
        call(open_memory().scope("ada"))
    assert str(refused.value) == message


def test_a_validation_error_of_the_applications_own_is_not_taken_for_a_wrong_argument(open_memory):
    ada = open_memory(count_tokens=lambda text: TypeAdapter(int).validate_python("many")).scope("ada")
    ada.add("My kayak is red")
    with pytest.raises(ValidationError):
        ada.recall("kayak")
