"""The examples, as a user runs them: with no key and the real embedding model."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.delenv("AMEM_LLM", raising=False)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run_(name):
        runpy.run_path(str(EXAMPLES / f"llamaindex_{name}.py"), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run_


def test_chat(run):
    _, _, _, to_ada, _, to_bob = run("chat")
    assert "Miso" in to_ada
    assert "no notes" in to_bob


def test_agent(run):
    assert "aisle seat" in run("agent")[-1]


def test_query(run):
    assert run("query") == ["You told me: My passport is in the blue drawer."]
