import pytest
from llama_index.core.memory import Memory, StaticMemoryBlock

from amem import BudgetError, InvalidInputError, StorageError
from amem.testing import ScriptedLLM
from amem_llamaindex import AMemBlock, memory_tools
from llamaindex.kit import Embedding, assistant, calling, contents, say, text_of, user
from support import SMALL_TALK

QUESTION = [user("Where is the teal kayak stored?")]
BEST = "The teal kayak is stored in the barn."


@pytest.fixture
def ada(store):
    weaker = [f"Trip {n}: the kayak was dried after this. {talk}." for n, talk in enumerate(SMALL_TALK)]
    store.scope("ada").add_many([*weaker[:6], BEST, *weaker[6:]])
    return store.scope("ada")


def fill(memory, count=12):
    memory.put_messages([user("My locker code is 7194."), assistant("Noted.")])
    for n in range(count):
        memory.put_messages([user(f"Entry {n} is about the weather in the hills."), assistant(f"Noted {n}.")])


@pytest.mark.parametrize("scope", [None, lambda session_id: f"user:{session_id}"])
def test_one_block_serves_red_and_then_blue(scope, store):
    block = AMemBlock.open(store, scope=scope)
    pins = {"red": "1111", "blue": "2222"}
    for who, pin in pins.items():
        memory = Memory.from_defaults(who, memory_blocks=[block], token_limit=10)
        memory.put_messages([user(f"My PIN is {pin}."), assistant("Noted."), user("Goodbye.")])
    for who, pin in pins.items():
        shown = text_of(Memory.from_defaults(who, memory_blocks=[block]).get("What is my PIN?"))
        assert [each for each in pins.values() if each in shown] == [pin]


async def test_a_shared_block_truncates_each_users_own_content(store):
    block = AMemBlock.open(store)
    for who in ("red", "blue"):
        store.scope(who).add_many([f"The kayak number {n} of {who} is stored." for n in range(9)])
    red = await block.aget(QUESTION, session_id="red")
    await block.aget(QUESTION, session_id="blue")
    shorter = await block.atruncate(red, 20)
    assert "of red" in shorter and "blue" not in shorter


async def test_without_scope_or_session_it_refuses(store):
    with pytest.raises(InvalidInputError, match="session_id"):
        await AMemBlock.open(store).aget(QUESTION)


def test_it_sees_only_turns_that_overflow(store):
    fill(Memory.from_defaults(memory_blocks=[AMemBlock.open(store, scope="ada")]))
    assert store.stats().notes == 0


def test_flushed_turns_become_notes_and_a_rolling_summary_of_their_session(open_memory):
    store = open_memory(llm=ScriptedLLM("They talked about lockers."))
    block = AMemBlock.open(store, scope="ada")
    fill(Memory.from_defaults("t1", memory_blocks=[block], token_limit=60))
    assert "7194" in text_of(Memory.from_defaults("t1", memory_blocks=[block]).get())  # the digest, at once
    store.flush()
    assert "They talked about lockers." in text_of(Memory.from_defaults("t1", memory_blocks=[block]).get())
    other = text_of(Memory.from_defaults("t2", memory_blocks=[block]).get("My locker code?"))
    assert "7194" in other and "<summary>" not in other


def test_a_failing_model_loses_no_flushed_turn(open_memory):
    store = open_memory(llm=ScriptedLLM(TimeoutError()))
    fill(Memory.from_defaults(memory_blocks=[AMemBlock.open(store, scope="ada")], token_limit=60))
    assert store.flush().waiting
    assert "7194" in store.scope("ada").recall("locker code").text


def test_a_history_that_is_set_and_flushed_again_makes_each_note_once(store):
    memory = Memory.from_defaults(memory_blocks=[AMemBlock.open(store, scope="ada")], token_limit=40)
    history = []
    for n in range(8):
        memory.set(history)
        memory.put_messages(turn := [user(f"Entry {n} is about the weather in the hills."), assistant("Noted.")])
        history += turn
    stored = contents(store.scope("ada"))
    assert len(stored) >= 8
    assert stored == [message.content for message in history[: len(stored)]]


@pytest.mark.parametrize("budget", [1, 15, 40, 90, 200, 500])
async def test_its_own_budget_holds_at_any_priority(budget, ada, store):
    ada.add("Kayak " + "{context_str} " * 20)
    block = AMemBlock.open(store, scope="ada", budget=budget, priority=0)
    await block.aput([user("The kayak needs paint. So does the shed."), assistant("Noted.")], session_id="t")
    content = await block.aget(QUESTION, session_id="t")
    assert store.count_tokens(content) <= budget
    assert budget < 90 or (BEST in content and "<summary>" in content)


async def test_truncation_drops_the_weakest_notes(ada, store):
    block = AMemBlock.open(store, scope="ada", budget=400)
    full = await block.aget(QUESTION)
    shorter = await block.atruncate(full, 100)
    assert store.count_tokens(shorter) <= store.count_tokens(full) - 100
    assert BEST in shorter and shorter.count("Trip") < full.count("Trip")
    assert await block.atruncate(shorter, 1000) is None
    assert await block.atruncate([], 5) is None


def test_memory_truncates_it_beside_another_block(ada, store):
    blocks = [StaticMemoryBlock(name="rules", static_content="Be brief."), AMemBlock.open(store, scope="ada")]
    shown = text_of(Memory.from_defaults(memory_blocks=blocks, token_limit=100).get(QUESTION[0].content))
    assert "Be brief." in shown and BEST in shown
    assert 0 < shown.count("Trip") < 5


async def test_core_blocks_are_shown_and_never_cut(ada, store):
    ada.blocks.set("user", "Name: Ada. Likes long river trips.")
    assert "Name: Ada" in await AMemBlock.open(store, scope="ada").aget()
    with pytest.raises(BudgetError, match="core blocks"):
        await AMemBlock.open(store, scope="ada", budget=5).aget()


async def test_an_agents_reads_embed_only_the_users_question_and_only_once(folder, llm):
    options = {"scope": "ada", "embedder": (embedding := Embedding()), "worker": False}
    block = AMemBlock.open(folder, **options)
    block.memory.scope("ada").add(BEST)
    llm.replies = [calling("document_read")]
    memory = Memory.from_defaults(memory_blocks=[block])
    await say("function-run", llm, memory, QUESTION[0].content, memory_tools(folder, **options))
    assert [BEST in text_of(call) for call in llm.calls] == [True, True]
    assert embedding.queries == [QUESTION[0].content]
    assert contents(block.memory.scope("ada")) == [BEST]


async def test_a_very_long_question_is_answered(ada, store):
    assert BEST in await AMemBlock.open(store, scope="ada").aget([user(f"{QUESTION[0].content} " * 5000)])


def test_a_storage_error_reaches_a_synchronous_caller(store):
    memory = Memory.from_defaults(memory_blocks=[AMemBlock.open(store, scope="ada")])
    store.close()
    with pytest.raises(StorageError):
        memory.get("Hello?")
