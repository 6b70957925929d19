"""The gists of a document's pages. One falls back on an extract of what is left of its page."""

from collections.abc import Iterable

from amem.extraction import documents, gists
from amem.forgetting.withdrawal import Sources, Withdrawal
from amem.storage.rows import NoteRow
from amem.storage.scoped import ScopeData


def pages_of(notes: Iterable[NoteRow]) -> set[tuple[str, int]]:
    return {(note.document, note.page) for note in notes if note.document and note.page}


def withdraw(data: ScopeData, withdrawal: Withdrawal) -> list[str]:
    changed = {document for document, _ in withdrawal.sources.pages}
    for document in changed:
        if data.notes.first(document=document) is None:
            documents.drop(data, document)
    candidates = data.pages.find(document__in=changed) if withdrawal.is_edit else data.pages.find()
    pages = [
        page for page in candidates if withdrawal.reaches(page.gist, Sources(pages=[(page.document, page.number)]))
    ]
    gists.queue_for(data, [page for page in pages if page.by_model], needs_llm=True)
    for page in pages:
        page.gist = gists.local_gist(data.page_text(page.document, page.number))
        page.by_model = False
    data.pages.save(pages)
    return [f"{page.document}:{page.number}" for page in pages]
