"""`amem mcp`, through the official client."""

import os
import sys

import pytest
from mcp import Client, MCPError, StdioServerParameters

from amem import tool_specs
from amem.mcp.server import server_for
from support import bytes_of, exported


def texts(result):
    return [part.text for part in result.content]


def command(folder, *options, before=""):
    program = f"{before}from amem.cli import main; main()"
    arguments = ["-c", program, "mcp", "--memory", str(folder), "--scope", "ada", *options]
    return StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))


@pytest.fixture
def ada(open_memory):
    return open_memory().scope("ada")


async def test_a_client_shares_the_memory_with_an_application_that_has_it_open(open_memory, folder):
    memory = open_memory(embedder=None)
    memory.scope("bob").add("I live in Oslo")
    async with Client(command(folder, "--forget")) as client:
        memory.scope("ada").add("I moved to Berlin \ud83d")
        found = texts(await client.call_tool("memory_search", {"query": "Where do I live?"}))[0]
        assert "Berlin" in found and "Oslo" not in found
        await client.call_tool("memory_insert", {"text": "Ada's greyhound is called Zwieback"})
        assert "Zwieback" in memory.scope("ada").recall("What is my dog's name?").text
        assert not (await client.call_tool("memory_forget", {"phrase": "Zwieback"})).is_error
        assert b"zwieback" not in bytes_of(folder)


async def test_the_older_handshake_is_answered_with_no_model_to_load(folder):
    never_loading = "import amem.providers.local_embedder as e, os; e.LocalEmbedder._load = lambda _: os._exit(1); "
    async with Client(command(folder, before=never_loading), mode="legacy") as client:
        assert "memory_search" in client.instructions and "memory_forget" not in client.instructions
        listed = [(tool.name, tool.input_schema) for tool in (await client.list_tools()).tools]
        assert listed == [(spec.name, spec.parameters) for spec in tool_specs()]
        with pytest.raises(MCPError, match="Unknown tool") as refused:
            await client.call_tool("memory_forget", {"phrase": "x"})
        assert refused.value.code == -32602


async def test_the_annotations_say_what_each_tool_does(ada):
    note = ada.add("I keep bees")
    ada.add_document("Hives need shade.", key="bees")
    ada.flush()
    calls = {
        "core_memory_append": {"block": "user", "text": "Likes honey"},
        "core_memory_replace": {"block": "user", "old": "Likes honey", "new": ""},
        "conversation_search": {"query": "bees"},
        "memory_insert": {"text": "Ada has two hives"},
        "memory_search": {"query": "bees"},
        "memory_open": {"id": note.id},
        "document_read": {"key": "bees", "number": 1},
        "memory_forget": {"phrase": "two hives"},
    }

    def held():
        return {note.content for note in ada.notes()} | {line for b in ada.blocks for line in b.text.splitlines()}

    async with Client(server_for(ada, forget=True)) as client:
        for tool in (await client.list_tools()).tools:
            hints, before, known = tool.annotations, exported(ada), held()
            assert not (await client.call_tool(tool.name, calls.pop(tool.name))).is_error
            assert hints.read_only_hint == (exported(ada) == before), tool.name
            assert hints.destructive_hint == bool(known - held()), tool.name
            assert hints.open_world_hint is False
        assert not calls
        for _ in range(2):
            await client.call_tool("memory_insert", {"text": "Ada has a smoker"})
        assert sum("smoker" in note.content for note in ada.notes()) == 1


async def test_a_search_brings_the_rules_and_blocks_as_they_are_now(ada):
    async with Client(server_for(ada, forget=False)) as client:
        assert texts(await client.call_tool("memory_search", {"query": "taxes"})) == ["0 results."]
        ada.blocks.set("user", "Ada is a beekeeper")
        rule = ada.add_fact("Answer in French", kind="rule")
        shown = "\n".join(texts(await client.call_tool("memory_search", {"query": "taxes"})))
        assert "Ada is a beekeeper" in shown and "Answer in French" in shown and rule.id in shown
        ada.erase()
        assert texts(await client.call_tool("memory_search", {"query": "taxes"})) == ["0 results."]


async def test_a_search_brings_matching_facts_that_the_other_tools_can_open_and_forget(ada):
    fact = ada.add_fact("Ada is allergic to peanuts")
    said = ada.add_fact("Ada rows", sources=ada.add("I was out sculling again").id)
    ada.add_fact("The kiln needs a new element")
    async with Client(server_for(ada, forget=True)) as client:
        shown = texts(await client.call_tool("memory_search", {"query": "Is she allergic to peanuts?"}))[-1]
        assert f"[{fact.id}]" in shown and "peanuts" in shown and "kiln" not in shown
        assert "peanuts" in texts(await client.call_tool("memory_open", {"id": fact.id}))[0]
        assert "sculling" in texts(await client.call_tool("memory_open", {"id": said.id}))[0]
        await client.call_tool("memory_forget", {"id": fact.id})
    assert [fact.text for fact in ada.facts()] == ["Ada rows", "The kiln needs a new element"]


async def test_every_search_brings_the_profile_that_holds_now(ada):
    allergy = ada.add_fact("Ada is allergic to sesame", pinned=True)
    ada.add_fact("Ada is in Lisbon", pinned=True, at="2020-01-01", expires="2020-02-01")
    async with Client(server_for(ada, forget=True)) as client:
        shown = texts(await client.call_tool("memory_search", {"query": "a recipe for hummus"}))[-1]
        assert shown.startswith("About the user") and "sesame" in shown and "Lisbon" not in shown
        shown = texts(await client.call_tool("memory_search", {"query": "Is Ada in Lisbon?"}))[-1]
        assert "(past, ended 2020-02-01): Ada is in Lisbon" in shown
        await client.call_tool("memory_forget", {"id": allergy.id})
        assert "sesame" not in "".join(texts(await client.call_tool("memory_search", {"query": "hummus"})))


async def test_a_server_keeps_to_its_project(open_memory, folder):
    ada = open_memory(embedder=None).scope("ada")
    ada.add("I install things on Fridays")
    for project, tool in [("shop", "poetry"), ("blog", "pnpm")]:
        ada.thread(project, project=project).append({"role": "user", "content": f"We install with {tool}"})
        ada.add_fact(f"Always use {tool}", kind="rule", project=project)
        ada.add_fact(f"Ada maintains {tool}", pinned=True, project=project)

    async def found(client):
        results = [
            await client.call_tool(name, {"query": "install"}) for name in ("memory_search", "conversation_search")
        ]
        return "\n".join(text for result in results for text in texts(result))

    async with Client(command(folder, "--project", "shop")) as client:
        shown = await found(client)
        assert all(text in shown for text in ("Fridays", "with poetry", "use poetry", "maintains poetry"))
        assert "pnpm" not in shown
        await client.call_tool("memory_insert", {"text": "Install with poetry sync"})
        await client.call_tool("core_memory_append", {"block": "user", "text": "Likes poetry"})
        assert "Likes poetry" in await found(client)
    async with Client(server_for(ada, forget=False)) as client:
        shown = await found(client)
        assert "Fridays" in shown and "poetry" not in shown and "pnpm" not in shown


async def test_faults_reach_the_model_as_errors_and_no_call_chooses_a_scope(ada):
    async with Client(server_for(ada, forget=False)) as client:
        wrong = await client.call_tool("memory_search", {"query": "bees", "scope": "bob"})
        assert wrong.is_error and "scope" in texts(wrong)[0]
        ada.memory.close()
        failed = await client.call_tool("memory_insert", {"text": "I keep bees"})
        assert failed.is_error and "closed" in texts(failed)[0]
