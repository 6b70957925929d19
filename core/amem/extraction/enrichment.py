"""The background job that links new notes and, given a model, analyzes them and learns their facts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

from amem.errors import LLMError
from amem.extraction import gists, nearby, revisions, rules, trust
from amem.extraction.analysis import Finding, Reply, Request, Tasks
from amem.extraction.filler import is_filler
from amem.extraction.graph import MODEL_LINK_BONUS, Graph
from amem.extraction.learning import Learner
from amem.extraction.proposals import FactRequest
from amem.extraction.task import Task
from amem.extraction.writing import wants_model
from amem.indexes import calibration
from amem.indexes.cache import Indexes
from amem.indexes.vectors import Vectors
from amem.providers.failures import TEXT_REFUSED
from amem.settings import Settings, asks_for_facts
from amem.storage import queue, transcripts
from amem.storage.database import Database
from amem.storage.facts import FactRow
from amem.storage.rows import FIELDS, NoteRow, Source
from amem.storage.scoped import ScopeData
from amem.text.chunks import sentences
from amem.types import Cause

LOCAL_BATCH = 128
_LONE_NOTES_AFTER_A_MIX_UP = 100
_LOCAL_LINKS = 3
_LOCAL_LINK_COSINE = 0.4
_CANDIDATES_PER_NOTE = 5
_MOST_CANDIDATES = 12
# Known facts say more in fewer tokens, so each takes an earlier note's place in the prompt, down to this many.
_FEWEST_CANDIDATES = 2
_PRECEDING_TURNS = 2


@dataclass
class _Surroundings:
    #: For each note, the nearest notes stored before it, with their cosines.
    nearest: dict[str, dict[str, float]]
    preceding: list[str]


def queue_unanalyzed(db: Database, scope: str, settings: Settings) -> int:
    wants_facts = asks_for_facts(settings)
    with db.write(scope) as data:
        notes = [
            note.id
            for note in data.notes.scan("seq")
            if wants_model(note) and (not note.analyzed or (wants_facts and not note.read_for_facts))
        ]
        pages = data.pages.find("document number", by_model=False)
        threads = transcripts.threads_awaiting_summary(data)
        queue.enqueue(data, "analyze", notes, needs_llm=True)
        queue.enqueue(data, "summarize", threads, needs_llm=True)
        gists.queue_for(data, pages, needs_llm=True)
    return len(notes) + len(pages) + len(threads)


def run(task: Task, vectors: Vectors) -> None:
    jobs = task.jobs
    with task.db.read(task.scope) as data:
        notes = {note.id: note for note in data.notes.scan(id__in=[job.target for job in jobs])}
    for_model = [job for job in jobs if task.model and job.target in notes and wants_model(notes[job.target])]
    model = task.model if for_model else None
    alone = model is not None and model.lone_notes_left > 0
    if model is not None:
        model.lone_notes_left -= alone
        # The text that the provider refuses may be a neighbor's, so the last try shows none.
        is_last_try = for_model[0].attempts + 1 >= task.settings.max_attempts
        alone |= is_last_try and TEXT_REFUSED in (for_model[0].error or "")
        # A retry goes in a smaller batch, so that one note that the model chokes on cannot hold back the others.
        task.jobs = for_model[: 1 if alone else max(task.settings.batch_size >> for_model[0].attempts, 1)]
    ids = [job.target for job in task.jobs if job.target in notes]
    vectors.embed_missing(task.scope, ids)
    around = _surroundings(vectors, task.scope, ids, _CANDIDATES_PER_NOTE if for_model else _LOCAL_LINKS)
    if for_model:
        _analyze(task, _request(task, vectors.indexes, ids, around, alone=alone), around, alone=alone)
    else:
        with task.commit() as data:
            _link_locally(task, data, around.nearest)
            task.finish(data, task.jobs)


def _surroundings(vectors: Vectors, scope: str, ids: Sequence[str], k: int) -> _Surroundings:
    scale = calibration.note_scale(vectors.vectorizer.chance())
    with vectors.indexes.open(scope) as view:
        rows = [view.catalog.rows[id] for id in ids if id in view.catalog.rows]
        nearest = {
            view.catalog.ids[row]: {view.catalog.ids[other]: scale.common(cosine) for other, cosine in found}
            for row, found in zip(rows, view.nearest_earlier(rows, k), strict=True)
        }
        preceding = [view.catalog.ids[other] for row in rows for other in view.catalog.preceding(row, _PRECEDING_TURNS)]
    return _Surroundings(nearest, preceding)


def _link_locally(task: Task, data: ScopeData, nearest: dict[str, dict[str, float]]) -> None:
    if not task.settings.link:
        return
    pairs = [
        (id, other, cosine)
        for id, found in nearest.items()
        for other, cosine in list(found.items())[:_LOCAL_LINKS]
        if cosine >= _LOCAL_LINK_COSINE
    ]
    graph = Graph(data, chain.from_iterable(pair[:2] for pair in pairs))
    for id, other, cosine in pairs:
        graph.link(id, other, min(cosine, MODEL_LINK_BONUS - 0.01), task.settings.max_links)
    graph.save()


def _request(task: Task, indexes: Indexes, ids: list[str], around: _Surroundings, *, alone: bool) -> Request:
    settings = task.settings
    tasks = Tasks(link=settings.link, evolve=settings.evolve, supersede=settings.supersede)
    by_rank = chain.from_iterable(zip_longest(*around.nearest.values()))
    nearest = list(dict.fromkeys(id for id in by_rank if id and id not in ids))
    if not (settings.link or settings.evolve or settings.supersede):
        nearest = []
    with indexes.open(task.scope) as view:
        new = view.data.notes.find("seq", id__in=ids)
        if alone:  # a model that mixes notes up would write false facts
            return Request(new, [], tasks, None)
        # Passages stay out of prompts, so that replacing a document leaves no text derived from the old one.
        found = view.data.notes.find(id__in={*nearest, *around.preceding} - {*ids})
        others = {note.id: note for note in found if note.document is None}
        names = " ".join({note.speaker for note in (*new, *found) if note.speaker})
        facts, room = None, _MOST_CANDIDATES
        if asks_for_facts(settings):
            telling = [note for note in new if not is_filler(note, names)]
            facts = FactRequest(nearby.known_facts(view.facts, view.data, telling), settings)
            room = max(room - sum(fact.author == "model" for fact in facts.known), _FEWEST_CANDIDATES)
    nearest = [id for id in nearest if id in others and not is_filler(others[id], names)]
    shown = {*nearest[:room], *around.preceding}
    return Request(new, [note for id, note in others.items() if id in shown], tasks, facts)


def _analyze(task: Task, request: Request, around: _Surroundings, *, alone: bool) -> None:
    try:
        with task.model_call(request.prompt(task.settings.prompts), request.max_tokens, request.schema()) as text:
            reply = request.read(text)
            if not (reply.analyses or reply.skipped or reply.facts):
                raise LLMError("the model's reply held no usable analysis")
        failure = LLMError("the model's reply held no usable analysis of this note")
    except LLMError as error:
        reply, failure = Reply(), error
    # The jobs stay due with no attempt counted, so this must not apply to the second try, which shows a note alone.
    if task.model and (reply.loops or (len(request.shown) > 1 and request.is_mixed_up(reply))):
        task.model.lone_notes_left = _LONE_NOTES_AFTER_A_MIX_UP
        return
    with task.commit() as data:
        rewritten = _apply(task, data, request, reply, around)
        _learn(task, data, request, reply)
        model_linked_notes = not alone and reply.facts is None
        unlinked = {id: found for id, found in around.nearest.items() if not (model_linked_notes and reply.settles(id))}
        _link_locally(task, data, unlinked)
        task.finish(data, [job for job in task.jobs if reply.settles(job.target)])
        task.fail(data, [job for job in task.jobs if not reply.settles(job.target)], failure)
        # The old vectors serve until the new ones exist, and this job makes sure that they will.
        queue.enqueue(data, "embed", rewritten, needs_llm=False)


def _learn(task: Task, data: ScopeData, request: Request, reply: Reply) -> None:
    if request.facts is None:
        return
    learner = Learner(data, task.settings, request.new, request.earlier, request.facts.known)
    for proposal in reply.facts or []:
        learner.learn(proposal)
    if reply.facts:
        trust.review(data)
    for old, new in learner.replacements:
        _retire_notes(data, old, new)
    read = [note for note in request.new if reply.settles(note.id)]
    for note in read:
        note.analyzed = note.read_for_facts = True
    data.notes.save(read, "analyzed", "read_for_facts")


def _retire_notes(data: ScopeData, old: FactRow, new: FactRow) -> None:
    """A note that said nothing but a replaced fact is past too."""
    cited = data.facts.values("sources", "superseded_by", supported=True)
    still_cited = {id for sources, successor in cited if successor is None for id in sources}
    graph = Graph(data)
    for note in data.notes.find(id__in=set(old.sources) - still_cited):
        if len(sentences(note.content)) == 1 and note.at <= new.at:
            graph.propose_replacement(note.id, new.sources[-1])
    graph.save()


def _apply(task: Task, data: ScopeData, request: Request, reply: Reply, around: _Surroundings) -> list[str]:
    """Write the reply's findings, and return the ids of the notes whose fields changed."""
    shown = [note.id for note in request.shown]
    graph = Graph(data, shown)
    for id, finding in reply.analyses.items():
        for other in finding.links:
            weight = MODEL_LINK_BONUS + max(around.nearest.get(id, {}).get(other, 0.0), 0.0)
            graph.link(id, other, weight, task.settings.max_links)
        if finding.replaces:
            graph.propose_replacement(id, finding.replaces)
    graph.save()
    for before in request.shown:
        old = graph.get(before.id)
        if old is None or not old.superseded_by or before.superseded_by:
            continue
        if new := graph.get(old.superseded_by):
            rules.follow_replacement(data, old, new, task.settings.max_revisions)
    changes: list[tuple[Cause, dict[str, Finding]]] = [("analyzed", reply.analyses), ("evolved", reply.updates)]
    rewritten: dict[str, None] = {}
    for cause, findings in changes:
        for id, finding in findings.items():
            if (note := graph.get(id)) is None:
                continue
            before = replace(note)
            note.analyzed |= cause == "analyzed"
            if _rewrite(note, finding, shown):
                revisions.record(data, before, note, cause, task.settings.max_revisions)
                rewritten[id] = None
            data.notes.save([note], *FIELDS, "sources", "revision", "analyzed")
    return list(rewritten)


def _rewrite(note: NoteRow, finding: Finding, shown: list[str]) -> bool:
    changed = [
        name
        for name in FIELDS
        if name not in note.given and getattr(finding, name) not in ([], "", getattr(note, name))
    ]
    if not changed:
        return False
    for name in changed:
        setattr(note, name, getattr(finding, name))
    # A field that stays keeps the sources it was written from.
    kept = (Source(fields=[f for f in old["fields"] if f not in changed], notes=old["notes"]) for old in note.sources)
    note.sources = [*(source for source in kept if source["fields"]), Source(fields=changed, notes=shown)]
    return True
