"""Long texts, kept as ReadAgent does: pages with a gist each. A page's passages are notes, so recall finds them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from amem import validation
from amem.errors import NotFoundError
from amem.jobs.task import Task
from amem.notes import graph, vectors, writing
from amem.storage import queue
from amem.storage.rows import DocumentRow, JobRow, NoteRow, PageRow, digest
from amem.storage.scoped import ScopeData
from amem.summaries.extractive import extract
from amem.text import chunks
from amem.text.tokens import count_tokens
from amem.types import Document

if TYPE_CHECKING:
    from amem.engine import Engine

_PAGE_TOKENS, _PASSAGE_TOKENS, _GIST_TOKENS = 600, 120, 50


def _pieces(text: str, tokens: int) -> list[str]:
    """Like `chunks.split`, but blank stretches join a neighbor, since a note cannot be blank."""
    pieces = [""]
    for piece in chunks.split(text, tokens):
        if piece.strip() and pieces[-1].strip():
            pieces.append("")
        pieces[-1] += piece
    return pieces


def local_gist(text: str) -> str:
    return extract(text, _GIST_TOKENS, count_tokens)


def page_text(data: ScopeData, document: str, number: int) -> str:
    return "".join(text for (text,) in data.notes.values("content", order="seq", document=document, page=number))


def queue_gists(data: ScopeData, pages: Sequence[PageRow], *, needs_llm: bool) -> None:
    queue.enqueue(data, "gist", [f"{page.document}:{page.number}" for page in pages], needs_llm=needs_llm)


def add(
    engine: "Engine",
    scope: str,
    text: str,
    *,
    key: str,
    title: str | None,
    at: validation.When | None,
    tags: Sequence[str] | None,
    metadata: Mapping[str, Any] | None,
) -> Document:
    validation.text(text, "the document", validation.MAX_DOCUMENT)
    document = DocumentRow(
        digest=digest(validation.name(key, "key")), key=key, title=validation.name(title or key, "title")
    )
    pages, passages = [], []
    for number, page in enumerate(_pieces(text, _PAGE_TOKENS), 1):
        pages.append(PageRow(document=document.digest, number=number, gist=local_gist(page)))
        source = {**validation.metadata(metadata), "document": key, "title": document.title, "page": number}
        for passage in _pieces(page, _PASSAGE_TOKENS):
            passages.append(note := writing.draft(passage, role="document", at=at, tags=tags, metadata=source))
            note.document, note.page = document.digest, number
    with engine.write(scope) as data:
        old = data.notes.find("seq", document=document.digest)
        if _substance(old) == _substance(passages):
            return describe(data, key)
        graph.remove(data, old)
        drop(data, document.digest)
        data.documents.insert([document])
        data.pages.insert(pages)
        writing.store(engine, data, passages)
        queue_gists(data, pages, needs_llm=engine.model is not None)
        if old:
            data.withdraw_prompts()
    vectors.embed_or_queue(engine, scope, passages)
    return Document(key=key, title=document.title, gists=[page.gist for page in pages])


def _substance(passages: Sequence[NoteRow]) -> list[object]:
    return [(passage.content, passage.metadata, passage.tags) for passage in passages]


def drop(data: ScopeData, document: str) -> None:
    numbers = [number for (number,) in data.pages.values("number", document=document)]
    data.jobs.delete(kind="gist", target__in=[f"{document}:{number}" for number in numbers])
    data.pages.delete(document=document)
    data.documents.delete(digest=document)


def describe(data: ScopeData, key: str) -> Document:
    if (document := data.documents.first(digest=digest(validation.name(key, "key")))) is None:
        raise NotFoundError("this scope has no document with that key")
    gists = [gist for (gist,) in data.pages.values("gist", order="number", document=document.digest)]
    return Document(key=key, title=document.title, gists=gists)


def read_page(data: ScopeData, key: str, number: int) -> str:
    pages = describe(data, key).pages
    if validation.whole_number(number, "the page number", minimum=1) > pages:
        raise NotFoundError(f"the document's pages are numbered from 1 to {pages}")
    return page_text(data, digest(key), number)


def write_gist(task: Task, jobs: Sequence[JobRow]) -> None:
    document, _, number = jobs[0].target.partition(":")
    with task.engine.db.read(task.scope) as data:
        text = page_text(data, document, int(number)) if task.with_llm else ""
    gist = task.summarizer().gist(text, _GIST_TOKENS) if text else None
    with task.commit() as data:
        if gist:
            data.pages.set({"gist": gist, "by_model": True}, document=document, number=int(number))
        task.finish(data, jobs)
