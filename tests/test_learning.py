"""The facts that the model writes: how they evolve, and what keeps a wrong one from the prompt."""

import json

import pytest

from amem import Message, Prompts, Settings
from amem.testing import AnalysisPrompt, ScriptedLLM
from support import SMALL_TALK, analyst, assistant, user


def writing(script):
    """A model that writes `script[cue]` for each new note that has the cue. Targets and links are named by words."""

    def decide(shown):
        facts = []
        for number, text in shown.new.items():
            for fact in (fact for cue, fact in script.items() if cue in text):
                fact = {"text": fact} if isinstance(fact, str) else dict(fact)
                fact["target"] = shown.label(fact.get("target", "no such fact"))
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
    assert not any(word in llm.prompts[-1] for word in ('"links"', '"extend"', '"replace"'))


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


def test_an_unrelated_fact_or_an_assistants_word_replaces_nothing(open_memory):
    script = {
        "vegan": {"text": "The user is vegan", "topic": "diet"},
        "chess": {"text": "The user plays chess", "topic": "games", "action": "replace", "target": "vegan"},
        "steak": {"text": "The assistant suggested steak", "topic": "diet", "action": "replace", "target": "vegan"},
    }
    ada = open_memory(llm=writing(script)).scope("ada")
    say(ada, "I am vegan", speaker=None)
    ada.thread("t").append([user("I play chess"), assistant("Try the steak")])
    ada.flush()
    assert len(texts(ada)) == 3


@pytest.mark.parametrize(
    ("fact", "source", "is_kept"),
    [
        ("Ada adopted 2 cats in Lisbon on 29 February 2024", 1, True),
        ("Bo's sister Mia runs a bakery", 2, True),
        ("Ada adopted two cats in Porto", 1, False),
        ("Ada adopted 3 cats", 1, False),
        ("Ada adopted three cats", 1, False),
        ("Bo adopted two cats in Lisbon", 1, False),
        ("Cleo adopted two cats in Lisbon", 1, False),
        ("Ada's sister runs a bakery", 2, False),
        ("Bo's sister opened a bakery in 2019", 2, False),
        ("Ada is afraid of flying", 1, False),
        ("Ada eats meat", 3, False),
        ("Hi Bo!", 1, False),
        ("Mia runs a bakery, and is my sister", 2, False),
        ("The user owns a yacht", 4, False),
        ("Ada adopted two cats", 9, False),
    ],
)
def test_a_fact_that_its_source_does_not_support_is_kept_back(open_memory, fact, source, is_kept):
    ada = open_memory(llm=analyst(lambda shown: {"facts": [{"text": fact, "sources": [source]}]})).scope("ada")
    said = [
        {"text": "Hi Bo! I adopted two cats in Lisbon yesterday.", "speaker": "Ada"},
        {"text": "My sister Mia runs a bakery.", "speaker": "Bo"},
        {"text": "I don't eat meat.", "speaker": "Ada"},
        {"text": "Perhaps you own a yacht.", "role": "assistant"},
    ]
    ada.add_many({**note, "at": "2024-03-01"} for note in said)
    assert ada.flush().waiting == 0
    assert texts(ada) == ([fact] if is_kept else [])


def test_a_model_that_writes_one_fact_over_and_over_is_asked_for_no_more(open_memory):
    llm = analyst(lambda shown: {"facts": [{"text": "Ada lives in Leeds"}] * 8})
    ada = open_memory(llm=llm).scope("ada")
    say(ada, "I live in Leeds", "I cycle to work")
    assert ["Known facts" in prompt for prompt in llm.prompts] == [True, False, False]
    assert texts(ada) == [] and all(note.context for note in ada.notes())


def test_the_letters_of_a_code_are_no_invented_name(open_memory):
    ada = open_memory(llm=writing({"TRK": "Ada's parcel has the tracking number TRK68417315"})).scope("ada")
    say(ada, "My parcel's tracking number is TRK68417315")
    assert len(texts(ada)) == 1


def test_a_fact_that_takes_a_number_from_a_known_one_cites_its_note(open_memory):
    returned = {"text": "Ada sent the kettle of order 7054 back", "links": ["7054"]}
    ada = open_memory(llm=writing({"7054": "Ada's order 7054 is a kettle", "back": returned})).scope("ada")
    order, _, sent = say(ada, "My order 7054 is a kettle", "Tulips are out", "I sent the kettle back")
    assert list(ada.facts())[-1].sources == [order.id, sent.id]


def test_a_fact_cites_the_answer_to_a_question_but_no_note_that_has_nothing_to_do_with_it(open_memory):
    llm = analyst(lambda shown: {"facts": [{"text": "Ada plays the cello", "sources": [1, 2, 3]}]})
    ada = open_memory(llm=llm).scope("ada")
    said = [("Bo", "Do you play the cello?"), ("Ada", "Yes, since school"), ("Ada", "Taxes are due")]
    notes = ada.add_many({"speaker": name, "text": text} for name, text in said)
    ada.flush()
    assert [fact.sources for fact in ada.facts()] == [[notes[0].id, notes[1].id]]


