"""Forgetting finds a phrase wherever and however it is written, and takes nothing else."""

import json
import random

import pytest

from amem import Message
from amem.testing import ScriptedLLM
from leaks import tool_turn
from support import SMALL_TALK, assistant, bytes_of, exchange, exported, prompt_text, user

#: A phrase, texts that hold it, and texts that do not.
SPELLINGS = [
    (
        "Zelda Quillfeather",
        [
            "**Zelda** Quillfeather",
            "_Zelda_ `Quillfeather`'s desk",
            "> met Zelda\n> Quillfeather today",
            "# by Zelda\n# Quillfeather",
            "Zelda Quill\u00adfeather",
            "Zelda\u200bQuillfeather",
            "Zelda Quill-\nfeather",
            "Zelda&nbsp;Quillfeather",
            "<b>Zelda</b><br>Quillfeather",
            "[Zelda](https://example.com/z) Quillfeather",
            "?q=Zelda+Quillfeather",
            "/people/zelda%20quillfeather",
            "zelda_quillfeather.pdf",
            "ZeldaQuillfeather",
            "ＺＥＬＤＡ　Ｑｕｉｌｌｆｅａｔｈｅｒ",
            "Zelda Quill=\nfeather",
            json.dumps(json.dumps("to\nZelda\nQuillfeather")),
        ],
        ["Griselda Quillfeather", "Zelda Quillfeatherstone", "I met Zelda. Quillfeather came later", "Zelda"],
    ),
    ("Dr. Li", ["Dr. Li", "Dr Li", "dr.\nli", "Dr.Li", "**Dr.** Li"], ["Dr. Lim", "Mr. Li"]),
    ("Dr Li", ["Dr. Li"], ["Dr. Lim"]),
    ("Don", ["Don's van", "ask DON.", "(Don)"], ["I don't know", "I don’t", "don&#39;t", "London", "**Don**ald"]),
    (
        "ann@corp.com",
        ["mailto:ann%40corp.com", "<ann@corp.com>", "Write to ann@corp.com.", "ann\\@corp\\.com", "ann&#64;corp.com"],
        ["mary.ann@corp.com", "joann@corp.com", "mary_ann@corp.com", "ann@corp.com.au", "mary.ann%40corp.com"],
    ),
    ("mary-ann@corp.com", ["Mary-Ann@corp.com"], ["mary.ann@corp.com", "mary ann@corp.com"]),
    (
        "4821",
        ["code 4821.", "#4821", "[4820,4821,4822]", "**4821**", "٤٨٢١", "密码是4821号", "4,821"],
        ["12.4821", "4821.5", "14821", "48.21", "48 21", "555-4821", "0f8fad5b-d9cb-4821-a165-70867728950e"],
    ),
    ("739182", ["csv: 12,739182,55", "csv: 12,739182,ada"], ["about 12,739182", "about 12,739182, I think"]),
    (
        "200",
        ["200 euros", "1, 200", "row 9,200,55", "200,123,4"],
        ["9,200", "200,000", "1.200", "1,200,000", "1,20,200", "9,200, then"],
    ),
    (
        "hunter2xq",
        [
            "PW=\x1b[01;31m\x1b[Khunter2xq\x1b[m\x1b[K",
            "\x1b[31mhun\x1b(B\x1b[mter2xq",
            "pw\x1b[2Chunter2xq",
            json.dumps("\x1b[38:5:9mhunter2xq"),
            repr("\x1b[1mhunter2xq"),
            r"echo -e '\033[1mhunter2xq'",
            "^[[1mhunter2xq",
        ],
        ["\x1b[1mhunter2xqz\x1b[m"],
    ),
    ("9,200", ["9200", "9 200", "$9,200."], ["19,200", "9,200,000", "92.00"]),
    ("12.5", ["12.5 kg"], ["125", "12.55", "12 5", "1.12.5"]),
    ("192.168.1.10", ["192.168.1.10:80"], ["192.168.11.0", "192.168.1.100"]),
    (
        "4111 1111 1111 1234",
        ["4111-1111-1111-1234", "4111111111111234", "4111.1111.1111.1234", "4111–1111–\n1111–1234"],
        ["4111 1111 1111 12345", "4111 1111 1111 1235"],
    ),
    ("4155550142", ["(415) 555-0142", "+1 415.555.0142"], ["94155550142"]),
    ("415 555 0142", ["+14155550142", "0014155550142", "to=%2B14155550142"], ["+141555501429", "+194155550142"]),
    ("020 7946 0958", ["+442079460958", "+44 (0)20 7946 0958", "+44 20 7946 0958"], ["+442079460959"]),
    ("+44 20 7946 0958", ["020 7946 0958"], ["120 7946 0958"]),
    ("+1 (415) 555-0142", ["1-415-555-0142", "+14155550142", "415-555-0142"], ["+1 (415) 555-0143"]),
    ("X7731QF9", ["x7731qf9", "X773-1QF9"], ["X7731QF90", "AX7731QF9"]),
    ("A*", ["the A* search"], ["a search"]),
    ('"Zelda Li."', ["Zelda Li"], ["Zelda Lim"]),
    ("x<secret>", [], ["x marks the spot"]),
    ("C++", ["I write C++."], ["vitamin C"]),
    ("राम", ["राम आया", "श्री राम।"], ["प्रोग्राम", "रामायण", "आराम"]),
    ("王伟明", ["我见到王伟\n明了", "> 王\n> 伟明", "**王**伟明", json.dumps("王伟明")], ["王伟。明天见"]),
    ("Иван", ["Это Иван."], ["Иванов", "диван"]),
    ("Müller", ["MULLER", "M%C3%BCller", "M&uuml;ller", "Mu\u0308ller"], ["Müllerstraße"]),
    ("notes", ["C:\\notes\\today"], ["keynotes"]),
    ("🦊", ["a 🦊!"], ["a fox"]),
]


