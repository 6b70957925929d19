"""The transcript, the window and the rolling summary."""

import json
import random

import pytest

import amem
from amem import BudgetError, FifoPolicy, InvalidInputError, Message, RelevancePolicy, Settings, Shares
from amem.testing import AnalysisPrompt, ScriptedLLM
from support import SMALL_TALK, GatedLLM, assistant, eventually, exchange, exported, prompt_text, python, user

WINDOW_ONLY = Shares(summary=0, recall=0)
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 50_000}}


def call(id, **args):
    return {"id": id, "name": "lookup", "args": args}


def result(id, content="found it"):
    return Message(role="tool", content=content, tool_call_id=id)


def said(messages):
    return [message.text for message in messages]


def summary_prompts(llm):
    return [prompt for prompt in llm.prompts if not AnalysisPrompt.read(prompt)]


def test_the_prompt_has_stable_parts_first_and_recall_beside_the_latest_message(reopen):
    ada = reopen().scope("ada")
    ada.blocks.set("user", "Prefers tea")
    ada.add("My kayak is red")
    chat = ada.thread("t", budget=500, system="Be brief")
    for number in range(30):
        chat.append(exchange(number))
    chat.append(user("What color is my kayak?"))
    context = chat.context()
    system, preamble, *window, recalled, question = context.messages
    assert (system.content, question.content, window[0].role) == ("Be brief", "What color is my kayak?", "user")
    assert "Prefers tea" in preamble.content and context.summary in preamble.content and context.summary
    assert "My kayak is red" in recalled.content
    assert not {note.content for note in context.notes} & set(said(context.window))
    assert [each["role"] for each in context.to_openai()][:2] == ["system", "user"]


def test_the_prefix_rarely_changes(open_memory):
    chat = open_memory().scope("ada").thread("t", budget=1500)
    openings = set()
    for number in range(70):
        chat.append(exchange(number))
        openings.add(json.dumps(chat.context().to_openai()[:2]))
    assert len(openings) < 14


def test_the_system_message_heads_every_prompt_once(open_memory):
    chat = open_memory().scope("ada").thread("t", budget=200)
    for number in range(50):
        chat.append([Message(role="system", content="Reply in Dutch"), *exchange(number)])
        context = chat.context()
        assert context.messages[0].content == "Reply in Dutch" and prompt_text(context).count("Reply in Dutch") == 1
        assert context.tokens <= 200
    chat.append(Message(role="system", content="Reply in Welsh"))
    assert "Dutch" not in prompt_text(chat.context())
    assert said(chat.messages()).count("Reply in Dutch") == 1


def test_a_failed_summary_loses_nothing_and_is_retried(reopen):
    broken = ScriptedLLM(TimeoutError("upstream timed out"))
    with reopen(llm=broken) as memory:
        chat = memory.scope("ada").thread("t", budget=400)
        for number in range(30):
            chat.append(exchange(number, "My locker code is 7194" if number == 1 else None))
        memory.flush()
        assert "summarize" in {job.kind for job in memory.failures()}
        assert "7194" in chat.context().summary
        chat.append(user("What is my locker code?"))
        assert "7194" in chat.context().recalled
        assert "timed out" not in exported(chat.scope)
    memory = reopen(llm=ScriptedLLM(lambda p: ScriptedLLM()(p) if AnalysisPrompt.read(p) else "They chatted."))
    memory.retry_failed()
    assert memory.flush() == amem.Backlog(0, 0)
    assert memory.scope("ada").thread("t").summary() == "They chatted."


@pytest.mark.parametrize("summarizer", ["refine", "map-reduce", "cluster"])
def test_the_summary_covers_every_evicted_message_and_keeps_to_its_share(open_memory, summarizer):
    llm = ScriptedLLM()
    memory = open_memory(llm=llm)
    chat = memory.scope("ada").thread("t", budget=600, summarizer=summarizer)
    huge = " ".join(f"Item{n} is {SMALL_TALK[n % 12]}." for n in range(500))
    chat.append([message for number in range(40) for message in exchange(number, huge if number == 3 else None)])
    assert llm.prompts == [] and chat.context().summary
    assert memory.flush().waiting == 0
    context, read = chat.context(), "\n".join(summary_prompts(llm))
    evicted = [m for m in chat.messages() if m.id != "u3" and m.id not in {each.id for each in context.window}]
    assert evicted and all(message.text in read for message in evicted)
    assert all(f"Item{n} " in read for n in range(500))
    assert max(map(memory.count_tokens, summary_prompts(llm))) < 2000
    assert memory.count_tokens(context.preamble) <= 120 and context.tokens <= 600


