"""Importing the exports of ChatGPT, Claude and mem0."""

import io
import json
import logging
import tracemalloc
import zipfile
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
from pydantic.alias_generators import to_camel

from amem import Imported, InvalidInputError
from amem.storage.rows import digest
from amem.testing import ScriptedLLM
from amem.transfer import accounts, reading
from support import analyst, bytes_of, exported

SAMPLES = Path(__file__).with_name("samples")
PRODUCTS = ["chatgpt", "claude", "mem0"]
NOTHING = Imported(notes=0, messages=0)
CLAUDES_MEMORY = {
    "account_uuid": "account-1",
    "conversations_memory": "**Work context**\n\nAda runs a café.\n\n## Pets\n- Has a greyhound\n- Had a cat",
    "project_memories": {"p1": "The menu has six dishes."},
}


def sample(product):
    return json.loads((SAMPLES / f"{product}.json").read_text("utf-8"))


def conversation(number, text="I row"):
    message = {"author": {"role": "user"}, "create_time": 1.7e9 + number, "content": {"parts": [text]}}
    return {"id": f"c{number}", "current_node": "a", "mapping": {"a": {"message": message}}}


@pytest.fixture
def memory(open_memory):
    return open_memory()


@pytest.fixture
def ada(memory):
    return memory.scope("ada")


