"""The background job that links new notes and, given a model, has it read them in batches of whole exchanges."""

import logging
import time
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from weakref import WeakSet

from amem._support.concurrency import paced
from amem.errors import LLMError
from amem.extraction import documents, reply, request
from amem.extraction.graph import Graph
from amem.extraction.learning import Learner
from amem.extraction.request import Request
from amem.extraction.task import Task
from amem.extraction.writing import wants_model
from amem.indexes import calibration
from amem.indexes.vectors import Vectors
from amem.providers.failures import TEXT_REFUSED
from amem.settings import Settings
from amem.storage import queue, transcripts
from amem.storage.database import Database
from amem.storage.rows import JobRow, NoteRow, digest
from amem.storage.scoped import ScopeData

#: The most jobs that the worker hands over at once.
LOCAL_BATCH = 128
_BATCH_TOKENS = 3500
# A run that has stored nothing for this long was abandoned, and is read as far as it got.
_IDLE_RUN_SECONDS = 900.0
_NEIGHBORS_PER_NOTE = 5
_LOCAL_LINKS = 3
_LOCAL_LINK_COSINE = 0.4
_MUCH_HELD_BACK = 5
_SHARE_MUCH_HELD_BACK = 1 / 4

#: For each note, the most similar notes stored before it, with their cosines.
Neighbors = Mapping[str, Mapping[str, float]]
#: The queued notes of one turn with their jobs, in the order of storing.
Exchange = list[tuple[JobRow, NoteRow]]

logger = logging.getLogger("amem")
_warned_of_held_back: WeakSet[Database] = WeakSet()


def queue_unanalyzed(db: Database, scope: str, settings: Settings) -> int:
    with db.write(scope) as data:
        notes = [
            note.id
            for note in data.notes.scan("seq")
            if wants_model(note) and (not note.analyzed or (settings.facts and not note.read_for_facts))
        ]
        pages = data.pages.find("document number", by_model=False)
        threads = transcripts.threads_awaiting_summary(data)
        queue.enqueue(data, "analyze", notes, needs_llm=True)
        queue.enqueue(data, "summarize", threads, needs_llm=True)
        documents.queue_gists(data, pages, needs_llm=True)
    return len(notes) + len(pages) + len(threads)


def run(task: Task, vectors: Vectors) -> None:
    with task.db.read(task.scope) as data:
        exchanges = _exchanges(data, task.jobs) if task.model else []
        ready, unfinished = _without_open_runs(data, exchanges, task.jobs)
    if unfinished:
        with task.commit() as data:
            for exchange in unfinished:
                later = {"due_at": time.time() + _IDLE_RUN_SECONDS}
                data.jobs.set(later, kind="analyze", target__in=[job.target for job, _ in exchange])
    if ready:
        _analyze(task, vectors, _batch(ready, task.settings))
        return
    put_off = {job.target for exchange in unfinished for job, _ in exchange}
    task.jobs = [job for job in task.jobs if job.target not in put_off]
    if task.jobs:
        neighbors = _neighbors(vectors, task.scope, [job.target for job in task.jobs], _LOCAL_LINKS)
        with task.commit() as data:
            _link_similar(data, neighbors, task.settings)
            task.finish(data, task.jobs)


def _exchanges(data: ScopeData, jobs: Sequence[JobRow]) -> list[Exchange]:
    """The notes that the model should read, grouped by the user's message that began their turn."""
    notes = {note.id: note for note in data.notes.scan(id__in=[job.target for job in jobs]) if wants_model(note)}
    exchanges: dict[object, Exchange] = {}
    replies_join: dict[object, object] = {}
    for job in jobs:
        if note := notes.get(job.target):
            # Notes that were added one by one have no turn, and follow the latest one that is not a reply.
            conversation = note.project, note.thread
            if note.role not in ("assistant", "tool"):
                replies_join[conversation] = note.id
            key = (note.project, note.turn or replies_join.get(conversation, note.id))
            exchanges.setdefault(key, []).append((job, note))
    found = list(exchanges.values())
    if len(jobs) == LOCAL_BATCH and found and found[0][-1][0] is jobs[-1]:
        found[0] += _rest_of_turn(data, *found[0][-1])
    return found


def _rest_of_turn(data: ScopeData, last_job: JobRow, last: NoteRow) -> Exchange:
    """The queued notes of a run that has more steps than the worker hands over."""
    if last.turn is None:
        return []
    notes = {note.id: note for note in data.notes.scan(turn=last.turn, seq__above=last.seq) if wants_model(note)}
    jobs = data.jobs.find(kind="analyze", target__in=notes, failed=False, seq__above=last_job.seq)
    return [(job, notes[job.target]) for job in sorted(jobs, key=lambda job: job.seq)]


def _without_open_runs(
    data: ScopeData, exchanges: list[Exchange], jobs: Sequence[JobRow]
) -> tuple[list[Exchange], list[Exchange]]:
    """The exchanges to read now, and the runs to put off because their agent is still at work.

    Only `flush` hands over jobs before they are due, and it wants even an unfinished run read now.
    """
    now = time.time()
    if all(job.due_at > now for job in (*jobs, *(job for job, _ in chain.from_iterable(exchanges)))):
        return exchanges, []
    ready, unfinished = [], []
    for exchange in exchanges:
        job, note = exchange[-1]
        last = data.messages.first("-seq", thread=digest(note.thread)) if note.thread and note.turn else None
        is_at_work = last and last.turn == note.turn and last.role != "user" and not last.as_message().is_final_reply
        if last and is_at_work and not job.attempts and now - last.stored_at.timestamp() < _IDLE_RUN_SECONDS:
            unfinished.append(exchange)
        else:
            ready.append(exchange)
    return ready, unfinished


