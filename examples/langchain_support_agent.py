"""A support desk that remembers each customer across threads, and shares one handbook among them.

With AMEM_LLM=openai:MODEL and langchain-openai installed, it uses that model.
The lines marked "memory" are all the wiring.
"""

import os
import re
import tempfile

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.language_models import SimpleChatModel

from amem_langchain import AMemMiddleware

ROLE = "You support a router maker's customers."


class StandIn(SimpleChatModel):
    """Answers a question with the recalled note that shares the most words with it."""

    @property
    def _llm_type(self):
        return "stand-in"

    def _call(self, messages, *args, **kwargs):
        recalled, _, question = messages[-1].text.rpartition("</memory>")
        notes = re.findall(r"^(?: user: |- )(.*[^?\n])$", recalled, re.MULTILINE)
        if not notes or not question.endswith("?"):
            return "Thanks. Please tell me more."
        asked = re.findall(r"\w{4,}", question.lower())
        return f"I have this: {max(notes, key=lambda note: sum(word in note.lower() for word in asked))}"


llm = init_chat_model(os.environ["AMEM_LLM"]) if os.environ.get("AMEM_LLM") else None

with tempfile.TemporaryDirectory() as folder:
    memory = AMemMiddleware(folder, llm=llm, also=["company"])  # memory
    memory.memory.scope("company").add("Returns are free within 30 days of delivery.")  # memory
    agent = create_agent(llm or StandIn(), system_prompt=ROLE, middleware=[memory])  # memory

    for user, thread, text in [
        ("ada@example.com", "monday", "My router is the Falcon X2, and it drops the connection every night."),
        ("bo@example.com", "tuesday", "I just bought a Wren Mini router for my boat."),
        ("cy@example.com", "thursday", "Are returns free?"),
        ("ada@example.com", "friday", "Which router do I have?"),
        ("bo@example.com", "saturday", "Which router do I have?"),
    ]:
        config = {"configurable": {"user_id": user, "thread_id": thread}}  # memory
        state = agent.invoke({"messages": [{"role": "user", "content": text}]}, config)
        print(f"{thread}, {user}: {text}\n  -> {state['messages'][-1].text}")
    memory.memory.close()
