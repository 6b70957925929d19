"""A coding agent on deepagents that remembers each project's rules and fixes, and keeps the projects apart.

    pip install deepagents
    python examples/coding_agent.py

With AMEM_LLM=openai:MODEL and langchain-openai installed, it uses that model.
The lines marked "memory" are all the wiring.
"""

import os
import re
import tempfile
import uuid

from deepagents import create_deep_agent
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from amem_langchain import AMemMiddleware

ERROR = "psycopg.OperationalError: server does not support SSL, but SSL was required"
GUESSES = ["pytest", "pytest --cache-clear", "PGSSLMODE=disable pytest"]


def run_command(command: str) -> str:
    """Run a shell command in the repository."""
    print(f"    $ {command}")
    return "12 passed" if "PGSSLMODE=disable" in command else ERROR


class StandIn(BaseChatModel):
    """Runs the tests when asked. After an error it tries a fix that its prompt shows, or else its next guess."""

    @property
    def _llm_type(self):
        return "stand-in"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **kwargs):
        prompt, last = "\n".join(message.text for message in messages), messages[-1]
        if last.text.startswith(ERROR) or (last.type == "human" and last.text.endswith("tests.")):
            tries = sum(message.type == "tool" for message in messages)
            command = GUESSES[-1] if tries and GUESSES[-1] in prompt else GUESSES[tries]
            call = {"id": uuid.uuid4().hex, "name": "run_command", "args": {"command": command}}
            reply = AIMessage("", tool_calls=[call])
        elif last.type == "tool":
            reply = AIMessage("The tests pass.")
        else:
            reply = AIMessage(
                f"I will use {' and '.join(sorted(set(re.findall('Always use (.+?) in', prompt)))) or 'pip'}."
            )
        return ChatResult(generations=[ChatGeneration(message=reply)])


llm = init_chat_model(os.environ["AMEM_LLM"]) if os.environ.get("AMEM_LLM") else None

with tempfile.TemporaryDirectory() as folder:
    memory = AMemMiddleware(folder, llm=llm, tool_notes=["run_command"])  # memory
    agent = create_deep_agent(llm or StandIn(), [run_command], middleware=[memory])  # memory

    for project, day, text in [
        ("shop", "monday", "Always use poetry in this repo."),
        ("blog", "tuesday", "Always use pnpm in this repo."),
        ("shop", "wednesday", "Run the tests."),
        ("shop", "thursday", "I changed the invoice export. Check it with the tests."),
        ("blog", "friday", "Add a library for dates."),
        ("wiki", "saturday", "Add a library for dates."),
    ]:
        print(f"{day}, {project}: {text}")
        config = {"configurable": {"user_id": "ada", "project_id": project, "thread_id": day}}  # memory
        print(f"  -> {agent.invoke({'messages': [text]}, config)['messages'][-1].text}")
        memory.memory.flush()  # stands for the night in which the background work gets done
    memory.memory.close()
