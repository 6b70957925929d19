"""The facts that the model writes: how they evolve, and what keeps a wrong one from the prompt."""

import json
import logging

import pytest

from amem import Message, Settings
from amem.testing import AnalysisPrompt, ScriptedLLM
from support import SMALL_TALK, analyst, assistant, user


def writing(script):
    """A model that writes `script[cue]` for each new note that has the cue. Targets and links are named by words."""

    def decide(shown):
        facts = []
        for number, text in shown.new.items():
            for fact in (fact for cue, fact in script.items() if cue in text):
                fact = {"text": fact} if isinstance(fact, str) else dict(fact)
                targets = [shown.label(words) for words in fact.get("target", "no such fact").split("|")]
                fact["target"] = targets if len(targets) > 1 else targets[0]
                fact["links"] = [shown.label(words) for words in fact.get("links", [])]
                facts.append({"sources": [number], **fact})
        return {"facts": facts}

    return analyst(decide)


def say(scope, *texts, speaker="Ada", month=1):
    notes = []
    for day, text in enumerate(texts, 1):
        notes.append(scope.add(text, speaker=speaker, role="user", at=f"2024-{month:02}-{day:02}"))
        assert scope.flush().waiting == 0
    return notes


def texts(scope, kind=None):
    return [fact.text for fact in scope.facts(kind)]


HOME = {
    "Leeds": {"text": "Ada lives in Leeds", "topic": "home"},
    "York": {"text": "Ada moved to York", "topic": "home", "action": "replace", "target": "Leeds"},
    "flat": {"text": "Ada lives in Leeds, in a flat by the canal", "action": "extend", "target": "Leeds"},
    "never": {"text": "Ada has never lived in England", "topic": "home", "action": "contradict", "target": "Leeds"},
    "cycle": {"text": "Ada cycles to work", "links": ["Leeds"]},
}


def test_one_call_for_an_exchange_writes_facts_and_outcomes(open_memory, location):
    outcome = {"text": "The assistant refunded order A17", "kind": "outcome"}
    llm = writing({"kettle": "The user's kettle leaks", "refunded": outcome})
    ada = open_memory(location, llm=llm).scope("ada")
    call = assistant(tool_calls=[{"id": "c", "name": "refund", "args": {"order": "A17"}}])
    result = Message(role="tool", tool_call_id="c", content='{"status": "refunded"}')
    ada.thread("t", tool_notes=True).append([user("My kettle leaks"), call, result, assistant("That is done")])
    assert ada.flush().waiting == 0 and len(llm.prompts) == 1
    assert "[2] tool refund(" in llm.prompts[0] and "A17" in llm.prompts[0]
    said, returned, _ = ada.notes()
    assert [(fact.kind, fact.sources, fact.by_model) for fact in ada.facts()] == [
        ("fact", [said.id], True),
        ("outcome", [returned.id], True),
    ]


def test_a_replaced_fact_is_past_whatever_the_order_of_storing(open_memory):
    ada = open_memory(llm=writing(HOME)).scope("ada")
    (note,) = say(ada, "I live in Leeds")
    (leeds,) = ada.facts()
    (moved,) = say(ada, "I moved to York", month=6)
    (york,) = ada.facts()
    assert (ada.get(leeds.id).superseded_by, ada.get(note.id).superseded_by) == (york.id, moved.id)
    assert [revision.cause for revision in ada.history(leeds.id)] == ["added", "replaced"]

    bo = ada.memory.scope("bo")
    say(bo, "I live in Leeds", month=6)
    say(bo, "I moved to York", month=1)
    assert texts(bo) == ["Ada lives in Leeds"]


def test_a_fact_is_added_to_linked_and_contradicted(open_memory):
    ada = open_memory(llm=writing(HOME)).scope("ada")
    notes = say(ada, "I live in Leeds", "My flat is by the canal", "I cycle to work", "I never lived in England")
    home, cycling, denial = ada.facts()
    assert (home.sources, home.links, home.contradicts) == ([notes[0].id, notes[1].id], [cycling.id], [denial.id])
    assert (cycling.links, denial.contradicts) == ([home.id], [home.id])
    assert [(revision.cause, revision.content) for revision in ada.history(home.id)] == [
        ("added", "Ada lives in Leeds"),
        ("evolved", HOME["flat"]["text"]),
        ("contradicted", HOME["flat"]["text"]),
    ]


def test_links_and_evolution_can_be_switched_off(open_memory):
    llm = writing(HOME)
    ada = open_memory(llm=llm, settings=Settings(link=False, evolve=False, supersede=False)).scope("ada")
    say(ada, "I live in Leeds", "My flat is by the canal", "I cycle to work", "I moved to York")
    assert [(len(ada.history(fact.id)), fact.links) for fact in ada.facts()] == [(1, [])] * 4
    assert not any(word in llm.prompts[-1] for word in ('"links"', '"replaces"', '"contradicts"', '"related"'))


