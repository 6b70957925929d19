"""A support agent for many customers behind a web server, with the company's knowledge, a tool and a sub-agent.

    pip install starlette uvicorn
    python examples/langchain_support_server.py
    curl localhost:8000/chats/monday -H 'X-Customer: ada' -d '{"text": "Where is my order 1042?"}'

With AMEM_LLM=openai:MODEL and langchain-openai installed, it uses that model.
The lines marked "memory" are all the wiring.
"""

import json
import os
import tempfile
import uuid

import uvicorn
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from amem import AgenticMemory
from amem_langchain import AMemMiddleware

CUES = {"order": "look_up_order", "blinks": "ask_technician", "Remember": "memory_insert"}
HANDBOOK = [
    "Returns are free within 30 days of delivery.",
    "A router that blinks red needs the firmware update from the support page.",
    "Orders leave the warehouse within two working days.",
]


def look_up_order(request: str) -> str:
    """Say where the order that the customer asks about is."""
    return "It left the warehouse yesterday."


def create_app(memory, model):
    company = memory.scope("company")
    company.add_many({"text": text, "key": text} for text in HANDBOOK)
    company.blocks.set("company", "Wren Networks sells routers. Never promise a delivery date.")

    technician = create_agent(
        model,
        name="technician",
        system_prompt="You find the cause of a fault.",
        middleware=[AMemMiddleware(memory, also=["company"])],  # memory
    )

    async def ask_technician(request: str) -> str:
        """Have a technician look into a fault."""
        return (await technician.ainvoke({"messages": [request]}))["messages"][-1].text

    agent = create_agent(
        model,
        [look_up_order, ask_technician],
        name="support",
        system_prompt="You support a router maker's customers.",
        middleware=[AMemMiddleware(memory, also=["company"], tools=True)],  # memory
        checkpointer=InMemorySaver(),
    )

    def scope_of(request):
        # A real server takes the customer from a verified session. The prefix keeps one from being "company".
        return f"customer:{request.headers['X-Customer']}"

    async def chat(request):
        try:
            scope, text = scope_of(request), str((await request.json())["text"])
        except (KeyError, TypeError, ValueError):
            return JSONResponse({"error": 'send an X-Customer header and {"text": ...}'}, 400)
        # A checkpointer has no users, so its thread ids must differ between customers.
        thread = json.dumps([scope, request.path_params["chat"]])
        config = {"configurable": {"user_id": scope, "thread_id": thread}}  # memory
        state = await agent.ainvoke({"messages": [{"role": "user", "content": text}]}, config)
        return JSONResponse({"reply": state["messages"][-1].text})

    return Starlette(routes=[Route("/chats/{chat}", chat, methods=["POST"])])


class StandIn(BaseChatModel):
    """Calls a tool when it sees a cue, and otherwise repeats the last thing that it was told."""

    tools: tuple[str, ...] = ()

    @property
    def _llm_type(self):
        return "stand-in"

    def bind_tools(self, tools, **options):
        return self.model_copy(update={"tools": tuple(tool.name for tool in tools)})

    def _generate(self, messages, *args, **kwargs):
        last = messages[-1]
        said = last.text.rpartition("</memory>\n\n")[2]  # recalled notes stand before the user's words
        reply = AIMessage(f"About that: {said.splitlines()[0]}")
        for cue, tool in CUES.items():
            if last.type == "human" and cue in said and tool in self.tools:
                arguments = {"text" if tool == "memory_insert" else "request": said}
                reply = AIMessage("", tool_calls=[{"id": uuid.uuid4().hex, "name": tool, "args": arguments}])
        return ChatResult(generations=[ChatGeneration(message=reply)])


if __name__ == "__main__":
    name = os.environ.get("AMEM_LLM")
    with tempfile.TemporaryDirectory() as folder, AgenticMemory(folder, name) as memory:
        uvicorn.run(create_app(memory, init_chat_model(name) if name else StandIn()), host="127.0.0.1", port=8000)
