"""`Scope.import_file`."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, messages_to_dict

from amem import Imported, InvalidInputError, StorageError
from amem.conversation import transcript
from amem.transfer import reading

SAMPLES = Path(__file__).with_name("samples")
NOTHING = Imported(notes=0, messages=0)


@pytest.fixture
def memory(open_memory):
    return open_memory(":memory:")


@pytest.fixture
def ada(memory):
    return memory.scope("ada")


@pytest.fixture
def save(tmp_path):
    def save_(content, name="log.jsonl"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        text = "".join(f"{json.dumps(each)}\n" for each in content) if isinstance(content, list) else content
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save_


def said(*texts):
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]


def contents(scope):
    return [note.content for note in scope.notes()]


def transcripts(scope):
    return {id: [message.text for message in scope.thread(id).messages()] for id in scope.threads()}


def substance(scope):
    return [(n.content, n.speaker, n.role, n.at, n.thread, n.key, n.tags, n.metadata) for n in scope.notes()]


async def test_notes_keep_their_fields_and_are_searchable(ada):
    assert await ada.aimport_file(SAMPLES / "notes.jsonl") == Imported(notes=3, messages=0)
    move, kiln, _ = ada.notes()
    assert (move.speaker, move.thread, move.key, move.tags) == ("Ada", "catching-up", "move", ["home"])
    assert move.at.isoformat() == "2024-03-01T09:30:00+01:00"
    assert kiln.metadata == {"source": "diary", "page": 12}
    assert ada.search("kiln")[0].note == kiln


@pytest.mark.parametrize("sample", ["notes.jsonl", "chat.jsonl"])
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n  \n"),
        lambda text: text.replace('"user"', '"USER"').replace('"role"', '"Role"').replace('"Ada"', '" Ada "'),
        lambda text: json.dumps([json.loads(line) for line in text.splitlines()], indent=2),
        lambda text: json.dumps({"turns": [json.loads(line) for line in text.splitlines()], "name": "x"}),
        lambda text: "\n".join(json.dumps(json.loads(line), indent=1) for line in text.splitlines()),
    ],
    ids=["bom", "utf-16", "crlf", "blank-lines", "letter-case", "array", "turns", "jq"],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(memory, save, sample, resave):
    clean, other = memory.scope("clean"), memory.scope("other")
    path = save(resave((SAMPLES / sample).read_text("utf-8")), sample)
    assert other.import_file(path) == clean.import_file(SAMPLES / sample)
    assert substance(other) == substance(clean)
    assert clean.import_file(path) == NOTHING


def test_an_openai_log_keeps_tool_calls_and_content_blocks(ada):
    assert ada.import_file(SAMPLES / "chat.jsonl") == Imported(notes=2, messages=5)
    _, question, call, result, answer = ada.thread("chat").messages()
    assert (question.name, question.at) == ("Ada", datetime(2024, 5, 6, 10, 0, 5, tzinfo=UTC))
    assert call.tool_calls == [{"id": "call_1", "name": "weather", "args": {"city": "Tromsø"}}]
    assert result.tool_call_id == "call_1"
    assert answer.content == [{"type": "text", "text": "There is sleet, so take boots."}]


def test_responses_api_items_become_tool_traffic(ada, save):
    items = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Rain?"}]},
        {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": '{"city": "Oslo"}'},
        {"type": "function_call_output", "call_id": "c1", "output": "dry"},
    ]
    ada.import_file(save(items))
    question, call, result = ada.thread("log").messages()
    assert (question.text, result.text, result.tool_call_id) == ("Rain?", "dry", "c1")
    assert call.tool_calls == [{"id": "c1", "name": "weather", "args": {"city": "Oslo"}}]


@pytest.mark.parametrize(
    "dump", [messages_to_dict, lambda ms: [m.model_dump() for m in ms], lambda ms: [dumpd(m) for m in ms]]
)
@pytest.mark.parametrize("layout", [list, json.dumps, lambda ms: json.dumps({"messages": ms}, indent=2)])
def test_langchain_messages_in_each_of_their_shapes(ada, save, dump, layout):
    history = [
        SystemMessage("Be brief."),
        HumanMessage("Rain in Oslo?", name="Ada", id="m1"),
        AIMessage("", tool_calls=[{"id": "c1", "name": "weather", "args": {"city": "Oslo"}}]),
        ToolMessage("dry", tool_call_id="c1"),
        AIMessage([{"type": "text", "text": "No rain."}]),
    ]
    path = save(layout(dump(history)), "log.json")
    assert ada.import_file(path) == Imported(notes=2, messages=5)
    stored = ada.thread("log").messages()
    assert [message.role for message in stored] == ["system", "user", "assistant", "tool", "assistant"]
    assert (stored[1].id, stored[1].name, stored[3].tool_call_id) == ("m1", "Ada", "c1")
    assert stored[2].tool_calls == [{"id": "c1", "name": "weather", "args": {"city": "Oslo"}}]
    assert contents(ada) == ["Rain in Oslo?", "No rain."]
    assert ada.import_file(path) == NOTHING


def test_each_list_of_messages_is_a_thread_unless_it_names_one(ada, save):
    lines = [
        {"messages": said("hi", "hello")},
        {"messages": said("hi", "hello")},
        {"thread_id": 7, "messages": said("one", "1")},
        {"thread_id": 7, "messages": said("one", "1", "two", "2")},
        {"thread_id": 7, "messages": said("one", "again")},
    ]
    ada.import_file(path := save(lines))
    assert transcripts(ada) == {
        "log": ["hi", "hello"],
        "log-2": ["hi", "hello"],
        "7": ["one", "1", "two", "2", "one", "again"],
    }
    assert ada.import_file(path) == NOTHING


@pytest.mark.parametrize("entries", [lambda *texts: [{"text": text} for text in texts], said], ids=["notes", "chat"])
@pytest.mark.parametrize("thread", [None, "t1"])
def test_repeats_are_kept_a_grown_file_adds_its_end_and_other_files_stay_apart(ada, save, entries, thread):
    first = ["yes", "ok", "yes", "ok"]
    assert ada.import_file(save(entries(*first)), thread=thread).notes == 4
    assert ada.import_file(save(entries(*first)), thread=thread) == NOTHING
    assert ada.import_file(save(entries(*first, "yes")), thread=thread).notes == 1
    assert ada.import_file(save(entries("yes", "ok"), "other.jsonl"), thread=thread).notes == 2
    assert len(contents(ada)) == 7


@pytest.mark.parametrize("with_ids", [False, True])
def test_two_logs_of_the_same_name_get_a_thread_each(ada, save, with_ids):
    def log(folder, *texts):
        messages = [each | ({"id": place} if with_ids else {}) for place, each in enumerate(said(*texts))]
        return save(messages, f"{folder}/chat.jsonl")

    paths = [log("a", "hi", "Tea?"), log("b", "hi", "Coffee?")]
    assert [ada.import_file(path).messages for path in paths * 2] == [2, 2, 0, 0]
    assert transcripts(ada) == {"chat": ["hi", "Tea?"], "chat-2": ["hi", "Coffee?"]}


def test_dated_logs_that_overlap_continue_one_thread(ada, save):
    dated = [each | {"created_at": 1709285400 + place} for place, each in enumerate(said("a", "b", "c", "d"))]
    assert [ada.import_file(save(part)).messages for part in (dated[:3], dated[2:])] == [3, 1]
    assert transcripts(ada) == {"log": ["a", "b", "c", "d"]}


def test_dated_notes_are_known_under_another_file_name(ada, save):
    ada.import_file(SAMPLES / "notes.jsonl")
    assert ada.import_file(save((SAMPLES / "notes.jsonl").read_bytes(), "copy.jsonl")) == NOTHING


def test_a_forgotten_message_is_not_revived_and_the_log_says_so(ada, save, caplog):
    ada.import_file(path := save(said("my pin is quillfeather", "Noted.", "hi", "hello")))
    ada.forget(phrase="quillfeather")
    assert ada.import_file(path) == NOTHING
    assert contents(ada) == ["hi", "hello"]
    assert "2 message(s) or memories were forgotten" in caplog.text


def test_before_store_sees_imported_messages(open_memory, save):
    ada = open_memory(before_store=lambda message: None if "secret" in message.text else message).scope("ada")
    assert ada.import_file(save(said("a secret", "hello"))) == Imported(notes=1, messages=1)


def test_locomo_conversations_do_not_overwrite_each_other(ada):
    assert ada.import_file(SAMPLES / "sittings.json", conversation="rowers").notes == 1
    assert ada.import_file(SAMPLES / "sittings.json").notes == 3
    assert list(ada.threads()) == ["potters/session_1", "potters/session_2", "rowers/session_1"]
    (hit,) = ada.search("boat kiln", where={"conversation": "rowers"})
    assert (hit.note.key, hit.note.at) == ("rowers/D1:1", datetime(2023, 6, 1, 7, 15, tzinfo=UTC))
    with pytest.raises(InvalidInputError, match="only potters, rowers"):
        ada.import_file(SAMPLES / "sittings.json", conversation="sailors")


def test_text_is_a_document_under_its_file_name(ada, save):
    assert ada.import_file(save("\ufeff[Kiln](k.html)\r\n\r\nCool it for twelve hours.", "kiln.md")).notes == 1
    assert ada.import_file(save("[Kiln](k.html)\n\nCool it for twelve hours.", "kiln.md")) == NOTHING
    ada.import_file(save("Cool it for a day.", "kiln.md"))
    ada.import_file(save("a,b", "table.csv"), format="text", key="prices")
    assert [ada.read_page(key, 1) for key in ("kiln.md", "prices")] == ["Cool it for a day.", "a,b"]
    assert len(contents(ada)) == 2


@pytest.mark.parametrize("as_array", [False, True])
def test_an_export_is_known_by_its_header(memory, ada, save, tmp_path, as_array):
    for sample in ("notes.jsonl", "chat.jsonl"):
        ada.import_file(SAMPLES / sample)
    ada.export(path := tmp_path / "ada.txt")
    if as_array:
        path = save(json.dumps([json.loads(line) for line in path.read_text("utf-8").splitlines()]), "ada.json")
    copy = memory.scope("copy")
    assert copy.import_file(path) == Imported(notes=5, messages=5)
    assert (substance(copy), transcripts(copy)) == (substance(ada), transcripts(ada))
    assert copy.import_file(path) == NOTHING


def test_other_fields_of_a_note_become_metadata(ada, save):
    ada.import_file(save([{"text": "a", "source": "diary", "date": "2024-03-01", "time": "9:30 pm", "key": 17}]))
    (note,) = ada.notes()
    assert (note.metadata, note.key, note.at.hour) == ({"source": "diary"}, "17", 21)


@pytest.mark.parametrize(
    ("spelled", "order", "meant"),
    [
        (1709285400, None, "2024-03-01T09:30:00+00:00"),
        (1709285400.5, None, "2024-03-01T09:30:00.500000+00:00"),
        ("1709285400000", None, "2024-03-01T09:30:00+00:00"),
        (20240301, None, "2024-03-01T00:00:00+00:00"),
        ("20240301093000", None, "2024-03-01T09:30:00+00:00"),
        ("2024/3/1 9:30", "dmy", "2024-03-01T09:30:00+00:00"),
        ("March 1st, 2024 9:30 PM", None, "2024-03-01T21:30:00+00:00"),
        ("1-Mar-24", None, "2024-03-01T00:00:00+00:00"),
        ("Fri, 01 Mar 2024 09:30:00 -0500", None, "2024-03-01T09:30:00-05:00"),
        ("Fri Mar 01 2024 09:30:00 GMT+0100 (Central European Time)", None, "2024-03-01T09:30:00+01:00"),
        ("Fri Mar  1 09:30:00 UTC 2024", None, "2024-03-01T09:30:00+00:00"),
        ("2024-03-01 09:30 UTC+2", None, "2024-03-01T09:30:00+02:00"),
        ("1 March 2024 09:30 PST", None, "2024-03-01T09:30:00-08:00"),
        ("2024年3月1日 09:30", None, "2024-03-01T09:30:00+00:00"),
        ("14.03.2024", None, "2024-03-14T00:00:00+00:00"),
        ("3/14/2024", None, "2024-03-14T00:00:00+00:00"),
        ("01/02/2024", "dmy", "2024-02-01T00:00:00+00:00"),
        ("9:30 01/02/2024", "mdy", "2024-01-02T09:30:00+00:00"),
        ("24-02-01", "ymd", "2024-02-01T00:00:00+00:00"),
    ],
)
def test_times_in_their_usual_spellings(ada, save, spelled, order, meant):
    ada.import_file(save([{"text": "a", "at": spelled}]), date_order=order)
    assert next(ada.notes()).at.isoformat() == meant


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"text": "private", "at": "01/02/2024"}', "'01/02/2024' is ambiguous.*date_order"),
        ('{"role": "user", "content": "private", "timestamp": "1.2.24 10:00"}', "ambiguous"),
        ('{"text": "private", "at": "3 March, 10:00"}', "has no year"),
        ('{"text": "private", "at": "March 2024"}', "has no day"),
        ('{"text": "private", "at": "30/02/2024"}', "not a date"),
        ('{"text": "private", "at": "1 March 2024 10:00 IST"}', "time zone 'IST'"),
        ('{"text": "private", "at": "private"}', "neither a date"),
        ('{"text": "private", "at": 45352}', "neither a date"),
        ('{"text": "private', "not valid JSON"),
        ('{"text": " "}', "text is empty"),
        ('{"text": "private", "speeker": "Ada"}', "write 'speaker'"),
        ('{"text": "private", "key": "k"}', "same key as line 1"),
        ('{"role": "narrator", "content": "private"}', "role is invalid"),
        ('{"role": "user", "content": "private", "score": NaN}', "not JSON"),
        ('{"role": "user", "message": "private"}', "content"),
        ('{"messages": [{"role": "user", "content": "private"}, 7]}', "neither a note nor a message"),
        pytest.param("[" * 100_000, "nested too deeply", id="nested"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_stored(memory, ada, save, line, cause):
    with pytest.raises(InvalidInputError, match=rf"log\.jsonl: line 3\b.*{cause}") as raised:
        ada.import_file(save(f'{{"text": "fine", "key": "k"}}\n\n{line}\n{{"text": "fine too"}}\n'))
    assert "private" not in str(raised.value)
    assert list(memory.scopes()) == []


@pytest.mark.parametrize(
    ("content", "name", "options", "cause"),
    [
        ('{"text": "a"\n{"text": "b"}', "a.jsonl", {}, "line 1: .*not valid JSON"),
        ('[\n {"text": "{", "metadata": {}},\n {\n  "text": ""\n }\n]', "a.json", {}, "line 3: text is empty"),
        ('[{"text": "a"}, {"text": ""}]', "a.json", {}, "line 1, entry 2: text is empty"),
        ('[\n{"text": "a"}\n{"text": "b"}\n]', "a.json", {}, "line 3: .*not valid JSON"),
        ("a\0b\1\2", "a.txt", {}, "binary data"),
        ("abc", "a.txt", {"encoding": "cp9999"}, "encoding must name a text encoding"),
        ("abcd", "a.txt", {"encoding": "utf-16"}, "cannot be read as utf-16"),
        (
            '{"type": "amem-export", "version": 3}\n{"type": "end", "records": 0}',
            "a",
            {"project": "p"},
            "project applies",
        ),
        ('{"text": "a", "at": "14/03/2024"}', "a.jsonl", {"date_order": "mdy"}, "not a date in the order mdy"),
        ('{"type": "amem-export", "version": 1}', "a.jsonl", {}, "cut off"),
        ('{"text": "a"}', "a.jsonl", {"format": "export"}, "not the header"),
        ('{"text": "a"}', "a.jsonl", {"format": "csv"}, "format must be 'export', 'notes'"),
        ('{"text": "a"}', "a.jsonl", {"key": "k"}, "key applies to the format text"),
        ("a,b", "a.csv", {}, "give the format text"),
        ("[]", "a.json", {}, "no notes or messages"),
        ("\n", "a.md", {}, "empty"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(ada, save, content, name, options, cause):
    with pytest.raises(InvalidInputError, match=cause):
        ada.import_file(save(content, name), **options)


RUSSIAN = "Меня зовут Ада, и у меня аллергия на арахис."


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", RUSSIAN),
        ("koi8-r", RUSSIAN),
        ("cp1250", "Příliš žluťoučký kůň úpěl ďábelské ódy."),
        ("cp1252", "I paid €5 – “cheap” for the café in Zürich, said Müller."),
        ("euc-kr", "저는 땅콩 알레르기가 있습니다."),
        ("shift_jis", "私はピーナッツアレルギーがあります。"),
        ("gbk", "我对花生过敏，请不要放花生。"),
    ],
)
def test_text_in_a_local_encoding_is_read_and_the_guess_is_logged(ada, save, encoding, text, caplog):
    ada.import_file(save(text.encode(encoding), "diary.txt"))
    assert contents(ada) == [text] and "--encoding" in caplog.text


def test_a_given_encoding_overrules_the_guess_and_stray_bytes_are_counted(ada, save, caplog):
    ada.import_file(save('{"text": "Да"}'.encode("cp1251")), encoding="cp1251")
    assert not caplog.text
    ada.import_file(save("Zoë".encode() + b"\x92" + "s café".encode(), "menu.txt"), encoding="utf-8")
    assert contents(ada) == ["Да", "Zoë\ufffds café"] and "1 character(s) cannot be read" in caplog.text


def test_a_replacement_character_in_a_file_is_no_stray_byte(memory, ada, tmp_path, caplog):
    ada.add("The label read caf\ufffd")
    ada.export(tmp_path / "ada.jsonl")
    memory.scope("copy").import_file(tmp_path / "ada.jsonl")
    assert contents(memory.scope("copy")) == contents(ada) and not caplog.text


def test_base64_in_plain_ascii_is_not_read_as_utf_7(ada, save):
    ada.import_file(save("The checksum is +AGEAYgBj- today", "sums.txt"))
    assert contents(ada) == ["The checksum is +AGEAYgBj- today"]


def test_plain_ascii_at_the_start_of_a_large_file_leaves_it_utf_8(ada, save, monkeypatch, caplog):
    monkeypatch.setattr(reading, "_BYTES_DETECTED", 5000)
    ada.import_file(save('{"text": "hello"}\n' + " " * 5000 + '{"text": "Zoë"}'))
    assert contents(ada)[-1] == "Zoë" and not caplog.text


def test_a_missing_file_and_an_endless_entry_are_refused(ada, save, tmp_path, monkeypatch):
    with pytest.raises(InvalidInputError, match="No such file"):
        ada.import_file(tmp_path / "absent.json")
    monkeypatch.setattr(reading, "LARGEST_ENTRY", 1000)
    with pytest.raises(InvalidInputError, match="line 2: it is longer than the limit"):
        ada.import_file(save('{"text": "a"}\n"' + "x" * 2000))


def documents(scope):
    return {each.key: scope.read_page(each.key, 1) for each in scope.documents()}


def test_files_of_one_name_are_all_kept_and_each_is_replaced_by_its_own_edit(ada, save, tmp_path, caplog):
    (tmp_path / "old").mkdir()
    for folder in ("billing", "shipping", "old/shipping"):
        ada.import_file(save(f"About {folder}", f"{folder}/README.md"))
    assert "'shipping/README.md'" in caplog.text
    ada.import_file(save("Parcels go by rail", "shipping/README.md"))
    ada.import_file(save("Invoices are monthly", "billing/README.md"))
    assert ada.import_file(save("Invoices are monthly", "copy/README.md")) == NOTHING
    found = documents(ada)
    assert (found.pop("README.md"), found.pop("shipping/README.md")) == ("Invoices are monthly", "Parcels go by rail")
    assert list(found.values()) == ["About old/shipping"]


def test_a_document_of_unknown_origin_is_replaced_only_by_its_key(ada, save):
    ada.add_document("Refunds take a week", key="README.md")
    with pytest.raises(InvalidInputError, match="--key"):
        ada.import_file(path := save("Refunds take a day", "README.md"))
    ada.import_file(path, key="README.md")
    ada.import_file(save("Refunds are instant", "README.md"))
    assert documents(ada) == {"README.md": "Refunds are instant"}


@pytest.mark.parametrize("name", ["notes.jsonl", "chat.jsonl", "kiln.md"])
def test_a_file_can_be_imported_into_each_of_several_projects(ada, save, name):
    path = save("Cool the kiln slowly.", name) if name == "kiln.md" else save(CONTENT[name], name)
    assert [ada.import_file(path, project=project).notes for project in ("shop", "home", "shop")] == [1, 1, 0]
    assert [note.project for note in ada.notes()] == ["shop", "home"]
    assert "slowly" in ada.recall("cool the kiln", project="shop").text and not ada.recall("cool the kiln").notes


CONTENT = {"notes.jsonl": [{"text": "Cool the kiln slowly."}], "chat.jsonl": said("Cool the kiln slowly.")}


def test_a_log_is_stored_word_for_word_with_its_repeats(ada, save):
    roles = ["user", "user", "assistant", "assistant", "user", "assistant"]
    texts = ["Hello?", "Hello?", "One moment", "Here I am", "Hello?", "Yes"]
    ada.import_file(save([{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]))
    assert transcripts(ada) == {"log": texts}


def test_credentials_in_a_file_are_masked(ada, save):
    key = "sk_live_" + "4eC39HqLyjWDarjtT1zdp7dc"
    for content, name in [(said(f"My key is {key}"), "a.jsonl"), ([{"text": key}], "b.jsonl"), (f"Use {key}", "c.md")]:
        assert [ada.import_file(save(content, name)).notes for _ in range(2)] == [1, 0]
    assert not any(key in text for text in contents(ada))


def test_a_fault_while_storing_leaves_nothing(memory, ada, save, monkeypatch):
    record = transcript.record

    def fail_on_the_second(writer, data, thread, messages, **options):
        if thread == "log-2":
            raise StorageError("the disk is full")
        return record(writer, data, thread, messages, **options)

    monkeypatch.setattr(transcript, "record", fail_on_the_second)
    with pytest.raises(StorageError):
        ada.import_file(save([{"text": "a"}, {"messages": said("b")}, {"messages": said("c")}]))
    assert list(memory.scopes()) == []


def test_an_undated_reply_takes_the_time_of_the_message_before(open_memory, tmp_path):
    file = tmp_path / "chat.jsonl"
    file.write_text('{"role": "user", "content": "Hi", "at": "2024-05-03"}\n{"role": "assistant", "content": "Hello"}')
    ada = open_memory().scope("ada")
    ada.import_file(file)
    assert [note.at.date().isoformat() for note in ada.notes()] == ["2024-05-03"] * 2


HELLO = said("I live in Oslo", "Nice")


@pytest.mark.parametrize(
    "log",
    [
        [["user", "I live in Oslo"], ["assistant", "Nice"]],
        [[["Human", "I live in Oslo"], ["ai", "Nice"]]],
        [{"messages": [["user", "I live in Oslo"], ["assistant", "Nice"]]}],
        [{"messages": HELLO[:1], "response": HELLO[1]}],
        [{"messages": HELLO[:1], "response": "Nice"}],
        [{"messages": HELLO[:1], "response": {"choices": [{"index": 0, "message": HELLO[1]}]}}],
        [{"role": each["role"], "content": "", "parts": [{"type": "text", "text": each["content"]}]} for each in HELLO],
        [{"role": each["role"], "blocks": [{"block_type": "text", "text": each["content"]}]} for each in HELLO],
    ],
)
def test_pairs_parts_and_logged_replies_read_like_plain_messages(ada, save, log):
    assert ada.import_file(save(log)) == Imported(notes=2, messages=2)
    assert [(note.role, note.content) for note in ada.notes()] == [("user", "I live in Oslo"), ("assistant", "Nice")]


def test_a_system_prompt_beside_the_messages_is_kept(ada, save):
    ada.import_file(save([{"system": "Be brief", "messages": HELLO}]))
    assert [message.text for message in ada.thread("log").messages()] == ["Be brief", "I live in Oslo", "Nice"]


def test_ts_is_a_time(ada, save):
    ada.import_file(save([{"role": "user", "content": "Hi", "ts": "1709285400.000200"}]))
    assert next(ada.notes()).at.replace(microsecond=0) == datetime(2024, 3, 1, 9, 30, tzinfo=UTC)


def test_an_import_counts_the_rules_that_it_adds(memory, ada, save, tmp_path):
    ada.add("Call me Ada.", role="user")
    path = save(said("Always answer in German. Call me Ada.", "Gut"))
    assert [ada.import_file(path).rules for _ in range(2)] == [1, 0]
    ada.export(tmp_path / "ada.jsonl")
    assert memory.scope("copy").import_file(tmp_path / "ada.jsonl").rules == 2


JAZZ, OSLO = ({"role": "user", "content": text, "user_id": id} for text, id in [("Jazz?", "ada"), ("Oslo?", "bo")])
MINGUS, COLD = ({"role": "assistant", "content": text} for text in ["Mingus", "Cold"])


@pytest.mark.parametrize(
    "log",
    [
        [COLD | {"session_id": 2}, JAZZ | {"session_id": 1}, OSLO | {"session_id": "2"}, MINGUS | {"Session_ID": 1}],
        [[JAZZ, MINGUS], [COLD, OSLO]],
        [{"messages": [JAZZ, MINGUS]}, {"messages": [COLD, OSLO]}],
    ],
    ids=["lines", "lists", "objects"],
)
def test_an_entry_that_names_no_user_goes_to_its_conversations_owner(memory, save, log):
    split = memory.import_file(save(log), split_by="user_id")
    assert {id: contents(memory.scope(id)) for id in split} == {"ada": ["Jazz?", "Mingus"], "bo": ["Cold", "Oslo?"]}


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ([each | {"session_id": 1} for each in (JAZZ, MINGUS, OSLO)], "line 2: .* its conversation has 2 owners"),
        ([JAZZ | {"session_id": 1}, COLD | {"session_id": 2}], "line 2: it has no 'user_id' to split by; "),
        ([{"text": "I row", "user_id": "ada"}, {"text": "I ski"}], "line 2: it has no 'user_id' to split by; "),
    ],
)
def test_an_entry_with_no_one_owner_is_refused(memory, save, log, cause):
    with pytest.raises(InvalidInputError, match=cause):
        memory.import_file(save(log), split_by="user_id")
    assert list(memory.scopes()) == []


@pytest.mark.parametrize(
    ("named", "field"),
    [
        *[(lambda id, field=field: {field: id}, field) for field in ("user_id", "userId", "user", "customer_id")],
        (lambda id: {"studentId": id}, "studentId"),
        (lambda id: {"user": {"id": id, "plan": "free"}}, "user.id"),
        (lambda id: {"metadata": {"UserID": id}}, "metadata.UserID"),
        (lambda id: {"user_id": "agent-7", "customerId": id}, "customerId"),
    ],
)
@pytest.mark.parametrize("entry", [{"text": "I row"}, *said("I row"), {"messages": said("I row")}])
def test_a_log_of_several_users_is_refused_unless_it_is_split_or_a_groups(memory, ada, save, named, field, entry):
    path = save([entry | named("bo"), entry | named(7)])
    with pytest.raises(InvalidInputError, match=f"2 users.*--split-by {field},.*group=True"):
        ada.import_file(path)
    assert list(memory.scopes()) == []
    assert [(id, each.notes) for id, each in memory.import_file(path, split_by=field).items()] == [("bo", 1), ("7", 1)]
    assert ada.import_file(path, group=True).notes == 2


@pytest.mark.parametrize(
    "log",
    [
        [{"messages": [JAZZ, OSLO]}],
        [{"turns": [{"text": "a", "user": "ada"}, {"text": "b", "user": "bo"}]}],
        [{"text": "a", "user_id": "ada"}, {"text": "b", "customer_id": "bo"}],
        [{"type": "human", "data": {"content": "a", "additional_kwargs": {"user_id": id}}} for id in ("ada", "bo")],
    ],
)
def test_several_users_are_found_wherever_a_log_names_them(ada, save, log):
    with pytest.raises(InvalidInputError, match="2 users"):
        ada.import_file(save(log))


def test_one_user_with_an_id_and_a_name_is_not_several(ada, save):
    assert ada.import_file(save([{"text": text, "user_id": 7, "user": "Ada"} for text in "ab"])).notes == 2


@pytest.mark.parametrize(
    "named",
    [
        lambda user: {"account_id": user},
        lambda user: {"request": {"user": user}},
        lambda user: {"config": {"configurable": {"user_id": user}}},
    ],
)
def test_users_are_found_in_any_object_of_an_entry(ada, save, named):
    log = [{"role": "user", "content": f"I am {user}", **named(user)} for user in ("bo", "cy")]
    with pytest.raises(InvalidInputError, match="2 users"):
        ada.import_file(save(json.dumps(log)))


@pytest.mark.parametrize("ids", [[0, 1, 0, 1], ["request-4f9a", "request-4f9a", "request-77c1", "request-77c1"]])
@pytest.mark.parametrize("as_two_lists", [False, True])
def test_messages_that_share_an_id_within_a_file_are_all_kept(ada, save, ids, as_two_lists):
    texts = ["I am allergic to nuts", "Noted.", "I row", "Nice."]
    log = [{"id": ids[n], "role": ["user", "assistant"][n % 2], "content": text} for n, text in enumerate(texts)]
    path = save(json.dumps([{"messages": log[:2]}, {"messages": log[2:]}] if as_two_lists else log))
    assert [ada.import_file(path, thread="t").messages for _ in range(2)] == [4, 0]
    assert [message.text for message in ada.thread("t").messages()] == texts
