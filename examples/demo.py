"""Nine months of an invented conversation go through a LangGraph workflow, and a new process recalls from them.

It needs no key. With AMEM_LLM=openai:MODEL, that model analyzes the notes and answers the questions too.
"""

import json
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from langgraph.graph import START, MessagesState, StateGraph
from rich.console import Console
from rich.padding import Padding
from rich.progress import track
from rich.table import Table
from rich.text import Text

from amem import AgenticMemory, AmemError, Recall
from amem_langchain import AMemNode

CONVERSATION = Path(__file__).with_name("demo_conversation.jsonl")
LLM = os.environ.get("AMEM_LLM") or None
USER = "marta"
BUDGET = 160
QUESTIONS = [
    "Which foods are dangerous for my son?",
    "Which shop did I sign the lease for?",
    "Why did I stop running?",
    "By when do I have to order flour?",
]

console = Console(highlight=False, markup=False, emoji=False)


class State(MessagesState):
    memories: str


def remember(folder: str, turns: list[dict[str, str]]) -> None:
    node = AMemNode(folder, llm=LLM)
    workflow = StateGraph(State).add_node("memory", node).add_edge(START, "memory").compile()

    days = {turn["thread"] for turn in turns}
    console.rule(f"Process {os.getpid()} remembers")
    console.print(f"{len(turns)} turns in {len(days)} conversations, from {min(days)} to {max(days)}.")
    for turn in track(turns, "Running the workflow", console=console, transient=True):
        workflow.invoke({"messages": [turn]}, {"configurable": {"user_id": USER, "thread_id": turn["thread"]}})
    with console.status(f"Analyzing and linking the notes with {LLM}" if LLM else "Linking the notes"):
        left = node.memory.flush()
    notes = list(node.memory.scope(USER).notes())
    console.print(f"Stored {len(notes)} notes with {sum(len(note.links) for note in notes) // 2} links.\n")
    if left.waiting or left.failed:
        console.print(f"The model left {left.waiting + left.failed} jobs undone. Search still finds their notes.\n")
    node.memory.close()


def show(recall: Recall, numbers: dict[str, int]) -> None:
    table = Table("Note", "Date", "Said", "Links", box=None, header_style="dim")
    for note in recall.notes:
        said = Text.assemble((f"{note.speaker or 'Assistant'}: ", "cyan"), note.content)
        links = " ".join(f"#{number}" for number in sorted(numbers[id] for id in note.links)[:4])
        table.add_row(f"#{numbers[note.id]}", f"{note.at:%b %d}", said, links + " …" * (len(note.links) > 4))
    console.print(Padding(table, (0, 1)))


def answer(question: str, recall: Recall) -> str:
    import openai

    client = openai.OpenAI(api_key=os.environ.get("OPENAI_API_KEY") or "none")
    prompt = f"Notes from Marta's conversations:\n{recall.text}\n\nAnswer her in one sentence. She asks: {question}"
    try:
        reply = client.chat.completions.create(
            model=str(LLM).removeprefix("openai:"), messages=[{"role": "user", "content": prompt}]
        )
    except openai.OpenAIError as error:
        return f"none, since the model call failed ({type(error).__name__})"
    return str(reply.choices[0].message.content).strip()


def recollect(folder: str, transcript: str) -> None:
    console.rule(f"Process {os.getpid()} recalls")
    with AgenticMemory(folder) as memory:
        marta, whole = memory.scope(USER), memory.count_tokens(transcript)
        numbers = {note.id: number for number, note in enumerate(marta.notes(), 1)}
        for question in QUESTIONS:
            recall = marta.recall(question, budget=BUDGET)
            console.print(f"\n{question}", style="bold")
            show(recall, numbers)
            cost = f"{recall.tokens} tokens, {recall.tokens / whole:.0%} of the transcript's {whole:,}"
            console.print(f"  {cost}", style="green")
            if LLM:
                console.print(f"  Answer: {answer(question, recall)}", style="yellow")
    if not LLM:
        console.print("\nSet AMEM_LLM=openai:MODEL to have a model evolve the notes and answer.", style="dim")


def main() -> int | None:
    turns = [json.loads(line) for line in CONVERSATION.read_text(encoding="utf-8").splitlines()]
    transcript = "\n".join(f"{turn.get('name', turn['role'])}: {turn['content']}" for turn in turns)
    with tempfile.TemporaryDirectory() as folder:
        remember(folder, turns)
        reader = multiprocessing.get_context("spawn").Process(target=recollect, args=(folder, transcript))
        reader.start()
        reader.join()
        return reader.exitcode


if __name__ == "__main__":
    try:
        sys.exit(main())
    except AmemError as error:
        sys.exit(f"amem: {error}")
