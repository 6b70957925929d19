"""`amem view`, seen as its users see it: in a browser."""

import io
import math
import os
import shutil
import stat
import sys
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

from amem import InvalidInputError, MissingExtraError, Settings, StorageError
from amem.cli import app
from amem.testing import AnalysisPrompt, ScriptedLLM
from amem.viewer import write_page

PLOTS = ("graph", "content", "fields", "timeline")
LISBON, BERLIN = "I live in Lisbon", "I moved to Berlin and live there now"
CAT, VET = "My cat is called Miso", "The vet says that the cat is diabetic"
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
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the viewer's tests need chromium on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def output(tmp_path):
    return tmp_path / "memory.html"


@pytest.fixture
def visit(browser, output):
    """Opens the page. Any error, breach of its policy or request for something else fails the test."""
    page = browser.new_page(viewport={"width": 1500, "height": 900})
    problems = []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url != output.as_uri() and problems.append(request.url))

    def visit_():
        page.goto(output.as_uri())
        settle(page)
        page.problems = problems
        return page

    yield visit_
    page.close()
    assert problems == []


@pytest.fixture
def view(visit, output):
    def view_(scope, **options):
        write_page(scope, output, **options)
        return visit()

    return view_


def analyze(prompt):
    shown = AnalysisPrompt.read(prompt)
    findings = {
        LISBON: {"tags": ["home"]},
        CAT: {"tags": ["pets"], "keywords": ["cat", "Miso"], "context": "Ada has a healthy cat"},
        BERLIN: {"tags": ["home"], "replaces": shown.number(LISBON)},
        VET: {"tags": ["pets"], "links": [shown.number(CAT)]},
    }
    evolution = {"tags": ["pets", "health"], "keywords": ["cat", "insulin"], "context": "Ada has a diabetic cat"}
    return shown.reply({1: findings[shown.new[1]]}, {shown.number(CAT): evolution} if shown.new[1] == VET else None)


@pytest.fixture
def ada(open_memory):
    scope = open_memory(llm=ScriptedLLM(analyze)).scope("ada")
    for month, text in enumerate([LISBON, CAT, BERLIN, VET], 1):
        scope.add(text, speaker="Ada", at=datetime(2024, month, 1))
        scope.flush()
    return scope


def settle(page):
    page.wait_for_selector("#figures[aria-busy=true]", state="detached")


def plotted(page, plot):
    """The position of each note in a plot, by its content."""
    settle(page)
    positions = page.evaluate(
        """(id) => document.getElementById(id).data.flatMap(({ customdata = [], x, y }) =>
            customdata.map((place, index) => [notes[place].content, [x[index], y[index]]]))""",
        plot,
    )
    return dict(positions)


def point_at(page, plot, content):
    x, y = page.evaluate(
        """([id, x, y]) => {
            const plot = document.getElementById(id), { left, top } = plot.getBoundingClientRect();
            const { xaxis, yaxis } = plot._fullLayout;
            return [left + xaxis._offset + xaxis.d2p(x), top + yaxis._offset + yaxis.d2p(y)];
        }""",
        [plot, *plotted(page, plot)[content]],
    )
    page.mouse.move(x, y)
    expect(page.locator("#tooltip p")).to_have_text(content)
    return x, y


def choose(page, content):
    page.locator("#notes .row", has_text=content).click()


def test_a_note_is_chosen_in_any_plot_and_leads_to_its_links(view, ada):
    page = view(ada)
    expect(page.locator("#counts")).to_have_text("4 notes · 1 link · 1 evolved · 1 superseded")
    expect(page.locator("#notice")).to_be_hidden()
    for plot, content in zip(PLOTS, [LISBON, CAT, BERLIN, VET], strict=True):
        page.mouse.click(*point_at(page, plot, content))
        expect(page.locator("#detail .content")).to_have_text(content)
    expect(page.locator("#links .text")).to_have_text([CAT])
    page.click("#links .row")
    expect(page.locator("#detail .content")).to_have_text(CAT)
    expect(page.locator("#notes [aria-current=true] .text")).to_have_text(CAT)


def test_supersession_is_shown_from_both_sides(view, ada):
    page = view(ada)
    expect(page.locator("#notes .superseded .text")).to_have_text([LISBON])
    choose(page, LISBON)
    expect(page.locator("#successor .text")).to_have_text([BERLIN])
    page.click("#successor .row")
    expect(page.locator("#predecessors .text")).to_have_text([LISBON])