def test_context_never_calls_the_model(open_memory):
    llm = GatedLLM()
    chat = open_memory(llm=llm).scope("ada").thread("t", budget=150)
    for number in range(20):
        chat.append(exchange(number))
        chat.context()
    assert not llm.called.is_set()


def test_a_new_process_sees_the_same_window_and_summary(open_memory, folder):
    with open_memory(llm=ScriptedLLM()) as memory:
        chat = memory.scope("ada").thread("t", budget=150)
        for number in range(40):
            chat.append(exchange(number))
        memory.flush()
        context = chat.context()
    script = """import amem, amem.testing, json, sys
chat = amem.AgenticMemory(sys.argv[1], embedder=amem.testing.HashingEmbedder()).scope("ada").thread("t", budget=150)
print(json.dumps([[m.id for m in chat.context().window], chat.context().summary, len(chat.messages())]))"""
    assert json.loads(python(script, folder)) == [[m.id for m in context.window], context.summary, 80]
    assert context.summary and context.tokens <= 150


def test_trigger_and_target_are_separate(open_memory):
    memory = open_memory(count_tokens=lambda text: len(text.split()))
    chat = memory.scope("ada").thread("t", budget=5000, policy=FifoPolicy(trigger=1000, target=600))
    turns = [[user(f"q{n} " * 46, id=f"u{n}"), assistant(f"a{n} " * 46, id=f"a{n}")] for n in range(11)]
    for turn in turns[:10]:
        chat.append(turn)
    assert len(chat.context().window) == 20
    chat.append(turns[10])
    assert said(chat.context().window) == said(message for turn in turns[5:] for message in turn)


def test_unused_shares_go_to_the_others(open_memory):
    ada = open_memory().scope("ada")
    alone = ada.thread("alone", budget=1000)
    alone.append([message for number in range(26) for message in exchange(number)])
    assert len(alone.context().window) == 52 and alone.context().tokens > 700
    fresh = ada.thread("fresh", budget=1000)
    fresh.append(user("Understood the reply about each part?"))
    assert ada.memory.count_tokens(fresh.context().recalled) > 400


def test_the_relevance_policy_keeps_pinned_and_related_turns_longer(open_memory):
    chat = open_memory().scope("ada").thread("t", budget=160, shares=WINDOW_ONLY, policy=RelevancePolicy())
    chat.append([user("Call me Ada", metadata={"pinned": True}), user("My kayak is red")])
    chat.append([*(user(text) for text in SMALL_TALK), user("Which color is the kayak?")])
    window = said(chat.context().window)
    assert window[:2] == ["Call me Ada", "My kayak is red"] and SMALL_TALK[0] not in window


def test_a_policy_that_raises_is_named_and_loses_nothing(open_memory):
    chat = open_memory().scope("ada").thread("t", policy=lambda queue, budget: 1 / 0)
    with pytest.raises(InvalidInputError, match="paging policy raised ZeroDivisionError"):
        chat.append([user("one"), user("two")])
    assert said(chat.messages()) == ["one", "two"]


def test_a_call_and_its_results_stay_or_go_together_at_every_cut(open_memory):
    ada = open_memory().scope("ada")
    messages = [user("Check both"), assistant(tool_calls=[call("a"), call("b")]), result("a"), result("b")]
    messages += [assistant("Both are fine"), user("Thanks")]
    kept = set()
    for budget in range(10, 90):
        chat = ada.thread(f"t{budget}", budget=budget, shares=WINDOW_ONLY)
        chat.append(messages)
        kept.add(tuple(m.tool_call_id or "call" for m in chat.context().window if m.tool_calls or m.tool_call_id))
    assert kept == {(), ("call", "a", "b")}


