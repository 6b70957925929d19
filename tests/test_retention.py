"""`prune` removes old conversations and what was derived from them, and nothing else."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from amem import InvalidInputError, Message
from leaks import all_stored, leaky, tool_turn
from support import analyst, assert_links_are_two_way, assistant, exchange, exported, prompt_text, python, user

OLD, CUTOFF, NEW = "2020-01-10T09:00:00", "2021-01-01", "2022-03-05T09:00:00"


def dated(messages, at):
    return [message.model_copy(update={"at": datetime.fromisoformat(at).replace(tzinfo=UTC)}) for message in messages]


def test_knowledge_that_nobody_said_stays(open_memory):
    memory = open_memory()
    company = memory.scope("company")
    company.add_many([{"text": "Returns are free", "at": OLD}, {"text": "I agree", "speaker": "Bo", "at": OLD}])
    memory.prune(before=CUTOFF)
    assert [note.content for note in company.notes()] == ["Returns are free"]


def test_old_conversations_go_with_all_that_came_of_them_and_the_applications_own_stays(open_memory, location):
    memory = open_memory(location, llm=leaky)
    ada, bo = memory.scope("ada"), memory.scope("bo")
    chat = ada.thread("long", budget=400)
    chat.append([Message(role="system", content="Be brief", at=OLD), user("My boat is zqboat", id="m", at=OLD)])
    tool_turn(chat, "core_memory_append", block="user", text="Sails a lot.")
    tool_turn(chat, "memory_insert", text="Keeps a zqdinghy")
    boat = next(ada.notes())
    ada.thread("zqthread").append([user("Always call me zqcaptain", at=OLD), assistant("Aye", at=OLD)])
    bo.thread("t").append([user("I owe zqlender", at=OLD), assistant("Oh", at=OLD)])
    ada.add_document("Refunds take five days.", key="policy", at=OLD)
    ada.values.put(["settings"], {"theme": "dark"}, text="Dark theme")
    given = ada.add_fact("Ada is a sailor", sources=boat.id, pinned=True)
    ada.blocks.append("user", "Is a gold customer.")
    chat.append(user("What do I sail?", at=NEW))
    tool_turn(chat, "memory_search", query="boat")
    for number in range(8):
        chat.append(dated(exchange(number), NEW))
        memory.flush()
    assert "zqboat" in chat.summary() and sum("zqboat" in note.context for note in ada.notes()) > 3

    before, steps = exported(ada), []
    planned = memory.prune(before=CUTOFF, dry_run=True)
    assert exported(ada) == before
    pruned = memory.prune(before=CUTOFF, progress=lambda *step: steps.append(step))
    assert vars(planned) | {"dry_run": False, "pending": pruned.pending} == vars(pruned)
    assert (pruned.scopes, pruned.notes, pruned.messages, steps) == (2, 6, 9, [(1, 2), (2, 2)]) and pruned.facts
    assert bool(pruned.pending) == isinstance(location, str)
    for rebuild in (lambda: None, memory.flush):
        rebuild()
        assert re.findall(rb"zq(?:boat|dinghy|thread|captain|lender)|sails a lot", all_stored(location)) == []
    assert list(ada.threads()) == ["long"] and len(chat.messages()) == 20 and "Be brief" in prompt_text(chat.context())
    assert ada.read_page("policy", 1) and next(ada.values.read([["settings"]])).value == {"theme": "dark"}
    assert ada.get(given.id).sources == [] and ada.blocks.get("user").text == "Is a gold customer."
    assert_links_are_two_way(ada)
    assert memory.prune(before=CUTOFF).scopes == 0


def test_a_fact_or_rule_that_a_newer_message_repeats_stays_with_no_model(open_memory, location):
    def decide(shown):
        said = {number: text for number, text in shown.new.items() if "I " in text}
        return {"facts": [{"text": text.replace("I am", "Ada is"), "sources": [n]} for n, text in said.items()]}

    ada = open_memory(location, llm=analyst(decide)).scope("ada")
    for text, at in [("I am allergic to sesame", OLD), ("I am in Oslo", OLD), ("I am allergic to sesame", NEW)]:
        note = ada.add(text, speaker="Ada", role="user", at=at)
        ada.flush()
    bo = open_memory(location).scope("bo")
    rules = [bo.add("Always answer in French.", role="user", at=at) for at in (OLD, NEW)]
    assert bo.memory.prune(before=CUTOFF).facts == 1
    assert [(fact.text, fact.sources) for fact in ada.facts()] == [("Ada is allergic to sesame", [note.id])]
    assert [(fact.text, fact.sources) for fact in bo.facts()] == [("Always answer in French.", [rules[1].id])]


def test_newer_notes_are_not_analyzed_again_only_because_an_old_one_stood_beside_them(open_memory):
    llm = analyst(lambda shown: {"notes": {number: {"context": "Chatter"} for number in shown.new}})
    ada = open_memory(llm=llm).scope("ada")
    for at in (OLD, NEW):
        note = ada.add(f"The ferry was late at {at}", thread="t", at=at)
        ada.flush()
    assert len(ada.history(note.id)[-1].sources) == 2
    ada.memory.prune(before=CUTOFF)
    assert (ada.get(note.id).context, ada.stats().waiting) == ("Chatter", 0)


def test_times_are_compared_exactly_whatever_their_offsets(open_memory, location):
    ada = open_memory(location).scope("ada")
    times = ["2021-01-01T13:59:59+14:00", "2021-01-01T00:00:00", "2020-12-31T12:00:00-12:00", "2020-12-31T23:59:59.9"]
    ada.add_many({"text": at, "at": at, "role": "user"} for at in times)
    ada.memory.prune(before=CUTOFF)
    assert [note.content for note in ada.notes()] == times[1:3]


@pytest.mark.parametrize("ids", [True, False])
def test_a_history_that_is_resent_does_not_bring_back_its_old_part(open_memory, ids):
    chat = open_memory().scope("ada").thread("t")
    history = [*dated(exchange(0, "My boat is zqboat"), OLD), *dated(exchange(1), NEW), *exchange(2)]
    history = [message.model_copy(update={"id": message.id if ids else None}) for message in history]
    chat.record(history[:4])
    chat.scope.memory.prune(before=CUTOFF)
    assert "zqboat" not in prompt_text(chat.context(history)) + exported(chat.scope) and len(chat.messages()) == 4


def test_a_run_that_is_cut_short_is_finished_by_the_next(open_memory, folder):
    memory = open_memory()
    for name in ("ada", "bo", "cy"):
        memory.scope(name).add(f"zq{name} said this", role="user", at=OLD)

    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        memory.prune(before=CUTOFF, progress=interrupt)
    assert memory.stats().notes == 1 and memory.stats().pending
    assert memory.prune(before=CUTOFF).pending == [] and b"zq" not in re.sub(
        rb"zq(?!ada|bo|cy)", b"", all_stored(folder)
    )


async def test_a_time_that_would_empty_any_store_is_refused(open_memory):
    memory = open_memory()
    memory.scope("ada").add("Hello", role="user", at=OLD)
    for before in (datetime.now(UTC), datetime.now(UTC) + timedelta(days=1), "9999-01-01"):
        with pytest.raises(InvalidInputError, match="every conversation"):
            await memory.aprune(before=before)
    with pytest.raises(InvalidInputError, match="ISO"):
        memory.prune(before="last year")
    assert memory.prune(before="0001-01-01").notes == 0 and memory.stats().notes == 1


def test_the_example_prunes_and_answers_a_data_request():
    assert python((Path(__file__).parent.parent / "examples" / "retention.py").read_text()).splitlines() == [
        "Would remove 4 messages of 2 users",
        "Ada's conversations: ['ticket-2']",
        "Ada's facts: ['Ada is a trade customer']",
        "Her copy has the recent ticket: True",
        "Erased 2 messages. Still on disk: nothing",
    ]
