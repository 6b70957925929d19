"""Editing and forgetting reach facts, down to the bytes."""

import random
import re

import pytest

from amem import InvalidInputError, NotFoundError
from amem.testing import AnalysisPrompt, ScriptedLLM
from support import assistant, bytes_of, exported, user
from test_learning import HOME, say, texts, writing


def test_forgetting_a_fact_takes_its_notes_and_leaves_its_neighbors(open_memory, location, folder):
    script = {"sertraline": "The user takes sertraline", "kayak": "The user owns a kayak"}
    ada = open_memory(location, llm=writing(script)).scope("ada")
    ada.thread("t").append([user("I take sertraline"), assistant("Noted"), user("I own a kayak"), assistant("Nice")])
    ada.flush()
    medicine, kayak = ada.facts()
    before = exported(ada)
    planned = ada.forget(medicine.id, dry_run=True)
    assert exported(ada) == before
    forgotten = ada.forget(medicine.id)
    assert planned.facts == forgotten.facts == [medicine]
    assert [note.content for note in forgotten.notes] == ["I take sertraline", "Noted"]
    ada.flush()
    assert list(ada.facts()) == [kayak] and "sertraline" not in exported(ada)
    assert not folder.exists() or b"sertraline" not in bytes_of(folder)
    with pytest.raises(NotFoundError):
        ada.get(medicine.id)


def test_a_fact_with_no_sources_is_forgotten_by_id_phrase_filter_and_erase(open_memory, folder):
    ada = open_memory().scope("ada")
    by_id = ada.add_fact("Ada has a zqdog called Yrsa")
    ada.update(ada.add_fact("Ada sees Dr. Quillfeather").id, text="Ada sees a doctor")
    ada.add_fact("Ada has a zqcat", metadata={"from": "crm"})
    ada.add_fact("Ada has a zqfish", at="2001-01-01")
    stays = ada.add_fact("Ada likes tea, and so does Yrsa")
    selections = [{"ids": by_id.id}, {"phrase": "quillfeather"}, {"where": {"from": "crm"}}, {"until": "2002-01-01"}]
    assert [len(ada.forget(**selection).facts) for selection in selections] == [1, 1, 1, 1]
    assert not re.search(rb"zqdog|quillfeather|zqcat|zqfish", bytes_of(folder))
    assert ada.erase().facts == [stays] and b"likes tea" not in bytes_of(folder)


def test_a_fact_loses_what_a_forgotten_note_added_and_what_was_replaced_is_current_again(open_memory):
    ada = open_memory(llm=writing(HOME)).scope("ada")
    home, flat, move = say(ada, "I live in Leeds", "My flat is by the canal", "I moved to York")
    ada.forget([flat.id, move.id])
    ada.flush()
    (fact,) = ada.facts()
    assert (fact.text, fact.sources, "canal" in exported(ada)) == ("Ada lives in Leeds", [home.id], False)


def test_what_was_said_twice_outlasts_either_note(open_memory):
    for forgotten in (0, 1):
        ada = open_memory(llm=writing(HOME)).scope(f"ada {forgotten}")
        notes = say(ada, *["I live in Leeds. Always answer in French."] * 2)
        ada.forget(notes[forgotten].id)
        ada.flush()
        assert [fact.sources for fact in ada.facts()] == [[notes[1 - forgotten].id]] * 2


def test_a_fact_that_used_a_forgotten_note_without_citing_it_goes(open_memory):
    ada = open_memory(llm=writing({"swim": "Ada swims daily while pregnant"})).scope("ada")
    secret, _ = ada.add_many({"text": text, "speaker": "Ada"} for text in ("I am pregnant", "I swim daily"))
    ada.flush()
    assert len(texts(ada)) == 1
    ada.forget(secret.id)
    assert "pregnant" not in exported(ada)


def test_a_later_reply_that_repeats_a_given_fact_goes_with_it(open_memory):
    ada = open_memory().scope("ada")
    fact = ada.add_fact("The user takes sertraline")
    ada.thread("t").append([user("Any wine?"), assistant("Since you take sertraline, skip it")])
    ada.forget(fact.id)
    assert "sertraline" not in exported(ada)