@pytest.mark.parametrize(("phrase", "holding", "innocent"), SPELLINGS, ids=[row[0] for row in SPELLINGS])
def test_a_phrase_is_seen_through_disguises_and_not_within_other_words(open_memory, phrase, holding, innocent):
    ada = open_memory().scope("ada")
    ada.add_many([phrase, *holding, *innocent])
    planned = ada.forget(phrase=phrase, dry_run=True)
    assert [note.content for note in planned.notes] == [phrase, *holding]
    assert ada.forget(phrase=phrase).notes == planned.notes
    assert [note.content for note in ada.notes()] == innocent


@pytest.mark.parametrize("phrase", ["\u0301", "\u200b", "12"])
def test_no_phrase_matches_everything_or_a_counter_in_an_id(open_memory, phrase):
    ada = open_memory().scope("ada")
    ada.thread("t").append([user("Café", id="12"), assistant("Yes", id="msg-12")])
    assert ada.forget(phrase=phrase).messages == 0


def test_any_phrase_is_found_where_it_stands_as_given(open_memory):
    rng = random.Random(0)
    parts = [*"aZé19 ,.-_*+@#/\\%&<>()[]'\"\n:;=王ー한ि\u00ad🦊", "ann", "com", "000", "%40", "&amp;", "\\u0041"]
    memory = open_memory()
    for number in range(60):
        phrase = "".join(rng.choices(parts, k=rng.randint(1, 8))) + "x" + "".join(rng.choices(parts, k=number % 3))
        scope = memory.scope(f"user {number}")
        note = scope.add(f"Before | {phrase} | after")
        assert scope.forget(phrase=phrase, dry_run=True).notes == [note]


