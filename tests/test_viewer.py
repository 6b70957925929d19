"""`amem view`, seen as its users see it: in a browser."""

import os
import re
import shlex
import stat
import sys
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from amem import AgenticMemory, InvalidInputError, MissingExtraError, Settings, StorageError
from amem.cli import main
from amem.testing import AnalysisPrompt, HashingEmbedder
from amem.viewer import write_page
from browsing import (
    BERLIN,
    CAT,
    LISBON,
    VET,
    analyze,
    ask_about_a_parcel,
    choose,
    launched,
    open_tab,
    run_view,
    tell_of_home_and_cat,
)
from support import SMALL_TALK, assistant, exported, user

QUERY, BUDGET = "Is my cat diabetic?", 250
MARKUP = [
    "</script><script>window.ran = 1</script>",
    "<!--<script>",
    '<img src="pixel.png" onerror="window.ran = 1">',
    "<b>bold</b> &amp;",
    '<a href="x.html">',
    "$data ${script} $$ %{x} {{ plotly }}",
    "__proto__",
]


@pytest.fixture(scope="module")
def shared_browser(tmp_path_factory):
    with launched(tmp_path_factory.mktemp("pages")) as browser:
        yield browser


@pytest.fixture
def browser(shared_browser):
    yield shared_browser
    shared_browser.check()


def fill_in(scope):
    tell_of_home_and_cat(scope)
    ask_about_a_parcel(scope)
    scope.blocks.set("human", "Ada is a student")
    scope.blocks.set("human", "Ada is a nurse")
    scope.add_document("Bleed the radiators every autumn.", key="manual-3", title="Boiler handbook", at="2023-02-01")
    scope.add("The spare is under the pot", key="door-code", at="2023-11-20")
    scope.add_many({"text": text, "at": "2023-01-05"} for text in SMALL_TALK)
    scope.flush()


@pytest.fixture(scope="module")
def ada(tmp_path_factory):
    """No test changes it."""
    with AgenticMemory(tmp_path_factory.mktemp("ada"), analyze, embedder=HashingEmbedder(), worker=False) as memory:
        scope = memory.scope("ada")
        fill_in(scope)
        yield scope


@pytest.fixture(scope="module")
def plain(ada, tmp_path_factory):
    path = tmp_path_factory.mktemp("plain") / "ada.html"
    write_page(ada, path)
    return path


@pytest.fixture(scope="module")
def asked(ada, tmp_path_factory):
    path = tmp_path_factory.mktemp("asked") / "ada.html"
    write_page(ada, path, query=QUERY, budget=BUDGET)
    return path


@pytest.fixture
def output(tmp_path):
    return tmp_path / "memory.html"


def assert_shows_what_is_known(page):
    expect(page.locator("#rules .text")).to_have_text(["Always answer in one sentence."])
    expect(page.locator("#blocks .text")).to_have_text(["Ada is a nurse"])
    expect(page.locator(".topic h3")).to_have_text(["pets 1", "home 1"])
    expect(page.locator(".topic .text")).to_have_text(["Ada's cat is called Miso", "Ada lives in Berlin"])
    expect(page.locator(".topic .quote")).to_have_text([CAT, BERLIN])
    expect(page.locator("#past .text")).to_have_text(["Ada lives in Lisbon"])


def assert_reads_in_order(page):
    open_tab(page, "Conversations").click("#threads .row")
    expect(page.locator("#conversation .said")).to_have_text(
        [
            "Where is my parcel?",
            'calls track({"order": 9007199254740993})',
            '{"depot": "Łódź"}',
            "It waits at the depot.",
            "Ada asked where her parcel is.",
            "Always answer in one sentence.",
            "I will.",
        ]
    )
    expect(page.locator("[data-role=tool] strong")).to_have_text("Result of track")


