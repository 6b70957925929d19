"""`AMemStore`, against LangGraph's own store and under the libraries that are written for one."""

import base64
import random
from datetime import datetime

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.store.base import GetOp, InvalidNamespaceError, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from amem import InvalidInputError
from amem.testing import HashingEmbedder, ScriptedLLM
from amem_langchain import AMemMiddleware, AMemStore
from support import SMALL_TALK, bytes_of

LABELS = ["a", "ab", "A", "a%", "a_", "*", "é'\"\\"]
FILTERS = [
    None,
    {"size": 2},
    {"size": {"$gt": 1, "$lte": 3}},
    {"size": {"$ne": 2}, "kind": "x"},
    {"kind": {"$eq": None}},
    {"inner": {"depth": {"$gte": 1}}},
    {"list": [1, {"b": 2}]},
    {"absent": None},
]
EVERYTHING = 1000


def random_op(lot):
    namespace = tuple(lot.choices(LABELS[: lot.choice([2, len(LABELS)])], k=lot.randint(1, 3)))
    key = lot.choice(["k", "K", "", "a/b.txt"])
    value = {
        "text": lot.choice(SMALL_TALK),
        "size": lot.choice([1, 2, 2.5, "3", True]),
        "kind": lot.choice(["x", "y", None]),
        "inner": {"depth": lot.randint(0, 2)},
        "list": lot.choice([[], [1, {"b": 2, "c": 3}]]),
    }
    condition = MatchCondition(lot.choice(["prefix", "suffix"]), namespace[: lot.randint(1, 2)])
    prefix = namespace[: lot.randint(0, 2)]
    return lot.choice(
        [
            *[PutOp(namespace, key, value, lot.choice([None, False, ["text"], ["absent"]]))] * 3,
            PutOp(namespace, key, None),
            GetOp(namespace, key),
            SearchOp(prefix, lot.choice(FILTERS), EVERYTHING, query=lot.choice([None, "the ferry"])),
            ListNamespacesOp(lot.choice([None, (condition,)]), lot.choice([None, 1, 2]), 5, lot.randint(0, 2)),
        ]
    )


def comparable(op, result):
    """The interface leaves the order of a search open. `repr` tells 1 from True, and keeps the order of fields."""
    if isinstance(op, SearchOp):
        return sorted((item.namespace, item.key, repr(item.value)) for item in result)
    if isinstance(op, GetOp) and result:
        return result.namespace, result.key, repr(result.value)
    return result


@pytest.mark.parametrize(("seed", "mapping"), [(1, {"scope_at": 0}), (2, {"scope_at": 1}), (3, {"scope": "all"})])
async def test_random_batches_give_what_langgraphs_own_store_gives(open_memory, seed, mapping):
    lot, ours, theirs = random.Random(seed), AMemStore(open_memory(), **mapping), InMemoryStore()
    for step in range(70):
        ops = [random_op(lot) for _ in range(lot.randint(1, 4))]
        expected = theirs.batch(ops)
        results = ours.batch(ops) if step % 2 else await ours.abatch(ops)
        assert list(map(comparable, ops, results)) == list(map(comparable, ops, expected)), ops
        # InMemoryStore goes on listing a namespace that was only read, or whose items are all deleted.
        for namespace in [namespace for namespace, items in theirs._data.items() if not items]:
            del theirs._data[namespace]
        if any(isinstance(op, GetOp) for op in ops):
            assert ours.list_namespaces(limit=EVERYTHING) == theirs.list_namespaces(limit=EVERYTHING)
    for query in (None, "the ferry"):
        whole = ours.search((), query=query, limit=EVERYTHING)
        pages = [ours.search((), query=query, limit=7, offset=start) for start in range(0, len(whole) + 1, 7)]
        assert len(whole) > 20 and [item for page in pages for item in page] == whole


def test_values_come_back_exactly_from_another_opening_and_from_an_export(open_memory, location, tmp_path):
    value = {
        "z": [1, 1.0, True, None, 10**30, -0.0],
        "a": "nul \0 half \ud83d 😀\r\n ",
        "": {},
        "file": "QUJD" * 100_000,
    }
    store = AMemStore(open_memory(location), scope_at=0)
    store.put(("ada",), "odd", value, index=["a"])
    store.put(("ada",), "empty", {})
    first = store.get(("ada",), "odd")
    store.put(("ada",), "odd", value | {"z": 2}, index=["a"])
    again = AMemStore(open_memory(location), scope_at=0).get(("ada",), "odd")
    assert repr(first.value) == repr(value) and again.value == value | {"z": 2}
    assert first.updated_at == first.created_at == again.created_at < again.updated_at

    store.memory.scope("ada").export(tmp_path / "ada.jsonl")
    other = open_memory(tmp_path / "other")
    other.scope("ada").import_file(tmp_path / "ada.jsonl")
    assert (
        AMemStore(other, scope_at=0).search(("ada",)) == store.search(("ada",))
        and store.get(("ada",), "empty").value == {}
    )