def test_in_an_oversized_turn_the_user_stays_and_the_oldest_calls_leave(open_memory):
    chat = open_memory().scope("ada").thread("t", budget=400)
    chat.append(user("Audit everything"))
    for n in range(30):
        chat.append([assistant(tool_calls=[call(f"c{n}", page=n)]), result(f"c{n}", SMALL_TALK[n % 12])])
        window = chat.context().window
        assert window[0].text == "Audit everything" and window[-1].tool_call_id == f"c{n}"
    ids = [message.tool_call_id for message in window if message.role == "tool"]
    assert 1 < len(ids) < 30 and ids == [f"c{n}" for n in range(30 - len(ids), 30)]


def test_a_message_over_the_budget_is_cut_visibly_and_stored_whole(open_memory):
    chat = open_memory().scope("ada").thread("t", budget=700)
    long = "Start here. " + "word " * 5000 + "So what now?"
    chat.append(user([{"type": "text", "text": long}, IMAGE]))
    context = chat.context()
    text, image = context.window[0].content
    assert image == IMAGE and context.tokens <= 700
    assert text["text"].startswith("Start here.") and text["text"].endswith("now?") and "characters cut" in text["text"]
    assert chat.messages()[0].text == long


def test_pinned_parts_that_do_not_fit_are_an_error(open_memory):
    chat = open_memory().scope("ada").thread("t", budget=50, system="rule " * 100)
    chat.append(user("hello"))
    with pytest.raises(BudgetError, match=r"take 10\d tokens, and the budget is 50"):
        chat.context()
    assert said(chat.messages()) == ["hello"]


def test_the_model_is_warned_before_an_eviction_only_if_it_has_the_tools(open_memory):
    ada = open_memory().scope("ada")
    schemas = [spec.to_openai() for spec in amem.tool_specs()]
    chat, plain = ada.thread("t", budget=1600, tool_schemas=schemas), ada.memory.scope("bo").thread("t", budget=700)
    warned = []
    while not chat.context().summary:
        warned.append("Memory pressure" in chat.context().recalled)
        for each in (chat, plain):
            each.append(exchange(len(warned)))
        assert "Memory pressure" not in prompt_text(plain.context()) and chat.context().tokens <= 1600
    assert warned[-1] and not warned[3] and "Memory pressure" not in chat.context().recalled


def test_providers_fields_and_openai_calls_survive(reopen):
    chat = reopen().scope("ada").thread("t")
    raw_call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"x": 1}'}}
    sent = [
        {"role": "user", "content": [{"type": "text", "text": "Look"}, IMAGE], "name": "Ada"},
        {"role": "assistant", "content": "", "tool_calls": [raw_call], "reasoning": {"signature": "abc"}},
        {"role": "tool", "content": "ok", "tool_call_id": "c"},
    ]
    chat.append(sent)
    assert chat.context().to_openai() == sent
    assert chat.messages()[1].tool_calls == [{"id": "c", "name": "f", "args": {"x": 1}}]
    assert [(note.content, note.speaker, note.role) for note in chat.scope.notes()] == [("Look", "Ada", "user")]


def test_tool_results_become_notes_on_request(open_memory):
    chat = open_memory().scope("ada").thread("t", tool_notes=True)
    chat.append([user("Look"), assistant(tool_calls=[call("a")]), result("a", "The safe holds 12 coins")])
    assert [note.role for note in chat.scope.notes()] == ["user", "tool"]


def test_before_store_redacts_and_skips_ahead_of_the_disk_and_the_model(open_memory):
    def guard(message):
        redacted = message.model_copy(update={"content": message.text.replace("4111", "####")})
        return None if "off the record" in message.text else redacted

    llm = ScriptedLLM()
    chat = open_memory(llm=llm, before_store=guard).scope("ada").thread("t")
    history = [user("My card is 4111", id="1"), assistant("Noted", id="2"), user("This is off the record", id="3")]
    assert chat.context(history).window == history
    chat.scope.flush()
    assert said(chat.messages()) == ["My card is ####", "Noted"]
    assert "card is 4111" not in exported(chat.scope) + str(llm.prompts) and "record" not in str(llm.prompts)


