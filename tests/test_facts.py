"""Facts that a caller adds, reads, edits and removes."""

import pytest

from amem import InvalidInputError, NotFoundError


def test_a_fact_cites_its_notes_and_is_no_note_itself(open_memory, location):
    ada = open_memory(location).scope("ada")
    note = ada.add("We moved here in May", at="2024-06-01", speaker="Ada")
    fact = ada.add_fact("Ada lives in Barcelona", sources=[note.id], topic="home")
    assert (fact.kind, fact.topic, fact.at, fact.speaker) == ("fact", "home", note.at, "Ada")
    assert list(open_memory(location).scope("ada").facts()) == [fact]
    assert (list(ada.notes()), ada.stats().notes) == ([note], 1)
    assert [hit.note for hit in ada.search("Barcelona")] in ([], [note])
    assert list(ada.memory.scope("bo").facts()) == []
    ada.erase()
    assert list(ada.facts()) == []


def test_a_repeat_adds_a_source_and_a_known_key_corrects(open_memory):
    ada = open_memory().scope("ada")
    first, second = ada.add_many(["I keep bees", "My bees swarmed"])
    ada.add_fact("Ada keeps bees", sources=first.id)
    assert ada.add_fact("Ada keeps bees", sources=second.id).sources == [first.id, second.id]
    home = ada.add_fact("Ada lives in Oslo", key="home")
    assert ada.add_fact("Ada lives in Rome", key="home").id == home.id
    assert [fact.text for fact in ada.facts()] == ["Ada keeps bees", "Ada lives in Rome"]


def test_facts_and_notes_are_read_in_pages(open_memory):
    ada = open_memory().scope("ada")
    facts = [ada.add_fact(f"Fact {n}", kind="rule" if n % 2 else "fact") for n in range(5)]
    assert list(ada.facts(limit=2, after=facts[1].id)) == facts[2:4]
    assert list(ada.facts("rule")) == facts[1::2]
    notes = ada.add_many(
        {"text": f"Note {n}", "role": "user" if n % 2 else None, "thread": f"t{n // 3}"} for n in range(6)
    )
    assert list(ada.notes(2, notes[0].id)) == notes[1:3]
    assert list(ada.notes(role="user", thread="t1")) == [notes[3], notes[5]]
    assert list(ada.notes(limit=0)) == []


def test_bad_input_is_refused_with_its_cause(open_memory):
    ada = open_memory().scope("ada")
    foreign = ada.memory.scope("bo").add("Bo's note")
    with pytest.raises(NotFoundError, match="sources must be notes"):
        ada.add_fact("A fact", sources=[foreign.id])
    with pytest.raises(InvalidInputError, match="'fact', 'rule' or 'outcome'"):
        ada.add_fact("A fact", kind="opinion")
    with pytest.raises(InvalidInputError, match=r"such as note\.id"):
        ada.add_fact("A fact", sources=[foreign])
    with pytest.raises(NotFoundError, match="after must be"):
        list(ada.notes(after=foreign.id))
    assert list(ada.memory.scopes()) == ["bo"]
