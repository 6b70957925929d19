import pytest
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.tools import FunctionTool

from amem import InvalidInputError, tool_specs
from amem_llamaindex import AMemMemory, AMemRetriever, memory_tools
from llamaindex.kit import calling, contents, say, text_of


@pytest.fixture
def ada(store):
    ada = store.scope("ada")
    ada.add("plum jam recipe", speaker="Ada", at="2024-03-01", tags=["food"], metadata={"source": "private-wiki"})
    ada.add_many(["tyre pressure", "plum tree {context_str} {query_str}"])
    store.scope("bob").add("plum jam of bob")
    return ada


async def test_it_returns_the_scopes_best_notes_sync_and_async(ada, store):
    retriever = AMemRetriever(store, scope="ada", k=2)
    nodes = retriever.retrieve("plum jam")
    assert [(node.node_id, node.text) for node in nodes] == [
        (h.note.id, h.note.content) for h in ada.search("plum jam", 2)
    ]
    assert nodes[0].text == "plum jam recipe" and nodes[0].score > nodes[1].score
    assert nodes[0].metadata["source"] == "private-wiki"
    assert [node.node_id for node in await retriever.aretrieve("plum jam")] == [node.node_id for node in nodes]


@pytest.mark.parametrize("only", [{"tags": ["food"]}, {"until": "2024-12-31"}, {"where": {"source": "private-wiki"}}])
def test_filters_narrow_the_search(only, ada, store):
    retriever = AMemRetriever.open(store, scope="ada", filter=only)
    assert [node.text for node in retriever.retrieve("plum")] == ["plum jam recipe"]


def test_engines_show_notes_as_text_with_date_speaker_and_status(ada, store, llm):
    ada.supersede(next(ada.notes()).id, by=ada.add("plum jam, improved").id)
    retriever = AMemRetriever(store, scope="ada")
    for ask in (
        RetrieverQueryEngine.from_args(retriever, llm=llm).query,
        ContextChatEngine.from_defaults(retriever, llm=llm).chat,
    ):
        assert str(ask("plum jam?")) == "OK."
        for shown in ("2024-03-01", "speaker: Ada", "past, since replaced", "plum tree {context_str} {query_str}"):
            assert shown in llm.prompt
        assert "bob" not in llm.prompt and "private-wiki" not in llm.prompt


@pytest.mark.parametrize(("if_empty", "reply"), [(None, "Empty Response"), ("Nothing is known yet.", "OK.")])
def test_if_empty_makes_an_engine_answer_a_new_user(if_empty, reply, store, llm):
    retriever = AMemRetriever(store, scope="new", if_empty=if_empty)
    assert str(ContextChatEngine.from_defaults(retriever, llm=llm).chat("Hello.")) == reply


def test_bad_arguments_are_named(store):
    with pytest.raises(InvalidInputError, match="k must"):
        AMemRetriever(store, scope="ada", k=0)
    with pytest.raises(InvalidInputError, match="under where"):
        AMemRetriever(store, scope="ada", filter={"source": "wiki"})


@pytest.mark.parametrize("forget", [False, True])
def test_the_tools_are_the_cores(forget, store):
    tools = memory_tools(store, scope="ada", forget=forget)
    assert all(isinstance(tool, FunctionTool) for tool in tools)
    assert {tool.metadata.name: set(tool.metadata.get_parameters_dict()["properties"]) for tool in tools} == {
        spec.name: set(spec.parameters["properties"]) for spec in tool_specs(forget=forget)
    }


async def test_tools_stay_in_their_scope_and_explain_wrong_calls(ada, store):
    tools = {tool.metadata.name: tool for tool in memory_tools(store, scope="ada")}
    tools["memory_insert"].call(text="plum wine")
    found = (await tools["memory_search"].acall(query="plum")).content
    assert "plum wine" in found and "bob" not in found
    assert tools["memory_search"].call(query="plum", scope="bob").content.startswith("Error: scope")


SEARCHES = {
    "function-run": calling("memory_search", query="safe word"),
    "react-run": 'Thought: I will look.\nAction: memory_search\nAction Input: {"query": "safe word"}',
}


@pytest.mark.parametrize("way", SEARCHES)
async def test_what_an_agent_looks_up_is_not_saved_again_and_can_be_forgotten(way, store, llm):
    note = store.scope("ada").add("my safe word is quillfeather")
    memory = AMemMemory.open(store, scope="ada", recall_budget=0, tool_notes=True)
    llm.replies = [SEARCHES[way]]
    await say(way, llm, memory, "Look it up.", memory.tools())
    assert "quillfeather" in llm.prompt
    assert contents(store.scope("ada")) == [note.content, "Look it up.", "OK."]
    store.scope("ada").forget(note.id)
    assert "quillfeather" not in text_of(memory.get_all())


async def test_an_agent_edits_core_memory_that_the_next_conversation_shows(store, llm):
    memory = AMemMemory.open(store, scope="ada")
    llm.replies = [calling("core_memory_append", block="user", text="Prefers Dutch")]
    await say("function-run", llm, memory, "Remember my language.", memory.tools())
    assert "Prefers Dutch" in text_of(AMemMemory.open(store, scope="ada").get())


async def test_an_agent_forgets_on_request_and_finishes_its_turn(store, llm):
    store.scope("ada").add("my safe word is quillfeather")
    memory = AMemMemory.open(store, scope="ada")
    llm.replies = [calling("memory_forget", phrase="quillfeather")]
    assert await say("function-run", llm, memory, "Forget quillfeather.", memory.tools(forget=True)) == "OK."
    assert [message.role.value for message in llm.calls[-1]] == ["system", "user", "assistant", "tool"]
    await say("function-run", llm, memory, "What is my safe word?")
    assert "quillfeather" not in repr(llm.calls[-1]) + repr(memory.get_all()) + str(contents(store.scope("ada")))


def test_repeats_take_only_the_places_that_are_left(ada, store):
    ada.add_many([{"text": "Any plum jam?", "role": "user"}] * 5)
    for k, repeats in ((4, 1), (6, 3)):
        nodes = AMemRetriever(store, scope="ada", k=k).retrieve("Any plum jam?")
        assert [node.text for node in nodes].count("Any plum jam?") == repeats
        assert [node.score for node in nodes] == sorted((node.score for node in nodes), reverse=True)