def test_each_revision_is_a_difference(view, ada):
    page = view(ada)
    choose(page, CAT)
    expect(page.locator(".change > p")).to_contain_text(["Evolved", "Analyzed"])
    evolution = page.locator(".change").first
    expect(evolution.locator("del")).to_have_text(["healthy", "Miso"])
    expect(evolution.locator("ins")).to_have_text(["diabetic", "insulin", "health"])


def test_corrections_are_shown_and_dropped_revisions_are_owned_up_to(view, open_memory):
    scope = open_memory(settings=Settings(max_revisions=3)).scope("ada")
    for floor in range(5):
        scope.add(f"I live on floor {floor}", key="floor")
    page = view(scope)
    choose(page, "floor 4")
    expect(page.locator(".change del")).to_have_text(["3", "0"])
    expect(page.locator(".change ins")).to_have_text(["4", "3"])
    expect(page.locator(".change").last).to_contain_text("2 earlier revisions no longer kept")


def test_the_filter_and_the_legend_narrow_the_list_and_every_plot(view, ada):
    page = view(ada)
    before = {plot: plotted(page, plot) for plot in PLOTS}
    page.fill("#filter", "INSULIN míso")
    expect(page.locator("#notes .text")).to_have_text([CAT])
    expect(page.locator("#matches")).to_have_text("1 of 4 match")
    assert [plotted(page, plot) for plot in PLOTS] == [{CAT: before[plot][CAT]} for plot in PLOTS]
    page.fill("#filter", ".*")
    expect(page.locator("#matches")).to_have_text("0 of 4 match")
    page.fill("#filter", "")
    page.locator("#legend button", has_text="home").click()
    expect(page.locator("#notes .text")).to_have_text([BERLIN, LISBON])
    assert plotted(page, "graph").keys() == {BERLIN, LISBON}


def test_a_query_shows_what_recall_returns_and_why(view, ada):
    recall = ada.recall("which cat is diabetic?", 300)
    page = view(ada, query="which cat is diabetic?", budget=300)
    expect(page.locator("#recall .text")).to_have_text([hit.note.content for hit in recall.hits])
    assert page.text_content("#recall pre") == recall.text
    expect(page.locator("#recall")).to_contain_text(f"{recall.tokens} of 300 tokens")
    shares = [row.replace("−", "-").split() for row in page.locator("#why .share").all_inner_texts()]
    assert {name: float(share) for name, share in shares} == pytest.approx(recall.hits[0].why, abs=0.006)
    expect(view(ada, query="zeppelin").locator("#recall")).to_contain_text("Nothing was recalled")


def test_stored_text_stays_text(view, open_memory):
    scope = open_memory().scope(MARKUP[0])
    for day, text in enumerate(MARKUP, 1):
        fields = {"speaker": text, "thread": text, "tags": [text], "keywords": [text], "context": text}
        for version in ("draft", text):
            scope.add(version, key=text, at=datetime(2024, 1, day), metadata={text: text}, **fields)
    scope.add("half an emoji: \ud83d \x00", tags=["\udc00"])
    page = view(scope, query=MARKUP[2])
    assert page.text_content("#scope") == MARKUP[0]
    assert page.text_content("#query") == MARKUP[2]
    for text in MARKUP:
        page.mouse.click(*point_at(page, "timeline", text))
        expect(page.locator("#detail .content")).to_have_text(text)
        expect(page.locator(".change ins").first).to_have_text(text)
        assert page.locator("body :is(img, b, a[href])").count() == 0
    lanes = page.locator("#timeline .ytick").all_text_contents()
    assert {"<b>bold</b> &amp;", '<a href="x.html">'} <= set(lanes)
    expect(page.locator("#notes")).to_contain_text("half an emoji")
    assert page.evaluate("window.ran") is None


def test_the_policy_stops_requests_and_foreign_scripts(view, ada):
    page = view(ada)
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
    page.problems.clear()


def test_a_part_is_announced_and_always_holds_the_recalled_notes(view, open_memory):
    scope = open_memory().scope("ada")
    start = datetime(2024, 1, 1)
    scope.add_many({"text": f"Ran {n} laps of track {n % 7}", "at": start + timedelta(days=n)} for n in range(1, 500))
    scope.add(CAT, at=start)
    scope.flush()
    page = view(scope, limit=450)
    expect(page.locator("#notice")).to_contain_text("Showing 450 of 500 notes")
    assert plotted(page, "graph").keys() == {f"Ran {n} laps of track {n % 7}" for n in range(50, 500)}
    page.click("#more")
    expect(page.locator("#notes .row")).to_have_count(200)
    for query, limit in [("Miso the cat", 20), ("laps of the track", 1)]:
        recalled = {note.content for note in scope.recall(query, 100).notes}
        shown = plotted(view(scope, query=query, budget=100, limit=limit), "fields").keys()
        assert recalled and recalled <= shown
        assert len(shown) == max(limit, len(recalled))