@pytest.mark.parametrize("index", [None, ["$"], ["a"], False])
@pytest.mark.parametrize("value", [{"a": (1, 2)}, {"a": {1: 2}}, {"a": [datetime.now()]}, {"a": float("nan")}])
def test_a_value_that_would_come_back_changed_is_refused(memory, value, index):
    with pytest.raises(InvalidInputError, match="not JSON"):
        AMemStore(memory, scope_at=0).put(("ada",), "k", value, index=index)
    assert list(memory.scopes()) == []


async def test_a_store_that_is_made_on_an_event_loop_opens_in_a_thread(folder):
    store = AMemStore(folder, scope_at=0, embedder=HashingEmbedder(), worker=False)
    assert not folder.exists()
    await store.aput(("ada",), "k", {"a": 1})
    assert (await store.aget(("ada",), "k")).value == {"a": 1}
    await store.memory.aclose()


def test_wrong_calls_are_named(memory):
    store = AMemStore(memory, scope_at=0)
    store.put(("ada",), "k", {"day": "2024-03-01"})
    with pytest.raises(InvalidNamespaceError):
        store.batch([PutOp(("bo",), "k", {"a": 1}), PutOp(("a.b",), "k", {"a": 1})])
    with pytest.raises(InvalidInputError, match="operators"):
        store.search(("ada",), filter={"day": {"$in": [1]}})
    with pytest.raises(InvalidInputError, match="list of paths"):
        store.put(("ada",), "k", {"day": 1}, index="day")
    with pytest.raises(NotImplementedError):
        store.put(("ada",), "k", {"day": 1}, ttl=5)
    assert store.list_namespaces() == [("ada",)]
    assert store.search(("ada",), filter={"day": {"$gt": "2024-02-11"}})
    assert not store.search(("ada",), filter={"size": {"$gt": 1}})


def test_a_query_ranks_by_meaning_within_the_namespace_and_the_filter(open_memory):
    store = AMemStore(open_memory(embedder=None), scope_at=0)
    for number, text in enumerate([*SMALL_TALK, "I am allergic to peanuts"]):
        store.put(("ada", "memories"), str(number), {"text": text, "odd": number % 2})
    store.put(("ada", "recipes"), "r", {"text": "Foods that I must avoid"})
    store.memory.scope("ada").add("Which foods must I avoid?")
    found = store.search(("ada", "memories"), query="Which foods must I avoid?", limit=3)
    assert found[0].value["text"] == "I am allergic to peanuts" and found[0].score > found[1].score >= found[2].score
    filtered = store.search(("ada", "memories"), query="Which foods must I avoid?", filter={"odd": 1}, limit=4)
    assert [item.value["odd"] for item in filtered] == [1] * 4


def test_only_what_is_indexed_reaches_recall_or_the_model(open_memory):
    llm = ScriptedLLM()
    store = AMemStore(open_memory(llm=llm), scope_at=0, fields=["title", "steps[*].do"])
    ada = store.memory.scope("ada")
    store.put(("ada",), "recipe", {"title": "Plum jam", "steps": [{"do": "Boil slowly"}], "pin": "quokka"})
    store.put(("ada",), "token", {"title": "Plum wombat"}, index=False)
    ada.add("The plums are ripe")
    ada.flush()
    recalled = ada.recall("plum jam wombat quokka value not indexed").text
    assert "Plum jam" in recalled and "Boil slowly" in recalled and llm.prompts
    assert not any(word in recalled + str(llm.prompts) for word in ("wombat", "quokka", "not indexed"))
    assert [(item.key, item.score is None) for item in store.search(("ada",), query="wombat plum")] == [
        ("recipe", False),
        ("token", True),
    ]

    store.put(("ada",), "recipe", {"title": "Plum jam"}, index=False)
    store.put(("ada",), "token", {"title": "Plum wombat"})
    ada.flush()
    recalled = ada.recall("plum jam wombat value not indexed").text
    assert "wombat" in recalled and "jam" not in recalled and "indexed" not in recalled and "wombat" in llm.prompts[-1]


