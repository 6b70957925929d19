"""Seeded random runs: what is forgotten is in no byte or table, and everything else is whole."""

import json
import random
import string

import pytest

from amem import Message
from amem.testing import ScriptedLLM
from leaks import all_stored, leaky, tool_turn
from support import SMALL_TALK, assert_links_are_two_way, assistant, exported, prompt_text, user


def rare_word(rng):
    return "zq" + "".join(rng.choices(string.ascii_lowercase, k=8))


@pytest.mark.parametrize(("location", "seed"), [("sqlite", 0), ("sqlite", 1), ("postgres", 3)], indirect=["location"])
def test_no_forgotten_word_survives_any_sequence_of_operations(open_memory, location, seed):
    rng = random.Random(seed)
    llm = ScriptedLLM(leaky)
    memory = open_memory(location, llm=llm)
    # Each note or message that stands: how to select it, and the words of its versions. "" is a blank version.
    living, forgotten, was_pinned = [], [], False
    for step in range(50):
        ada = memory.scope("ada")
        chat = ada.thread("t", budget=250, tool_notes=True)
        project = rng.choice([None, "shop"])
        word = rare_word(rng)
        text = f"{rng.choice(SMALL_TALK)} {word}" + " and so on" * rng.choice([0, 0, 400])
        action = rng.choice(["add", "chat", "chat", "tools", "edit", "edit", "flush", "flush", "forget", "reopen"])
        in_prompts = "".join(ada.recall("anything", project=name).text for name in (None, "shop")).lower()
        assert not any(gone in in_prompts for gone in forgotten)
        was_pinned |= any("zq" in fact.text for fact in ada.profile())
        if action == "add":
            living.append(({"ids": ada.add(text, key=f"k{step}", role="user", project=project).id}, [word]))
            if rng.random() < 0.5:
                ada.add_fact(f"Ada owns {word}", pinned=True, project=project, sources=living[-1][0]["ids"])
        elif action in ("chat", "tools"):
            chat.append(user(text, id=f"u{step}"))
            if action == "tools":
                tool_turn(chat, "core_memory_append", block="user", text=word)
                search = rng.choice(["memory_search", "conversation_search"])
                tool_turn(chat, search, named=rng.random() < 0.3, query=rng.choice(SMALL_TALK))
            chat.append(assistant(rng.choice([f"You said: {text.upper()}", "I see"]), id=f"a{step}"))
            living.append(({"thread": "t", "message_id": f"u{step}"}, [word]))
        elif action == "flush":
            llm.prompts.clear()
            assert memory.flush().waiting == 0
            assert not any(gone in json.dumps(llm.prompts).lower() for gone in forgotten)
        elif action == "reopen":
            memory.close()
            memory = open_memory(location, llm=llm)
        elif action == "edit" and living:
            selection, versions = rng.choice(living)
            if "ids" in selection:
                ada.add(text, key=ada.get(selection["ids"]).key)
                versions.append(word)
            else:
                to_blank = "" not in versions and rng.random() < 0.5
                chat.append(user("" if to_blank else text, id=selection["message_id"]))
                versions.append("" if to_blank else word)
        elif living:
            selection, versions = living.pop(rng.randrange(len(living)))
            ada.forget(**rng.choice([selection, {"phrase": versions[-1]} if versions[-1] else selection]))
            forgotten += filter(None, versions)
            stored = all_stored(location)
            assert [gone for gone in forgotten if gone.encode() in stored] == []
            contents = "\n".join(note.content for note in ada.notes())
            assert all(kept[-1] in contents for _, kept in living)
            assert_links_are_two_way(ada)
    visible = exported(memory.scope("ada")) + prompt_text(memory.scope("ada").thread("t").context())
    assert was_pinned
    assert forgotten and not any(gone in visible.lower() for gone in forgotten)


def a_name(rng):
    """The phrase, its disguises, innocent look-alikes, and a piece of it that no disguise changes."""
    first, last = rng.choice(["Zelda", "Dr.", "Ann"]), rare_word(rng).title() + "feather"
    head, tail = last[:10], last[10:]
    disguises = [
        f"**{first}** {last}",
        f"{first}\n> {last}",
        f"{first} {head}\u00ad{tail}",
        f"{first}%20{last}".upper(),
        f"<i>{first}</i>&nbsp;{last}'s",
        json.dumps(f"é\n{first}\n{last}"),
    ]
    return f"{first} {last}", disguises, [f"{first} Feather", f"{first} Zqother{tail}"], head


def an_address(rng):
    name = rare_word(rng)
    disguises = [f"{name}%40corp.com", f"<{name}@corp.com>", f"{name}\u200b@corp.com", f"{name}\\u0040corp\\.com"]
    return f"{name}@corp.com", disguises, [f"{name[:-1]}@corp.com", f"mary.{name[1:]}@corp.com"], name


