"""Long texts, kept as ReadAgent does: pages with a gist each. A page's passages are notes, so recall finds them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from amem._support.validation import (
    When,
)
from amem.errors import NotFoundError
from amem.extraction import graph, writing
from amem.extraction.summarizing import extract, summarizer_for
from amem.extraction.task import Task
from amem.indexes.vectorizer import Vectorizer
from amem.storage import queue
from amem.storage.rows import DocumentRow, NoteRow, PageRow, digest
from amem.storage.scoped import ScopeData
from amem.text.tokens import count_tokens, split_by_tokens
from amem.types import Document

_PAGE_TOKENS = 600
_PASSAGE_TOKENS = 120
_GIST_TOKENS = 50


def _pieces(text: str, tokens: int) -> list[str]:
    """Like `split_by_tokens`, but blank stretches join a neighbor, since a note cannot be blank."""
    pieces = [""]
    for piece in split_by_tokens(text, tokens):
        if piece.strip() and pieces[-1].strip():
            pieces.append("")
        pieces[-1] += piece
    return pieces


def add(
    writer: writing.NoteWriter,
    scope: str,
    text: str,
    *,
    key: str,
    title: str | None,
    project: str | None = None,
    at: When | None,
    tags: Iterable[str] | None,
    metadata: Mapping[str, Any] | None,
) -> Document:
    text = writer.db.mask(text)  # whole, since a private key is longer than a passage
    document = DocumentRow(digest=digest(key), key=key, title=title or key)
    pages, passages = [], []
    for number, page in enumerate(_pieces(text, _PAGE_TOKENS), 1):
        pages.append(PageRow(document=document.digest, number=number, gist=local_gist(page)))
        source = {**(metadata or {}), "document": key, "title": document.title, "page": number}
        for passage in _pieces(page, _PASSAGE_TOKENS):
            note = writing.draft(passage, role="document", at=at, project=project, tags=tags, metadata=source)
            note.document, note.page = document.digest, number
            passages.append(note)
    with writer.db.write(scope) as data:
        old = data.notes.find("seq", document=document.digest)
        writing.check_key_is_free(old[0].project if old else None, project)
        if _substance(old) == _substance(passages):
            return describe(data, key)
        graph.remove(data, old)
        drop(data, document.digest)
        writer.invalidate(data, writing.Replaced(notes=old, new_texts=[text, key, document.title]))
        data.documents.insert([document])
        data.pages.insert(pages)
        writer.store(data, passages)
        queue_gists(data, pages, needs_llm=writer.has_model)
    writer.vectors.embed_or_queue(scope, passages)
    return Document(key=key, title=document.title, gists=[page.gist for page in pages])


def _substance(passages: Sequence[NoteRow]) -> list[object]:
    return [(passage.content, passage.project, passage.metadata, passage.tags) for passage in passages]


def drop(data: ScopeData, document: str) -> None:
    numbers = [number for (number,) in data.pages.values("number", document=document)]
    data.jobs.delete(kind="gist", target__in=[f"{document}:{number}" for number in numbers])
    data.pages.delete(document=document)
    data.documents.delete(digest=document)


def describe(data: ScopeData, key: str) -> Document:
    if (document := data.documents.first(digest=digest(key))) is None:
        raise NotFoundError("this scope has no document with that key")
    of_pages = [gist for (gist,) in data.pages.values("gist", order="number", document=document.digest)]
    return Document(key=key, title=document.title, gists=of_pages)


def read_page(data: ScopeData, key: str, number: int) -> str:
    pages = describe(data, key).pages
    if number > pages:
        raise NotFoundError(f"the document's pages are numbered from 1 to {pages}")
    return data.page_text(digest(key), number)


def local_gist(text: str) -> str:
    return extract(text, _GIST_TOKENS, count_tokens)


def queue_gists(data: ScopeData, pages: Sequence[PageRow], *, needs_llm: bool) -> None:
    queue.enqueue(data, "gist", [f"{page.document}:{page.number}" for page in pages], needs_llm=needs_llm)


def write_gist(task: Task, vectorizer: Vectorizer) -> None:
    document, _, number = task.jobs[0].target.partition(":")
    with task.db.read(task.scope) as data:
        text = data.page_text(document, int(number)) if task.model else ""
    gist = summarizer_for(task, vectorizer).gist(text, _GIST_TOKENS) if text else None
    with task.commit() as data:
        if gist:
            data.pages.set({"gist": gist, "by_model": True}, document=document, number=int(number))
        task.finish(data, task.jobs)