def test_replay_is_harmless_and_an_edit_leaves_a_revision(reopen):
    chat = reopen().scope("ada").thread("t")
    for text in ("I like tea", "I like tea", "I like coffee", "I like tea"):
        chat.append([user(text, id="m1"), user(text, id="m1")])
    (note,) = chat.scope.notes()
    assert said(chat.messages()) == ["I like coffee"] == [note.content]
    assert [revision.content for revision in chat.scope.history(note.id)] == ["I like tea", "I like coffee"]


def test_history_resent_without_ids_is_aligned(open_memory):
    ada = open_memory().scope("ada")
    talk = [user("yes"), assistant("Sure?"), user("yes"), assistant("Sure?"), user("yes"), assistant("Done")]
    growing, sliding, single = (ada.thread(name) for name in ("growing", "sliding", "single"))
    for end in range(1, len(talk) + 1):
        growing.append(talk[:end])
        single.append(talk[end - 1])
    growing.append(talk)
    numbered = [message for n in range(6) for message in (user(f"q{n}"), assistant(f"a{n}"))]
    for end in range(2, 13, 2):
        sliding.append(numbered[max(end - 6, 0) : end])
    assert said(growing.messages()) == said(single.messages()) == said(talk)
    assert said(sliding.messages()) == said(numbered)


def test_a_resent_history_may_drop_tool_traffic_branch_and_change_its_ids(open_memory):
    chat = open_memory().scope("ada").thread("t")
    chat.record([user("a", id="1"), assistant(id="2", tool_calls=[call("c")]), result("c"), assistant("b", id="3")])
    chat.record([user("a", id="4"), assistant("b", id="5"), user("c", id="6"), assistant("d", id="7")])
    chat.record([user("a", id="8"), assistant("b", id="9"), user("other", id="10"), assistant("e", id="11")])
    chat.record([user("a"), assistant("b"), user("other"), assistant("e"), user("a")])
    assert [note.content for note in chat.scope.notes()] == ["a", "b", "c", "d", "other", "e", "a"]


def test_amems_own_text_is_never_ingested(open_memory):
    ada = open_memory().scope("ada")
    ada.add("I use a standing desk")
    chat = ada.thread("t", budget=300)
    for number in range(20):
        chat.append(user(f"Is my desk fine? ({number})", id=f"u{number}"))
        context = chat.context()
        chat.append(context.messages)
    ada.thread("other").append(context.to_openai()[-1])
    assert "standing desk" in prompt_text(context)
    assert sum("standing desk" in note.content for note in ada.notes()) == 1 and len(chat.messages()) == 20


def test_the_window_can_be_drawn_from_a_frameworks_history(open_memory):
    chat = open_memory().scope("ada").thread("t", budget=300)
    history = [assistant("Welcome", id="hello")]
    assert chat.context([*history, *exchange(0)]).window[0] is history[0]
    for number in range(30):
        history += exchange(number)
        context = chat.context(history)
        assert context.tokens <= 300
        assert all(a is b for a, b in zip(context.window, history[-len(context.window) :], strict=True))
    assert context.summary and len(context.window) < 20
    travelled_back = chat.context(history[:4])
    assert travelled_back.window == history[:4] and not travelled_back.summary


def test_reset_clears_the_conversation_and_keeps_the_notes(reopen):
    chat = reopen(llm=ScriptedLLM()).scope("ada").thread("t", budget=200)
    talk = [message.model_copy(update={"id": None}) for number in range(20) for message in exchange(number)]
    chat.append(talk)
    chat.scope.flush()
    chat.reset()
    assert (chat.messages(), chat.context().messages, chat.summary()) == ([], [], "")
    chat.reset(talk[:2])
    assert said(chat.context().window) == said(talk[:2]) and chat.scope.stats().notes == 40


def test_a_live_exchange_costs_one_model_call(open_memory):
    llm = ScriptedLLM()
    memory = open_memory(llm=llm, worker=True)
    chat = memory.scope("ada").thread("t")
    for number in range(2):
        question, answer = exchange(number)
        chat.append(question)
        memory.scope("bo").add("Other work, which shows that the worker has looked", keywords=[], tags=[], context="")
        eventually(lambda: memory.stats().waiting == 1)
        chat.append(answer)
        eventually(lambda: memory.stats().waiting == 0)
    assert len(llm.prompts) == 2


