"""What reaches the prompt on an agent's ordinary turn, with no LLM, on the real embedding model."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from itertools import count, pairwise, product
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from amem import AgenticMemory, InvalidInputError, Message, NotFoundError
from amem.providers.local_embedder import DEFAULT_MODEL, local_embedder
from support import SMALL_TALK, assistant, exchange, prompt_text, user

THINGS = """the garden fence; my brother's guitar; the attic window; our tent; the neighbor's cat; the choir's piano;
my old camera; the school play; the hiking boots; the bread oven; the chess club; my aunt's parrot; the rowing boat;
the apple tree; the museum tour"""
HAPPENINGS = """needs some attention before winter; turned out better than I hoped; came up at dinner again;
was in the local paper; reminds me of being a child; took the whole weekend; is louder than it used to be;
made everyone laugh; looks different in the rain; has been on my mind lately"""
START = datetime(2024, 1, 8, 9, tzinfo=UTC)
_call_ids = count()


@pytest.fixture(scope="module")
def crowded_store(tmp_path_factory):
    """Three hundred notes in fifty conversations, so that nothing is found by luck."""
    folder = tmp_path_factory.mktemp("crowded") / "memory"
    topics = list(product(map(str.strip, HAPPENINGS.split(";")), map(str.strip, THINGS.split(";"))))
    with AgenticMemory(folder, worker=False) as memory:
        for number in range(50):
            turns = []
            for happening, thing in topics[3 * number : 3 * number + 3]:
                turns += [
                    user(f"{thing.capitalize()} {happening}."),
                    assistant(f"I'll keep in mind that {thing} {happening}."),
                ]
            talk(memory.scope("ada"), f"old-{number}", 5 * number, *turns, user("got it, thanks"))
    return folder


@pytest.fixture
def ada(crowded_store, folder, open_memory):
    shutil.copytree(crowded_store, folder)
    return open_memory(embedder=None).scope("ada")


def talk(scope, thread, day, *messages, **options):
    chat = scope.thread(thread, None, **{"tool_notes": True, **options})
    at = START + timedelta(days=day)
    chat.append([each.model_copy(update={"at": at + timedelta(seconds=20 * n)}) for n, each in enumerate(messages)])
    return chat


def ask(scope, *texts, day=400, **options):
    """The prompt of a new conversation whose turns are `texts`."""
    turns = [(user, assistant)[number % 2](text) for number, text in enumerate(texts)]
    return talk(scope, f"asking-{next(_call_ids)}", day, *turns, **options).context()


def tool(name, result, **arguments):
    id = f"call-{next(_call_ids)}"
    text = result if isinstance(result, str) else json.dumps(result)
    return assistant(tool_calls=[{"id": id, "name": name, "args": arguments}]), Message(
        role="tool", tool_call_id=id, content=text
    )


def order(number, product, tracking):
    fields = {"order_id": number, "status": "delivered", "placed_on": "2024-02-02", "gift_wrap": False, "coupon": None}
    fields |= {"carrier": "Parcelnet", "tracking_number": tracking, "payment": {"method": "card", "total": 84.5}}
    return fields | {"items": [{"sku": f"SKU-{n}", "name": name, "quantity": 1} for n, name in enumerate(product)]}


def test_a_follow_up_is_read_with_the_turns_before_it(ada):
    talk(ada, "a", 21, user("Our builder is Okonkwo"), assistant("Noted."))
    talk(ada, "b", 152, user("Okonkwo quoted 9,200"), assistant("Noted."))
    assert "9,200" in ask(ada, "Who is our builder?", "Okonkwo.", "what else do we know about them?").recalled


def test_a_client_that_sends_only_the_newest_message_gets_follow_ups_too(ada):
    talk(ada, "b", 152, user("Okonkwo quoted 9,200 for the roof"), assistant("Noted."))
    chat = ada.thread("now", None)
    chat.record([user("Let's talk about Okonkwo's roof quote", id="1"), assistant("Sure.", id="2")])
    assert "9,200" in chat.context([user("how much was that?", id="3")]).recalled


def test_having_asked_before_in_vain_does_not_hide_the_answer(ada):
    talk(ada, "b", 152, user("Okonkwo quoted 9,200 for the roof"), assistant("Noted."))
    question = "Remind me how much Okonkwo wanted for the roof?"
    for day in (300, 320):
        talk(ada, f"asked-{day}", day, user(question), assistant("I can't find how much Okonkwo wanted for the roof."))
    assert "9,200" in ask(ada, question).recalled


def test_what_is_remembered_of_me_can_be_asked_twice(open_memory):
    ada, question = open_memory(embedder=None).scope("ada"), "What do you remember about me?"
    talk(ada, "a", 1, user("I work as a nurse in Berlin"), assistant("Noted."))
    talk(ada, "b", 2, user(question), assistant("You are a nurse."))
    talk(ada, "c", 3, user("I am allergic to penicillin"), assistant("Noted."))
    talk(ada, "d", 4, user("How do I boil an egg?"), assistant("For ten minutes."))
    recalled = ask(ada, question).recalled
    assert "Berlin" in recalled and "penicillin" in recalled


def test_a_question_with_no_subject_is_about_the_last_conversation(ada):
    talk(ada, "a", 300, user("Where is my order?"), assistant("Late."), user("Why was that?"), assistant("Customs."))
    failure = tool("deploy", {"ok": False, "error": "migration 42 timed out"}, service="billing")
    talk(ada, "b", 310, user("Deploy billing"), *failure, assistant("It failed and was rolled back."))
    recalled = ask(ada, "Why was that?").recalled
    assert "migration 42 timed out" in recalled


def test_asking_for_news_twice_keeps_the_subject(ada):
    talk(ada, "a", 300, user("My parcel to Lyon is lost"), assistant("I opened claim C-77, which is pending."))
    talk(ada, "b", 305, user("Any news?"), assistant("Not yet."))
    recalled = ask(ada, "Any news?").recalled
    assert "C-77" in recalled and "Not yet." in recalled


def test_one_record_of_a_long_list_comes_before_the_others(ada):
    flights = [{"flight": f"TP{500 + n}", "departs": "06:15", "bags": n % 3, "gate": f"B{n}"} for n in range(40)]
    found = tool("flights", {"results": [flight | {"aircraft": "Airbus A320neo"} for flight in flights]})
    talk(ada, "a", 100, user("Find flights to Porto"), *found, assistant("Here you are."))
    recalled = ask(ada, "What gate was TP531?", recall_budget=120).recalled
    assert "TP531" in recalled and "B31" in recalled


def test_a_change_of_subject_leaves_the_old_one_behind(ada):
    context = ask(
        ada, "What did I say about the garden fence?", "It needs attention.", "Explain how vaccines train immune cells"
    )
    assert ada.memory.count_tokens(context.recalled) < 150


@pytest.mark.parametrize("message", ["any news?", "So, where were we"])
def test_a_new_conversation_sees_how_the_last_one_began_and_ended(ada, message):
    claim = "I opened claim CL-5521 with the carrier. They answer within five days."
    opening = [user("Hi"), assistant("Hello! How can I help?"), user("My parcel with the kettle never arrived")]
    talk(ada, "last", 398, *opening, assistant(claim), user("ok thanks"), assistant("You're welcome!"))
    recalled = ask(ada, message).recalled
    assert "(the last conversation)" in recalled and "kettle never arrived" in recalled and claim in recalled
    assert "thanks" not in recalled and "welcome" not in recalled


def test_the_last_conversation_is_shown_only_at_the_start(ada):
    talk(ada, "last", 398, user("My parcel never arrived"), assistant("I opened claim CL-5521."))
    assert "CL-5521" not in ask(ada, "How tall is Everest?", "8,849 meters.", "How deep is the Pacific Ocean?").recalled


@pytest.mark.parametrize("since", [0, 3], ids=["the last conversation", "an earlier one"])
def test_the_assistants_list_is_recalled(ada, since):
    desks = "Here are three desks:\n1. The Alder, oak, $240\n2. The Birk, a standing desk, $410\n3. The Corvo, $180"
    talk(ada, "desks", 390, user("Can you suggest a desk for a small room?"), assistant(desks), user("thanks!"))
    for number in range(since):
        talk(ada, f"later-{number}", 391 + number, user(SMALL_TALK[number]), assistant("I see."))
    recalled = ask(ada, f"what was the second {'desk' if since else 'one'} you suggested?").recalled
    assert all(name in recalled for name in ("Alder", "Birk", "Corvo")) and "small room" in recalled


def test_a_field_of_a_tools_result_comes_with_its_call_and_its_occasion(ada):
    for day, number, thing, tracking in [
        (31, "A-1", "toaster", "TK111"),
        (62, "A-2", "rain jacket", "TK222"),
        (93, "A-3", "lamp", "TK333"),
    ]:
        looked_up = tool("get_order", order(number, [thing, "gift card"], tracking), order_id=number)
        talk(
            ada,
            number,
            day,
            user(f"The {thing} from order {number} came damaged"),
            *looked_up,
            assistant("I'm sorry. I've refunded it."),
        )
    recalled = ask(ada, "the insurer wants the tracking number for that damaged jacket").recalled
    (line,) = [line for line in recalled.splitlines() if "TK222" in line]
    assert line.startswith(" tool get_order(order_id: A-2):") and '"' not in line and "null" not in line
    assert "rain jacket from order A-2 came damaged" in recalled


def test_one_endless_thread_has_occasions_too(ada):
    errands = [("toaster", "TK111"), ("rain jacket", "TK222"), *((f"book number {n}", f"TK9{n}") for n in range(24))]
    messages = []
    for number, (thing, tracking) in enumerate(errands):
        looked_up = tool("get_order", order(f"A-{number}", [thing], tracking), order_id=f"A-{number}")
        messages += [user(f"Where is my {thing}?"), *looked_up, assistant(f"Your {thing} was delivered.")]
    talk(ada, "endless", 399, *messages, *exchange(0), *exchange(1))
    chat = ada.thread("endless", 1500, tool_notes=True)
    chat.append(user("what was the tracking number of my jacket?"))
    assert "TK222" in chat.context().recalled


def test_tool_notes_takes_names_and_reads_a_printed_dict(open_memory):
    ada = open_memory().scope("ada")
    steps = [*tool("get_order", str({"carrierName": "Zürich Post"}), order_id=7), *tool("get_weather", "Zürich: rain")]
    talk(ada, "t", 0, user("Look it up"), *steps, tool_notes=["get_order"])
    assert [note.role for note in ada.notes()] == ["user", "tool"]
    assert " tool get_order(order_id: 7): carrierName: Zürich Post" in ada.recall("which carrier?").text


def test_a_result_brings_the_same_failure_and_its_fix_after_what_the_model_has_seen(ada):
    failure = "E psycopg.OperationalError: server does not support SSL, but SSL was required\n{} failed in {}s"
    steps = [
        *tool("shell", failure.format(14, 3.1), command="pytest"),
        *tool("shell", "14 passed", command="PGSSLMODE=disable pytest"),
    ]
    talk(ada, "before", 100, user("Check that the billing branch is fine"), *steps, assistant("All green."))
    chat = talk(ada, "now", 400, user("Ship the invoices feature"))
    first = chat.context()
    chat.append(tool("shell", "README.md\nsetup.py", command="ls"))
    second = chat.context()
    chat.append(tool("shell", failure.format(9, 2.4), command="pytest -x"))
    third = chat.context()
    assert "PGSSLMODE" not in prompt_text(second) and second.additions == []
    assert "does not support SSL" in third.additions[0][1] and "PGSSLMODE=disable pytest" in third.messages[-1].text
    chat.append(tool("shell", "9 passed", command="PGSSLMODE=disable pytest -x"))
    prompts = [each.to_openai() for each in (first, second, third, chat.context())]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(prompts))
    assert all("<memory>" not in message.text for message in chat.messages())


def test_forgetting_in_a_tool_loop_takes_back_what_the_turn_recalled(ada):
    secret = ada.add("My locker code is 4821")
    chat = talk(ada, "now", 400, user("What is my locker code?"))
    assert "4821" in chat.context().recalled
    ada.forget(secret.id)
    chat.append(tool("clock", "noon"))
    assert "4821" not in prompt_text(chat.context())


def test_requests_that_need_no_memory_take_little(ada):
    requests = ["Write a sonnet about the sea", "What is the square root of 144?", "How do I descale a kettle?"]
    assert sum(ada.recall(request).tokens for request in requests) / len(requests) < 150


def test_i_is_the_one_who_is_speaking(ada):
    names = ["Asha", "Bruno", "Chen", "Dagny", "Emeka", "Farid"]
    for number, name in enumerate(names):
        said = (
            "Mine is the one marked 731, by the door"
            if name == "Chen"
            else f"My locker number is 10{number}, that's my locker"
        )
        talk(ada, "gym", 300 + number, user("Which lockers are free?", name=name), user(said, name=name))
    talk(ada, "gym", 350, user("When does the sauna open on weekends?", name="Chen"))
    chat = talk(ada, "now", 400, user("what's my locker?", name="Chen"), recall_budget=400)
    assert "731" in chat.context().recalled


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Я продал машину", "Что с моей машиной?"),
        ("Wir haben zwei Häuser gekauft", "Was ist mit dem Haus?"),
        ("Dün arabamı sattım", "Arabaya ne oldu?"),
        ("Ayer vendimos la bicicleta", "¿Qué vendieron?"),
        ("Ostin uuden talon", "Mitä talossa on?"),
    ],
)
def test_regular_inflections_match_with_no_setting(ada, text, query):
    ada.add(text)
    hit = ada.search(query)[0]
    assert hit.note.content == text and hit.why["words"] > 0
    assert text in ada.recall(query).text


@pytest.mark.parametrize("reply", ["<think>maybe 2222</think>It is 4410.", "maybe 2222</think>\n\nIt is 4410."])
def test_thinking_is_not_recalled(open_memory, reply):
    ada = open_memory().scope("ada")
    chat = talk(ada, "t", 0, user("What is the door code?"), assistant(reply))
    text = ada.recall("door code").text
    assert "It is 4410." in text and "2222" not in text and chat.messages()[-1].text == reply


def test_a_long_reply_is_shown_by_whole_items_and_lines_under_their_heading(ada):
    steps = "\n".join(f"- Step {n}: {text}. Then wait a little, and go on." for n, text in enumerate(SMALL_TALK * 3))
    code = "\n".join(f"backup_{n} = snapshot(volume, keep_days={n}, compress=True)" for n in range(60))
    safety = "### Fire safety\n- Test the smoke alarm. Do it monthly."
    reply = f"### Daily chores\n{steps}\n\n{safety}\n\n```python\n{code}\n```"
    talk(ada, "t", 200, user("Plan my household routine"), assistant(reply))
    text = ada.recall("what did you say about the smoke alarm?", budget=400).text
    assert "### Fire safety" in text and "- Test the smoke alarm. Do it monthly." in text
    text = ada.recall("what did you say about snapshot backups?", budget=400).text
    shown = [line.strip(" …") for line in text.splitlines() if "keep_days" in line or "- Step" in line]
    assert shown and len(shown) < 60 and all(line.removeprefix("assistant: … ") in reply.splitlines() for line in shown)


def test_the_text_has_todays_date_a_weekday_where_needed_and_a_mark_for_skipped_turns(ada):
    turns = [
        user("I saw the dentist last Friday"),
        *(user(text) for text in SMALL_TALK * 2),
        user("The dentist billed me 80"),
    ]
    talk(ada, "t", 301, *turns)
    recalled = ask(ada, "when did I see the dentist and what did it cost?", recall_budget=200).recalled
    assert "Today is Tuesday 11 February 2025." in recalled and "Monday 4 November 2024" in recalled
    assert "\n …\n" in recalled[recalled.index("last Friday") : recalled.index("billed me")]


def test_an_embedder_whose_cosines_are_all_high_is_calibrated(open_memory):
    default = local_embedder(DEFAULT_MODEL)

    class Squeezed:
        """As e5 does, it gives unrelated texts a cosine of about 0.8."""

        name = "squeezed"

        def embed(self, texts):
            vectors = default.embed(texts)
            return np.column_stack([vectors / np.linalg.norm(vectors, axis=1, keepdims=True), [2.0] * len(texts)])

    ada = open_memory(embedder=Squeezed()).scope("ada")
    ada.add_many({"text": text, "at": f"2024-01-{day + 1:02}"} for day, text in enumerate(SMALL_TALK))
    ada.add_many(["I adopted a kitten called Miso", "My kitten Miso sleeps all day"])
    ada.flush()
    assert ada.recall("Explain quantum chromodynamics").text == ""
    assert "Miso" in ada.recall("Do I have a cat?").text
    linked = [note.content for note in ada.notes() if note.links]
    assert "My kitten Miso sleeps all day" in linked and len(linked) <= 4


@pytest.mark.parametrize("zone", ["UTC-12", "Pacific/Kiritimati", ZoneInfo("America/Los_Angeles")])
def test_a_message_without_a_time_is_dated_by_the_users_own_day(open_memory, zone):
    ada = open_memory().scope("ada")
    ada.thread("t", timezone=zone).append(user("The plumber comes tomorrow"))
    (note,) = ada.notes()
    hours = {"UTC-12": [-12], "Pacific/Kiritimati": [14]}.get(zone, [-8, -7])
    assert note.at.utcoffset() in [timedelta(hours=each) for each in hours]
    assert ada.search((note.at + timedelta(days=1)).date().isoformat())[0].why["date"] > 0
    recalled = ada.thread("next", timezone=zone).context([user("When is the plumber coming?")]).recalled
    assert f"Today is {note.at:%A} {note.at.day} {note.at:%B %Y}." in recalled


@pytest.mark.parametrize("zone", ["Mars/Olympus", "/etc/localtime", 5])
def test_an_unknown_time_zone_is_refused(open_memory, zone):
    with pytest.raises(InvalidInputError, match="timezone"):
        open_memory().scope("ada").thread("t", timezone=zone)


def test_another_scope_competes_fairly_with_a_users_own_chats(ada):
    company = ada.memory.scope("company")
    company.add_document(
        "Returns are accepted for 45 days after delivery.\n\n" + "Shipping is free. " * 60, key="policy"
    )
    recall = ada.recall("can I still return my hiking boots?", 300, also=["company"])
    assert 'From "company"' in recall.text and "45 days" in recall.text and recall.tokens <= 300


def test_explain_agrees_with_recall_and_names_the_true_reason(ada):
    repeats = ada.add_many({"text": "My garden fence is green", "at": "2024-02-02"} for _ in range(2))
    query, notes = "what about my garden fence?", list(ada.notes())
    shown = {note.id for note in ada.recall(query, 100).notes}
    explained = {
        note.id: ada.explain(query, note.id, 100) for note in notes if "fence" in note.content or note.id in shown
    }
    assert {id for id, each in explained.items() if each.shown} == shown
    assert any("budget" in each.reason for each in explained.values())
    assert any("repeat" in explained[note.id].reason for note in repeats)
    assert all(sum(each.why.values()) == pytest.approx(each.score) and each.rank for each in explained.values())
    assert all(list(each.why.values()) == sorted(each.why.values(), key=abs)[::-1] for each in explained.values())
    assert "floor" in ada.explain("Explain quantum chromodynamics", notes[0].id).reason
    assert "filter" in ada.explain(query, notes[0].id, since="2024-06-01").reason
    with pytest.raises(NotFoundError):
        ada.explain(query, "0123456789abcdef")


def test_a_thread_explains_its_latest_prompt_in_any_process(ada, open_memory):
    chat = talk(ada, "now", 400, user("what about my garden fence?"))
    context = chat.context()
    chat.append(assistant("It needs attention."))
    asked, reply = ada.notes(thread="now")
    for each in (chat, open_memory(embedder=None).scope("ada").thread("now", None, tool_notes=True)):
        assert all(each.explain(note.id).shown for note in context.notes[:3])
        assert "window" in each.explain(asked.id).reason and not each.explain(reply.id).shown


def ask_later(scope, *texts, **options):
    """As `ask`, but after a conversation about something else."""
    talk(scope, "meanwhile", 397, user("How do I center a div?"), assistant("Use flexbox on its parent."))
    return ask(scope, *texts, **options).recalled


def test_an_allergy_said_in_passing_comes_with_a_later_recipe(ada):
    recipe = "Satay noodles: whisk peanut butter, soy sauce and lime, toss with noodles, and top with crushed peanuts."
    objection = "omg no peanuts, that's an epipen situation for me. sesame too"
    turns = [
        user("quick noodle recipe?"),
        assistant(recipe),
        user(objection),
        assistant("Sorry! Use sunflower butter."),
    ]
    talk(ada, "noodles", 100, *turns)
    assert objection in ask_later(ada, "how do i make hummus")


@pytest.mark.parametrize(
    ("question", "answer", "correction"),
    [
        ("What size are my tyres?", "Your tyres are 205/55 R16.", "That's not right. They are 225/45."),
        ("Welche Größe haben meine Reifen?", "Deine Reifen sind 205/55 R16.", "Nein, das ist falsch. Es sind 225/45."),
        ("我的轮胎是什么尺寸？", "你的轮胎是205/55 R16。", "不对，是225/45。"),
    ],
)
def test_an_answer_is_never_shown_without_its_correction(ada, question, answer, correction):
    talk(ada, "tyres", 100, user(question), assistant(answer), user(correction))
    assert correction in ask_later(ada, question)
    for budget in range(10, 120, 10):
        text = ada.recall(question, budget).text
        assert correction in text or "205/55" not in text


def test_a_question_that_got_no_answer_does_not_hide_the_remark_that_has_it(ada):
    talk(ada, "sofa", 100, user("Our beagle Pickle chewed the sofa"), assistant("Oh dear."))
    talk(ada, "asked", 200, user("What is my dog's name?"), assistant("I don't know."))
    assert "Pickle" in ask_later(ada, "What is my dog's name?")


def test_repeats_of_an_event_keep_their_count_and_dates(ada):
    days = range(100, 170, 10)
    for day in days:
        talk(ada, f"vet-{day}", day, user("Took the cat to the vet"), assistant("I hope she is well."))
    recalled = ask_later(ada, "How many times did I take the cat to the vet?")
    (line,) = [line for line in recalled.splitlines() if "Took the cat" in line]
    dates = [START + timedelta(days=day) for day in days]
    assert "7 times" in line and all(f"{each.day} {each:%B %Y}" in line for each in dates)


def test_events_of_one_kind_in_other_words_are_all_listed(ada):
    concerts = [
        "Saw Radiohead live last night, my ears are still ringing",
        "We had front row seats for the symphony on Saturday",
        "Just got back from the Beyoncé show at the stadium",
        "Went to a tiny jazz gig in a cellar bar",
        "The Coldplay concert was worth every penny",
        "Spent the evening at an open-air folk music festival",
    ]
    for number, text in enumerate(concerts):
        talk(ada, f"concert-{number}", 21 + 30 * number, user(text), assistant("That sounds lovely."))
    recalled = ask_later(ada, "List all the concerts I have been to")
    assert [text for text in concerts if text not in recalled] == []


def test_the_last_conversation_is_shown_only_to_a_message_that_goes_on_from_it(ada):
    talk(
        ada, "last", 398, user("I start rehab for my drinking on Monday"), assistant("I asked the clinic to call you.")
    )
    assert ask(ada, "Convert 12 miles to kilometres", store=False).recalled == ""
    assert "rehab" in ask(ada, "Any news?").recalled


def test_the_demos_shop_is_the_one_whose_lease_was_signed(open_memory):
    marta = open_memory(embedder=None).scope("marta")
    marta.import_file(Path(__file__).parents[1] / "examples" / "demo_conversation.jsonl")
    (lease,) = [note for note in marta.notes() if note.role == "user" and "signed" in note.content.lower()]
    assert lease.content in marta.thread("new", None).context([user("Where is my shop?")]).recalled


def test_a_question_about_this_month_gets_something_of_each_topic(ada):
    topics = ["the tax return", "a wedding speech", "the kitchen budget", "a Python scraper", "my marathon plan"]
    for number, topic in enumerate(topics):
        turns = [user(f"Help me with {topic}"), assistant("Here is a draft."), user("Shorter"), assistant("Done.")]
        talk(ada, topic, 392 + 2 * number, *turns)
    talk(ada, "before", 375, user("Help me with a cover letter"), assistant("Here is a draft."))
    recalled = ask(ada, "What have we been working on this month?", day=405, recall_budget=300).recalled
    assert all(topic in recalled for topic in topics)


def test_a_reply_never_reads_as_the_answer_to_another_question(open_memory):
    ada = open_memory().scope("ada")
    turns = [user("Is the kayak insured?"), assistant("No. " * 300), user("And the car? " * 40)]
    talk(ada, "t", 0, *turns, assistant("Yes, it is insured, unlike a kayak."))
    lines = ada.recall("Is my kayak insured?", 60).text.splitlines()
    assert lines[1:] == [
        " user: Is the kayak insured?",
        " assistant (answering another message): Yes, it is insured, unlike a kayak.",
    ]


def test_a_speakers_name_that_is_also_a_word_is_searched_as_written(ada):
    ada.add("I like cycling", speaker="Bill")
    bill = ada.add("The bill came to 84 euros", speaker="Ann")
    assert ada.search("How much was the bill?")[0].note.id == bill.id
    assert ada.search("What does Bill like?")[0].note.speaker == "Bill"


@pytest.mark.parametrize(
    ("text", "day"),
    [
        ("Dentist on Friday", "2024-03-08"),
        ("I saw the dentist on Friday", "2024-03-01"),
        ("Ich war gestern beim Zahnarzt", "2024-03-05"),
        ("Tengo dentista el 20 de marzo", "2024-03-20"),
        ("The dentist was on 28 December", "2023-12-28"),
    ],
)
def test_a_day_is_counted_from_when_it_was_said(open_memory, text, day):
    ada = open_memory().scope("ada")
    ada.add_many({"text": each, "at": "2024-03-06"} for each in [*SMALL_TALK, text])  # a Wednesday
    assert ada.search(day)[0].note.content == text


def test_what_is_coming_up_is_what_lies_ahead(ada):
    ada.add_fact("Ada goes to Rome on 10 November 2024", at="2024-10-01", expires="2024-11-15")
    ada.add_fact("Ada's sister marries on 14 February 2025", at="2024-10-01")
    recalled = ask(ada, "what's coming up for me?", day=349, recall_budget=100).recalled  # on 22 December
    assert "marries" in recalled and "Rome" not in recalled
    assert "(past, ended 15 November 2024): Ada goes to Rome" in ask(ada, "When was my trip to Rome?").recalled


def test_files_that_were_read_do_not_crowd_out_what_failed_and_what_worked(ada):
    source = "\n".join(f"def export_ledger_{n}(ledger):\n    return write_csv(ledger, part={n})" for n in range(40))
    steps = [message for n in range(20) for message in tool("read_file", f"# part {n}\n{source}", path=f"ledger{n}.py")]
    steps += tool("shell", "PermissionError: /var/exports is read-only", command="make export")
    steps += tool("shell", "3 files written", command="make export OUT=/tmp")
    talk(ada, "run", 100, user("The ledger export is broken"), *steps, assistant("It writes to /tmp now."))
    recalled = ask_later(ada, "The ledger export fails again. What did we do last time?", recall_budget=400)
    assert "read-only" in recalled and "OUT=/tmp" in recalled


def test_no_way_into_a_prompt_leads_out_of_its_project(open_memory):
    memory = open_memory()
    ada, team = memory.scope("ada"), memory.scope("team")
    for project, word in (("shop", "quokka"), ("blog", "wombat"), (None, "dingo")):
        talk(ada, word, 1, user(f"The deploy script is {word}"), assistant(f"Noted, {word}."), project=project)
        ada.add(f"deploy with {word}", at=START, project=project)
        ada.add_fact(f"The deploy host is {word}", project=project)
        team.add(f"Our deploy key is {word}", project=project)
    memory.flush()
    for project, expected in (("shop", {"quokka", "dingo"}), ("blog", {"wombat", "dingo"}), (None, {"dingo"})):
        texts = [ada.recall("deploy", also=["team"], project=project).text]
        texts.append(ask(ada, "Any news on the deploy?", project=project, store=False).recalled)
        assert all({word for word in ("quokka", "wombat", "dingo") if word in text} == expected for text in texts)
    hidden = ada.search("quokka")[0].note
    assert "another project" in ada.explain("deploy", hidden.id).reason