@pytest.mark.parametrize("texts", [[CAT], [CAT, VET], [f"note {n}" for n in range(5)], [CAT] * 12], ids=len)
def test_few_or_identical_notes_each_get_a_place(view, open_memory, texts):
    scope = open_memory().scope("ada")
    scope.add_many({"text": text, "tags": ["pets"]} for text in texts)
    page = view(scope)
    for plot in PLOTS:
        points = page.locator(f"#{plot} .point").evaluate_all("(all) => all.map((p) => p.getAttribute('transform'))")
        assert len(set(points)) == len(texts)


def test_an_empty_scope_says_so(view, ada):
    page = view(ada.memory.scope("bob"), query="cat")
    expect(page.locator("#notice")).to_have_text("This scope has no notes.")
    assert "Miso" not in page.text_content("#data")


def test_notes_without_tags_are_colored_by_keyword(view, open_memory):
    scope = open_memory().scope("ada")
    scope.add_many([CAT, VET, LISBON])
    page = view(scope)
    expect(page.locator("#legend")).to_contain_text("Colored by keyword: these notes have no tags")
    expect(page.locator("#legend bdi")).to_have_text(["cat", "other"])
    expect(page.locator("#fields-caption")).to_contain_text("the same")


def test_one_map_follows_the_content_and_the_other_the_added_fields(view, open_memory):
    scope = open_memory().scope("ada")
    contexts = {"red": "alpha beta gamma delta epsilon", "blue": "north south east west center"}
    words = [("two", "red"), ("six", "red"), ("ten", "blue"), ("nine", "blue")]
    texts = [(f"{thing} {word}", tag) for word, tag in words for thing in ("ripe green apple", "old iron gate")]
    scope.add_many({"text": text, "tags": [tag], "keywords": [tag], "context": contexts[tag]} for text, tag in texts)
    page = view(scope)
    for plot, kind in [("content", lambda text: text[:3]), ("fields", dict(texts).get)]:
        places = plotted(page, plot)
        for text, place in places.items():
            nearest = sorted(places, key=lambda other, place=place: math.dist(place, places[other]))[:3]
            assert {kind(other) for other in nearest} == {kind(text)}


def test_viewing_is_private_repeatable_and_changes_nothing(ada, output):
    def exported():
        ada.export(text := io.StringIO())
        return text.getvalue()

    ada.add_many(f"Ran {n} laps" for n in range(12))
    before = exported(), ada.flush(timeout=0)
    assert write_page(ada, output, query="cat") == 16
    assert stat.S_IMODE(output.stat().st_mode) == 0o600
    first = output.read_bytes()
    output.chmod(0o644)
    write_page(ada, output, query="cat")
    assert stat.S_IMODE(output.stat().st_mode) == 0o600
    assert output.read_bytes() == first
    assert (exported(), ada.flush(timeout=0)) == before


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


def run_command(folder, output, *options):
    arguments = ["view", "--memory", str(folder), "--scope", "ada", "--output", str(output), *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stderr


def test_the_command_on_the_real_embedder(open_memory, folder, output, visit):
    open_memory(embedder=None).scope("ada").add_many({"text": text, "tags": ["life"]} for text in [CAT, LISBON, BERLIN])
    assert "2 of the scope's 3 notes" in run_command(folder, output, "--query", "pet", "--budget", "25", "--limit", "2")
    page = visit()
    expect(page.locator("#recall .text").first).to_have_text(CAT)
    expect(page.locator("#recall")).to_contain_text("of 25 tokens")
    assert plotted(page, "content").keys() in ({CAT, BERLIN}, {CAT, LISBON})


def test_without_the_applications_embedder_the_command_shows_what_is_stored(ada, folder, output, visit):
    run_command(folder, output)
    page = visit()
    expect(page.locator("#notice")).to_contain_text("The maps have only the stored vectors")
    expect(page.locator("#content")).to_have_text("This map needs the store's embedder.")
    assert len(plotted(page, "fields")) == 4
