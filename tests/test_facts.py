"""Facts that a caller adds, reads, edits and removes."""

import json
import runpy
from pathlib import Path

import pytest

from amem import InvalidInputError, NotFoundError
from amem.cli import main
from amem.testing import HashingEmbedder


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


def test_a_fact_is_stored_while_the_embedder_is_down_and_embedded_later(open_memory):
    class Flaky:
        name, down, seen = "hashing", True, ()

        def embed(self, texts):
            assert not self.down
            self.seen = (*self.seen, *texts)
            return HashingEmbedder().embed(texts)

    ada = open_memory(embedder=(embedder := Flaky())).scope("ada")
    fact = ada.add_fact("Ada keeps bees")
    assert list(ada.facts()) == [fact] and ada.stats().waiting == 1
    embedder.down = False
    assert ada.flush().waiting == 0 and fact.text in embedder.seen

    embedder.name, embedder.seen = "another", ()
    assert open_memory(embedder=embedder, reembed=True).flush().waiting == 0 and fact.text in embedder.seen


def test_the_command_pages_edits_and_deletes(open_memory, folder, capsys):
    ada = open_memory().scope("ada")
    note = ada.add("I keep bees. Always be brief.", role="user")
    bees = ada.add_fact("Ada keeps \x1b[31mbees", sources=note.id)
    tea = ada.add_fact("Ada likes tea")

    def amem(*arguments):
        main([*arguments, "--memory", str(folder), "--scope", "ada"])
        return "".join(capsys.readouterr())

    first_page = amem("facts", "--limit", "2")
    assert f"--after {bees.id}" in first_page and "tea" not in first_page and "\x1b" not in first_page
    assert [fact["text"] for fact in json.loads(amem("facts", "--after", bees.id, "--json"))] == [tea.text]
    assert "bees" not in amem("facts", "--kind", "rule") and note.id in amem("notes", "--role", "user")
    amem("edit", tea.id, "--text", "Ada likes coffee", "--metadata", "checked=true")
    assert (ada.get(tea.id).text, ada.get(tea.id).metadata) == ("Ada likes coffee", {"checked": True})
    assert "Ada likes tea" in amem("show", tea.id) and "I keep bees" in amem("show", bees.id)
    assert bees.id in amem("forget", bees.id, "--quotes")
    assert ([fact.id for fact in ada.facts()], list(ada.notes())) == ([tea.id], [])


def test_the_example_lists_corrects_and_deletes(capsys, monkeypatch):
    monkeypatch.delenv("AMEM_LLM", raising=False)
    runpy.run_path(str(Path(__file__).parent.parent / "examples" / "what_you_remember.py"))
    before, after = capsys.readouterr().out.split("Deleted")
    assert "[fact] The user takes sertraline" in before and "[rule] Keep your answers short." in before
    assert "sertraline" not in after and "lives near Leeds" in after and "whippet" in after
