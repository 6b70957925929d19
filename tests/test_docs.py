"""The manual's code runs, and its links lead somewhere."""

import re
from itertools import repeat
from pathlib import Path

import pytest
from langchain_core.language_models import GenericFakeChatModel
from llama_index.core.llms import CompletionResponse, CustomLLM, LLMMetadata

from support import python

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


class LangChainModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


class LlamaIndexModel(CustomLLM):
    @property
    def metadata(self):
        return LLMMetadata(context_window=100_000)

    def complete(self, prompt, formatted=False, **options):
        return CompletionResponse(text="OK.")

    def stream_complete(self, prompt, formatted=False, **options):
        yield CompletionResponse(text="OK.", delta="OK.")


def code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if code_blocks(page)], ids=lambda page: page.name)
def test_the_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "docs", "model": LangChainModel(messages=repeat("OK.")), "llm": LlamaIndexModel(), "tools": []}
    for block in code_blocks(page):
        exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text(encoding="utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_lead_to_a_heading(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if link[1] not in anchors(page.parent / (link[0] or page.name))] == []


def test_the_prompt_in_the_manual_is_the_one_that_amem_makes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page, names = ROOT / "docs" / "conversations.md", {}
    for block in code_blocks(page)[:3]:
        exec(block, names)
    assert f"```text\n{capsys.readouterr().out}```" in page.read_text(encoding="utf-8")


def test_the_paging_policy_example_keeps_the_turn_with_a_figure():
    window = python((ROOT / "examples" / "paging_policy.py").read_text(encoding="utf-8")).splitlines()
    assert window[0] == "user: The gate code is 7194." and len(window) < 40