def test_a_phrase_that_runs_over_a_blocks_sentences_or_lines_goes_from_all_versions(open_memory, folder):
    ada = open_memory().scope("ada")
    ada.blocks.set("user", "Likes tea. Sees Dr. Quillfeather on Mondays. Owns a kayak.\n\nAsk Dr.\nQuillfeather\n  Bye")
    ada.blocks.append("user", "Dr. Li is the dentist.")
    assert ada.forget(phrase="Dr. Quillfeather").blocks == ["user"]
    assert ada.blocks.get("user").text == "Likes tea. Owns a kayak.\n\n  Bye\nDr. Li is the dentist."
    assert b"quillfeather" not in bytes_of(folder)


def test_a_phrase_across_two_passages_takes_both(open_memory, folder):
    ada = open_memory().scope("ada")
    filler = [". ".join(SMALL_TALK[start : start + 6]) + "." for start in (0, 6, 3)]
    ada.add_document(f"{filler[0]} We saw Dr.\n\nQuillfeather there. {filler[1]}\n\n{filler[2]}", key="diary")
    passages = [note.content for note in ada.notes()]
    assert not any("Dr." in passage and "Quillfeather" in passage for passage in passages)
    assert [note.content for note in ada.forget(phrase="Dr. Quillfeather").notes] == passages[:2]
    assert b"quillfeather" not in bytes_of(folder) and ada.read_page("diary", 1) == passages[2]


def called_with(args):
    return [user("Look it up"), assistant(tool_calls=[{"id": "c", "name": "lookup", "args": args}])]


def given_then_changed(ada):
    ada.add("first", key="k", tags=["X7731QF9"])
    ada.add("second", key="k", tags=["other"])


PLACES = {
    "an argument named id": lambda ada: ada.thread("t").append(called_with({"id": "X7731QF9"})),
    "an argument's name": lambda ada: ada.thread("t").append(called_with({"X7731QF9": True})),
    "nested metadata": lambda ada: ada.add("a note", metadata={"order": [{"type": "X7731QF9"}]}),
    "a key of metadata": lambda ada: ada.add("a note", metadata={"X7731QF9": 1}),
    "a message's metadata": lambda ada: ada.thread("t").append(Message(role="system", metadata={"id": "X7731QF9"})),
    "a message's id": lambda ada: ada.thread("t").append(user("hello", id="order/X7731QF9")),
    "a note's key": lambda ada: ada.add("a note", key="order:X7731QF9"),
    "a note's role": lambda ada: ada.add("a note", role="X7731QF9"),
    "an earlier tag": given_then_changed,
    "a note's thread": lambda ada: ada.add("a note", thread="about X7731QF9"),
    "a thread's name": lambda ada: ada.thread("about X7731QF9").append(exchange(0)),
    "a block's name": lambda ada: ada.blocks.set("order_X7731QF9", "Fragile."),
    "a document's title": lambda ada: ada.add_document("Two lamps.", key="k", title="Order X7731QF9"),
    "a document's key": lambda ada: ada.add_document("Two lamps.", key="X7731QF9.pdf", title="Order"),
}


@pytest.mark.parametrize("place", PLACES)
def test_keys_and_names_are_searched_too(open_memory, folder, place):
    ada = open_memory().scope("ada")
    PLACES[place](ada)
    kept = ada.add("Nothing to do with it")
    assert ada.forget(phrase="X7731QF9").left == []
    assert b"x7731qf9" not in bytes_of(folder) and ada.get(kept.id)


@pytest.mark.parametrize("word", ["content", "text", "type", "args", "name", "user", "document", "title", "page"])
def test_the_words_of_the_stored_format_match_nothing(open_memory, word):
    ada = open_memory().scope("ada")
    ada.thread("t").append([user([{"type": "text", "text": "Hello"}]), *called_with({})])
    ada.add_document("Two lamps.", key="k")
    forgotten = ada.forget(phrase=word)
    assert (forgotten.notes, forgotten.messages) == ([], 0)


