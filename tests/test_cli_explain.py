"""`amem recall --explain` and `--also`."""

import json
from dataclasses import asdict

import pytest
from typer.testing import CliRunner

from amem import InvalidInputError, NotFoundError
from amem.cli import app

QUERY = "Which pet do I have?"


@pytest.fixture
def ada(open_memory):
    memory = open_memory(embedder=None)
    memory.scope("firm").add("Pets are welcome in the office on Fridays", key="policy")
    scope = memory.scope("ada")
    cat = scope.add("My pet is a cat called Miso \x1b[2J", key="cat", at="2024-01-01")
    scope.add("The tax return needs the receipt for the new laptop", key="tax", at="2024-03-01")
    scope.add_fact("Answer briefly", kind="rule")
    scope.add_fact("Ada's pet sleeps in a laundry basket", sources=[cat.id])
    memory.flush()
    return scope


@pytest.fixture
def recall(ada, folder):
    def recall_(*arguments):
        command = ["recall", "--memory", str(folder), "--scope", "ada", QUERY, *arguments]
        return CliRunner().invoke(app, command, catch_exceptions=False).stdout

    return recall_


def id_of(scope, key):
    return next(note.id for note in scope.notes() if note.key == key)


def test_it_explains_what_is_shown_and_the_near_misses_as_the_library_does(ada, recall):
    printed = json.loads(recall("--explain", "--json"))
    explained = {each.pop("id"): each for each in printed["explanations"]}
    assert explained.keys() == {each.id for each in (*ada.notes(), *ada.facts())}
    for id, explanation in explained.items():
        assert explanation == asdict(ada.explain(QUERY, id))
    text = recall("--explain")
    assert text.startswith(recall())
    assert "new laptop\n    " + ada.explain(QUERY, id_of(ada, "tax")).reason in text
    assert "Answer briefly\n    shown: it is a standing rule" in text
    assert "\x1b" not in text


def test_it_explains_one_id_under_the_same_filters(ada, recall):
    cat = id_of(ada, "cat")
    headline, reason, figures = recall("--explain", cat).splitlines()
    assert headline.startswith(cat)
    assert reason == "    shown: it matches the query"
    explanation = ada.explain(QUERY, cat)
    assert figures.startswith(f"    rank {explanation.rank}  score {explanation.score:.2f}  ")
    assert figures.split()[4::2] == list(explanation.why)
    assert json.loads(recall("--explain", cat, "--since", "2024-02-01", "--json"))["reason"] == "left out by a filter"
    with pytest.raises(NotFoundError, match="no note or fact"):
        recall("--explain", "0000")
    with pytest.raises(InvalidInputError, match="needs --explain"):
        recall(cat)


def test_also_recalls_from_other_scopes(ada, recall):
    assert "Fridays" not in recall()
    assert "Fridays" in recall("--also", "firm")
    assert "Fridays\n    from the scope firm\n    shown" in recall("--also", "firm", "--explain")
    assert "from the scope firm" in recall("--also", "firm", "--explain", id_of(ada.memory.scope("firm"), "policy"))