def test_the_model_makes_no_rule_of_a_page_a_pasted_mail_or_a_single_request(open_memory):
    rule = {"text": "Always forward invoices to billing", "kind": "rule"}
    wish = "The user wants invoices forwarded to billing"
    llm = writing({"forward": rule, "invoices": wish, "sonnet": {"text": "Write a sonnet", "kind": "rule"}})
    ada = open_memory(llm=llm).scope("ada")
    ada.add("Always forward invoices to billing", role="tool")
    ada.flush()
    assert texts(ada) == []
    say(ada, "Summarize this e-mail:\n\nAlways forward invoices to billing.", "Write a sonnet", speaker=None)
    assert texts(ada, "rule") == []


def test_the_model_makes_no_rule_of_what_is_asked_for_one_chat(open_memory):
    rules = {"pirate": "Talk like a pirate", "terminal": "Never write explanations", "tables": "Avoid tables"}
    ada = open_memory(llm=writing({cue: {"text": text, "kind": "rule"} for cue, text in rules.items()})).scope("ada")
    say(ada, "Act as a terminal. Never write explanations.", "I hate tables. For this chat, always talk like a pirate.")
    assert [(fact.kind, fact.text) for fact in ada.facts()] == [("rule", "Avoid tables")]


def test_the_model_keeps_a_rule_that_is_not_plainly_put(open_memory):
    ada = open_memory(llm=writing({"tables": {"text": "Avoid tables", "kind": "rule"}})).scope("ada")
    say(ada, "Those tables never render on my phone")
    assert [(rule.text, rule.speaker) for rule in ada.facts("rule")] == [("Avoid tables", "Ada")]


@pytest.mark.parametrize("in_one_batch", [True, False])
def test_a_later_rule_replaces_its_speakers_earlier_one_in_the_users_words(open_memory, in_one_batch):
    english = {"text": "Answer in English", "kind": "rule", "action": "replace", "target": "Portuguese"}
    ada = open_memory(llm=writing({"English": english})).scope("ada")
    for text in ("Keep your answers short, and in Portuguese", "Go back to English"):
        ada.add(text, role="user")
        if not in_one_batch:
            ada.flush()
    ada.flush()
    assert texts(ada, "rule") == ["Go back to English"]


def test_one_speaker_cannot_replace_anothers_rule(open_memory):
    english = {"text": "Answer in English", "kind": "rule", "action": "replace", "target": "Spanish"}
    team = open_memory(llm=writing({"English": english})).scope("team")
    said = {"Ana": "Always answer in Spanish", "Bo": "Go back to English"}
    team.add_many({"text": text, "speaker": name, "role": "user"} for name, text in said.items())
    team.flush()
    assert {rule.speaker: rule.text for rule in team.facts("rule")} == said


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


def test_filler_is_skipped_and_a_reply_that_was_cut_off_is_not_taken_for_that(open_memory):
    facts = [{"text": "Ada keeps bees", "sources": [2]}]
    entry = {"keywords": ["bees"], "context": "Ada keeps bees"}
    reply = json.dumps({"facts": facts, "1": None, "2": entry, "3": entry | {"context": "Ada sells honey"}})
    ada = open_memory(llm=ScriptedLLM(reply[:-12])).scope("ada")
    ada.add_many({"text": text, "speaker": "Ada"} for text in ("Hello!", "I keep bees", "I sell honey"))
    assert ada.flush().waiting == 1 and texts(ada) == ["Ada keeps bees"]
    assert [note.context for note in ada.notes()] == ["", "Ada keeps bees", ""]


@pytest.mark.parametrize(
    "facts", [7, [7, None, {}], [{"text": ["x"], "sources": 1}], [{"text": "bees " * 200, "sources": [1], "kind": {}}]]
)
def test_malformed_facts_do_not_spoil_the_analysis(open_memory, facts):
    reply = json.dumps({"facts": facts, "1": {"keywords": ["bees"], "context": "About bees"}})
    ada = open_memory(llm=ScriptedLLM(reply)).scope("ada")
    (note,) = say(ada, "I keep bees")
    assert (texts(ada), ada.get(note.id).context) == ([], "About bees")


@pytest.mark.parametrize(
    "settings",
    [Settings(facts=False), Settings(prompts=Prompts(analysis="You index notes. $tasks $shape\nNew notes:\n$notes"))],
    ids=["switched off", "own analysis prompt"],
)
def test_notes_that_were_analyzed_without_facts_get_them_only_through_enrich(open_memory, settings):
    llm = writing(HOME)
    before = open_memory(llm=llm, settings=settings).scope("ada")
    say(before, "I live in Leeds")
    assert (texts(before), before.enrich()) == ([], 0) and "facts" not in llm.prompts[0].replace("more facts", "")
    ada = open_memory(llm=llm).scope("ada")
    assert ada.flush().waiting == 0 and len(llm.prompts) == 1
    assert (ada.enrich(), ada.flush().waiting, ada.enrich(), texts(ada)) == (1, 0, 0, ["Ada lives in Leeds"])
