"""The example server, on loopback, with many customers at once."""

import asyncio
import random
import runpy
import socket
import string
from pathlib import Path

import httpx
import pytest
import uvicorn
from langchain_core.callbacks import BaseCallbackHandler

from amem.testing import ScriptedLLM
from support import exported

EXAMPLE = Path(__file__).parents[2] / "examples" / "langchain_support_server.py"
SAYINGS = [
    "My router is called {}",
    "Where is my order {}?",
    "My router {} blinks red",
    "Remember that my router's password is {}",
    "Are returns free for my router {}?",
]


class Prompts(BaseCallbackHandler):
    def __init__(self):
        self.by_scope = []

    def on_chat_model_start(self, serialized, messages, *, metadata, **others):
        self.by_scope.append((metadata["thread_id"].split('"')[1], str(messages)))


@pytest.fixture
async def served(open_memory):
    example, prompts, analyst = runpy.run_path(str(EXAMPLE)), Prompts(), ScriptedLLM()
    memory = open_memory(llm=analyst, worker=True)
    app = example["create_app"](memory, example["StandIn"](callbacks=[prompts]))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        serving = asyncio.create_task(server.serve([listening]))
        address = f"http://127.0.0.1:{listening.getsockname()[1]}"
        async with httpx.AsyncClient(base_url=address, timeout=120, trust_env=False) as client:
            yield client, memory, prompts.by_scope, analyst.prompts
        server.should_exit = True
        await serving


async def test_no_customers_word_reaches_another_or_the_shared_scope(served):
    client, memory, prompts, analyses = served
    rng = random.Random(7)
    customers = ["company", "ada", "ada/monday", "bo@example.com", "Ada", "cy"]
    words = {name: ["".join(rng.choices(string.ascii_lowercase, k=10)) for _ in SAYINGS] for name in customers}
    plans = {
        name: [
            (rng.choice(["monday", "friday"]), saying.format(word))
            for saying, word in zip(rng.sample(SAYINGS, 5), own, strict=True)
        ]
        for name, own in words.items()
    }

    async def converse(name):
        for chat, text in [*plans[name], ("sunday", "What is my router called, and are returns free?")]:
            response = await client.post(f"/chats/{chat}", json={"text": text}, headers={"X-Customer": name})
            assert response.status_code == 200

    await asyncio.gather(*map(converse, customers))
    await memory.aflush()

    def owners(text):
        return {f"customer:{name}" for name, own in words.items() if any(word in text for word in own)}

    assert all(owners(prompt) <= {scope} for scope, prompt in prompts)
    assert analyses and all(len(owners(prompt)) <= 1 for prompt in analyses)
    assert {id: owners(exported(memory.scope(id))) for id in memory.scopes()} == {
        "company": set(),
        **{f"customer:{name}": {f"customer:{name}"} for name in customers},
    }
    for scope, last in dict(prompts).items():
        assert owners(last) == {scope} and "Returns are free within 30 days" in last and "Never promise" in last
        said = [(note.role, note.speaker) for note in memory.scope(scope).notes() if "blinks red" in note.content]
        assert said.count(("user", None)) == 1 and ("assistant", "technician") in said