def test_it_opens_on_what_is_known_with_sources_and_history(browser, plain):
    page = browser.visit(plain)
    assert_shows_what_is_known(page)
    choose(page, "Ada lives in Berlin")
    expect(page.locator("#sources .text")).to_have_text([BERLIN])
    page.click("#predecessors .row")
    expect(page.locator("#sources .text")).to_have_text([LISBON])
    expect(page.locator("#successor .text")).to_have_text(["Ada lives in Berlin"])
    expect(page.locator("#history")).to_contain_text("Replaced")
    page.click("#sources .row")
    expect(page.locator("#cited-by .text")).to_have_text(["Ada lives in Lisbon"])
    expect(page.locator("#successor .text")).to_have_text([BERLIN])
    choose(page, "Ada is a nurse")
    expect(page.locator(".change :is(del, ins)")).to_have_text(["student", "nurse"])
    page.click("#documents .row")
    expect(page.locator("#notes .text")).to_have_text(["Bleed the radiators every autumn."])


def test_a_conversation_reads_in_order_with_its_tool_work_and_summary(browser, plain):
    page = browser.visit(plain)
    assert_reads_in_order(page)
    choose(open_tab(page, "Notes"), "It waits at the depot")
    page.click("#in-conversation")
    expect(page.locator(".entry.sought .said")).to_have_text("It waits at the depot.")


