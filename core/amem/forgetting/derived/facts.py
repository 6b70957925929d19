"""Facts. One that the model added to falls back on an earlier revision; any other goes, with its history."""

from datetime import datetime

from amem.extraction import records, rules, support
from amem.extraction.recognizer import standing_requests
from amem.forgetting.withdrawal import Sources, Withdrawal
from amem.storage import queue
from amem.storage.facts import FactRevision, FactRow
from amem.storage.scoped import ScopeData
from amem.text.words import statement


def withdraw(data: ScopeData, withdrawal: Withdrawal) -> list[str]:
    gone = withdrawal.sources.notes
    changed, removed = [], []
    #: Notes that stay, and lose a fact that the model drew from them.
    to_read_again: set[str] = set()
    for fact in data.facts.find("seq", version__above=withdrawal.since_version - 1):
        if fact.author == "recognizer":
            if gone.isdisjoint(fact.sources):
                continue
            stays = _keep_if_still_stated(data, fact)
        else:
            kept = [revision for revision in fact.history if not _reaches(data, withdrawal, fact, revision)]
            if kept == fact.history and gone.isdisjoint(fact.sources):
                continue
            is_text_kept = bool(kept) and kept[-1]["text"] == fact.text
            if fact.author == "model" and not is_text_kept:
                to_read_again.update(set(fact.sources) - gone)
            # What the caller edited away must not come back.
            stays = is_text_kept or (bool(kept) and fact.author == "model")
            if stays:
                _fall_back(data, fact, kept, gone)
        if stays:
            changed.append(fact)
        else:
            removed.append(fact)
    data.facts.save(changed)
    records.remove(data, removed)

    corrected = data.notes.find("seq", id__in=gone)
    rules.recognize(data, corrected)
    unread = [*corrected, *data.notes.find("seq", id__in=to_read_again)]
    for note in unread:
        note.read_for_facts = False
    data.notes.save(unread, "read_for_facts")
    queue.enqueue(data, "analyze", [note.id for note in unread if note.id in to_read_again], needs_llm=True)
    return [fact.id for fact in (*changed, *removed)]


def _reaches(data: ScopeData, withdrawal: Withdrawal, fact: FactRow, revision: FactRevision) -> bool:
    text = f"{revision['text']}\n{revision['topic']}"
    if withdrawal.cites(Sources(notes=revision["sources"])):
        return True
    if revision["author"] == "caller":
        return withdrawal.reaches_callers(text, datetime.fromisoformat(revision["at"]))
    if withdrawal.is_carried_by(text):
        return True
    if not withdrawal.cites(Sources(notes=revision["shown"])):
        return False
    # The model saw the withdrawn text, and may have used it without citing it.
    added = support.added_terms(text, data.notes.find(id__in=revision["sources"]))
    return not fact.supported or any(map(withdrawal.traces.has_stem, added))


def _keep_if_still_stated(data: ScopeData, rule: FactRow) -> bool:
    """A recognized rule stands for as long as one of its notes states it."""
    stating = [
        note
        for note in data.notes.find("seq", id__in=rule.sources)
        if statement(rule.text) in map(statement, standing_requests(note.content))
    ]
    if stating:
        rule.sources = [note.id for note in stating]
        rule.at = max(note.at for note in stating)
        for revision in rule.history:
            revision["sources"] = rule.sources[:1]
    return bool(stating)


def _fall_back(data: ScopeData, fact: FactRow, kept: list[FactRevision], gone: set[str]) -> None:
    last = kept[-1]
    if last["text"] == fact.text:
        fact.sources = [id for id in fact.sources if id not in gone]
    else:
        fact.text, fact.topic, fact.sources = last["text"], last["topic"], list(last["sources"])
        fact.vector = None
        records.queue_embedding(data, [fact])
    fact.history = kept
