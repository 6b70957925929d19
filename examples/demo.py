"""Ten months of an invented agent's conversations go through a LangGraph workflow, and a new process recalls from them.

It needs no key. With AMEM_LLM=openai:MODEL, that model writes facts and answers the messages too.
"""

import json
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from langgraph.graph import START, MessagesState, StateGraph
from rich.console import Console
from rich.padding import Padding
from rich.progress import track

from amem import AmemError
from amem_langchain import AMemNode

CONVERSATION = Path(__file__).with_name("demo_conversation.jsonl")
LLM = os.environ.get("AMEM_LLM") or None
USER = "marta"
NOW = "2025-11-06T09:00:00"
# A third of the default, so that each recall fits on a screen.
BUDGET = 400
# Each is a new conversation, in which Marta and the assistant take turns.
SCENES = {
    "A constraint that the message does not mention": ["Can you give me a recipe for brownies?"],
    "An answer, with its correction": ["At what temperature does the rye go into the oven?"],
    "A request that needs no memory gets only the profile and the rules": ["Convert 12 miles to kilometers."],
    "A follow-up": [
        "I walked past that shop on Canal Street today.",
        "The one you nearly rented?",
        "Yes. Why didn't that work out again?",
    ],
    "Where we left off": ["Any news?"],
    "A detail that only a tool's result had": ["Is the mixer still under warranty?"],
}

console = Console(highlight=False, markup=False, emoji=False)


class State(MessagesState):
    memories: str


def run(node: AMemNode, thread: str, messages: list[dict[str, Any]]) -> str:
    workflow = StateGraph(State).add_node("memory", node).add_edge(START, "memory").compile()
    state = workflow.invoke({"messages": messages}, {"configurable": {"user_id": USER, "thread_id": thread}})
    return state["memories"]


def remember(folder: str, messages: list[dict[str, Any]]) -> None:
    node = AMemNode(folder, llm=LLM, tool_notes=True)
    days = sorted({message["thread"] for message in messages})
    console.rule(f"Process {os.getpid()} remembers")
    console.print(f"{len(messages)} messages in {len(days)} conversations, from {days[0]} to {days[-1]}.")
    for day in track(days, "Running the workflow", console=console, transient=True):
        run(node, day, [message for message in messages if message["thread"] == day])
    with console.status(f"Analyzing the notes with {LLM}" if LLM else "Linking the notes"):
        left = node.memory.flush()
    marta = node.memory.scope(USER)
    console.print(f"Notes: {marta.stats().notes}. Facts and rules: {len(list(marta.facts()))}.\n")
    if left.waiting or left.failed:
        console.print(f"The model left {left.waiting + left.failed} jobs undone. Recall still finds their notes.\n")
    node.memory.close()


def as_messages(texts: list[str]) -> list[dict[str, Any]]:
    speakers = [{"role": "user", "name": "Marta"}, {"role": "assistant"}]
    return [{**speakers[position % 2], "content": text, "at": NOW} for position, text in enumerate(texts)]


def answer(messages: list[dict[str, Any]], memories: str) -> str:
    import openai

    client = openai.OpenAI(api_key=os.environ.get("OPENAI_API_KEY") or "none")
    system = {"role": "system", "content": f"You are Marta's assistant. Answer briefly.\n{memories}"}
    turns = [{"role": message["role"], "content": message["content"]} for message in messages]
    try:
        reply = client.chat.completions.create(model=str(LLM).removeprefix("openai:"), messages=[system, *turns])
    except openai.OpenAIError as error:
        return f"none, since the model call failed ({type(error).__name__})"
    return str(reply.choices[0].message.content).strip()


def recollect(folder: str, transcript: str) -> None:
    console.rule(f"Process {os.getpid()} recalls")
    # Temporary chats, so that no scene is the next one's last conversation.
    node = AMemNode(folder, recall_budget=BUDGET, store=False)
    whole = node.memory.count_tokens(transcript)
    for title, texts in SCENES.items():
        messages = as_messages(texts)
        memories = run(node, title, messages)
        console.print(f"\n{title}", style="bold underline")
        for message in messages:
            console.print(f"{message.get('name', 'Assistant')}: {message['content']}", style="bold")
        console.print(Padding(memories, (0, 2), style="cyan", expand=False))
        tokens = node.memory.count_tokens(memories)
        console.print(
            f"The model gets {tokens} tokens, {tokens / whole:.0%} of the transcript's {whole:,}.", style="green"
        )
        if LLM:
            console.print(f"Answer: {answer(messages, memories)}", style="yellow")
    node.memory.close()
    if not LLM:
        console.print("\nSet AMEM_LLM=openai:MODEL to have a model write facts and answer.", style="dim")


def main() -> int | None:
    messages = [json.loads(line) for line in CONVERSATION.read_text(encoding="utf-8").splitlines()]
    transcript = "\n".join(f"{message.get('name', message['role'])}: {message['content']}" for message in messages)
    with tempfile.TemporaryDirectory() as folder:
        remember(folder, messages)
        reader = multiprocessing.get_context("spawn").Process(target=recollect, args=(folder, transcript))
        reader.start()
        reader.join()
        return reader.exitcode


if __name__ == "__main__":
    try:
        sys.exit(main())
    except AmemError as error:
        sys.exit(f"amem: {error}")
