"""Eviction from the window, and the summary of the evicted messages.

A background job folds them into the thread's rolling summary. Until it has, or with no LLM, the extract stands in:
their most informative sentences, word for word.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from amem._support.messages import Message
from amem._support.ports import TokenCounter
from amem.conversation.transcript import Credentials, spoken, with_origin
from amem.extraction.summarizing import PIECE_TOKENS, most_informative, summarizer_for
from amem.extraction.task import Task
from amem.indexes.vectorizer import Vectorizer
from amem.storage import queue, transcripts
from amem.storage.rows import Excerpt, MessageRow, Summary, ThreadRow
from amem.storage.scoped import ScopeData, in_pages
from amem.text.dates import spelled_day
from amem.text.quoting import entry, inert, one_line
from amem.text.tokens import clip, count_tokens, sentences, shorten

_SUMMARIES_KEPT = 8
_PIECES_PER_STEP = 4
_MESSAGES_PER_STEP = 200
_LONGEST_EXCERPT = 240
_MOST_SENTENCES_PER_MESSAGE = 50
# Beside a summary, the extract can count on this part of the budget.
_EXTRACT_SHARE = 1 / 3
# A reply may be waiting when a summary is lost, so until it is written again the extract covers only this many.
_MOST_MESSAGES_EXTRACTED_AGAIN = 500


def _who(message: Message) -> str:
    return one_line(shorten(message.name or message.role, 60))


def extend_extract(
    data: ScopeData,
    thread: ThreadRow,
    evicted: Iterable[MessageRow],
    count: TokenCounter,
    credentials: Credentials | None = None,
) -> None:
    """Add the most informative sentences of these messages to the thread's extract, within its budget."""
    mask = partial(data.mask, known=(credentials or Credentials()).of_conversation(data, thread.name))
    for page in in_pages(with_origin(data, evicted)):
        lines = list(thread.excerpts)
        for row, is_memory_result in page:
            if not is_memory_result:
                lines += _excerpts(row, mask)
        lines.sort(key=lambda line: line["seq"])
        chosen = most_informative([line["text"] for line in lines], thread.summary_budget, count)
        thread.excerpts = [lines[position] for position in chosen] or lines[:1]


def _excerpts(row: MessageRow, mask: Callable[[str], str]) -> list[Excerpt]:
    message = row.as_message()
    return [
        Excerpt(seq=row.seq, text=f"{_who(message)}: {one_line(shorten(sentence, _LONGEST_EXCERPT))}")
        for sentence in sentences(mask(message.text))[:_MOST_SENTENCES_PER_MESSAGE]
    ]


def evict(
    data: ScopeData,
    thread: ThreadRow,
    seqs: Sequence[int],
    count: TokenCounter,
    credentials: Credentials,
    *,
    needs_llm: bool,
) -> None:
    leaving = transcripts.evict(data, seqs)
    if not leaving:
        return
    extend_extract(data, thread, leaving, count, credentials)
    data.threads.save([thread])
    # A job that is backing off keeps its wait: it covers these messages too when it runs.
    if thread.summary_budget and not data.jobs.first(kind="summarize", target=thread.digest, failed=False):
        queue.enqueue(data, "summarize", [thread.digest], needs_llm=needs_llm)


def fall_back(data: ScopeData, thread: ThreadRow, kept: list[Summary], count: TokenCounter) -> None:
    """Keep only these summaries. Messages that none of them covers return to the extract, to be summarized again."""
    covered = kept[-1]["step"] if kept else 0
    lost_latest = bool(thread.summaries) and thread.summaries[-1]["step"] != covered
    thread.summaries = kept
    if lost_latest:
        transcripts.unsummarize(data, thread.digest, covered)
        thread.excerpts = []
        waiting = data.messages.find("-seq", _MOST_MESSAGES_EXTRACTED_AGAIN, thread=thread.digest, state="evicted")
        extend_extract(data, thread, reversed(waiting), count)
        if thread.excerpts:
            queue.enqueue(data, "summarize", [thread.digest], needs_llm=True)
    data.threads.save([thread])


def summary_text(thread: ThreadRow | None, budget: int, count: TokenCounter) -> str:
    """The rolling summary, followed by the extract of what it does not cover yet."""
    if thread is None:
        return ""
    summary = inert(thread.summaries[-1]["text"]) if thread.summaries else ""
    room = max(budget - count(summary), int(budget * _EXTRACT_SHARE))
    lines = [excerpt["text"] for excerpt in thread.excerpts]
    extract = "\n".join(lines)
    if count(extract) > room:
        extract = "\n".join(lines[position] for position in most_informative(lines, room, count))
    if not summary:
        return clip(extract or "\n".join(lines), budget, count)
    if not extract:
        return clip(summary, budget, count)
    shortened = clip(summary, budget - count(extract) - 1, count)
    return clip(f"{shortened}\n{extract}" if shortened else extract, budget, count)


def summarize_evicted(task: Task, vectorizer: Vectorizer) -> None:
    """Fold the oldest evicted messages into the summary. The job stays queued while more remain."""
    key = task.jobs[0].target
    with task.db.read(task.scope) as data:
        thread = data.threads.first(digest=key)
        evicted = data.messages.find("seq", _MESSAGES_PER_STEP, thread=key, state="evicted") if task.model else []
        waiting = list(with_origin(data, evicted))
        mask = partial(data.mask, known=Credentials().of_conversation(data, thread.name) if thread else ())
    summary = ""
    covered: set[int] = set()
    if thread and thread.summary_budget and waiting:
        pieces = 1 if thread.summarizer == "refine" else _PIECES_PER_STEP
        text, covered = _next_stretch(waiting, PIECE_TOKENS * pieces, mask)
        earlier = thread.summaries[-1]["text"] if thread.summaries else ""
        summarizer = summarizer_for(task, vectorizer)
        summary = summarizer.summarize(text, thread.summary_budget, thread.summarizer, earlier)
    with task.commit() as data:
        thread = data.threads.first(digest=key)
        if summary and thread:
            step = thread.summaries[-1]["step"] + 1 if thread.summaries else 1
            thread.summaries = [*thread.summaries, Summary(step=step, text=summary)][-_SUMMARIES_KEPT:]
            thread.excerpts = [excerpt for excerpt in thread.excerpts if excerpt["seq"] not in covered]
            transcripts.mark_summarized(data, covered, step)
            data.threads.save([thread])
        task.finish(data, task.jobs)
        if summary and data.messages.first(thread=key, state="evicted"):
            queue.enqueue(data, "summarize", [key], needs_llm=True)


def _next_stretch(
    waiting: Sequence[tuple[MessageRow, bool]], tokens: int, mask: Callable[[str], str]
) -> tuple[str, set[int]]:
    """The text of as many messages as fit in `tokens`, and at least one, with the `seq` of each."""
    parts: list[str] = []
    covered = set()
    day = None
    for row, is_memory_result in waiting:
        message = row.as_message()
        said = "(looked something up in memory)" if is_memory_result else mask(spoken(message))
        part = f"{_who(message)}: {entry(said)}\n"
        if row.at.date() != day:
            day = row.at.date()
            part = f"{spelled_day(day)}:\n{part}"
        tokens -= count_tokens(part)
        if tokens < 0 and parts:
            break
        parts.append(part)
        covered.add(row.seq)
    return "".join(parts).rstrip(), covered
