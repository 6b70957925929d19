import pytest
from langchain_core.runnables import RunnableLambda
from langchain_tests.integration_tests import RetrieversIntegrationTests
from langgraph.graph import START, StateGraph

from amem import InvalidInputError
from amem_langchain import AMemRetriever


@pytest.fixture
def ada(memory):
    ada = memory.scope("ada")
    ada.add("plum jam recipe", at="2024-01-05T09:00:00+01:00", tags=["food"], speaker="Ada", metadata={"page": 3})
    ada.add("plum jam needs less sugar", at="2024-06-01", thread="summer")
    ada.add("the plum tree needs pruning", at="2024-09-01")
    ada.add("tire pressure")
    memory.flush()
    return ada


class TestStandardSuite(RetrieversIntegrationTests):
    retriever_constructor = AMemRetriever
    retriever_query_example = "plum jam"

    @pytest.fixture(autouse=True)
    def _stocked(self, ada):
        self.memory = ada.memory

    @property
    def retriever_constructor_params(self):
        return {"location": self.memory, "scope": "ada"}


def test_a_document_has_the_notes_fields(ada):
    best, second = AMemRetriever(ada.memory, scope="ada", k=2).invoke("plum jam recipe")
    note = ada.get(best.id)
    assert best.page_content == note.content == "plum jam recipe"
    assert best.metadata["score"] > second.metadata["score"]
    assert second.id in best.metadata["links"]
    expected = {"id": note.id, "at": "2024-01-05T09:00:00+01:00", "tags": ["food"], "speaker": "Ada", "page": 3}
    assert expected.items() <= best.metadata.items()


@pytest.mark.parametrize(
    ("filter", "found"),
    [
        ({"tags": ["food"]}, "plum jam recipe"),
        ({"where": {"page": 3}}, "plum jam recipe"),
        ({"as_of": "2024-02-01"}, "plum jam recipe"),
        ({"thread": "summer"}, "plum jam needs less sugar"),
        ({"since": "2024-07-01", "until": "2024-12-31"}, "the plum tree needs pruning"),
    ],
)
async def test_filters_hold_for_the_retriever_or_for_one_call(ada, filter, found):
    plain, filtered = AMemRetriever(ada.memory, scope="ada"), AMemRetriever(ada.memory, scope="ada", filter=filter)
    for documents in (filtered.invoke("plum"), plain.invoke("plum", filter=filter), await filtered.ainvoke("plum")):
        assert [document.page_content for document in documents] == [found]


async def test_ainvoke_takes_k(ada):
    assert len(await AMemRetriever(ada.memory, scope="ada").ainvoke("plum", k=1)) == 1


async def test_the_user_comes_from_the_config_or_the_graphs_context(ada):
    retriever = AMemRetriever(ada.memory, k=1)
    configs = [{"configurable": {"user_id": user}} for user in ("ada", "bo")]
    assert list(map(len, retriever.batch(["plum", "plum"], configs))) == [1, 0]
    assert await (RunnableLambda(str.lower) | retriever | len).ainvoke("PLUM", configs[0]) == 1
    graph = StateGraph(dict).add_node("find", lambda state: {"found": retriever.invoke("plum")}).add_edge(START, "find")
    assert graph.compile().invoke({}, context={"user_id": "ada"})["found"]
    with pytest.raises(InvalidInputError, match="user_id"):
        retriever.invoke("plum")


@pytest.mark.parametrize("wrong", [{"filter": {"page": 3}}, {"tags": ["food"]}, {"k": -1}])
def test_a_wrong_argument_is_not_ignored(ada, wrong):
    with pytest.raises(InvalidInputError):
        AMemRetriever(ada.memory, scope="ada").invoke("plum", **wrong)
    with pytest.raises(InvalidInputError):
        AMemRetriever(ada.memory, scope="ada", **wrong).invoke("plum")


def test_a_question_asked_again_and_again_does_not_crowd_out_its_answer(ada):
    ada.add_many([{"text": "How much sugar for plum jam?", "role": "user"}] * 5)
    found = AMemRetriever(ada.memory, scope="ada", k=3).invoke("How much sugar for plum jam?")
    assert len({document.page_content for document in found}) == 3