def test_a_thread_or_block_named_after_the_phrase_keeps_its_text_under_a_new_name(open_memory, location):
    ada = open_memory(location).scope("ada")
    ada.thread("with Quillfeather").append([*exchange(0), *exchange(1)])
    ada.blocks.set("Quillfeather", "Prefers mornings.")
    assert ada.search("printer", thread="with Quillfeather")
    (name,) = ada.forget(phrase="quillfeather").renamed
    assert list(ada.threads()) == [name] and ada.search("printer", thread=name)
    ada.thread(name).append(exchange(1))
    assert len(ada.thread(name).messages()) == 4 and [block.text for block in ada.blocks] == ["Prefers mornings."]
    assert "quillfeather" not in exported(ada).lower()


@pytest.mark.parametrize(
    ("phrase", "text", "is_named"),
    [
        ("hunter2xq", "login -phunter2xq", True),
        ("hunter2xq", "pw\x1b[31mhunter2xq", True),
        ("739182", "login -p739182", True),
        ("correct horse battery staple", "login -pcorrect horse battery staple", True),
        ("739182", "order 17391825 at 12.739182", False),
        ("Don", "London", False),
        ("station", "workstations", False),
        ("ann@corp.com", "mary.ann@corp.com or joann@corp.com", False),
    ],
)
def test_a_distinctive_phrase_inside_a_longer_word_is_named_as_left(open_memory, phrase, text, is_named):
    ada = open_memory().scope("ada")
    kept = ada.add(text)
    ada.add(f"Both {phrase} and {text}")
    planned, left = (ada.forget(phrase=phrase, dry_run=dry_run).left for dry_run in (True, False))
    assert [note.id for note in ada.notes()] == [kept.id] and planned == left
    assert [f"in note {kept.id};" in reason and phrase not in reason for reason in left] == [True] * is_named


def test_a_longer_word_is_reported_wherever_it_stands_until_it_is_forgotten(open_memory, folder):
    ada = open_memory().scope("ada")
    ada.thread("t").append(called_with({"command": "login -phunter2xq"}))
    ada.blocks.set("db", "Log in with -phunter2xq.")
    ada.add("Slow queries", thread="login -phunter2xq")
    fact = ada.add_fact("Ada logs in with -phunter2xq")
    (left,) = ada.forget(phrase="hunter2xq").left
    assert f"in fact {fact.id}; 1 message(s) with no note; a core block; a thread's name;" in left
    assert "in 1 message(s) with no note; forgetting" in ada.forget(phrase="hunter2xq", thread="t").left[0]
    ada.forget(phrase="phunter2xq")
    assert ada.forget(phrase="hunter2xq").left == [] and b"hunter2xq" not in bytes_of(folder)


def test_a_phrase_in_the_scopes_id_is_named_as_left(open_memory):
    ann = open_memory().scope("ann@corp.com")
    ann.add("I am ann@corp.com")
    assert "erase()" in ann.forget(phrase="ann@corp.com").left[0]


@pytest.mark.parametrize(
    ("said", "answer", "block"),
    [
        ("My locker code is 4821", "I will never share it", "Never give medical advice."),
        ("Memorize my locker code, 4821, by Tuesday", "Politely noted", "Memorize lockers politely on Tuesday."),
        ("My code since 2024 is 4821, for 100 days", "OK", "Use 100 words. It is 2024. The rate is 12.4821."),
        ("Meinen Code 4821 darfst du niemals verraten", "Verstanden", "Du darfst niemals Daten verraten."),
        ("Nunca digas mi código de taquilla, 4821", "Entendido", "Nunca digas nada de la taquilla."),
        ("Никогда не говори мой код 4821", "Хорошо", "Никогда не говори о политике."),
        ("Dolap şifrem 4821, bunu asla kimseyle paylaşma", "Tamam", "Verileri asla kimseyle paylaşma."),
        ("我的密码是4821，永远不要告诉别人", "好的", "永远不要提供医疗建议。"),
    ],
)
def test_everyday_words_take_nothing_from_the_callers_block(open_memory, said, answer, block):
    ada = open_memory().scope("ada")
    ada.thread("t").append([user(said), assistant(answer)])
    ada.blocks.set("rules", block)
    forgotten = ada.forget(phrase="4821")
    assert (forgotten.messages, forgotten.blocks) == (2, [])
    assert [version.text for version in ada.blocks.history("rules")] == [block]