def random_turn(rng, number):
    def text():
        return f"m{rng.randrange(10**9)} " + " ".join(rng.choices(SMALL_TALK, k=rng.choice([0, 1, 1, 2, 5, 60])))

    yield user(
        [{"type": "text", "text": text()}, IMAGE] if rng.random() < 0.1 else text(),
        metadata={"pinned": rng.random() < 0.2},
    )
    for step in range(rng.choice([0, 0, 1, 2, 7])):
        calls = [call(f"c{number}-{step}-{n}", query=text()) for n in range(rng.randint(1, 3))]
        yield assistant(rng.choice(["", text()]), tool_calls=calls)
        yield from (result(each["id"], text()) for each in rng.sample(calls, len(calls)))
    if rng.random() < 0.9:
        yield assistant(text())


POLICIES = [
    FifoPolicy(),
    FifoPolicy(trigger=300, target=100),
    RelevancePolicy(),
    lambda queue, budget: [],
    lambda queue, budget: queue,
    lambda queue, budget: queue[::-2],
    lambda queue, budget: None,
    lambda queue, budget: [-1, "junk", queue[-1]],
]


@pytest.mark.parametrize("seed", range(8))
def test_the_rules_hold_for_random_conversations(open_memory, seed):
    rng = random.Random(seed)
    memory = open_memory(":memory:", llm=rng.choice([None, ScriptedLLM()]), settings=Settings(batch_size=32))
    budget, from_history = rng.choice([150, 300, 800, 2500]), seed % 3 == 0
    shares = rng.choice([Shares(), WINDOW_ONLY, Shares(summary=0.5, recall=0.5)])
    chat = memory.scope("ada").thread(
        "t", budget, system="Rules", shares=shares, policy=POLICIES[seed % 8], media_tokens=50
    )
    sent = []
    for number in range(6):
        for message in random_turn(rng, number):
            sent.append(message.model_copy(update={"id": str(len(sent))}))
            if not from_history:
                chat.append(sent[-1])
            answered = {each.tool_call_id for each in sent}
            if any(c["id"] not in answered for each in sent for c in each.tool_calls):
                continue
            context = chat.context(sent if from_history else None)
            texts = [
                m.text + "".join(json.dumps(c["args"], ensure_ascii=False) for c in m.tool_calls)
                for m in context.messages
            ]
            assert sum(map(memory.count_tokens, texts)) <= context.tokens <= budget
            assert context.messages[0].content == "Rules" and context.window[0].role == "user"
            places = [int(each.id) for each in context.window]
            assert places == sorted(places) and max(n for n, m in enumerate(sent) if m.role == "user") in places
            calls = sorted(c["id"] for each in context.window for c in each.tool_calls)
            assert calls == sorted(each.tool_call_id for each in context.window if each.role == "tool")
        if rng.random() < 0.3:
            memory.flush()
    assert [m.model_copy(update={"at": None}).model_dump() for m in chat.messages()] == [m.model_dump() for m in sent]


@pytest.mark.parametrize("name", ["text", "contnet", "Content"])
def test_text_under_the_wrong_key_is_refused(open_memory, name):
    chat = open_memory().scope("ada").thread("t")
    with pytest.raises(InvalidInputError, match=f"belongs in 'content', not in '{name}'"):
        chat.append({"role": "user", name: "I live in Oslo"})
    assert chat.messages() == []


def test_the_profile_and_rules_head_every_prompt_within_the_recall_budget(open_memory):
    ada = open_memory().scope("ada")
    ada.add_many(f"{text}, on day {day}" for text in SMALL_TALK for day in range(5))
    allergy = ada.add_fact("Ada is allergic to sesame", pinned=True)
    ada.add_fact("Answer in Welsh", kind="rule")
    asked = user("What about the printer, the tomatoes and the night bus?")
    for budget in (120, 300, 1200):
        for store in (True, False):
            chat = ada.thread(f"t{budget}", None, recall_budget=budget, store=store)
            context, beside = chat.context(pending=asked), chat.recall([asked], budget)
            assert "sesame" in context.messages[0].text and "Welsh" in context.core_memory and context.notes
            assert "sesame" in beside.text and "Welsh" in beside.text and beside.tokens <= budget
            assert ada.memory.count_tokens(context.preamble + context.recalled) <= budget
            assert prompt_text(context).count("sesame") == 1 and allergy.id in [fact.id for fact in context.facts]
            assert chat.explain(allergy.id).shown


