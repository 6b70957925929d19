"""A real browser for the viewer's tests, and the memory that most of them look at."""

import os
import shutil
from contextlib import contextmanager
from datetime import datetime

import pytest
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

from amem import Message
from amem.cli import app
from amem.testing import AnalysisPrompt
from amem.viewer import write_page
from support import assistant, user

LISBON, BERLIN = "I live in Lisbon", "I moved to Berlin and live there now"
CAT, VET = "My cat is called Miso", "The vet says that the cat is diabetic"


class Browser:
    """Any error, breach of a page's policy or request for something else fails the test."""

    def __init__(self, chromium, folder):
        self.problems = []
        self._chromium = chromium
        self._folder = folder
        self._page = self._new_page()

    def visit(self, file, width=1440, height=900):
        self._page.goto("about:blank")
        self._page.set_viewport_size({"width": width, "height": height})
        self._page.goto(file.as_uri())
        return self._page

    def visit_by_touch(self, file, width, height):
        page = self._new_page(viewport={"width": width, "height": height}, has_touch=True, is_mobile=True)
        page.goto(file.as_uri())
        return page

    def view(self, scope, **options):
        write_page(scope, self._folder / "memory.html", **options)
        return self.visit(self._folder / "memory.html")

    def check(self):
        problems, self.problems[:] = list(self.problems), []
        assert problems == []

    def _new_page(self, **options):
        def on_request(request):
            if not request.is_navigation_request():
                self.problems.append(request.url)

        page = self._chromium.new_page(**options)
        page.on("pageerror", self.problems.append)
        page.on("console", lambda message: message.type == "error" and self.problems.append(message.text))
        page.on("request", on_request)
        return page


@contextmanager
def launched(folder):
    executable = shutil.which("chromium")
    if not executable:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("the viewer's tests need chromium on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])
        yield Browser(chromium, folder)


def open_tab(page, title):
    page.locator("#tabs a", has_text=title).click()
    expect(page.locator("#tabs [aria-current=page]")).to_contain_text(title)
    page.wait_for_selector("#figures[aria-busy=true]", state="detached")
    return page


def choose(page, text):
    """The first row of the view that has this text as its own."""
    page.locator("#pane .row .text", has_text=text).first.click()
    expect(page.locator("#item .content")).to_contain_text(text)


def run_view(location, output, *options, scope="ada"):
    arguments = ["view", "--memory", str(location), "--scope", scope, "--output", str(output), *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stderr


def analyze(prompt):
    shown = AnalysisPrompt.read(prompt)
    if shown is None:
        return "Ada asked where her parcel is."
    findings = {
        LISBON: {"tags": ["home"]},
        CAT: {"tags": ["pets"], "keywords": ["cat", "Miso"], "context": "Ada has a healthy cat"},
        BERLIN: {"tags": ["home"], "replaces": shown.number(LISBON)},
        VET: {"tags": ["pets"], "links": [shown.number(CAT)]},
    }
    facts = {
        LISBON: [{"text": "Ada lives in Lisbon", "topic": "home"}],
        BERLIN: [
            {"text": "Ada lives in Berlin", "topic": "home", "action": "replace", "target": shown.label("Lisbon")}
        ],
        CAT: [{"text": "Ada's cat is called Miso", "topic": "pets"}],
    }
    said, updates = shown.new[1], {}
    if said == VET:
        evolution = {"tags": ["pets", "health"], "keywords": ["cat", "insulin"], "context": "Ada has a diabetic cat"}
        updates[shown.number(CAT)] = evolution
    return shown.reply({1: findings.get(said, {})}, updates, facts.get(said))


def tell_of_home_and_cat(scope):
    """For a memory whose model is `analyze`."""
    for month, text in enumerate([LISBON, CAT, BERLIN, VET], 1):
        scope.add(text, speaker="Ada", at=datetime(2024, month, 1))
        scope.flush()


def ask_about_a_parcel(scope):
    chat = scope.thread("support-7", tool_notes=True)
    call = {"id": "c1", "name": "track", "args": {"order": 9007199254740993}}
    at = datetime(2024, 5, 6, 9)
    chat.append(
        [
            user("Where is my parcel?", at=at),
            assistant(tool_calls=[call], at=at),
            Message(role="tool", content='{"depot": "Łódź"}', tool_call_id="c1", at=at),
            assistant("It waits at the depot.", at=at),
        ]
    )
    chat.evict()
    chat.append([user("Always answer in one sentence.", at=at), assistant("I will.", at=datetime(2024, 5, 6, 8))])
    scope.flush()
