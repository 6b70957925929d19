"""Where a provider's LangChain client needs more than a well-formed prompt."""

import json
import random

import pytest
from langchain.agents import create_agent
from langchain_aws.middleware import BedrockPromptCachingMiddleware
from langgraph.checkpoint.memory import InMemorySaver

from amem.testing import HashingEmbedder
from amem_langchain import AMemMiddleware
from hosted.clients import bedrock_model, langchain_model
from support import SMALL_TALK

ADA = {"configurable": {"user_id": "ada", "thread_id": "t"}}
CLAUDE, NOVA = "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "us.amazon.nova-pro-v1:0"
HANDBOOK = " ".join(f"Rule {number}: answer questions on topic {number} with care." for number in range(90))


def test_with_previous_response_id_the_model_reads_only_the_current_prompt(responses, open_memory):
    ada = open_memory().scope("ada")
    ada.add_many(SMALL_TALK)
    model = langchain_model(responses, use_previous_response_id=True)
    agent = create_agent(model, middleware=[AMemMiddleware(ada.memory, budget=2500)], checkpointer=InMemorySaver())
    for text in ("My gate word is quillfeather", *SMALL_TALK[:3]):
        agent.invoke({"messages": [text]}, ADA)
    ada.forget(phrase="quillfeather")
    ada.blocks.set("user", "Has a dog named Biscuit")
    agent.invoke({"messages": ["When does the night bus leave?"]}, ADA)
    *_, read = responses.read.values()
    assert read.count("<memory>") == 1 and "Biscuit" in read and SMALL_TALK[0] in read and "quillfeather" not in read


def test_web_search_results_count_against_the_budget_and_cited_text_reads_as_written(claude, open_memory):
    def searched(number):
        page = {"type": "web_search_result", "url": "https://example.com", "title": "Ferries"}
        pages = [page | {"encrypted_content": random.Random(n).randbytes(3000).hex()} for n in range(3)]
        citation = page | {"type": "web_search_result_location", "cited_text": "07:40", "encrypted_index": "Eo8B"}
        return [
            {"type": "server_tool_use", "id": f"srvtoolu_{number}", "name": "web_search", "input": {"query": "ferry"}},
            {"type": "web_search_tool_result", "tool_use_id": f"srvtoolu_{number}", "content": pages},
            {"type": "text", "text": "The ferry leaves "},
            {"type": "text", "text": "at 07:40", "citations": [citation]},
            {"type": "text", "text": " on weekdays."},
        ]

    memory = open_memory()
    agent = create_agent(
        langchain_model(claude), middleware=[AMemMiddleware(memory, budget=3000)], checkpointer=InMemorySaver()
    )
    claude.script += map(searched, range(6))
    for number in range(6):
        agent.invoke({"messages": [f"When does ferry {number} leave?"]}, ADA)
    assert max(len(json.dumps(request)) for request in claude.requests) < 3000 * 8
    assert "The ferry leaves at 07:40 on weekdays." in [note.content for note in memory.scope("ada").notes()]


@pytest.mark.parametrize(
    ("client", "model", "ttl", "amem_first"),
    [
        ("ChatBedrock", CLAUDE, "5m", True),
        ("ChatBedrock", CLAUDE, "1h", False),
        ("ChatBedrock", NOVA, "5m", False),
        ("ChatBedrockConverse", NOVA, "5m", True),
        ("ChatBedrockConverse", CLAUDE, "1h", True),
    ],
)
def test_bedrock_reads_the_history_from_its_cache(bedrock, open_memory, client, model, ttl, amem_first):
    ada = open_memory().scope("ada")
    ada.add_many(f"{talk}, as of week 3" for talk in SMALL_TALK)
    ada.add_fact("Ada is allergic to sesame", pinned=True)
    both = [AMemMiddleware(ada.memory), BedrockPromptCachingMiddleware(ttl=ttl)]
    options = {"middleware": both if amem_first else both[::-1], "checkpointer": InMemorySaver()}
    agent = create_agent(bedrock_model(bedrock, client, model), system_prompt=HANDBOOK, **options)
    for talk in SMALL_TALK[:8]:
        agent.invoke({"messages": [f"Is this still so? {talk}"]}, ADA)
    assert "as of week 3" in bedrock.prompt and "sesame" in bedrock.prompt
    assert bedrock.usage[-1].history_read > 0.8 * bedrock.usage[-1].history


@pytest.mark.parametrize("client", ["ChatBedrock", "ChatBedrockConverse"])
def test_bedrocks_403_is_taken_for_a_bad_key(bedrock, folder, client):
    bedrock.is_key_valid = False
    options = {"llm": bedrock_model(bedrock, client, CLAUDE), "embedder": HashingEmbedder(), "worker": False}
    with AMemMiddleware(folder, **options).memory as memory:
        for user in ("ada", "bo", "cy"):
            memory.scope(user).add("My bike is teal")
        memory.flush()
        assert len(bedrock.requests) == 1 and "403" in memory.failures()[0].error