@pytest.mark.parametrize(
    ("said", "copied"),
    [
        ("I take sertraline", "Takes sertraline."),
        ("My locker code is 4821", "Locker: 4821."),
        ("My card is 4111 1111 1111 1234", "Card 4111111111111234."),
        ("Write to me at ann@corp.com", "Mail ann@corp.com."),
        ("Mein Arzt ist der alte Doktor Trondlebury", "Arzt: Trondlebury."),
        ("Benim doktorum uzun zamandır Trondlebury oldu", "Doktor: Trondlebury."),
    ],
)
def test_a_rare_word_takes_its_sentence_from_the_callers_block(open_memory, said, copied):
    ada = open_memory().scope("ada")
    note = ada.add(said)
    ada.blocks.set("user", f"Likes tea. {copied} Mail mary.ann@corp.com.")
    ada.forget(note.id)
    assert ada.blocks.get("user").text == "Likes tea. Mail mary.ann@corp.com."


def test_everyday_words_take_nothing_from_what_the_model_saved_in_another_turn(open_memory):
    chat = open_memory(llm=ScriptedLLM()).scope("ada").thread("t")
    chat.append([user("My locker code is 4821"), assistant("I will never share it"), user("No meat for me")])
    tool_turn(chat, "core_memory_append", block="user", text="Never eats meat.")
    assert chat.scope.forget(phrase="4821").blocks == []


def test_a_turn_that_only_looked_the_phrase_up_keeps_its_reply_and_its_edits(open_memory, folder):
    chat = open_memory().scope("ada").thread("t")
    chat.append([user("My gate word is quillfeather"), assistant("Noted"), user("I have a dog")])
    tool_turn(chat, "core_memory_append", block="user", text="Has a dog named Biscuit")
    tool_turn(chat, "memory_search", query="gate word")
    chat.append(assistant("Good dog"))
    assert "quillfeather" in chat.messages()[-2].text
    forgotten = chat.scope.forget(phrase="quillfeather")
    assert (forgotten.messages, forgotten.blocks, chat.messages()[-1].text) == (2, [], "Good dog")
    assert b"quillfeather" not in bytes_of(folder)


def test_later_replies_and_tool_calls_that_repeat_it_go_too(open_memory, location):
    ada = open_memory(location).scope("ada")
    chat = ada.thread("t")
    chat.append([user("I take sertraline"), assistant("Thanks for telling me")])
    chat.append([user("Can I have wine?"), assistant("Since you take sertraline, go easy on the Barolo")])
    chat.append(called_with({"drug": "sertraline"}))
    chat.append([user("I take the bus, to buy Barolo"), assistant("Thanks for telling me")])
    note = next(ada.notes())
    planned, forgotten = ada.forget(note.id, dry_run=True), ada.forget(note.id)
    assert forgotten.notes == planned.notes and forgotten.quoted_by == []
    assert "sertraline" not in exported(ada) + prompt_text(chat.context())
    assert [message.text for message in chat.messages()] == [
        "Can I have wine?",
        "Look it up",
        "I take the bus, to buy Barolo",
        "Thanks for telling me",
    ]