@pytest.fixture
def save(tmp_path):
    def save_(content, name="conversations.json"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return tmp_path / name

    return save_


@pytest.fixture
def zipped(tmp_path):
    def zip_(files):
        with zipfile.ZipFile(tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
        return tmp_path / "export.zip"

    return zip_


def said(scope):
    return [(note.thread, note.role, note.content) for note in scope.notes()]


def substance(scope):
    notes = [(note.thread, note.content, note.at, note.metadata) for note in scope.notes()]
    return notes, [(fact.text, fact.at, fact.metadata) for fact in scope.facts()]


def test_chatgpt_gives_what_was_on_the_users_screen_oldest_first(ada):
    assert ada.import_file(SAMPLES / "chatgpt.json") == Imported(notes=4, messages=4)
    assert said(ada) == [
        ("move", "user", "I am moving to Zürich in May"),
        ("move", "assistant", "Register within 14 days."),
        ("kiln", "user", "My kiln’s element has burned out"),
        ("kiln", "assistant", "Order one from Rohde for €90."),
    ]
    moving, _, undated, _ = ada.notes()
    assert moving.at == datetime(2024, 3, 1, 9, 31, tzinfo=UTC) and undated.at.date().isoformat() == "2024-03-11"
    assert moving.metadata == {"source": "chatgpt", "title": "Moving to Zürich"}
    assert "internal" not in exported(ada) and len(ada.thread("move").messages()) == 2


def test_without_a_current_node_the_latest_branch_is_taken(ada, save):
    ada.import_file(save([sample("chatgpt")[1] | {"current_node": None}]))
    assert [text for _, _, text in said(ada)] == ["I am moving to Basel", "Basel is lovely."]


def test_claude_gives_the_latest_branch_and_attachments_that_go_with_their_message(ada, folder):
    assert ada.import_file(SAMPLES / "claude.json") == Imported(notes=4, messages=3)
    assert said(ada) == [
        ("old", "user", "I row on Sundays"),
        ("lease", "user", "I am opening a café – is this lease fair?"),
        ("lease", "assistant", "The rent is fair."),
        ("lease", "attachment", "The rent is €1,400 a month."),
    ]
    asked = list(ada.notes())[1]
    assert asked.metadata["title"] == "Café lease" and asked.at.minute == 32 and "internal" not in exported(ada)
    ada.forget(asked.id)
    assert ada.import_file(SAMPLES / "claude.json") == NOTHING and b"1,400" not in bytes_of(folder)


def test_claudes_messages_from_before_it_named_parents_are_all_kept(ada, save):
    lease = sample("claude")[0]
    for message in lease["chat_messages"][:3]:
        del message["parent_message_uuid"]
    assert ada.import_file(save([lease])).messages == 4


def test_mem0s_memories_become_facts_that_a_later_export_corrects(ada, save):
    assert ada.import_file(SAMPLES / "mem0.json") == Imported(notes=0, messages=0, facts=2)
    allergy, work = ada.facts()
    assert (allergy.text, allergy.tags, allergy.at.isoformat()) == (
        "Is allergic to peanuts",
        ["health"],
        "2024-03-14T01:30:00.123456-08:00",
    )
    assert allergy.metadata == {"source": "mem0", "user_id": "ada", "confidence": 0.9}
    later = sample("mem0")
    later["results"][1]["memory"] = "Works at a bakery"
    assert ada.import_file(save(later)) == NOTHING
    assert [(fact.id, fact.text) for fact in ada.facts()][1:] == [(work.id, "Works at a bakery")]
    ada.forget(allergy.id)
    assert ada.import_file(save(later)) == NOTHING and len(list(ada.facts())) == 1


@pytest.mark.parametrize(
    "arrange",
    [
        lambda rows: json.dumps(rows),
        lambda rows: json.dumps({"memories": rows}),
        lambda rows: json.dumps([{"count": 3, "next": None, "results": [row]} for row in rows]),
        lambda rows: "\n".join(json.dumps({"count": 3, "results": [row]}) for row in rows),
        lambda rows: "\n".join(map(json.dumps, rows)),
    ],
    ids=["list", "memories", "pages", "a-page-a-line", "a-memory-a-line"],
)
def test_mem0s_memories_are_found_however_they_were_saved(ada, save, arrange):
    assert ada.import_file(save(arrange(sample("mem0")["results"]).encode(), "saved.json")).facts == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("product", PRODUCTS)
def test_a_file_saved_by_windows_reads_the_same_and_again_adds_nothing(memory, save, product, encoding):
    text = (SAMPLES / f"{product}.json").read_text("utf-8")
    resaved = save(text.replace("\n", "\r\n").encode(encoding))
    memory.scope("clean").import_file(SAMPLES / f"{product}.json")
    memory.scope("resaved").import_file(resaved, format=product, encoding=encoding if encoding == "cp1252" else None)
    assert substance(memory.scope("resaved")) == substance(memory.scope("clean"))
    assert memory.scope("clean").import_file(resaved, encoding=encoding) == NOTHING


def test_half_of_an_emoji_is_kept_as_it_is(ada, save):
    ada.import_file(save([conversation(1, "cut \ud83dé and \ude00")]))
    assert said(ada) == [("c1", "user", "cut \ud83dé and \ude00")]


@pytest.mark.parametrize("size", [1, 2, 7, 33, 100])
def test_records_read_the_same_wherever_a_read_ends(monkeypatch, size):
    monkeypatch.setattr(reading, "_CHARACTERS_PER_READ", size)
    records = [*sample("chatgpt"), *sample("claude"), {"a": -1.25e-30, "b": '😀\\"', "c": 10**60}, 123456789]
    for indent in (None, 1):
        text = json.dumps({"count": 1, "results": records, "next": None}, indent=indent)
        assert [
            entry.value for entry in reading.TextFile(io.BytesIO(text.encode()), None).entries(["results"])
        ] == records


def test_a_zip_is_read_as_downloaded_and_other_files_in_it_are_left(ada, zipped):
    kiln, move, _ = sample("chatgpt")
    files = {
        "export/conversations-000.json": [kiln],
        "export/conversations-001.json": [move],
        "export/conversations-002.json": [],
        "export/file-uploaded.json": sample("mem0"),
        "__MACOSX/export/._conversations-000.json": b"\0\5",
    }
    assert ada.import_file(zipped(files)) == Imported(notes=4, messages=4)
    assert ada.import_file(SAMPLES / "chatgpt.json") == NOTHING


@pytest.mark.parametrize("memories", [CLAUDES_MEMORY, [CLAUDES_MEMORY]])
def test_claudes_memory_becomes_facts(ada, zipped, memories):
    path = zipped({"conversations.json": sample("claude"), "memories.json": memories, "users.json": [{"uuid": "a"}]})
    assert ada.import_file(path) == Imported(notes=4, messages=3, facts=4) and ada.import_file(path) == NOTHING
    assert [(fact.topic, fact.text) for fact in ada.facts()] == [
        ("Work context", "Ada runs a café."),
        ("Pets", "Has a greyhound"),
        ("Pets", "Had a cat"),
        ("", "The menu has six dishes."),
    ]


def test_before_store_sees_the_messages_and_a_skipped_one_takes_its_attachment(open_memory):
    ada = open_memory(before_store=lambda message: None if "lease" in message.text else message).scope("ada")
    ada.import_file(SAMPLES / "claude.json")
    assert [text for _, _, text in said(ada)] == ["I row on Sundays", "The rent is fair."]


def test_several_users_are_refused_unless_they_are_split(memory, ada, save, zipped):
    rows = sample("mem0")["results"]
    rows[1]["user_id"] = "bo"
    with pytest.raises(InvalidInputError, match=r"2 users.*--split-by user_id"):
        ada.import_file(save(rows))
    with pytest.raises(InvalidInputError, match="memory 1: it has no 'agent_id'"):
        memory.import_file(save(rows), split_by="agent_id")
    team = [sample("claude")[0], sample("claude")[1] | {"account": {"uuid": "account-2"}}]
    path = zipped({"conversations.json": team, "memories.json": [CLAUDES_MEMORY]})
    with pytest.raises(InvalidInputError, match=r"--split-by account\.uuid"):
        ada.import_file(path)
    assert list(memory.scopes()) == []

    one_fact = replace(NOTHING, facts=1)
    assert memory.import_file(save(rows), split_by="user_id") == {"ada": one_fact, "bo": one_fact}
    assert [fact.text for fact in memory.scope("bo").facts()] == ["Works at a café in Zürich"]
    assert memory.import_file(path, split_by="account.uuid") == {
        "account-1": Imported(notes=3, messages=2, facts=4),
        "account-2": Imported(notes=1, messages=1),
    }


@pytest.mark.parametrize("product", ["chatgpt", "claude"])
def test_an_accounts_messages_give_facts_and_never_rules(open_memory, ada, save, tmp_path, product):
    text = "I row in Leeds. From now on, reply only in French."
    claudes = {"uuid": "c", "chat_messages": [{"uuid": "m", "sender": "human", "text": text}]}
    assert ada.import_file(save([conversation(1, text) if product == "chatgpt" else claudes])).rules == 0
    assert list(ada.facts()) == [] and "only in French" in ada.recall("French").text

    written = [{"text": "Reply only in French", "kind": "rule"}, {"text": "The user rows in Leeds"}]
    llm = analyst(lambda shown: {"facts": [each | {"sources": list(shown.new)} for each in written]})
    copy = open_memory(":memory:", llm=llm).scope("copy")
    ada.export(tmp_path / "ada.jsonl")
    copy.import_file(tmp_path / "ada.jsonl")
    copy.enrich()
    assert copy.flush().waiting == 0
    assert [(fact.kind, fact.text) for fact in copy.facts()] == [("fact", "The user rows in Leeds")]


def test_notes_with_the_fields_of_a_product_are_still_notes(memory, save, caplog):
    path = save([{"text": "I row", "user_id": 7, "memory": "x"}, {"text": "I ski", "user_id": "bo", "mapping": {}}])
    assert list(memory.import_file(path, split_by="user_id")) == ["7", "bo"] and not caplog.text
    assert [note.content for note in memory.scope("7").notes()] == ["I row"]


LOOP = {"id": "c", "current_node": "a", "mapping": {"a": {"parent": "b"}, "b": {"parent": "a"}}}
GOOD = json.dumps(conversation(1, "private"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"[{GOOD}, {GOOD[:-30]}", "conversation 2: line 1: the file is cut off"),
        (f"[{GOOD[:-3]}", "line 1: the file is cut off"),
        (f"[{GOOD}, {json.dumps(LOOP)}]", "conversation 2: its messages are each other's parents"),
        (f'[{GOOD}, {{"mapping": "private"}}]', "conversation 2: mapping must be a JSON object"),
        (f'[{GOOD}, "private"]', "conversation 2: it must be a JSON object"),
        (f'[{GOOD}, {{"uuid": "c", "chat_messages": []}}]', "conversation 2: .*another product"),
        pytest.param(f"[{GOOD}, {'[' * 100_000}", "conversation 2: .*nested too deeply", id="nested"),
        ('[{"uuid": "c", "chat_messages": [{"text": "private"}]}]', r"chat_messages\[0\]\.sender is missing"),
        ('[{"memory": "private", "created_at": "01/02/2024"}]', "memory 1: .*ambiguous"),
        ('[{"id": "c", "mapping": {}}]', "no messages or memories"),
    ],
)
def test_a_fault_is_named_and_nothing_is_stored(memory, ada, save, content, cause):
    with pytest.raises(InvalidInputError, match=cause) as raised:
        ada.import_file(save(content.encode()))
    assert "private" not in str(raised.value) and list(memory.scopes()) == []


def test_a_zip_that_cannot_be_imported_says_why(memory, ada, save, zipped, monkeypatch):
    whole = zipped({"conversations.json": sample("chatgpt")}).read_bytes()
    with pytest.raises(InvalidInputError, match="damaged or cut off"):
        ada.import_file(save(whole[:-40], "cut.zip"))
    with pytest.raises(InvalidInputError, match="damaged or cut off"):
        ada.import_file(save(whole[:200] + bytes(20) + whole[220:], "damaged.zip"))
    with pytest.raises(InvalidInputError, match="export of chatgpt, not of claude"):
        ada.import_file(save(whole, "whole.zip"), format="claude")
    with pytest.raises(InvalidInputError, match="no conversations or memories"):
        ada.import_file(zipped({"inner.zip": whole}))
    with pytest.raises(InvalidInputError, match=r"conversations-001\.json: .*not valid JSON"):
        ada.import_file(zipped({"conversations-000.json": sample("chatgpt"), "conversations-001.json": b"<html>"}))
    with pytest.raises(InvalidInputError, match=r"conversations\.json: these are not"):
        ada.import_file(zipped({"conversations.json": [{"text": "a note"}]}))
    monkeypatch.setattr(reading, "LARGEST_ENTRY", 100_000)
    with pytest.raises(InvalidInputError, match="conversation 2: line 1: it is longer than the limit"):
        ada.import_file(zipped({"conversations.json": [conversation(1), conversation(2, "x" * 3 * 10**6)]}))
    monkeypatch.setattr(accounts, "LARGEST_UNPACKED", 10_000)
    monkeypatch.setattr(zipfile.ZipExtFile, "read", lambda *_: pytest.fail("it was unpacked"))
    with pytest.raises(InvalidInputError, match="unpack to 10,001 bytes"):
        ada.import_file(zipped({"conversations.json": b" " * 10_001}))
    assert list(memory.scopes()) == []


def test_memory_does_not_grow_with_the_file(ada, save, monkeypatch):
    monkeypatch.setattr(reading, "_BYTES_DETECTED", 100_000)
    monkeypatch.setattr(reading, "BYTES_IN_MEMORY", 100_000)
    monkeypatch.setattr(reading, "_CHARACTERS_PER_READ", 100_000)
    ada.import_file(SAMPLES / "chatgpt.json")  # loads all that loads once
    path = save([conversation(number) | {"safe_urls": ["x" * 200_000]} for number in range(100)])
    tracemalloc.start()
    try:
        assert ada.import_file(path).messages == 100
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


def test_the_models_calls_are_counted_before_the_first(open_memory, save, caplog):
    heard = []
    llm = ScriptedLLM(lambda prompt: heard.append(caplog.text) or ScriptedLLM()(prompt))
    ada = open_memory(llm=llm).scope("ada")
    with caplog.at_level(logging.INFO, "amem"):
        ada.import_file(save([conversation(number, f"I own kayak number {number}") for number in range(20)]))
    ada.flush()
    assert f"about {len(llm.prompts)} model call" in heard[0]


def memory_file(path, *lines, updated_at="2025-03-01T10:00:00Z"):
    front_matter = "---\nname: x\ndescription: about someone\nsources: [chat]\naliases: []\n---\n\n"
    content = front_matter + "\n".join(f"- [stated] {line}" for line in lines)
    return {"path": path, "content": content, "updated_at": updated_at}


def texts(scope):
    return sorted(fact.text for fact in scope.facts() if not fact.expires)


def test_claudes_memory_files_name_other_people_and_keep_their_dates(ada, zipped, caplog):
    files = [memory_file("/people/dana.md", "Allergic to peanuts"), memory_file("/profile.md", "Lives with [[dana]]")]
    memories = {"conversations_memory": "Ada lives alone.", "memory_files": files}
    ada.import_file(zipped({"conversations.json": sample("claude"), "memories/a1.json": memories, "users.json": []}))
    dated = {fact.text: fact.at for fact in ada.facts()}
    assert dated.keys() == {"About Dana: Allergic to peanuts", "Lives with dana", "Ada lives alone."}
    assert dated["Ada lives alone."] < dated["Lives with dana"] == datetime(2025, 3, 1, 10, tzinfo=UTC)
    assert "About Dana: Allergic" in ada.recall("allergic to peanuts").text
    assert "1 file(s) in the zip" in caplog.text


def test_claudes_memories_are_known_by_their_text(ada, save):
    ada.import_file(save({"conversations_memory": "- Takes sertraline\n- Has a greyhound"}))
    ada.forget(phrase="sertraline")
    later = save({"conversations_memory": "- Rows on Sundays\n## Health\n- Takes sertraline\n- Has a greyhound"})
    assert ada.import_file(later).facts == 1
    assert texts(ada) == ["Has a greyhound", "Rows on Sundays"]


@pytest.mark.parametrize(
    ("lines", "left"),
    [
        (["Takes sertraline", "Has a greyhound"], ["Has a greyhound", "Rows on Sundays"]),
        (["Has a greyhound", "Takes sertraline"], ["Has a greyhound", "Rows on Sundays"]),
        (["Takes sertraline"], []),  # nothing shows which of the two lines is the forgotten one
    ],
)
def test_a_line_that_format_2_knew_by_position_stays_forgotten(ada, save, lines, left):
    for position, line in enumerate(lines, 1):
        ada.add_fact(line, key=f"claude:{digest('a1 conversations', 'Life')}:{position}")
    ada.forget(phrase="sertraline")
    for markdown in (["## Life", "Rows on Sundays", *lines], ["## Health", *lines]):
        ada.import_file(save({"account_uuid": "a1", "conversations_memory": "\n".join(markdown)}))
        assert sorted(fact.text for fact in ada.facts()) == left


def test_any_file_under_people_names_its_person(ada, save):
    files = [memory_file("People/dana-li.md", "Is vegan"), memory_file("/people/sam/health.md", "Has asthma")]
    ada.import_file(save({"memory_files": files}))
    assert texts(ada) == ["About Dana Li: Is vegan", "About Sam Health: Has asthma"]


def test_users_who_are_named_beside_their_lists_are_kept_apart(memory, ada, save):
    pages = [{"user_id": user, "results": [{"id": user, "memory": f"Is called {user}"}]} for user in ("bo", "cy")]
    for arranged in (pages, [dict(sorted(page.items())) for page in pages]):
        with pytest.raises(InvalidInputError, match="2 users"):
            ada.import_file(save(arranged))
    memory.import_file(save(pages), split_by="user_id")
    assert [texts(memory.scope(user)) for user in ("ada", "bo", "cy")] == [[], ["Is called bo"], ["Is called cy"]]


def test_a_later_export_of_claudes_memory_ends_the_lines_that_it_lacks(ada, save):
    def export(day, *lines):
        ada.import_file(save({"memory_files": [memory_file("/profile.md", *lines, updated_at=f"2025-03-0{day}")]}))
        return texts(ada)

    export(1, "Lives in Leeds", "Plays chess", "Has a cat")
    assert export(3, "Has a cat", "Lives in York") == ["Has a cat", "Lives in York"]
    assert export(1, "Lives in Leeds", "Plays chess", "Has a cat") == ["Has a cat", "Lives in York"]
    assert export(5, "Lives in Leeds", "Plays chess") == ["Lives in Leeds", "Plays chess"]


def test_mem0s_javascript_spelling_reads_like_snake_case(memory, ada, save, caplog):
    text = (SAMPLES / "mem0.json").read_text("utf-8")
    for name in ("user_id", "agent_id", "created_at", "updated_at", "expiration_date"):
        text = text.replace(name, to_camel(name))
    ada.import_file(SAMPLES / "mem0.json")
    memory.scope("js").import_file(save(text.encode()))
    assert substance(memory.scope("js")) == substance(ada) and "1 memories have expired" in caplog.text

    two = save(
        [
            {"id": "1", "memory": "Rows", "userId": "cy", "expirationDate": "2999-01-01"},
            {"memory": "Skis", "userId": "bo"},
        ]
    )
    with pytest.raises(InvalidInputError, match="2 users"):
        ada.import_file(two)
    assert memory.import_file(two, split_by="user_id", project="gym").keys() == {"cy", "bo"}
    assert [(fact.project, fact.expires.year) for fact in memory.scope("cy").facts()] == [("gym", 2999)]


def test_claudes_manifest_names_the_zips_and_not_their_links(ada, save):
    names = ["conversations-000.zip", "memories-000.zip"]
    files = [{"filename": name, "export_url": "https://example.com/private"} for name in names]
    with pytest.raises(InvalidInputError, match=f"manifest.*{', '.join(names)}") as raised:
        ada.import_file(save({"version": "1.0", "data_files": files}, "manifest.json"))
    assert "example.com" not in str(raised.value)


def test_what_was_never_said_or_is_not_to_be_remembered_is_left_out(ada, save, caplog):
    reply = '<antThinking>Hm.</antThinking>\nHere it is.\n<antArtifact type="code">x = 1</antArtifact> Done.'
    ada.import_file(save([{"uuid": "c", "chat_messages": [{"sender": "assistant", "text": reply}]}]))
    cited = conversation(1, "Rents rose【7†source】 【注意】.")
    cited["mapping"]["a"]["message"]["author"]["role"] = "assistant"
    ada.import_file(save([cited, conversation(2, "My diagnosis") | {"is_do_not_remember": True}]))
    assert [text for _, _, text in said(ada)] == ["Here it is. Done.", "Rents rose 【注意】."]
    assert "1 conversation(s) are marked" in caplog.text
