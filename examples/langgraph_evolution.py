"""An incident workflow in which a later step finds a note only because an earlier step evolved it.

An old note says that a Raspberry Pi sits under a desk. A new finding reveals what that Pi does, and the model writes
this into the old note's context. With AMEM_LLM=openai:MODEL a real model does that, in its own way.
The lines marked "memory" are all the wiring.
"""

import os
import tempfile
from typing import TypedDict

from langgraph.graph import START, StateGraph

from amem import AgenticMemory, Settings
from amem.testing import AnalysisPrompt
from amem_langchain import AMemNode

OLD_NOTES = [
    "The Raspberry Pi called juniper sits under Priya's desk.",
    "The coffee machine is descaled on Fridays.",
    "Guest wifi passwords change every month.",
    "Invoices are numbered by year and month.",
    "The billing team meets on Tuesdays.",
    "Customers can download invoices as PDF files.",
    "The backup server is in the basement rack.",
]


class Incident(TypedDict):
    question: str
    findings: list[str]
    memories: str


def stand_in(prompt: str) -> str:
    """Analyzes as a model would: when it sees both notes about juniper, it evolves the older one."""
    analysis = AnalysisPrompt.read(prompt)
    if not analysis.number("cron job"):
        return analysis.reply()
    evolved = {"context": "Where to find the machine that sends the nightly invoices.", "tags": ["invoices"]}
    return analysis.reply(updates={analysis.number("Priya's desk"): evolved})


def investigate(state: Incident) -> dict:
    return {"findings": ["The cron job that mails out bills runs on juniper."]}


def report(state: Incident) -> dict:
    print(state["memories"])
    return {}


def run(evolve: bool) -> None:
    print(f"\nWith evolution {'on' if evolve else 'off'}, the report step sees:")
    llm = os.environ.get("AMEM_LLM") or stand_in
    settings = Settings(evolve=evolve)
    with tempfile.TemporaryDirectory() as folder, AgenticMemory(folder, llm, settings=settings) as memory:
        office = memory.scope("office")
        oldest, *_ = office.add_many({"text": text, "at": f"2025-0{n}-01"} for n, text in enumerate(OLD_NOTES, 1))
        office.flush()

        learn = AMemNode(memory, scope="office", record="findings", output_key=None, flush=True)  # memory
        recall = AMemNode(memory, scope="office", query_key="question", recall_budget=50)  # memory
        steps = [investigate, ("learn", learn), ("recall", recall), report]  # memory
        workflow = StateGraph(Incident).add_sequence(steps).add_edge(START, "investigate").compile()
        workflow.invoke({"question": "Where is the machine that sends the nightly invoices?"})

        latest = office.history(oldest.id)[-1]
        print(f"The oldest note was last {latest.cause}. Its context: {latest.context}")


run(evolve=False)
run(evolve=True)