def _batch(exchanges: Sequence[Exchange], settings: Settings) -> Exchange:
    """Choose the notes for one model call: whole exchanges of one project, up to the size limits.

    Each retry takes half as many notes, to isolate one that the model fails on.
    """
    first_job, first_note = exchanges[0][0]
    limit = max(settings.batch_size // 2**first_job.attempts, 1)
    if TEXT_REFUSED in (first_job.error or ""):
        exchanges = [[pair] for exchange in exchanges for pair in exchange]
    batch: Exchange = []
    tokens = 0
    for exchange in exchanges:
        if exchange[0][1].project == first_note.project:
            tokens += sum(request.size(note) for _, note in exchange)
            if batch and (len(batch) + len(exchange) > limit or tokens > _BATCH_TOKENS):
                break
            batch += exchange
    return batch


def _analyze(task: Task, vectors: Vectors, batch: Exchange) -> None:
    task.jobs, notes = [job for job, _ in batch], [note for _, note in batch]
    neighbors = _neighbors(vectors, task.scope, [note.id for note in notes], _NEIGHBORS_PER_NOTE)
    # The text that the provider refuses may be a neighbor's, so the last try shows none.
    if task.jobs[0].attempts + 1 >= task.settings.max_attempts and TEXT_REFUSED in (task.jobs[0].error or ""):
        asked = Request(notes, [], [], task.settings)
    else:
        by_rank = [id for id in chain.from_iterable(zip_longest(*neighbors.values())) if id]
        with vectors.indexes.open(task.scope) as view:
            asked = request.gather(view, notes, by_rank, task.settings)
    failure = LLMError("the model's reply was cut off before this note")
    try:
        schema = reply.schema(asked.omitted, len(asked.new), len(asked.shown))
        with task.model_call(asked.prompt(), asked.max_tokens, schema) as text:
            answer, is_whole = reply.parse(text, asked.omitted)
    except LLMError as error:
        answer, is_whole, failure = reply.Reply(), False, error
    described = {shown.note.id for entry in answer.notes if (shown := asked.note(entry.n))}
    with task.commit() as data:
        learner = Learner(data, asked, task.settings)
        learner.learn(answer)
        # An unsound reply settles its notes even if cut off, since a model that loops would do so again on a retry.
        settled = {note.id for note in notes if is_whole or not learner.is_sound or note.id in described}
        read = data.notes.find(id__in=settled)
        for note in read:
            note.analyzed, note.read_for_facts = True, note.read_for_facts or task.settings.facts
        data.notes.save(read, "analyzed", "read_for_facts")
        _link_similar(data, neighbors, task.settings)
        task.finish(data, [job for job in task.jobs if job.target in settled])
        task.fail(data, [job for job in task.jobs if job.target not in settled], failure)
        # The old vectors serve until the new ones exist, and this job makes sure that they will.
        queue.enqueue(data, "embed", learner.rewritten, needs_llm=False)
        if learner.held_back:
            _warn_if_much_is_held_back(task.db, data)


def _neighbors(vectors: Vectors, scope: str, ids: Sequence[str], k: int) -> Neighbors:
    vectors.embed_missing(scope, ids)
    scale = calibration.note_scale(vectors.vectorizer.chance())
    with vectors.indexes.open(scope) as view:
        catalog = view.catalog
        rows = [catalog.rows[id] for id in ids if id in catalog.rows]
        return {
            catalog.ids[row]: {
                catalog.ids[other]: scale.common(cosine)
                for other, cosine in found
                if catalog.project[other] == catalog.project[row]
            }
            for row, found in zip(rows, view.nearest_earlier(rows, k), strict=True)
        }


def _link_similar(data: ScopeData, neighbors: Neighbors, settings: Settings) -> None:
    if not settings.link:
        return
    pairs = [
        (id, other, cosine)
        for id, found in neighbors.items()
        for other, cosine in list(found.items())[:_LOCAL_LINKS]
        if cosine >= _LOCAL_LINK_COSINE
    ]
    graph = Graph(data, chain.from_iterable(pair[:2] for pair in pairs))
    for id, other, cosine in paced(pairs):
        graph.link(id, other, min(cosine, 1.0), settings.max_links)
    graph.save()


def _warn_if_much_is_held_back(db: Database, data: ScopeData) -> None:
    """Warn if many of the model's facts failed their check. Warns once per open memory, since the model is at fault."""
    if db in _warned_of_held_back:
        return
    held_back, written = data.facts.count(supported=False), data.facts.count(author="model")
    if held_back >= max(_MUCH_HELD_BACK, _SHARE_MUCH_HELD_BACK * written):
        _warned_of_held_back.add(db)
        logger.warning(
            "%d of the %d facts that the model wrote in one scope were held back, since their notes do not bear them "
            "out. facts(held_back=True) lists them. Use a more capable model, or Settings(facts=False)",
            held_back,
            written,
        )
