"""The graph, the maps and the timeline of `amem view`, in a browser."""

import math
import random
from dataclasses import dataclass, field

import pytest
from playwright.sync_api import expect

from amem import AgenticMemory
from amem.testing import HashingEmbedder
from amem.viewer import write_page
from browsing import BERLIN, CAT, LISBON, VET, analyze, launched, open_tab, run_view, tell_of_home_and_cat

PLOTS = ("graph", "content", "fields", "timeline")


@pytest.fixture(scope="module")
def shared_browser(tmp_path_factory):
    with launched(tmp_path_factory.mktemp("pages")) as browser:
        yield browser


@pytest.fixture
def browser(shared_browser):
    yield shared_browser
    shared_browser.check()


@pytest.fixture(scope="module")
def ada(tmp_path_factory):
    """A store, with its page beside it."""
    folder = tmp_path_factory.mktemp("ada")
    with AgenticMemory(folder / "memory", analyze, embedder=HashingEmbedder(), worker=False) as memory:
        tell_of_home_and_cat(memory.scope("ada"))
        write_page(memory.scope("ada"), folder / "ada.html")
    return folder


def plotted(page, plot):
    """The position of each note in a plot, by its text."""
    page.wait_for_selector("#figures[aria-busy=false]")
    positions = page.evaluate(
        """(id) => document.getElementById(id).data.flatMap(({ customdata = [], x, y }) =>
            customdata.map((position, index) => [notes[position].text, [x[index], y[index]]]))""",
        plot,
    )
    return dict(positions)


def point_at(page, plot, text):
    page.locator(f"#{plot}").scroll_into_view_if_needed()
    x, y = page.evaluate(
        """([id, x, y]) => {
            const plot = document.getElementById(id), { left, top } = plot.getBoundingClientRect();
            const { xaxis, yaxis } = plot._fullLayout;
            return [left + xaxis._offset + xaxis.d2p(x), top + yaxis._offset + yaxis.d2p(y)];
        }""",
        [plot, *plotted(page, plot)[text]],
    )
    page.mouse.move(x, y)
    expect(page.locator("#tooltip p")).to_have_text(text)
    return x, y


def test_the_plots_are_drawn_only_when_opened_and_choose_notes(browser, ada):
    page = open_tab(browser.visit(ada / "ada.html"), "Notes")
    assert page.evaluate("typeof Plotly") == "undefined"
    open_tab(page, "Graph")
    for plot, text in zip(PLOTS, [LISBON, CAT, BERLIN, VET], strict=True):
        page.mouse.click(*point_at(page, plot, text))
        expect(page.locator("#item .content")).to_have_text(text)
    expect(page.locator("#links .text")).to_have_text([CAT])
    page.go_back()
    expect(page.locator("#item .content")).to_have_text(BERLIN)


def test_the_filter_and_the_legend_narrow_every_plot(browser, ada):
    page = open_tab(browser.visit(ada / "ada.html"), "Graph")
    before = {plot: plotted(page, plot) for plot in PLOTS}
    page.fill("#filter", "insulin")
    page.press("#filter", "Enter")
    assert [plotted(page, plot) for plot in PLOTS] == [{CAT: before[plot][CAT]} for plot in PLOTS]
    page.fill("#filter", "")
    page.press("#filter", "Enter")
    page.locator("#legend a", has_text="home").click()
    expect(page.locator("#legend [aria-current=true]")).to_be_focused()
    assert plotted(page, "graph").keys() == {BERLIN, LISBON}


def test_the_wheel_over_a_plot_scrolls_the_page(browser, ada):
    page = open_tab(browser.visit(ada / "ada.html", 1024, 768), "Graph")
    page.hover("#graph")
    page.mouse.wheel(0, 300)
    page.wait_for_function("() => scrollY > 200")