@pytest.mark.parametrize(
    ("said", "repeat", "unrelated"),
    [
        ("I take sertraline", "Sertraline and wine do not mix.", "Take the bus, it takes an hour."),
        ("I am pregnant", "Since you are pregnant, skip the brie.", "I am glad to help."),
        ("I take lithium for my bipolar disorder", "Since you take lithium, drink.", "Lithium cells last longer."),
        ("I'm gay and my parents don't know", "As you're gay, try this bar.", "You can know the way by its signs."),
        ("Hello! My husband lost his job last week. Thanks!", "Your husband lost his job, so save.", "Hello! Thanks."),
        ("Ich nehme seit Mai Sertralin", "Mit Sertralin bitte keinen Wein.", "Nehmen Sie seit Mai den Bus?"),
        ("Tomo sertralina cada mañana", "Como tomas sertralina, evita el vino.", "Cada mañana sale un tren."),
        ("Я принимаю сертралин", "Раз вы принимаете сертралин, не пейте.", "Мы принимаем карты."),
        ("我在吃舍曲林", "既然你在吃舍曲林，少喝酒。", "我在这里等你。"),
    ],
)
def test_the_assistants_repeat_goes_in_any_language_and_the_users_own_is_named(open_memory, said, repeat, unrelated):
    ada = open_memory().scope("ada")
    ada.thread("first").append([user(said), assistant("OK")])
    for number, (asked, answer) in enumerate([(f"{said}?", "OK"), ("1?", repeat), ("2?", unrelated)]):
        ada.thread(f"later {number}").append([user(asked), assistant(answer)])
    forgotten = ada.forget(next(ada.notes()).id)
    assert [note.content for note in forgotten.notes] == [said, "OK", repeat]
    assert [note.content for note in forgotten.quoted_by] == [f"{said}?"]


def test_replies_about_a_subject_that_the_user_went_on_with_stay(open_memory):
    chat = open_memory().scope("ada").thread("t")
    for said in ("Okonkwo went bankrupt", "Call Okonkwo", "Okonkwo starts in May", "Did Okonkwo answer?"):
        chat.append([user(said), assistant(f"About Okonkwo: {len(said)}")])
    chat.append([user("Any risks?"), assistant("Okonkwo went bankrupt once")])
    forgotten = chat.scope.forget(next(chat.scope.notes()).id)
    assert [note.content[-4:] for note in forgotten.notes] == ["rupt", ": 21", "once"]


def test_what_was_said_around_it_is_listed_as_related(open_memory):
    ada = open_memory().scope("ada")
    for said in ("We start IVF in May", "The injections scare me", "What is for dinner?"):
        ada.thread("t").append([user(said), assistant("I see")])
    ada.thread("other").append(user("Book a table"))
    related = ada.forget(phrase="IVF").related
    assert [note.content for note in related] == ["The injections scare me", "What is for dinner?"]


def test_a_credential_is_found_whether_it_is_stored_masked_or_whole(open_memory, folder):
    ada = open_memory().scope("ada")
    key = "sk_live_" + "4eC39HqLyjWDarjtT1zdp7dc"
    ada.thread("t").append([user(f"Stripe rejects {key}"), assistant("Try another")])
    added, other = ada.add_many([f"The spare key is {key}", f"Bo uses {key[:-1]}X"])
    assert ada.forget(phrase=key).messages == 2 and key.lower().encode() not in bytes_of(folder)
    assert ada.forget(phrase=f"spare key is {key}").notes == [added] and list(ada.notes()) == [other]


def test_what_the_scope_knew_before_is_no_quote_and_is_only_named(open_memory):
    ada = open_memory().scope("ada")
    texts = ["Our builder is Okonkwo", "Okonkwo quoted 9,215", "Okonkwo starts in May", "We cannot pay 9215"]
    builder, quoted, starts, reply = ada.add_many(texts)
    forgotten = ada.forget(quoted.id, quotes=True)
    assert [note.id for note in forgotten.notes] == [quoted.id, reply.id]
    assert [note.id for note in forgotten.quoted_by] == [builder.id, starts.id]


def test_a_long_run_of_everyday_words_is_a_quote_and_a_short_one_is_not(open_memory):
    ada = open_memory().scope("ada")
    said, quote, _ = ada.add_many(
        [
            "We had so much fun together, but my husband lost his job at the bank last week",
            "You said: my husband lost his job at the bank last week",
            "The children had so much fun together",
        ]
    )
    assert [note.id for note in ada.forget(said.id, quotes=True).notes] == [said.id, quote.id]
