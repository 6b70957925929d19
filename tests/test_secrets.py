"""Credentials reach only the conversation in which they were said. All of those here are made up."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from amem import Message, Settings
from amem.testing import HashingEmbedder, ScriptedLLM
from support import assistant, prompt_text, user

RANDOM = "q7Xk2Lm9Zr4Tb8Wn3Yc6Vd1Hs5Jf0GpAeUiO"
STRIPE = "sk_" + f"live_{RANDOM[:24]}"
KEY_LINES = [RANDOM[shift:] + RANDOM[:shift] + "+/" + RANDOM[:26] for shift in range(1, 20)]
PRIVATE_KEY = "\n".join(["-----BEGIN RSA " + "PRIVATE KEY-----", *KEY_LINES, "-----END RSA PRIVATE KEY-----"])

CREDENTIALS = [
    *((f"It rejects {prefix}{RANDOM}, why?", RANDOM) for prefix in ("sk_live_", "sk-proj-", "ghp_", "xoxb-12-", "hf_")),
    ("the id is AKIA" + "Q7XK2LM9ZR4TB8WN", "Q7XK2LM9ZR4TB8WN"),
    (f"我的密钥是sk-{RANDOM}，不能用", RANDOM),
    (f"cookie: eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhZGEifQ.{RANDOM}", RANDOM),
    (f"Here it is:\n{PRIVATE_KEY}\nThanks", KEY_LINES[7]),
    (f"It was cut: {PRIVATE_KEY[:400]}", KEY_LINES[2]),
    (json.dumps({"file": PRIVATE_KEY}), KEY_LINES[7]),
    ("DATABASE_URL=postgres://app:tr0ub@dor@db.internal:5432/shop", "tr0ub@dor"),
    ("redis://:letmein@cache:6379", "letmein"),
    ("smtp_password = marmalade", "marmalade"),
    ("db:\n  password: marmalade\n  port: 5432", "marmalade"),
    ('{"user": "ada", "password": "correct horse battery"}', "correct horse"),
    ('{"body": "{\\"apiKey\\": \\"9f8e7d6c5b4a\\"}"}', "9f8e7d6c5b4a"),
    ("export AWS_SECRET_ACCESS_KEY=wJ4lrXU/K7MDENG+bPxRfiCYq7Xk2Lm9", "bPxRfiCY"),
    ("- name: DB_PASSWORD\n  value: s3cr3t-sauce", "s3cr3t-sauce"),
    ("Server=db;User Id=sa;Password=Pl4typus!;", "Pl4typus"),
    ("GET /v1/items?access_token=a1b2c3d4e5f6&page=2", "a1b2c3d4e5f6"),
    ("my password is Hunter2!x, is that strong?", "Hunter2!x"),
    ("Mein Passwort: Gurke77", "Gurke77"),
    ("curl -H 'Authorization: Bearer abcDEFghiJKLmno' https://api.test", "abcDEFghiJKLmno"),
    ("curl -u ada:Gurke77 https://api.test", "Gurke77"),
    ("mysql -u root -pGurke77 shop", "Gurke77"),
    ("docker login -u ada -p Gurke77 registry.test", "Gurke77"),
    ("redis-cli -h cache -a Gurke77 ping", "Gurke77"),
    (f"https://api.test/v1?key={RANDOM}&q=1", RANDOM),
    *((f"{name}={RANDOM}", RANDOM) for name in ("SECRET_KEY_BASE", "API_KEY_PROD", "DB_PASSWORD_2", "password2")),
    ('password = "$ecr3tGurke"', "ecr3tGurke"),
    ("user: ada, pass: Gurke77x", "Gurke77x"),
    ("CREATE USER ada WITH PASSWORD 'Gurke77x';", "Gurke77x"),
    ("CREATE USER ada IDENTIFIED BY 'Gurke77x';", "Gurke77x"),
    ("The password for the router is Gurke77x.", "Gurke77x"),
    ("I changed my password to Gurke77x", "Gurke77x"),
    ("Mein Passwort ist Gurke77x", "Gurke77x"),
    ("我的密码是Gurke77x，别忘了", "Gurke77x"),
    ("4111\xa01111\xa01111\xa01111", "4111"),
    ("Pay with 4111 1111 1111 1111 12/29", "4111 1111"),
    ("For that order use my card 5555555555554444.", "555555555555"),
    ("Amex 3782-822463-10005", "822463"),
]

HARMLESS = [
    "My locker code is 4821",
    "Order 4111111111111111 is late; tracking 1Z999AA10123456784 and 9400 1000 0000 0000 0000 00",
    "IBAN DE89 3704 0044 0532 0130 00",
    "commit 3f786850e387550fdab836ed7e6dc881de23001b, id 550e8400-e29b-41d4-a716-446655440000",
    "I forgot my password: the reset mail never came",
    "My password is too short, and the secret is patience.",
    "password = os.environ['DB_PASSWORD']\ntoken = get_token()\nlogin(password=password, max_tokens=4096)",
    "def login(password: str, api_key: str | None = None): self.password = request.form.password",
    'API_KEY="${API_KEY}" PASSWORD=<your password> api_key="your-api-key" postgres://app:$PASSWORD@db',
    '{"next_page_token": "CiAKGjBpNDd2Nmp2", "token_type": "bearer"}',
    "The secret is 30-minute walks. Send the password to ada1990@example.com",
    "token_count=123456789 SECRET_NAME=prod-db-2024 password_changed=2024-03-01T10:00:00Z token_id=tok4711abc",
    "Use sk-learn-compatible-estimators from https://example.com:8080/a@b, said the bearer of bad news",
]


@pytest.mark.parametrize(("text", "secret"), CREDENTIALS)
def test_a_credential_is_masked(open_memory, text, secret):
    memory = open_memory(":memory:")
    note = memory.scope("ada").add(text)
    assert "[masked" in note.content and secret.lower() not in repr(vars(note)).lower()
    assert memory.mask(note.content) == note.content


def test_other_codes_and_code_stay(open_memory):
    assert [note.content for note in open_memory().scope("ada").add_many(HARMLESS)] == HARMLESS


def test_a_field_with_a_longer_name_labels_its_value(open_memory):
    fields = {"API_KEY_PROD": RANDOM, "token_id": "tok4711abc"}
    assert open_memory().mask(fields) == fields | {"API_KEY_PROD": "[masked]"}


def test_facts_documents_and_edits_are_masked(open_memory):
    ada = open_memory().scope("ada")
    fact, note = ada.add_fact(f"The key is {STRIPE}"), ada.add("No key yet", metadata={"password": "marmalade"})
    ada.add_document(f"Deploying\n\n{PRIVATE_KEY}\n\nThen restart.", key="runbook")
    assert (fact.text, note.metadata) == ("The key is [masked]", {"password": "[masked]"})
    assert ada.update(fact.id, text=f"Now {STRIPE}").text == ada.update(note.id, text=f"Now {STRIPE}").content
    assert ada.get(note.id).content == "Now [masked]"
    assert ada.read_page("runbook", 1) == "Deploying\n\n[masked]\n\nThen restart."


def converse(scope):
    call = {"id": "c1", "name": "shell", "args": {"command": f"curl -H 'Authorization: Bearer {RANDOM[8:]}' api"}}
    chat = scope.thread("monday", tool_notes=True)
    chat.append(
        [
            user(f"Stripe rejects my key {STRIPE}"),
            assistant(tool_calls=[call]),
            Message(role="tool", tool_call_id="c1", content="Stripe settings\nsmtp_password = Gurke77"),
            assistant("Stripe wants a test key. Mail works with Gurke77."),
        ]
    )
    return chat


def leaked(text):
    return [secret for secret in (STRIPE[8:], RANDOM[8:], "Gurke77") if secret.lower() in text.lower()]


def test_only_its_own_conversation_sees_a_credential(open_memory):
    llm = ScriptedLLM()
    ada = open_memory(llm=llm).scope("ada")
    chat = converse(ada)
    assert len(leaked(prompt_text(chat.context()))) == 3
    chat.evict()
    ada.flush()

    later = ada.thread("friday", tool_notes=True)
    later.append(user("What did Stripe say about my key and the settings?"))
    searches = [later.tools().run(name, {"query": "Stripe"}) for name in ("memory_search", "conversation_search")]
    texts = [prompt_text(later.context()), *searches, "".join(llm.prompts), repr([vars(each) for each in ada.notes()])]
    assert all("Stripe" in text for text in texts)
    assert [leaked(text) for text in texts] == [[]] * len(texts)


def test_what_the_model_saves_is_masked(open_memory):
    ada = open_memory().scope("ada")
    tools = converse(ada).tools()
    tools.run("memory_insert", {"text": f"The Stripe key is {STRIPE}"})
    tools.run("core_memory_append", {"block": "user", "text": f"Stripe key: {STRIPE}"})
    assert "Stripe key" in ada.blocks.render() and not leaked(ada.blocks.render() + ada.recall("Stripe key").text)


def test_masking_can_be_turned_off(open_memory):
    ada = open_memory(settings=Settings(mask_secrets=False)).scope("ada")
    converse(ada)
    assert STRIPE in ada.recall("Which key did Stripe reject?").text


@pytest.mark.parametrize("mask_secrets", [True, False])
@pytest.mark.parametrize("version", ["1", "2"])
def test_a_store_of_an_earlier_release_is_masked_and_loses_nothing(open_memory, folder, version, mask_secrets):
    folder.mkdir()
    shutil.copy(Path(__file__).parent / "formats" / version / "amem.db", folder)
    text = f"Stripe rejects my key {STRIPE}"
    with closing(sqlite3.connect(folder / "amem.db")) as db, db:
        found = "SELECT s.name, n.id FROM amem_notes n JOIN amem_scopes s ON pk = scope WHERE document IS NULL AND "
        (name, said), (_, added) = (
            db.execute(f"{found} {which} ORDER BY s.name, n.seq").fetchone()
            for which in ("message IS NOT NULL", "message IS NULL")
        )
        change = "UPDATE amem_notes SET content = ?, keywords = ? WHERE id IN (?, ?)"
        db.execute(change, [text, json.dumps(["stripe", STRIPE[8:].lower()]), said, added])
        db.execute("UPDATE amem_revisions SET content = ? WHERE note IN (?, ?)", [text, said, added])
        db.execute("UPDATE amem_threads SET summaries = ?", [json.dumps([{"step": 1, "text": text}])])

    scope = open_memory(embedder=HashingEmbedder(32), settings=Settings(mask_secrets=mask_secrets)).scope(name)
    notes = [vars(scope.get(id)) for id in (said, added)]
    summaries = "".join(scope.thread(id).summary() for id in scope.threads())
    for shown in (repr(notes), summaries, scope.recall("Which key does Stripe reject?").text):
        assert "Stripe" in shown and bool(leaked(shown)) != mask_secrets
    assert text in [revision.content for revision in scope.history(added)]