def test_a_finger_on_a_plot_scrolls_the_page(browser, ada):
    page = open_tab(browser.visit_by_touch(ada / "ada.html", 390, 844), "Graph")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    touch = page.context.new_cdp_session(page)
    touch.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [{"x": 200, "y": 650}]})
    for y in range(600, 300, -50):
        touch.send("Input.dispatchTouchEvent", {"type": "touchMove", "touchPoints": [{"x": 200, "y": y}]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function("() => scrollY > 150")
    page.close()


@pytest.mark.parametrize("texts", [[CAT], [CAT, VET], [CAT] * 12], ids=len)
def test_few_or_identical_notes_each_get_a_place(browser, open_memory, texts):
    scope = open_memory().scope("ada")
    scope.add_many({"text": text, "tags": ["pets"]} for text in texts)
    page = open_tab(browser.view(scope), "Graph")
    for plot in PLOTS:
        points = page.locator(f"#{plot} .point").evaluate_all("(all) => all.map((p) => p.getAttribute('transform'))")
        assert len(set(points)) == len(texts)


def test_notes_without_tags_are_colored_by_keyword(browser, open_memory):
    scope = open_memory().scope("ada")
    scope.add_many([CAT, VET, LISBON])
    page = open_tab(browser.view(scope), "Graph")
    expect(page.locator("#legend")).to_contain_text("By keyword: these notes have no tags")
    expect(page.locator("#legend bdi")).to_have_text(["cat", "other"])
    expect(page.locator("figure:has(#fields)")).to_contain_text("the same")


def assert_neighbors_are_of_a_kind(points, kind, texts):
    for text in texts:
        distances = {other: math.dist(points[text], point) for other, point in points.items()}
        assert {kind(other) for other in sorted(distances, key=distances.get)[:3]} == {kind(text)}


def test_one_map_follows_the_content_and_the_other_the_added_fields(browser, open_memory):
    scope = open_memory().scope("ada")
    contexts = {"red": "alpha beta gamma delta epsilon", "blue": "north south east west center"}
    words = [("two", "red"), ("six", "red"), ("ten", "blue"), ("nine", "blue")]
    tags = {f"{thing} {word}": tag for word, tag in words for thing in ("ripe green apple", "old iron gate")}
    scope.add_many(
        {"text": text, "tags": [tag], "keywords": [tag], "context": contexts[tag]} for text, tag in tags.items()
    )
    page = open_tab(browser.view(scope), "Graph")
    assert_neighbors_are_of_a_kind(plotted(page, "content"), lambda text: text[:3], tags)
    assert_neighbors_are_of_a_kind(plotted(page, "fields"), tags.get, tags)


@dataclass
class CountingEmbedder:
    name: str = "counting"
    texts: list = field(default_factory=list)

    def embed(self, texts):
        self.texts += texts
        return HashingEmbedder().embed(texts)


def test_a_large_scope_embeds_only_a_sample_again_and_still_maps_every_note(browser, open_memory):
    embedder = CountingEmbedder()
    scope = open_memory(embedder=embedder).scope("ada")
    subjects = ["ripe green apple orchard", "old iron gate hinge", "night bus harbor stop"]
    numbers = random.Random(0).sample(range(10**6), 700)
    texts = [f"{subjects[number % 3]} {number} {number % 11}" for number in numbers]
    scope.add_many({"text": text, "tags": ["seen"]} for text in texts)
    scope.flush()
    embedder.texts.clear()
    page = open_tab(browser.view(scope), "Graph")
    assert len(embedder.texts) == len(plotted(page, "content")) == 300
    expect(page.locator("figure:has(#content)")).to_contain_text("a sample of 300 notes")
    assert plotted(page, "graph").keys() == plotted(page, "fields").keys() == set(texts)
    assert_neighbors_are_of_a_kind(plotted(page, "fields"), lambda text: text[:3], texts)


def test_without_the_applications_embedder_the_command_shows_what_is_stored(browser, ada, tmp_path):
    run_view(ada / "memory", tmp_path / "ada.html")
    page = open_tab(browser.visit(tmp_path / "ada.html"), "Graph")
    expect(page.locator("#pane .warning")).to_contain_text("The maps have only the stored vectors")
    expect(page.locator("#content")).to_have_text("This map needs the store's embedder.")
    assert len(plotted(page, "fields")) == 4
