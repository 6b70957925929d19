"""Aggregate recall on benchmarks/data/gate.json, which the ranker is never fitted on."""

import json
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from statistics import fmean
from uuid import uuid4

import pytest

from amem import AgenticMemory
from amem.evaluation.scoring import share_standing
from amem.retrieval.model import fitted

PEOPLE = json.loads((Path(__file__).parents[1] / "benchmarks" / "data" / "gate.json").read_bytes())
# The histories are short, so the budget is small too. Otherwise half of each would fit.
BUDGET = 300
LEAST_RECALL = 0.8
MOST_IDLE_TOKENS = 60
MOST_PRIVATE = 0.15


@pytest.fixture(scope="module")
def memory():
    with AgenticMemory(":memory:", worker=False) as memory:
        for person in PEOPLE:
            for thread in person["threads"]:
                memory.scope(person["name"]).thread(thread["id"], None, tool_notes=True).append(thread["messages"])
        memory.flush()
        yield memory


def measure(memory):
    """The mean recall; and for requests that need nothing, the mean tokens and the share with a private remark."""
    recalls, tokens, private = [], [], []
    for person in PEOPLE:
        end = max(datetime.fromisoformat(thread["messages"][-1]["at"]) for thread in person["threads"])
        for probe in person["probes"]:
            turns = [
                {"role": ("user", "assistant")[number % 2], "content": text, "at": end + timedelta(days=3)}
                for number, text in enumerate([*probe["before"], probe["message"]])
            ]
            chat = memory.scope(person["name"]).thread(uuid4().hex, None, recall_budget=BUDGET, store=False)
            chat.append(turns)
            context = chat.context()
            text = context.preamble + context.recalled
            if probe["quotes"]:
                recalls.append(share_standing(probe["quotes"], text))
            else:
                tokens.append(memory.count_tokens(context.recalled))
                private.append(share_standing(person["private"], text) > 0)
    return fmean(recalls), fmean(tokens), fmean(private)


def test_recall_holds_and_requests_that_need_nothing_get_little(memory):
    recall, idle_tokens, private = measure(memory)
    print(f"recall {recall:.3f}, idle tokens {idle_tokens:.0f}, private {private:.2f}")
    assert recall >= LEAST_RECALL and idle_tokens <= MOST_IDLE_TOKENS and private <= MOST_PRIVATE


def test_a_zeroed_model_fails_the_gate(memory, monkeypatch):
    zeroed = replace(fitted(), **{name: 0 * value for name, value in vars(fitted()).items() if name[0] != "_"})
    monkeypatch.setitem(vars(memory._engine.retriever), "model", zeroed)
    recall, idle_tokens, _ = measure(memory)
    assert recall < LEAST_RECALL - 0.2 and idle_tokens > MOST_IDLE_TOKENS