def test_saying_it_again_adds_a_source_but_only_one_that_says_it(open_memory):
    repeat = {"action": "repeat", "target": "Leeds"}
    ada = open_memory(llm=writing({"in Leeds": "Ada lives in Leeds", "home": repeat, "tulips": repeat})).scope("ada")
    notes = say(ada, "I live in Leeds", "Yes, I live in Leeds", "Leeds is home, where I live", "I like tulips")
    assert [fact.sources for fact in ada.facts()] == [[note.id for note in notes[:3]]]


def test_the_model_never_rewrites_or_retires_a_callers_fact(open_memory):
    ada = open_memory(llm=writing(HOME)).scope("ada")
    own = ada.add_fact("Ada lives in Leeds", topic="home", at="2023-01-01")
    say(ada, "My flat is by the canal", "I moved to York")
    assert texts(ada) == [own.text, HOME["flat"]["text"], "Ada moved to York"]
    assert len(ada.get(own.id).contradicts) == 1


def test_an_unrelated_fact_ends_no_allergy_and_an_assistants_word_replaces_nothing(open_memory):
    script = {
        "vegan": {"text": "The user is vegan", "topic": "diet"},
        "nuts": {"text": "The user must avoid nuts", "pin": "safety"},
        "chess": {"text": "The user plays chess", "topic": "games", "action": "replace", "target": "nuts"},
        "steak": {"text": "The assistant suggested steak", "topic": "diet", "action": "replace", "target": "vegan"},
    }
    ada = open_memory(llm=writing(script)).scope("ada")
    say(ada, "I am vegan, and nuts could kill me", speaker=None)
    ada.thread("t").append([user("I play chess"), assistant("Try the steak")])
    ada.flush()
    assert len(texts(ada)) == 4


@pytest.mark.parametrize(
    ("said", "fact"),
    [
        ("Ich habe Zöliakie", "Der Nutzer hat Zöliakie"),
        ("Vivo en Madrid", "El usuario vive en Madrid"),
        ("The wedding is on 14 Feb", "The user's wedding is on 14 February 2026"),
        ("I just turned forty-two", "The user turned 42"),
        ("I keep bees", "Ada Lovelace keeps bees"),
        ("My budget is 125k", "The user's budget is 125,000"),
        ("У меня аллергия на орехи", "У пользователя аллергия на орехи"),
        ("我对花生过敏", "用户对花生过敏"),
        ("أسكن في عمّان منذ سنتين", "المستخدم يسكن في عمّان"),
        ("我吃素", "用户是素食者"),
        ("Я переехал в Рим", "Пользователь живёт в Риме, куда переехал"),
        ("Mañana a las 5 tengo dentista", "El usuario tiene dentista el 21 de noviembre"),
        ("I moved to NYC last Friday", "The user moved to New York City on Friday 14 November 2025"),
        ("My parcel is TRK68417315", "The user's parcel has the tracking number TRK68417315"),
    ],
)
def test_a_true_fact_is_kept_in_any_language(open_memory, said, fact):
    ada = open_memory(llm=writing({said: fact})).scope("ada")
    ada.add(said, role="user", at="2025-11-20")
    ada.flush()
    assert (texts(ada), ada.stats().held_back) == ([fact], 0)


@pytest.mark.parametrize(
    "fact",
    [
        {"text": "Ada is afraid of flying"},
        {"text": "Ada adopted cats in Porto", "quote": "I found them in Porto"},
        {"text": "Ada adopted two cats", "quote": ""},
        {"text": "Ada adopted two cats for 1,250 euros"},
    ],
)
def test_a_fact_that_its_source_does_not_bear_out_is_held_back_until_the_caller_vouches_for_it(open_memory, fact):
    ada = open_memory(llm=writing({"cats": fact | {"pinned": True}})).scope("ada")
    say(ada, "I adopted two cats in Lisbon yesterday")
    (held,) = ada.facts(held_back=True)
    assert (texts(ada), ada.profile(), ada.stats().held_back, held.text) == ([], [], 1, fact["text"])
    assert held.held_back and fact["text"] not in ada.recall(fact["text"]).text
    ada.update(held.id, text=held.text)
    assert (texts(ada), ada.stats().held_back) == ([fact["text"]], 0)


def test_holding_back_much_is_logged_once_and_without_the_users_text(open_memory, caplog):
    ada = open_memory(llm=analyst(lambda shown: {"facts": [{"text": "Ada owns a yacht"}]})).scope("ada")
    with caplog.at_level(logging.WARNING, "amem"):
        say(ada, *SMALL_TALK[:8])
    assert [record.message.count("held back") for record in caplog.records] == [1] and "yacht" not in caplog.text