def test_editing_a_note_edits_its_message_and_renews_its_facts_and_rules(open_memory, location):
    ada = open_memory(location, llm=writing(HOME)).scope("ada")
    chat, said = ada.thread("t"), user("I live in Leeds. Always answer in French.", id="m", name="Ada")
    chat.append(said)
    ada.flush()
    (note,) = ada.notes()
    edited = ada.update(note.id, text="I moved to York. Always answer in Dutch.")
    assert (edited.id, edited.at, texts(ada)) == (note.id, note.at, ["Always answer in Dutch."])
    chat.append(said)
    ada.flush()
    assert texts(ada) == ["Always answer in Dutch.", "Ada moved to York"]
    assert [message.text for message in chat.messages()] == [edited.content]
    assert ada.history(note.id)[0].content == said.text


def test_new_metadata_and_tags_for_the_same_text_leave_a_revision(open_memory):
    ada = open_memory(llm=writing(HOME)).scope("ada")
    note = ada.add("I live in Leeds", key="home", speaker="Ada", metadata={"checked": False})
    ada.flush()
    facts = list(ada.facts())
    ada.update(note.id, tags=["Mine"], metadata={"checked": True})
    ada.update(note.id, metadata={"checked": True})
    assert [hit.note.id for hit in ada.search("Leeds", tags=["mine"], where={"checked": True})] == [note.id]
    assert [revision.cause for revision in ada.history(note.id)] == ["added", "analyzed", "corrected"]
    assert list(ada.facts()) == facts and ada.update(note.id, metadata={}).metadata == {}
    with pytest.raises(InvalidInputError, match="say what to change"):
        ada.update(note.id)
    with pytest.raises(NotFoundError):
        ada.memory.scope("bo").update(facts[0].id, text="Bo was here")


def test_an_edited_fact_is_the_callers_and_is_not_written_again(open_memory):
    ada = open_memory(llm=writing(HOME)).scope("ada")
    _, other = say(ada, "I live in Leeds", "I live for tulips")
    (fact,) = ada.facts()
    assert not ada.update(fact.id, text="Ada lives near Leeds").by_model
    ada.forget(other.id)
    ada.enrich()
    ada.flush()
    assert [revision.content for revision in ada.history(fact.id)] == [fact.text, *texts(ada)]


def leaky(prompt):
    """Writes a fact for each new note, and works every marker of its prompt into those that it adds to."""
    shown = AnalysisPrompt.read(prompt)
    if shown is None:
        return "They talked."
    lot = random.Random(str(sorted(shown.new.values())))
    facts = []
    for number, text in shown.new.items():
        label = lot.choice([*shown.facts, None])
        action = lot.choice(["add", "extend", "extend", "replace", "contradict", "repeat"])
        stray = lot.choice(re.findall(r"zq[a-z]+", prompt) or [""])
        said = f"{shown.facts.get(label, '') if action == 'extend' else 'The user says'} {text} {stray}"
        facts.append({"text": said, "topic": stray, "sources": [number], "action": action, "target": label})
        facts[-1]["links"] = list(shown.facts)[:2]
    return shown.reply(facts=facts)


@pytest.mark.parametrize("seed", range(4))
def test_whatever_happened_before_nothing_of_a_forgotten_note_remains_in_any_fact(open_memory, folder, seed):
    lot, llm = random.Random(seed), ScriptedLLM(leaky)
    ada = open_memory(llm=llm).scope("ada")
    living, forgotten = {}, []
    for step in range(24):
        marker = "zq" + "".join(lot.choices("bcdfghjklm", k=8))
        text = lot.choice(["my boat is {}", "Always mention {} first."]).format(marker)
        living[marker] = ada.add(text, role="user", thread="t").id
        if lot.random() < 0.3:
            ada.add_fact(f"The user owns {marker}", sources=living[marker])
        if lot.random() < 0.6:
            ada.flush()
        if step % 4 == 3:
            forgotten.append(marker := lot.choice(sorted(living)))
            ada.forget(**lot.choice([{"ids": living.pop(marker)}, {"phrase": marker}]))
            llm.prompts.clear()
            ada.flush()
            assert not any(gone in exported(ada) + str(llm.prompts) for gone in forgotten)
    facts = list(ada.facts())
    assert any(fact.by_model for fact in facts)
    for fact in facts:
        assert set(fact.sources) <= set(living.values())
        assert all(fact.id in ada.get(other).links for other in fact.links)
        assert all(fact.id in ada.get(other).contradicts for other in fact.contradicts)
    on_disk = bytes_of(folder)
    assert not any(gone.encode() in on_disk for gone in forgotten)
