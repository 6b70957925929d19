"""The gist of a document's page."""

from collections.abc import Sequence

from amem.extraction.summarizing import extract, summarizer_for
from amem.extraction.task import Task
from amem.indexes.vectorizer import Vectorizer
from amem.storage import queue
from amem.storage.rows import PageRow
from amem.storage.scoped import ScopeData
from amem.text.tokens import count_tokens

_GIST_TOKENS = 50


def local_gist(text: str) -> str:
    return extract(text, _GIST_TOKENS, count_tokens)


def queue_for(data: ScopeData, pages: Sequence[PageRow], *, needs_llm: bool) -> None:
    queue.enqueue(data, "gist", [f"{page.document}:{page.number}" for page in pages], needs_llm=needs_llm)


def write(task: Task, vectorizer: Vectorizer) -> None:
    document, _, number = task.jobs[0].target.partition(":")
    with task.db.read(task.scope) as data:
        text = data.page_text(document, int(number)) if task.model else ""
    gist = summarizer_for(task, vectorizer).gist(text, _GIST_TOKENS) if text else None
    with task.commit() as data:
        if gist:
            data.pages.set({"gist": gist, "by_model": True}, document=document, number=int(number))
        task.finish(data, task.jobs)