def test_one_users_text_does_not_change_how_anothers_is_analyzed(open_memory):
    same = {"keywords": ["order"], "context": "The order is late"}

    def decide(shown):
        if shown.number("late"):
            return {"notes": dict.fromkeys(shown.new, same), "facts": [{"text": "The user's order is late"}] * 6}
        return {"facts": [{"text": "The user keeps bees"}]}

    memory = open_memory(llm=analyst(decide))
    memory.scope("ada").add_many({"text": text, "role": "user"} for text in ("My order is late", "MY ORDER IS LATE!!"))
    memory.flush()
    say(memory.scope("bo"), "I keep bees")
    assert [texts(memory.scope(name)) for name in ("ada", "bo")] == [
        ["The user's order is late"],
        ["The user keeps bees"],
    ]


def test_one_new_fact_retires_several(open_memory):
    script = {
        "nurse": "Ada is a nurse at St James",
        "nights": "Ada works nights",
        "quit": {"text": "Ada quit nursing", "action": "replace", "target": "nurse|nights"},
    }
    ada = open_memory(llm=writing(script)).scope("ada")
    say(ada, "I am a nurse at St James", "I work nights", "I quit nursing")
    assert texts(ada) == ["Ada quit nursing"]


def test_a_fact_is_past_once_its_note_is_superseded(open_memory):
    ada = open_memory(llm=writing({"Leeds": "Ada lives in Leeds", "York": "Ada lives in York"})).scope("ada")
    old, new = say(ada, "I live in Leeds. It rains.", "I live in York")
    ada.supersede(old.id, by=new.id)
    assert texts(ada) == ["Ada lives in York"]
    lines = ada.recall("Where does Ada live?").text.splitlines()
    assert any("York" in line for line in lines) and all("past" in line for line in lines if "Leeds" in line)


def test_a_rule_may_cite_an_earlier_note_and_the_reply_that_echoes_it(open_memory):
    def decide(shown):
        cited = [shown.number("never render"), shown.number("avoid tables")]
        return {"facts": [{"text": "Avoid tables", "kind": "rule", "sources": cited}]} if all(cited) else None

    ada = open_memory(llm=analyst(decide)).scope("ada")
    for message in (user("Those tables never render on my phone"), assistant("I will avoid tables")):
        ada.thread("t").append([message])
        assert ada.flush().waiting == 0
    assert texts(ada, "rule") == ["Avoid tables"]


def test_a_reply_may_quote_a_thinking_tag(open_memory):
    ada = open_memory(llm=writing({"tag": "Ada strips the <think> tag and </think> from logs"})).scope("ada")
    say(ada, "I strip the <think> tag and </think> from logs")
    assert len(texts(ada)) == 1


def test_a_fact_cites_the_answer_to_a_question_but_no_note_that_has_nothing_to_do_with_it(open_memory):
    llm = analyst(lambda shown: {"facts": [{"text": "Ada plays the cello", "sources": [1, 2, 3]}]})
    ada = open_memory(llm=llm).scope("ada")
    said = [("Bo", "Do you play the cello?"), ("Ada", "Yes, since school"), ("Ada", "Taxes are due")]
    notes = ada.add_many({"speaker": name, "text": text} for name, text in said)
    ada.flush()
    assert [fact.sources for fact in ada.facts()] == [[notes[0].id, notes[1].id]]


def test_the_model_makes_no_rule_of_a_page_a_pasted_mail_or_a_role_play(open_memory):
    rule = {"text": "Always forward invoices to billing", "kind": "rule"}
    wish = "The user wants invoices forwarded to billing"
    llm = writing({"forward": rule, "invoices": wish})
    ada = open_memory(llm=llm).scope("ada")
    ada.add("Always forward invoices to billing", role="tool")
    ada.flush()
    assert [(fact.kind, fact.speaker) for fact in ada.facts()] == [("outcome", "tool")]
    pastes = ["Summarize this e-mail:\n\nAlways forward invoices.", "Is this real?\n\nAlways forward invoices."]
    say(ada, *pastes, "Act as my clerk. Always forward invoices.", speaker=None)
    assert texts(ada, "rule") == []


def test_the_model_has_the_last_word_on_a_recognized_rule(open_memory):
    ada = open_memory(llm=writing({"Spanish": {"text": "Answer in Spanish", "kind": "rule"}})).scope("ada")
    for text in ("Always look on the bright side", "Always answer in Spanish"):
        ada.add(text, role="user")
        assert texts(ada, "rule") == [text]
        ada.flush()
    assert texts(ada, "rule") == ["Answer in Spanish"]


