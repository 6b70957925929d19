"""Only what was really said is remembered, however a client sends it."""

import json
import random
import uuid

import pytest

from amem import InvalidInputError, Message
from amem.testing import HashingEmbedder, ScriptedLLM
from support import assistant, exchange, exported, prompt_text, user

OPENING = [user("Help me plan the wedding"), assistant("Gladly. What do you need?")]


def notes(scope):
    return [note.content for note in scope.notes()]


def said(messages):
    return [message.text for message in messages]


def without_ids(history):
    return [message.model_copy(update={"id": None}) for message in history]


def fresh_ids(history):
    return [message.model_copy(update={"id": uuid.uuid4().hex}) for message in history]


@pytest.fixture(params=["no ids", "fresh ids", "a process for each request", "reset and append"])
def send(request, open_memory):
    """Plays a client that sends its whole history, and gets `reply` unless the model fails."""
    memory = open_memory()

    def send(history, reply, thread="t"):
        serving = open_memory() if request.param == "a process for each request" else memory
        chat = serving.scope("ada").thread(thread)
        given = without_ids(history) if request.param == "no ids" else fresh_ids(history)
        answer = [] if reply is None else [assistant(reply, id=given[-1].id and uuid.uuid4().hex)]
        if request.param == "reset and append":
            chat.reset(without_ids(history[:-1]))
            chat.append(given[-1])
            send.prompt = prompt_text(chat.context())
            chat.append(answer)
        else:
            send.prompt = prompt_text(chat.context(given, provisional=[len(given) - 1]))
            chat.record([*given, *answer])
        return [*history, *answer]

    send.scope = memory.scope("ada")
    return send


@pytest.mark.parametrize("opening", [OPENING, []], ids=["later", "first"])
@pytest.mark.parametrize("kept", ["9 May", "20 June"])
def test_of_a_regenerated_reply_only_the_one_that_went_on_is_remembered(send, opening, kept):
    if opening:
        send(opening[:1], opening[1].text)
    asked = [*opening, user("Pick a date for the wedding")]
    branches = {date: send(asked, f"Let us say {date}") for date in ("9 May", "20 June")}
    assert not opening or "9 May" not in send.prompt
    history = send([*branches[kept], user("Book the hall")], "Booked")
    assert sorted(notes(send.scope)) == sorted(said(history))
    assert sorted(said(send.scope.thread("t").messages())) == sorted(said(history))


def test_a_message_that_is_edited_and_resent_replaces_its_turn_and_what_came_of_it(send):
    send(OPENING[:1], OPENING[1].text)
    send([*OPENING, user("My budget is 80,000")], "With 80,000 you can hire a castle")
    wrong = next(note for note in send.scope.notes() if note.content == "My budget is 80,000")
    send.scope.add_fact("Ada's budget is 80,000", sources=wrong.id, pinned=True)
    history = send([*OPENING, user("My budget is 8,000")], "With 8,000, try the town hall")
    assert "castle" not in send.prompt
    assert notes(send.scope) == said(history) and "80,000" not in send.scope.recall("What is my budget?").text


def test_an_edited_first_message_is_replaced_once_the_chat_goes_on(send):
    send([user("My budget is 80,000")], "A castle, then")
    history = send([user("My budget is 8,000")], "The town hall, then")
    history = send([*history, user("Book it")], "Booked")
    assert notes(send.scope) == said(history)


def test_a_retried_message_is_stored_once_and_not_recalled_beside_itself(send):
    send(OPENING[:1], OPENING[1].text)
    asked = [*OPENING, user("Transfer 500 euros to Bob")]
    send(asked, None)
    send(asked, None)
    history = send(asked, "Done")
    assert send.prompt.count("Transfer 500") == 1
    history = send([*history, user("Thanks, and again tomorrow")], "Noted")
    assert notes(send.scope) == said(history)