def test_a_deleted_value_is_forgotten_with_its_earlier_versions_by_one_later_rewrite(open_memory, folder):
    store = AMemStore(open_memory(llm=ScriptedLLM()), scope_at=0)
    store.put(("ada",), "kept", {"text": "I like kayaks"})
    for word in ("quokka", "wombat"):
        store.put(("ada", "numbat"), "pet", {"text": f"My {word} likes kayaks", "vet": "bandicoot"}, index=["text"])
        store.memory.flush()
    store.delete(("ada", "numbat"), "pet")
    store.delete(("ada", "numbat"), "pet")
    assert (
        store.get(("ada", "numbat"), "pet") is None and "wombat" not in store.memory.scope("ada").recall("kayaks").text
    )
    assert store.memory.stats().pending
    store.memory.flush()
    on_disk = bytes_of(folder)
    assert b"kayaks" in on_disk and not any(word in on_disk for word in (b"quokka", b"wombat", b"numbat", b"bandicoot"))


def test_a_users_items_and_conversations_are_recalled_forgotten_and_erased_together(memory, chat):
    store, model = AMemStore(memory, scope_at=1), chat()
    for user in ("ada", "bo"):
        store.put(("memories", user), "diet", {"diet": {"avoids": [f"peanuts of {user}", "shellfish"]}})
        store.put(("settings", user), "door", {"code": "wombat"}, index=False)
    agent = create_agent(model, middleware=[AMemMiddleware(memory)], store=store)
    agent.invoke({"messages": ["Which diet has no shellfish?"]}, {"configurable": {"user_id": "ada", "thread_id": "t"}})
    assert "diet avoids: peanuts of ada, shellfish" in model.prompt and "of bo" not in model.prompt
    memory.scope("bo").forget(phrase="wombat")
    memory.scope("ada").erase()
    assert store.list_namespaces() == [("memories", "bo")]


def test_langmems_tools_run_unchanged(open_memory, chat, run):
    from langmem import create_manage_memory_tool, create_search_memory_tool

    store = AMemStore(open_memory(), scope_at=1)
    namespace = ("memories", "{user_id}")
    tools = [create_manage_memory_tool(namespace), create_search_memory_tool(namespace)]

    def call(user, tool, **arguments):
        model = chat(AIMessage("", tool_calls=[{"id": "1", "name": tool, "args": arguments}]), "OK.")
        run(create_agent(model, tools, store=store), {"messages": ["Hi"]}, {"configurable": {"user_id": user}})
        return model.requests[-1][-1].text

    id = call("ada", "manage_memory", content="Prefers dark mode").split()[-1]
    call("ada", "manage_memory", content="Keeps bees")
    call("ada", "manage_memory", action="update", id=id, content="Prefers light mode")
    found = call("ada", "search_memory", query="Which mode?", limit=1)
    assert "light mode" in found and "bees" not in found and call("bo", "search_memory", query="Which mode?") == "[]"
    call("ada", "manage_memory", action="delete", id=id)
    assert [note.content for note in store.memory.scope("ada").notes()] == ["[memories] Keeps bees"]


@pytest.mark.parametrize(
    ("options", "namespace", "key", "shown"),
    [
        ({"scope_at": 0}, ("ada", "allergies"), "1", "[allergies/1] food"),
        ({"scope_at": 0}, ("ada", "health", "allergies"), "since-2019", "[health/allergies/since-2019] food"),
        ({"scope_at": 0}, ("ada", "allergies"), "0b9e6c1e-5d0f-4c57-9a41-7f3f2a8d1c22", "[allergies] food"),
        ({"scope_at": 0}, ("ada",), "mem_01HZX3K9QW8E7R6T5Y4M3N2B1V", "food"),
        ({"scope_at": 1}, ("allergies", "ada"), "severe", "[allergies/severe] food"),
        ({"scope": "ada"}, ("allergies",), "severe", "[allergies/severe] food"),
    ],
)
def test_an_item_is_recalled_with_what_tells_it_from_the_users_others(memory, options, namespace, key, shown):
    AMemStore(memory, **options).put(namespace, key, {"food": "peanuts"})
    assert f" saved: {shown}: peanuts" in memory.scope("ada").recall("Which food? Peanuts?").text


@pytest.mark.parametrize("index", [None, False])
@pytest.mark.parametrize("change", [{"text": "food: shellfish"}, {"metadata": {"reviewed": True}}])
def test_an_items_note_is_changed_only_by_put(memory, index, change):
    store, ada = AMemStore(memory, scope_at=0), memory.scope("ada")
    store.put(("ada", "allergies"), "1", {"food": "peanuts"}, index=index)
    (note,) = ada.notes()
    with pytest.raises(InvalidInputError, match="change it with put"):
        ada.update(note.id, **change)
    assert ada.get(note.id) == note and store.get(("ada", "allergies"), "1").value == {"food": "peanuts"}