def test_a_new_pinned_fact_spares_the_cached_prefix_and_an_ended_one_goes_at_once(open_memory):
    ada = open_memory().scope("ada")
    old = ada.add_fact("Ada is allergic to sesame", pinned=True)
    chat = ada.thread("t", budget=1000)
    chat.append([*exchange(0), user("And now?")])
    before = chat.context()
    new = ada.add_fact("Ada lives in Lisbon", pinned=True)
    chat.append([assistant(tool_calls=[call("c")]), result("c")])
    after = chat.context()
    assert after.messages[:3] == before.messages[:3] and "Lisbon" in after.recalled
    ada.update(new.id, pinned=False)
    assert "About the user" not in chat.context().recalled
    ada.update(new.id, pinned=True)
    chat.evict()
    chat.append(user("Later"))
    assert "Lisbon" in chat.context().preamble and "Lisbon" not in chat.context().recalled
    ada.forget(old.id)
    assert "sesame" not in prompt_text(chat.context())


def test_the_users_message_is_cut_only_for_a_budget_that_the_caller_chose(open_memory, caplog):
    ada = open_memory().scope("ada")
    ada.add("The lease of my flat ends in June")
    contract = user("Check the lease of my flat. " + "The tenant shall pay. " * 1600)
    for chat, cut in ((ada.thread("default budget"), None), (ada.thread("adapter's", 2000), False)):
        context = chat.context(pending=contract, cut=cut, query="The lease of my flat")
        assert context.window == [contract] and "June" in context.recalled and context.tokens > 8000
    assert not caplog.text
    assert ada.thread("chosen", 4000).context(pending=contract).tokens <= 4000 and "message is cut" in caplog.text


def test_a_credential_stays_in_its_own_prompt_after_its_turn_has_left(open_memory):
    llm = ScriptedLLM("They chatted.")
    chat = open_memory(llm=llm).scope("ada").thread("t", budget=600)
    chat.append(exchange(0, "For the shop's mail, use smtp_password = Gurke77 from now"))
    chat.append(exchange(1, "Gurke77 works"))
    chat.append([message for number in range(2, 30) for message in exchange(number)])
    for _ in range(2):
        context = chat.context()
        assert "smtp_password = Gurke77" in context.earlier and context.tokens <= 600
        assert "Gurke77" not in str(said(context.window)) + context.summary + chat.summary() + str(llm.prompts)
        chat.scope.flush()


def test_web_search_results_count_and_cited_blocks_run_on(open_memory):
    chat = open_memory().scope("ada").thread("t", budget=3000)
    found = [{"type": "web_search_result", "title": "Ferries", "encrypted_content": "Eq0k" * 2000}]
    reply = [
        {"type": "text", "text": "Let me look."},
        {"type": "web_search_tool_result", "content": found},
        {"type": "text", "text": "The ferry "},
        {"type": "text", "text": "leaves at nine", "citations": [{"url": "https://example.com"}]},
        {"type": "text", "text": "."},
    ]
    for number in range(4):
        chat.append([user(f"When does ferry {number} leave?"), assistant(reply)])
    assert len(prompt_text(chat.context())) < 12_000
    assert chat.messages()[1].text == "Let me look.\nThe ferry leaves at nine."


def test_a_new_users_first_turn_keeps_its_signed_thinking(open_memory):
    chat = open_memory().scope("new").thread("t")
    thought = {"type": "thinking", "thinking": "Look it up", "signature": "abc"}
    history = [user("Where is my order?", id="1"), assistant([thought], tool_calls=[call("c")], id="2"), result("c")]
    chat.context(history[:1], provisional=[0])
    assert chat.context(history).window[1].has_signed_thinking