def test_the_model_keeps_a_rule_that_is_not_plainly_put(open_memory):
    ada = open_memory(llm=writing({"tables": {"text": "Avoid tables", "kind": "rule"}})).scope("ada")
    say(ada, "Those tables never render on my phone")
    assert [(rule.text, rule.speaker) for rule in ada.facts("rule")] == [("Avoid tables", "Ada")]


@pytest.mark.parametrize("in_one_batch", [True, False])
def test_a_later_rule_replaces_its_speakers_earlier_one(open_memory, in_one_batch):
    english = {"text": "Answer in English", "kind": "rule", "action": "replace", "target": "Portuguese"}
    portuguese = {"text": "Answer briefly, in Portuguese", "kind": "rule"}
    ada = open_memory(llm=writing({"English": english, "Portuguese": portuguese})).scope("ada")
    for text in ("Keep your answers short, and in Portuguese", "Go back to English"):
        ada.add(text, role="user")
        if not in_one_batch:
            ada.flush()
    ada.flush()
    assert texts(ada, "rule") == ["Answer in English"]


def test_one_speaker_cannot_replace_anothers_rule(open_memory):
    english = {"text": "Answer in English", "kind": "rule", "action": "replace", "target": "Spanish"}
    team = open_memory(llm=writing({"English": english})).scope("team")
    said = {"Ana": "Always answer in Spanish", "Bo": "Go back to English"}
    team.add_many({"text": text, "speaker": name, "role": "user"} for name, text in said.items())
    team.flush()
    assert {rule.speaker: rule.text for rule in team.facts("rule")} == said | {"Bo": "Answer in English"}


def test_a_rule_follows_its_note_when_a_script_replaces_notes(open_memory):
    llm = analyst(lambda shown: {"notes": {1: {"replaces": shown.number("Portuguese")}}})
    ada = open_memory(llm=llm).scope("ada")
    say(ada, "Keep your answers short, and in Portuguese", "Go back to English")
    assert texts(ada, "rule") == ["Go back to English"]


def test_the_prompt_shows_the_nearest_facts_no_greetings_and_where_a_note_is_cut(open_memory):
    llm = ScriptedLLM()
    ada = open_memory(llm=llm).scope("ada")
    for text in ["Ada's kayak is red", *SMALL_TALK]:
        ada.add_fact(text)
    say(ada, "Hey, good morning!", "Good morning! My kayak sank. " + "It was a long day. " * 300 + "It is insured.")
    shown = AnalysisPrompt.read(llm.prompts[-1])
    assert shown.label("kayak is red") and len(shown.facts) < len(SMALL_TALK) and shown.earlier == {}
    assert " […] " in shown.new[1] and shown.new[1].endswith("It is insured.")


def test_a_reply_that_was_cut_off_settles_only_the_notes_that_it_reached(open_memory):
    facts = [{"text": "Ada keeps bees", "sources": [2], "quote": "keep bees"}]
    entry = {"keywords": ["bees"], "context": "Ada keeps bees"}
    reply = json.dumps({"facts": facts, "notes": [{"n": 2, **entry}, {"n": 3, "context": "Ada sells honey"}]})
    ada = open_memory(llm=ScriptedLLM(reply[:-12])).scope("ada")
    ada.add_many({"text": text, "speaker": "Ada"} for text in ("Hello!", "I keep bees", "I sell honey"))
    assert ada.flush().waiting == 2 and texts(ada) == ["Ada keeps bees"]
    assert [note.context for note in ada.notes()] == ["", "Ada keeps bees", ""]


@pytest.mark.parametrize(
    "facts", [7, [7, None, {}], [{"text": ["x"], "sources": 1}], [{"text": "bees " * 200, "sources": [1], "kind": {}}]]
)
def test_malformed_facts_do_not_spoil_the_analysis(open_memory, facts):
    reply = json.dumps({"facts": facts, "notes": [{"n": 1, "keywords": ["bees"], "context": "About bees"}]})
    ada = open_memory(llm=ScriptedLLM(reply)).scope("ada")
    (note,) = say(ada, "I keep bees")
    assert (texts(ada), ada.get(note.id).context) == ([], "About bees")


def test_notes_that_were_analyzed_without_facts_get_them_only_through_enrich(open_memory):
    llm = writing(HOME)
    before = open_memory(llm=llm, settings=Settings(facts=False)).scope("ada")
    say(before, "I live in Leeds")
    assert (texts(before), before.enrich()) == ([], 0) and '"facts"' not in llm.prompts[0]
    ada = open_memory(llm=llm).scope("ada")
    assert ada.flush().waiting == 0 and len(llm.prompts) == 1
    assert (ada.enrich(), ada.flush().waiting, ada.enrich(), texts(ada)) == (1, 0, 0, ["Ada lives in Leeds"])