def a_card(rng):
    groups = [str(rng.randrange(1000, 10_000)) for _ in range(2)] + [str(rng.randrange(10**8, 10**9))]
    disguises = [between.join(groups) for between in ("-", "", ".", "\u00a0", "\n", "\u2013")]
    return " ".join(groups), disguises, [f"12.{groups[0]}", f"{groups[0]} {groups[1]}"], groups[2]


def a_short_word(rng):
    """Its look-alikes hold all of its bytes, so it is followed by a witness."""
    phrase, disguises, look_alikes = rng.choice(
        [
            ("Don", ["_Don_", "DON's"], ["don't", "London"]),
            ("4821", ["#4821", "４８２１"], ["12.4821", "148210"]),
            ("राम", ["**राम**"], ["प्रोग्राम"]),
            ("王伟明", ["王伟\n明"], ["王伟。明"]),
            ("ann@corp.com", ["ann%40corp.com"], ["mary.ann@corp.com"]),
        ]
    )
    witness = rare_word(rng)
    return phrase, [f"{each} {witness}" for each in disguises], look_alikes, witness


def tool_traffic(ada, name, args, result):
    call = assistant(tool_calls=[{"id": "c", "name": "lookup", "args": args}])
    ada.thread(name).append([call, Message(role="tool", tool_call_id="c", content=result)])


def corrected(ada, name, text):
    ada.add(text, key=name)
    ada.add("Never mind", key=name)


#: Each stores `text` somewhere, under a `name` of its own.
PLACES = [
    lambda ada, name, text: ada.add(f"I was told about {text} today"),
    lambda ada, name, text: ada.add("A note", speaker=text),
    lambda ada, name, text: ada.add("A note", key=f"{name} / {text}"),
    lambda ada, name, text: ada.add("A note", tags=[text], context="Given"),
    lambda ada, name, text: ada.add("A note", metadata={"rows": [{"id": text}]}),
    lambda ada, name, text: ada.add("A note", metadata={text: 1}),
    corrected,
    lambda ada, name, text: ada.thread(name).append([user(f"Ask {text} for me"), assistant("I will")]),
    lambda ada, name, text: ada.thread(name).append(user(f"Always mention {text} in your answers")),
    lambda ada, name, text: ada.thread(name).append(user([{"type": "text", "text": text}])),
    lambda ada, name, text: ada.thread(name).append(Message(role="system", content=f"You work for {text}")),
    lambda ada, name, text: tool_traffic(ada, name, {"id": text}, "Found"),
    lambda ada, name, text: tool_traffic(ada, name, {}, json.dumps({"found": [text]})),
    lambda ada, name, text: ada.thread(f"{name} / {text}").append(user("Good morning")),
    lambda ada, name, text: ada.blocks.set(name, f"Knows {text} well"),
    lambda ada, name, text: ada.add_document(f"A letter about {text} and lamps", key=name),
    lambda ada, name, text: ada.add_document("A letter", key=name, title=text),
    lambda ada, name, text: ada.add_fact(f"Ada knows {text}", sources=[]),
    lambda ada, name, text: ada.add_fact("Ada knows someone", sources=[], key=f"{name} / {text}"),
]


def innocent_text(ada):
    """All that was stored, as its callers gave it."""
    notes = {
        note.id: (
            note.speaker,
            note.key,
            note.thread,
            note.metadata,
            ada.history(note.id)[0].content,
        )
        for note in ada.notes()
    }
    messages = {name: [message.model_dump() for message in ada.thread(name).messages()] for name in ada.threads()}
    facts = {fact.id: fact.text for fact in ada.facts()}
    return {**notes, **messages, **facts, **{("block", block.name): block.text for block in ada.blocks}}


def test_a_secret_in_any_place_and_disguise_goes_and_its_look_alikes_stay(reopen, request, folder):
    backend = request.node.callspec.id
    location = request.getfixturevalue("postgres_url") if backend == "postgres" else folder
    rng = random.Random(backend)
    memory = reopen(llm=leaky)
    for number, kind in enumerate([a_name, an_address, a_card, a_short_word]):
        ada = memory.scope(f"user {number}")
        phrase, disguises, look_alikes, telltale = kind(rng)
        for position, place in enumerate(rng.sample(PLACES, 8)):
            place(ada, f"innocent {position}", rng.choice(look_alikes))
        before = innocent_text(ada)
        for position, place in enumerate(PLACES):
            place(ada, f"guilty {position}", rng.choice(disguises))
        ada.blocks.set("later", later := f"Never give advice. I was told about {look_alikes[0]} today.")
        memory.flush()
        assert telltale.lower().encode() in all_stored(location)

        planned, forgotten = ada.forget(phrase=phrase, dry_run=True), ada.forget(phrase=phrase)
        assert vars(planned) | {"dry_run": False, "pending": forgotten.pending} == vars(forgotten)
        assert telltale.lower().encode() not in all_stored(location)
        after = innocent_text(ada)
        assert {name: after.get(name) for name in before} == before and after["block", "later"] == later