def put_in_a_run(store, namespace, text, **configurable):
    RunnableLambda(lambda _: store.put(namespace, "k", {"text": text})).invoke(0, {"configurable": configurable})


def test_users_cannot_come_to_share_a_scope_by_accident(memory, folder):
    for neither_or_both in ({}, {"scope": "ada", "scope_at": 0}):
        with pytest.raises(InvalidInputError, match='scope_at=1 for \\("memories", user_id'):
            AMemStore(folder / "unused", **neither_or_both)
    for options, remedy in (({"scope_at": 0}, "is at scope_at=1"), ({"scope": "app"}, "Give scope_at")):
        with pytest.raises(InvalidInputError, match=remedy):
            put_in_a_run(AMemStore(memory, **options), ("memories", "ada"), "Has asthma", user_id="ada")
    assert list(memory.scopes()) == [] and not (folder / "unused").exists()
    put_in_a_run(AMemStore(memory, scope="team", scope_key=None), ("plans",), "Ship on Friday", user_id="ada")
    put_in_a_run(AMemStore(memory, scope_at=0), ("company",), "Closed on Sundays", user_id="ada")
    assert sorted(memory.scopes()) == ["company", "team"]


def test_an_item_is_recalled_only_in_the_project_that_put_it_last(memory):
    store, ada = AMemStore(memory, scope_at=0), memory.scope("ada")
    for project in ("shop", "blog", None):
        put_in_a_run(store, ("ada",), "Deploy with the wombat script", project_id=project)
        shown = [name for name in ("shop", "blog", None) if "wombat" in ada.recall("wombat script", project=name).text]
        assert shown == ([project] if project else ["shop", "blog", None])
        assert store.search(("ada",), query="wombat")[0].score is not None


def test_with_no_query_the_newest_come_first_and_a_filter_finds_the_oldest(open_memory, location):
    store = AMemStore(open_memory(location), scope_at=1)
    long = "x" * 1200
    namespaces = [("m", "ada"), ("m", "bo"), ("m", "ada", long, "b"), ("m", "ada", long, "a"), ("m", "ada", " ")]
    for number in range(25):
        store.put(namespaces[number % 5], str(number), {"number": number, "in": {"number": 2}}, index=False)
    store.put(("m", "ada"), "0", {"number": 0})
    assert [item.key for item in store.search(("m",), limit=30)] == ["0", *map(str, range(24, 0, -1))]
    assert [item.key for item in store.search(("m", "ada"), filter={"number": 2}, limit=1)] == ["2"]
    assert [item.key for item in store.search(namespaces[3], limit=2, offset=1)] == ["18", "13"]
    assert store.list_namespaces() == sorted(namespaces)
    assert store.list_namespaces(max_depth=3) == sorted({namespace[:3] for namespace in namespaces})


def test_base64_is_kept_and_not_indexed(memory):
    store, image = AMemStore(memory, scope="ada"), base64.b64encode(random.Random(0).randbytes(600)).decode()
    file = {"created_at": "2024-01-01", "modified_at": "2024-01-01"}
    values = {
        "/dot.png": {"content": image[:60], "encoding": "base64", **file},
        "/plan.md": {"content": f"Plant plums ![](data:image/png;base64,{image[:60]})", "encoding": "utf-8", **file},
        "scan": {"title": "A receipt", "pages": [image, base64.encodebytes(base64.b64decode(image)).decode()]},
    }
    for key, value in values.items():
        store.put(("files",), key, value)
    assert {item.key: item.value for item in store.search(("files",))} == values
    texts = [note.content.strip(" ,\n") for note in memory.scope("ada").notes(role="saved")]
    assert texts == ["[files//plan.md] Plant plums ![]()", "[files/scan] title: A receipt\npages:"]


@pytest.mark.parametrize("index", [None, ["service", "password"]])
def test_a_credential_reads_back_exactly_and_reaches_no_prompt(open_memory, index):
    llm, value = ScriptedLLM(), {"service": "The staging mail server", "password": "tr0ub4dor-3"}
    store = AMemStore(open_memory(llm=llm), scope_at=0)
    ada = store.memory.scope("ada")
    for _ in range(2):
        store.put(("ada",), "smtp", value, index=index)
    ada.flush()
    shown = ada.recall("staging mail server").text + ada.tools().run("memory_search", {"query": "mail server"})
    assert "staging" in shown and "tr0ub4dor" not in shown + str(llm.prompts)
    assert store.get(("ada",), "smtp").value == value and len(ada.forget(phrase="tr0ub4dor-3").notes) == 1