def test_a_conversation_shows_what_became_of_its_messages(browser, open_memory):
    scope = open_memory().scope("ada")
    chat = scope.thread("chat")
    chat.append([user("My PIN is zanzibar", id="pin"), assistant("Noted")])
    chat.append([user("The boiler makes a noise"), assistant("Bleed the radiators")])
    chat.evict()
    chat.append(user([{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": "data:,secret"}}]))
    scope.forget(thread="chat", message_id="pin")
    scope.add("Called the plumber", thread="chat")
    scope.add("Only a note", thread="diary", at="2020-01-01")
    page = open_tab(browser.view(scope), "Conversations")
    expect(page.locator("#threads strong")).to_have_text(["chat", "diary"])
    page.click("#threads .row")
    expect(page.locator(".entry")).to_contain_text(
        ["forgotten", "forgotten", "boiler", "Bleed", "image_url", "plumber"]
    )
    expect(page.locator("#summary")).to_contain_text("The extract")
    assert "zanzibar" not in page.text_content("#data")
    assert "secret" not in page.text_content("#data")


def test_each_revision_is_a_difference(browser, plain):
    page = open_tab(browser.visit(plain), "Notes")
    choose(page, CAT)
    expect(page.locator(".change > p")).to_contain_text(["Evolved", "Analyzed"])
    evolution = page.locator(".change").first
    expect(evolution.locator("del")).to_have_text(["healthy", "Miso"])
    expect(evolution.locator("ins")).to_have_text(["diabetic", "insulin", "health"])


def test_corrections_are_shown_and_dropped_revisions_are_owned_up_to(browser, open_memory):
    scope = open_memory(settings=Settings(max_revisions=3)).scope("ada")
    for floor in range(5):
        scope.add(f"I live on floor {floor}", key="floor")
    page = browser.view(scope)
    choose(page, "floor 4")
    expect(page.locator(".change del")).to_have_text(["3", "0"])
    expect(page.locator(".change ins")).to_have_text(["4", "3"])
    expect(page.locator(".change").last).to_contain_text("2 earlier revisions no longer kept")


def test_the_prompt_text_is_what_a_new_conversation_is_given(browser, ada, asked):
    page = browser.visit(asked)
    text = page.text_content("#prompt-text")
    context = ada.thread("new", budget=None, recall_budget=BUDGET, store=False).context([user(QUERY)])
    given = "\n\n".join(message.text for message in context.messages)
    blocks, recalled = text.split("\n\n<memory>")
    assert blocks == context.preamble
    assert blocks.startswith(ada.blocks.render().removesuffix("</core_memory>"))
    assert f"<memory>{recalled}" in given
    assert VET in recalled
    expect(page.locator("#prompt")).to_contain_text(f"The model gets {ada.memory.count_tokens(text)} tokens")
    expect(page.locator("#prompt .warning")).to_have_count(0)


def test_every_note_and_fact_has_its_reason(browser, ada, asked):
    page = browser.visit(asked)
    expect(page.locator("#pane .verdict")).to_have_count(
        ada.stats().notes + len(list(ada.facts())) + 2
    )  # a replaced fact, a block
    text = page.text_content("#prompt-text")
    shown = re.findall(r"\w+", " ".join(page.locator("#shown .text").all_text_contents()))
    assert shown and [word for word in shown if word not in text] == []
    chat = ada.thread("explained", budget=None, recall_budget=BUDGET, store=False)
    chat.context([user(QUERY)])
    for words, title in [("Sourdough", "Why it was left out"), (VET, "Why it was shown")]:
        choose(open_tab(page, "Notes"), words)
        explanation = chat.explain(next(note.id for note in ada.notes() if words in note.content))
        expect(page.locator("#why h3")).to_have_text(title)
        expect(page.locator("#why .reason")).to_have_text(explanation.reason, ignore_case=True)
    shares = [row.replace("−", "-").split() for row in page.locator("#why .share").all_inner_texts()]
    assert {signal: float(share) for signal, share in shares} == pytest.approx(explanation.why, abs=0.006)
    assert all(page.locator("#why .signal .muted").all_inner_texts())


class BreakableEmbedder:
    name = "breakable"
    is_down = False

    def embed(self, texts):
        if self.is_down:
            raise ConnectionError
        return HashingEmbedder().embed(texts)


def test_it_says_when_a_note_was_excerpted_or_the_embedder_was_down(browser, open_memory):
    embedder = BreakableEmbedder()
    scope = open_memory(embedder=embedder).scope("ada")
    scope.add(". ".join([*SMALL_TALK, "The zeppelin lands at dawn", *SMALL_TALK[::-1]]), role="assistant")
    scope.flush()
    page = browser.view(scope, query="When does the zeppelin land?", budget=90)
    expect(page.locator("#prompt .warning")).to_have_text(["1 note is excerpted: the model gets only some passages."])
    expect(page.locator("#shown .badge")).to_have_text(["excerpted"])
    embedder.is_down = True
    page = browser.view(scope, query="zeppelin")
    expect(page.locator("#prompt .warning").first).to_contain_text("The embedder was down")
    expect(page.locator("#prompt-text")).to_contain_text("The zeppelin lands at dawn")
    expect(browser.view(scope, query="harpsichord").locator("#prompt")).to_contain_text("Nothing was recalled")


@pytest.mark.parametrize("size", [(390, 844), (1024, 768)], ids=str)
def test_a_small_window_has_text_on_its_first_screen_and_never_scrolls_sideways(browser, asked, size):
    page = browser.visit(asked, *size)
    for title, first in [("Prompt", ".text"), ("Knows", ".text"), ("Conversations", ".text"), ("Notes", ".text")]:
        expect(open_tab(page, title).locator(f"#pane {first}").first).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") == size[0]
    choose(page, "Sourdough")
    expect(page.locator("#item .content")).to_be_in_viewport(ratio=1)
    page.click("#close")
    expect(page.locator("#pane .row", has_text="Sourdough")).to_be_in_viewport()


def test_the_keyboard_alone_gets_from_a_result_to_its_links_and_back(browser, asked):
    page = browser.visit(asked)
    page.keyboard.press("/")
    page.keyboard.type("vet says")
    page.keyboard.press("Enter")
    result = page.locator("#pane .row").first
    expect(result).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#chosen")).to_be_focused()
    expect(page.locator("#why .signal .muted").first).to_be_visible()
    page.keyboard.press("Tab")
    expect(page.locator("#links .row").first).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#item .content")).to_have_text(CAT)
    page.keyboard.press("Escape")
    expect(page.locator("#item .content")).to_have_count(0)
    expect(result).to_be_focused()


def test_back_forward_and_reload_keep_the_place(browser, plain):
    page = open_tab(browser.visit(plain, 1024, 500), "Notes")
    page.fill("#filter", "the")
    expect(page.locator("#notes h2")).to_contain_text("match")
    choose(page, "printer")
    scrolled = page.evaluate("scrollY")
    assert scrolled > 300

    def assert_in_place():
        expect(page.locator("#item .content")).to_contain_text("printer")
        expect(page.locator("#pane [aria-current=true]")).to_contain_text("printer")
        expect(page.locator("#filter")).to_have_value("the")
        assert page.evaluate("scrollY") == scrolled

    page.reload()
    assert_in_place()
    open_tab(page, "Conversations")
    page.go_back()
    assert_in_place()
    page.go_back()
    expect(page.locator("#pane .row", has_text="printer")).to_be_focused()
    page.go_back()
    assert_shows_what_is_known(page)
    page.go_forward()
    expect(page.locator("#notes h2")).to_contain_text("match")
    page.goto(f"{plain.as_uri()}#view=gone&item=gone&rows=x")
    assert_shows_what_is_known(page)


def test_the_filter_finds_dates_threads_keys_titles_and_plain_spellings_and_marks_them(browser, plain):
    page = open_tab(browser.visit(plain), "Notes")
    for typed, found, marks in [
        ("2024-03", [BERLIN], ["2024-03"]),
        ("november 2023", ["The spare is under the pot"], ["2023", "November", "2023"]),
        ("support-7 parcel", ["Where is my parcel?"], ["parcel", "support-7"]),
        ("door-code", ["The spare is under the pot"], ["door-code"]),
        ("lodz", ['{"depot": "Łódź"}'], ["Łódź"]),
        ("INSULIN míso", [CAT], ["Miso", "insulin"]),
        ("handbook", ["Bleed the radiators every autumn."], None),
        (".*", [], []),
    ]:
        page.fill("#filter", typed)
        page.press("#filter", "Enter")
        expect(page.locator("#notes .text")).to_have_text(found)
        if marks is not None:
            expect(page.locator("#notes mark")).to_have_text(marks)
    page.fill("#filter", "lodz")
    expect(page.locator("#tabs mark")).to_have_text(["0", "1", "1"])
    open_tab(page, "Conversations").click("#threads .row")
    expect(page.locator("#conversation mark")).to_have_text(["Łódź"])


def test_a_note_counts_under_each_of_its_tags(browser, open_memory):
    scope = open_memory().scope("ada")
    tagged = {"Night shift": ["work", "health"], "Standing desk": ["work", "health"], "Flu jab": ["health"], "Hi": []}
    scope.add_many({"text": text, "tags": tags} for text, tags in tagged.items())
    page = open_tab(browser.view(scope), "Notes")
    expect(page.locator("#legend a")).to_have_text(["health 3", "work 2", "other 1"])
    page.click("#legend a")
    expect(page.locator("#notes .text")).to_have_text(["Flu jab", "Standing desk", "Night shift"])


def test_arabic_runs_from_the_right(browser, open_memory):
    scope = open_memory().scope("ada")
    for city in ("القاهرة", "بيروت"):
        scope.add(f"أسكن في {city}", key="home", context=f"تسكن Ada في {city}.")
    page = browser.view(scope)
    choose(page, "بيروت")
    places = ["#pane .text", "#item .content", "#fields-of-item dd p", ".change dd p"]
    for place in places:
        expect(page.locator(place).first).to_have_css("direction", "rtl")


def test_a_name_does_not_turn_an_arabic_line_around(browser, open_memory):
    scope = open_memory().scope("ada")
    scope.add("أسكن في بيروت", speaker="Alexandra Papadopoulos", role="user")
    scope.add_fact("Ada تسكن في مدينة بيروت", pinned=True)
    page = browser.view(scope, query="أسكن في بيروت")
    page.click("#prompt summary")
    lines = page.locator("#prompt-text > span")
    expect(lines.filter(has_text="Alexandra")).to_have_css("direction", "rtl")
    expect(lines.first).to_have_css("direction", "ltr")
    expect(open_tab(page, "Knows").locator("#profile .text")).to_have_css("direction", "rtl")


@pytest.mark.parametrize(
    ("before", "after", "marked"),
    [
        ("我住在北京，喜欢喝茶", "我住在上海，喜欢喝茶", ["北京", "上海"]),
        ("私は毎朝コーヒーを飲みます", "私は毎朝紅茶を飲みます", ["コーヒー", "紅茶"]),
        ("मैं दिल्ली में हूँ", "मैं मुंबई में हूँ", ["दिल्ली", "मुंबई"]),
    ],
    ids=["chinese", "japanese", "hindi"],
)
def test_only_the_changed_word_is_marked(browser, open_memory, before, after, marked):
    scope = open_memory().scope("ada")
    scope.update(scope.add(before).id, text=after)
    page = browser.view(scope)
    choose(page, after)
    expect(page.locator(".change p :is(del, ins)")).to_have_text(marked)


@pytest.mark.parametrize("query", ["Any news?", "When does the zeppelin land?"])
def test_a_note_that_is_cut_in_the_last_conversation_is_marked(browser, open_memory, query):
    scope = open_memory(embedder=None).scope("ada")
    long = ". ".join([*SMALL_TALK, "The zeppelin lands at dawn", *SMALL_TALK[::-1]])
    scope.thread("last").append([user(f"I am waiting for news of the zeppelin. {long}"), assistant(long)])
    page = browser.view(scope, query=query, budget=200)
    expect(page.locator("#shown .row").first).to_be_visible()
    expect(page.locator("#shown .row", has_not_text="excerpted")).to_have_count(0)


def test_the_filter_finds_blocks_earlier_wordings_and_numbers_however_grouped(browser, open_memory):
    scope = open_memory().scope("ada")
    scope.blocks.set("human", "Ada keeps bees")
    scope.update(scope.add("My desk is in Porto").id, text="My desk is in Ghent")
    scope.add_many(["The van cost 38,000 euros", "Le prêt est de 38\u202f000", "I ran 38 laps and 100 meters"])
    page = browser.view(scope, query="Where is my desk?")
    for typed, found, marks in [
        ("bees", ["Ada keeps bees"], ["bees"]),
        ("porto", ["My desk is in Ghent"], ["Porto"]),
        ("38000 van", ["The van cost 38,000 euros"], ["van", "38,000"]),
        ("38.000 pret", ["Le prêt est de 38 000"], ["prêt", "38 000"]),
    ]:
        page.fill("#filter", typed)
        page.press("#filter", "Enter")
        expect(page.locator("#pane .row .text")).to_have_text(found)
        expect(page.locator("#pane .row mark")).to_have_text(marks)
    page.fill("#filter", "bees")
    expect(page.locator("#shown .verdict")).to_contain_text("core block")


def test_what_was_shown_and_why_a_note_was_missed_are_in_sight(browser, open_memory):
    scope = open_memory().scope("ada")
    scope.blocks.set("human", "\n".join(["A line"] * 80))
    scope.add_many([CAT, VET, *SMALL_TALK])
    scope.add("The minutes of the cat club\n" + "\n".join(SMALL_TALK * 20), role="assistant")
    page = browser.view(scope, query=QUERY, budget=60)
    expect(page.locator("#shown .row", has_text=VET)).to_be_in_viewport()
    page.locator("#jumps button", has_text="Left out").click()
    expect(page.locator("#left-out .row").first).to_be_in_viewport()
    choose(page, "The minutes")
    expect(page.locator("#why .verdict")).to_be_in_viewport(ratio=1)
    expect(page.locator("#why .signal").first).to_be_in_viewport(ratio=1)
    sizes = [abs(float(row.replace("−", "-").split()[1])) for row in page.locator("#why .share").all_inner_texts()]
    assert sizes == sorted(sizes, reverse=True)


def test_filtering_a_long_conversation_scrolls_to_each_match_and_shows_what_was_replaced(browser, open_memory):
    scope = open_memory().scope("ada")
    filler = [user(f"Ran {n} laps in the park") for n in range(60)]
    said = [*filler[:30], user("The party is in Lisbon"), *filler[30:], user("The party is in Berlin")]
    scope.thread("long", budget=None).append(said)
    old, new = (note for note in scope.notes() if "party" in note.content)
    scope.supersede(old.id, by=new.id)
    page = open_tab(browser.view(scope), "Conversations")
    page.click("#threads .row")
    lisbon, berlin = (page.locator(".entry", has_text=city) for city in ("Lisbon", "Berlin"))
    expect(lisbon).not_to_be_in_viewport()
    page.locator("#filter").press_sequentially("the party")
    expect(lisbon).to_be_in_viewport()
    expect(page.locator("#filter")).to_be_in_viewport()
    expect(lisbon.locator(".badge")).to_have_text("replaced")
    expect(lisbon.locator(".said")).to_have_css("text-decoration-line", "line-through")
    expect(berlin.locator(".badge")).to_have_count(0)
    page.keyboard.press("Enter")
    expect(berlin).to_be_in_viewport()


def test_the_profile_is_shown_with_commands_that_edit_it(browser, open_memory, folder):
    def invent(prompt):
        return AnalysisPrompt.read(prompt).reply(facts=[{"text": "Bob owns 12 yachts in Monaco", "quote": "12 yachts"}])

    scope = open_memory(llm=invent).scope("ada's team")
    scope.add("The weather is mild today", role="user")
    scope.flush()
    scope.add_fact("Ada is allergic to sesame", pinned=True)
    scope.add_fact("Ada is in Lisbon", pinned=True, at="2020-01-01", expires="2020-02-01")
    page = browser.view(scope)
    expect(page.locator("#profile .text")).to_have_text(["Ada is allergic to sesame"])
    expect(page.locator("#past .row")).to_contain_text(["ended 2020-02-01"])
    expect(page.locator("#held-back .text")).to_have_text(["Bob owns 12 yachts in Monaco"])
    expect(page.locator("#facts .row")).to_have_count(0)
    choose(page, "sesame")
    main([*shlex.split(page.locator("#editing code", has_text="--unpin").inner_text())[1:], "--memory", str(folder)])
    assert scope.profile() == []


def test_projects_are_named_can_be_chosen_and_keep_to_their_own_page(browser, open_memory):
    scope = open_memory().scope("ada")
    scope.add("I install with care")
    for project, tool in [("shop", "poetry"), ("blog", "pnpm")]:
        scope.thread(project, project=project).append(user(f"We install with {tool}"))
        scope.add_fact(f"Always use {tool}", kind="rule", project=project)
        scope.add_document(f"Run {tool} first.", key=tool, project=project)
    page = browser.view(scope, query="What do we install with?")
    expect(page.locator("#left-out .row", has_text="We install with pnpm")).to_contain_text("another project")
    expect(open_tab(page, "Knows").locator("#rules .badge")).to_have_text(["project shop", "project blog"])
    page.select_option("#project", "shop")
    expect(page.locator("#rules .text")).to_have_text(["Always use poetry"])
    expect(page.locator("#documents .row")).to_have_count(1)
    expect(open_tab(page, "Conversations").locator("#threads strong")).to_have_text(["shop"])
    expect(open_tab(page, "Notes").locator("#notes .row")).to_have_count(3)
    page = browser.view(scope, query="What do we install with?", project="shop")
    assert "Always use poetry" in page.text_content("#prompt-text")
    assert "pnpm" not in page.text_content("#data")


def test_no_credential_is_on_the_page(open_memory, output, monkeypatch):
    secret = "Tr0ub4dor-3xq"
    unmasked = open_memory(settings=Settings(mask_secrets=False)).scope("ada")
    unmasked.update(unmasked.add("The wifi password: k9-Zq7-wwp2").id, text="The wifi password: m4-Yx8-vvr5")
    scope = open_memory().scope("ada")
    call = {"id": "c", "name": "login", "args": {"password": secret}}
    scope.thread("t").append([user(f"My password is {secret}"), assistant(f"Trying {secret}", tool_calls=[call])])
    with monkeypatch.context() as patched:
        patched.setattr("secrets.token_hex", lambda size: "4111111111111111")
        scope.add_fact("An id can look like a card number")
    write_page(scope, output, query=f"Does {secret} work?")
    data = output.read_text().partition('id="data"')[2].partition("</script>")[0]
    assert "Trying" in data and "wifi" in data and '"id":"4111111111111111"' in data
    assert not [part for part in ("Tr0ub4dor", "Zq7", "Yx8") if part in data]


def test_stored_text_stays_text(browser, open_memory):
    scope = open_memory().scope(MARKUP[0])
    for day, text in enumerate(MARKUP, 1):
        fields = {"speaker": text, "thread": text, "tags": [text], "keywords": [text], "context": text}
        for version in ("draft", text):
            note = scope.add(version, key=text, at=datetime(2024, 1, day), metadata={text: text}, **fields)
        scope.add_fact(text, sources=[note.id], topic=text)
        scope.thread(text).append(assistant(tool_calls=[{"id": "c", "name": text, "args": text}]))
    scope.blocks.set("human", "\n".join(MARKUP))
    scope.add("half an emoji: \ud83d \x00", tags=["\udc00"])
    page = browser.view(scope, query=MARKUP[2])
    foreign = page.locator("body :is(img, b, a:not([href^='#']))")
    assert page.text_content("#scope") == MARKUP[0]
    assert page.text_content("#query") == MARKUP[2]
    assert foreign.count() == 0
    assert set(open_tab(page, "Knows").locator(".topic h3 bdi").all_text_contents()) == set(MARKUP)
    assert set(open_tab(page, "Conversations").locator("#threads strong").all_text_contents()) == set(MARKUP)
    expect(open_tab(page, "Notes").locator("#notes")).to_contain_text("half an emoji")
    for text in MARKUP:
        choose(page, text)
        expect(page.locator(".change ins").first).to_have_text(text)
        page.click("#in-conversation")
        expect(page.locator(".call")).to_have_text(f"calls {text}({text})")
        assert foreign.count() == 0
        open_tab(page, "Notes")
    lanes = open_tab(page, "Graph").locator("#timeline .ytick").all_text_contents()
    assert {"<b>bold</b> &amp;", '<a href="x.html">'} <= set(lanes)
    assert page.evaluate("window.ran") is None


def test_the_policy_stops_requests_and_foreign_scripts(browser, plain):
    page = browser.visit(plain)
    page.evaluate("""() => {
        window.refused = [];
        document.addEventListener("securitypolicyviolation", (event) => refused.push(event.effectiveDirective));
        fetch("data:,text").catch(() => {});
        new Image().src = "pixel.png";
        document.body.append(Object.assign(document.createElement("script"), { text: "window.ran = 1" }));
    }""")
    page.wait_for_function("() => refused.length >= 3")
    assert set(page.evaluate("refused")) == {"connect-src", "img-src", "script-src-elem"}
    assert page.evaluate("window.ran") is None
    page.goto("about:blank")
    browser.problems.clear()


def test_a_part_is_announced_and_always_holds_the_recalled_notes(browser, open_memory):
    scope = open_memory().scope("ada")
    start = datetime(2024, 1, 1)
    laps = [user(f"Ran {n} laps of track {n % 7}", at=start + timedelta(days=n)) for n in range(1, 130)]
    scope.thread("runs", budget=None).append([user(CAT, at=start), *laps])
    page = open_tab(browser.view(scope, limit=110), "Notes")
    expect(page.locator("#notice")).to_contain_text("Showing 110 of 130 notes")
    page.click(".more")
    expect(page.locator("#notes .row").nth(100)).to_be_focused()
    page.reload()
    expect(page.locator("#notes .row")).to_have_count(110)
    open_tab(page, "Conversations").click("#threads .row")
    expect(page.locator("#pane .warning")).to_contain_text("20 messages")
    assert CAT not in page.text_content("#data")
    page = browser.view(scope, query="Miso the cat", budget=100, limit=1)
    expect(page.locator("#shown")).to_contain_text(CAT)


def test_an_empty_scope_says_so(browser, ada):
    page = browser.view(ada.memory.scope("bob"), query="cat")
    expect(page.locator("#notice")).to_have_text("This scope holds nothing.")
    assert "Miso" not in page.text_content("#data")


def test_the_command_refuses_a_mistyped_scope(open_memory, folder, output, capsys):
    open_memory().scope("ada").add(CAT)
    with pytest.raises(SystemExit, match="1"):
        main(["view", "--memory", str(folder), "--scope", "adda", "--output", str(output)])
    assert capsys.readouterr().err == "amem: the store has no scope 'adda'; did you mean 'ada'?\n"
    assert not output.exists()


def test_on_postgresql(browser, open_memory, postgres_url, output):
    scope = open_memory(postgres_url, llm=analyze).scope("ada")
    fill_in(scope)
    run_view(postgres_url, output)
    page = browser.visit(output)
    assert_shows_what_is_known(page)
    assert_reads_in_order(page)
    expect(browser.view(scope, query=QUERY).locator("#shown")).to_contain_text(VET)


def test_the_command_on_the_real_embedder(browser, open_memory, folder, output):
    open_memory(embedder=None).scope("ada").add_many([CAT, LISBON, BERLIN])
    assert "2 of the scope's 3 notes" in run_view(folder, output, "--limit", "2")
    run_view(folder, output, "--query", "pet", "--budget", "50")
    page = browser.visit(output)
    expect(page.locator("#shown .text").first).to_have_text(CAT)
    expect(page.locator("#prompt")).to_contain_text("a budget of 50")


def test_viewing_is_private_repeatable_and_changes_nothing(ada, output):
    before = exported(ada), ada.stats()
    assert write_page(ada, output) == ada.stats().notes
    assert stat.S_IMODE(output.stat().st_mode) == 0o600
    first = output.read_bytes()
    output.chmod(0o644)
    write_page(ada, output, query=QUERY)
    assert stat.S_IMODE(output.stat().st_mode) == 0o600
    write_page(ada, output)
    assert output.read_bytes() == first
    assert (exported(ada), ada.stats()) == before


def test_neither_the_store_nor_an_earlier_page_is_ever_damaged(open_memory, folder, output, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    scope = open_memory().scope("ada")
    scope.add(CAT)
    with pytest.raises(InvalidInputError, match="part of an amem store"):
        run_view(folder, folder / "amem.db")
    assert [note.content for note in open_memory().scope("ada").notes()] == [CAT]
    output.write_text("the earlier page")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(StorageError, match="No space left"):
        write_page(scope, output)
    assert output.read_text() == "the earlier page"
    assert set(output.parent.iterdir()) == {folder, output}


def test_wrong_calls_name_their_cause_and_write_nothing(ada, output, monkeypatch):
    with pytest.raises(StorageError, match="folder that exists"):
        write_page(ada, output / "page.html")
    with pytest.raises(InvalidInputError, match="limit"):
        write_page(ada, output, limit=0)
    with pytest.raises(InvalidInputError, match="query"):
        write_page(ada, output, query=" ")
    monkeypatch.setitem(sys.modules, "plotly", None)
    with pytest.raises(MissingExtraError, match="viz"):
        write_page(ada, output)
    assert not output.exists()