@pytest.mark.parametrize("checkpointed", [True, False])
def test_retries_under_new_ids_are_one_message_that_is_forgotten_as_one(open_memory, checkpointed):
    history = []
    for attempt in range(3):
        history = [*history * checkpointed, user("Transfer 500 euros to Bob", id=f"attempt-{attempt}")]
        open_memory().scope("ada").thread("t").record(history)
    ada = open_memory().scope("ada")
    history += [assistant("Done", id="reply"), user("What now?", id="next")]
    ada.thread("t").record(history)
    assert notes(ada) == ["Transfer 500 euros to Bob", "Done", "What now?"]
    ada.forget(phrase="Bob")
    assert "Bob" not in prompt_text(ada.thread("t").context(history)) + exported(ada)


def test_what_was_said_stays_when_nothing_shows_that_it_was_taken_back(open_memory):
    ada = open_memory().scope("ada")
    chat = ada.thread("failed")
    chat.record([*OPENING, user("I am allergic to sesame")])
    chat.record([*OPENING, user("I am allergic to shrimp"), assistant("Noted")])
    sliding = [message for number in range(5) for message in without_ids(exchange(0, f"Where is order {number}?"))]
    for end in range(1, len(sliding) + 1):
        ada.thread("sliding").record(sliding[max((end - 1) // 2 * 2 - 2, 0) : end])
    for day in range(1, 4):
        ada.thread("diary").append(user("Took the cat to the vet", at=f"2025-03-0{day}"))
    for joke in ("One about cats", "One about dogs"):
        ada.thread("newest only").record([user("A joke, please", id=joke), assistant(joke, id=f"{joke}!")])
    assert "I am allergic to sesame" in notes(ada) and said(ada.thread("sliding").messages()) == said(sliding)
    assert len(ada.thread("diary").messages()) == 3 and len(ada.thread("newest only").messages()) == 4


@pytest.mark.parametrize("send", ["no ids", "fresh ids", "a process for each request"], indirect=True)
@pytest.mark.parametrize("thread", ["t", "default"])
def test_two_clients_with_their_own_histories_lose_nothing_to_each_other(send, thread):
    first = send([user("Help me cook")], "Gladly", thread)
    second = send([user("Where is my parcel?")], "In Leeds", thread)
    first = send([*first, user("I am allergic to sesame")], "No sesame, then", thread)
    second = send([*second, user("I am allergic to shrimp")], "No shrimp, then", thread)
    first = send([*first, user("What goes with rice?")], "Dal", thread)
    assert sorted(notes(send.scope)) == sorted(said(first + second))


def test_a_turn_that_a_history_leaves_out_stays_unless_the_new_message_resembles_it(send):
    send(OPENING[:1], OPENING[1].text)
    texts = ["I am allergic to sesame", "Will it rain on the day?", "Book the hall"]
    for number, text in enumerate(texts):  # a stale tab, or a client that sends its opening and the newest message
        send([*OPENING, user(text)], f"Reply {number}")
    assert {*texts, "Reply 0", "Reply 1", "Reply 2"} <= set(notes(send.scope))


def test_an_edit_of_an_earlier_message_keeps_what_was_said_after_it(send):
    send(OPENING[:1], OPENING[1].text)
    history = send([*OPENING, user("My budget is 80,000")], "A castle, then")
    send([*history, user("I am allergic to sesame")], "No sesame, then")
    send([*OPENING, user("My budget is 8,000")], "The town hall, then")
    assert "I am allergic to sesame" in notes(send.scope) and "My budget is 80,000" not in notes(send.scope)


def test_the_same_words_on_another_day_are_said_again(open_memory):
    memory, text = open_memory(), "Took the cat to the vet"
    for day in (1, 2, 3):
        at = f"2025-03-0{day}"
        turn = [user(text, at=at), assistant("Noted", at=at)]
        memory.scope("appends").thread("t").append(turn)
        memory.scope("resets").thread("t").reset()
        for message in turn:
            memory.scope("resets").thread("t").append(message)
        history = turn + [user("Was that wise?", at=at)] * (day == 3)
        for end in range(1, len(history) + 1):
            memory.scope("names no thread").thread("default").record(history[:end])
    for scope in ("appends", "resets", "names no thread"):
        assert notes(memory.scope(scope)).count(text) == 3, scope


def test_a_reset_to_the_first_turn_keeps_the_notes_of_similar_turns(open_memory):
    chat = open_memory().scope("ada").thread("t")
    talk = [message for n in range(3) for message in (user(f"Where is order {n}?"), assistant(f"In depot {n}"))]
    for message in talk:
        chat.append(message)
    chat.reset(talk[-2:])
    chat.reset(talk[-2:])
    assert notes(chat.scope) == said(talk)


def test_a_sliding_window_without_tool_traffic_goes_on_from_the_latest_turn_that_it_matches(open_memory):
    texts = ["Next", "Sort file 1", "Next", "Sort file 2", "Next", "Sort file 1"]
    history = []
    for number, text in enumerate(texts):
        chat = open_memory().scope("ada").thread("t")
        call = {"id": f"c{number}", "name": "sort", "args": {}}
        steps = [assistant(tool_calls=[call]), Message(role="tool", tool_call_id=call["id"], content="ok")]
        reply = assistant("Done" if text == "Next" else f"Sorted at step {number}")
        chat.record([*history[-2:], user(text), *steps, reply])
        history += [user(text), reply]
    assert notes(chat.scope) == said(history)


def test_messages_that_share_only_a_template_or_an_empty_text_are_no_edits(open_memory):
    ada, template = open_memory().scope("ada"), "Answer briefly and in plain words. " * 20
    pictures = [[{"type": "image_url", "image_url": {"url": f"data:,{name}"}}] for name in ("cat", "dog")]
    texts = [template + "I am allergic to sesame. " * 10, template + "Will it rain on the day? " * 10]
    for thread, contents in (("pictures", pictures), ("texts", texts)):
        for number, content in enumerate(contents):
            ada.thread(thread).record([*OPENING, user(content), assistant(f"Reply {number}")])
        assert len(ada.thread(thread).messages()) == 6


def test_chats_in_the_default_thread_may_count_their_messages_from_0(open_memory):
    ada = open_memory().scope("ada")
    chats = [
        ["Hi", "Hello!", "I am allergic to sesame", "Noted"],
        ["Hi", "Hello!", "I am allergic to shrimp", "Good to know"],
        ["Hi", "Hello!", "Will it rain today?", "No"],
        ["My bike is teal", "Nice"],
    ]

    def play(texts):
        history = [Message(role=("user", "assistant")[n % 2], content=text, id=str(n)) for n, text in enumerate(texts)]
        for end in range(1, len(history) + 1):
            ada.thread("default").record(history[:end])

    for texts in chats + chats:
        play(texts)
    assert sorted(notes(ada)) == sorted({text for texts in chats for text in texts})
    ada.forget(phrase="teal")
    for texts in (chats[-1], ["My car is red", "Fine"]):
        play(texts)
    assert "teal" not in exported(ada) and "My car is red" in notes(ada)


def test_each_of_two_writers_replies_stays_with_its_message(open_memory):
    ada = open_memory().scope("ada")
    first, second = ada.thread("t"), ada.thread("t")
    first.append(user("I take sertraline", id="a"))
    second.append(user("Will it rain?"))
    assert first.context().window[-1].text == "I take sertraline"
    first.append(assistant("Then avoid grapefruit"))
    second.append(assistant("It will"))
    assert said(ada.thread("t").window()) == ["I take sertraline", "Then avoid grapefruit", "Will it rain?", "It will"]
    ada.forget(thread="t", message_id="a")
    assert notes(ada) == said(first.messages()) == ["Will it rain?", "It will"]


@pytest.mark.parametrize("resend", [without_ids, list])
def test_a_refused_message_is_never_stored_and_a_redacted_one_only_as_redacted(open_memory, resend):
    llm = ScriptedLLM()
    history = [user("Mail refused@example.com", id="1")]
    chat = open_memory(llm=llm).scope("ada").thread("t")
    chat.context(history, provisional=[0])
    assert chat.knows(["1"]) == set()
    chat.record(history, instead={0: None})
    history += [user("Then mail secret@example.com", id="2"), assistant("Sent", id="3")]
    chat.record(history, instead={1: user("Then mail [email]", id="2")})
    assert chat.knows(["1", "2", "9"]) == {"1", "2"}

    later = open_memory(llm=llm).scope("ada").thread("t")
    assert len(later.context(resend([*history, user("Good work", id="4")])).window) == 4
    later.scope.flush()
    assert said(later.messages()) == ["Then mail [email]", "Sent", "Good work"]
    assert "example.com" not in exported(later.scope) + str(llm.prompts)
    with pytest.raises(InvalidInputError, match="positions in the history"):
        later.record(history, instead={7: None})


def test_a_notice_after_the_users_message_is_not_the_query(open_memory):
    class Spy(HashingEmbedder):
        def embed(self, texts):
            embedded.extend(texts)
            return super().embed(texts)

    embedded = []
    ada = open_memory(embedder=Spy()).scope("ada")
    ada.add("My kayak is red")
    history = [user("What color is my kayak?"), user("Skill: spreadsheet work with openpyxl", transient=True)]
    context = ada.thread("t").context(history)
    assert "My kayak is red" in context.recalled and "openpyxl" not in str(embedded)
    assert context.messages[1:] == history and len(notes(ada)) == 2


def test_before_store_sees_all_that_a_conversation_writes(open_memory):
    def redact(message):
        redacted = message.model_copy(update={"content": message.text.replace("Quillfeather", "[name]")})
        return None if "off the record" in message.text else redacted

    chat = open_memory(before_store=redact).scope("ada").thread("t", tool_notes=True)
    chat.append(user("My doctor is Quillfeather"))
    writes = [
        ("memory_insert", {"text": "The doctor is Quillfeather"}),
        ("core_memory_append", {"block": "user", "text": "Doctor: Quillfeather"}),
        ("core_memory_replace", {"block": "user", "old": "Doctor", "new": "Quillfeather's patient"}),
        ("memory_insert", {"text": "This is off the record"}),
    ]
    for number, (name, args) in enumerate(writes):
        call = {"id": f"c{number}", "name": name, "args": args}
        chat.append([assistant(tool_calls=[call]), chat.tools().answer(call)])
    assert "does not allow" in chat.messages()[-1].text and "The doctor is [name]" in notes(chat.scope)
    assert "Quillfeather" not in exported(chat.scope) and "off the record" not in exported(chat.scope)


def test_a_scope_cannot_be_among_those_that_it_shares(open_memory):
    with pytest.raises(InvalidInputError, match="among those in also"):
        open_memory().scope("company").thread("t", also=["company"])


def test_text_past_the_limits_is_kept_as_far_as_the_manual_says_and_logged(open_memory, caplog):
    memory = open_memory(":memory:", count_tokens=len)
    chat = memory.scope("ada").thread("t", None)
    chat.append(user("word " * 201_000))
    assert "only the first 1,000,000 can be recalled" in caplog.text and len(chat.messages()[0].text) == 1_005_000
    for text in ("word " * 4_100_000, "a\n" * 10_250_000):
        kept = user(text).keepable().text
        assert 19_900_000 < len(kept) + kept.count("\n") <= 20_000_000 and kept.endswith("could not be stored]")


def test_each_message_of_a_growing_history_is_read_and_counted_once(open_memory):
    seen, counted = [], []
    memory = open_memory(
        before_store=lambda message: seen.append(message.text) or message,
        count_tokens=lambda text: counted.append(text) or len(text.split()),
    )
    history = []
    for number in range(12):
        history = fresh_ids([*history, *exchange(number)])
        memory.scope("ada").thread("t", None, recall_budget=0).context(history)
    third = history[2].text
    assert seen.count(third) == counted.count(third) == 1 and notes(memory.scope("ada")) == said(history)


@pytest.mark.parametrize("seed", range(6))
def test_random_retries_regenerations_and_edits_leave_the_branch_that_went_on(open_memory, seed):
    rng = random.Random(seed)
    memories = [open_memory(), open_memory()]
    resend = rng.choice([without_ids, fresh_ids, list])

    def new(make, opening=""):
        return make(f"{opening}{rng.getrandbits(64):x}", id=f"{rng.getrandbits(128):x}")

    history = [new(user), new(assistant)]
    for _ in range(25):
        chat = rng.choice(memories).scope("ada").thread("t", rng.choice([None, 200]))
        chat.record(resend(history))
        action = rng.choice(["go on", "go on", "retry", "regenerate", "edit"]) if len(history) > 2 else "go on"
        edited = f"{history[-2].text} " if action == "edit" else ""
        history = history[: {"regenerate": -1, "edit": -2}.get(action)]
        history += [] if action == "regenerate" else [new(user, edited)]
        for _ in range(3 if action == "retry" else 1):
            given = resend(history)
            chat.context(given)
        history.append(new(assistant))
        chat.record([*given, history[-1]])
        assert notes(chat.scope) == said(chat.messages()) == said(history)
    discarded = set(chat.summary().split()) - {"user:", "assistant:", *" ".join(said(history)).split()}
    assert not discarded


def tool_step(arguments, result, id="c"):
    call = {"id": id, "name": "shell", "args": arguments}
    return [assistant(tool_calls=[call]), Message(role="tool", tool_call_id=id, content=result)]


@pytest.mark.parametrize("thread", ["t", "team/ünï/7"])
def test_credentials_stay_masked_as_they_pass_between_an_agent_and_its_sub_agents(open_memory, thread):
    ada = open_memory().scope("ada")
    chat = ada.thread(thread)
    chat.append(user("Deploy it with db_password = Gurke77x"))
    first, second = chat.delegate("ops", "1"), chat.delegate("a/b", "2")
    first.append([user("Log in with Gurke77x"), *tool_step({}, "The warehouse took Gurke77x. SMTP_PASSWORD=Tomate88y")])
    second.append([user("Send mail with Tomate88y"), *tool_step({}, "The warehouse mailed with Tomate88y")])
    chat.append(assistant("The mail went out with Tomate88y"))
    first.evict()

    found = ada.tools().run("conversation_search", {"query": "warehouse"})
    seen = "\n".join([found, first.summary(), *notes(ada)])
    assert found.startswith("2 results")
    assert "Gurke77x" not in seen
    assert "Tomate88y" not in seen


def test_a_conversation_keeps_its_first_credential_however_many_follow(open_memory):
    ada = open_memory().scope("ada")
    chat = ada.thread("t")
    chat.append(user("Use db_password = Gurke77x"))
    for number in range(30):
        chat.append(tool_step({"command": "curl -H 'Authorization: Bearer abcDEF1234567890abcXYZ'"}, "ok", str(number)))
    chat.append(assistant("I logged in with Gurke77x"))
    chat.evict()

    assert notes(ada)[-1] == "I logged in with [masked]"
    assert "Gurke77x" in prompt_text(chat.context(pending=user("Log in again")))


def test_before_store_reaches_a_providers_own_copies_of_a_calls_arguments(open_memory):
    def redact(message):
        return message.model_copy(update={"content": "[email]"}) if "@" in message.text else message

    ada = open_memory(before_store=redact).scope("ada")
    arguments = {"to": "bo@example.com", "subject": "Lunch"}
    calls = [{"id": "1", "name": "send", "args": arguments}, {"id": "2", "name": "cc", "args": {"to": ("cy@x.org",)}}]
    block = {"type": "tool_use", "id": "1", "name": "send", "input": arguments}
    own = {"tool_calls": [{"id": "1", "function": {"name": "send", "arguments": json.dumps(arguments)}}]}
    ada.thread("t").append([user("Send it"), assistant([block], tool_calls=calls, additional_kwargs=own)])

    stored = ada.thread("t").messages()[-1]
    assert stored.content[0]["input"] == {"to": "[email]", "subject": "Lunch"}
    assert "@" not in stored.model_dump_json()


def test_a_counter_with_a_long_prefix_does_not_edit_another_chat_of_the_default_thread(open_memory):
    ada = open_memory().scope("ada")
    for text in ("I am allergic to kiwi", "I drive a Saab"):
        ada.thread("default").record([user(text, id="support-widget-message-0")])
    assert notes(ada) == ["I am allergic to kiwi", "I drive a Saab"]
