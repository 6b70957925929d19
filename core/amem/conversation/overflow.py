"""What becomes of evicted messages: an extractive digest at once, and the rolling summary in the background."""

import json
from collections.abc import Iterable, Sequence

from amem.conversation.tool_specs import TOOL_NAMES
from amem.indexes.vectorizer import Vectorizer
from amem.messages import Message
from amem.ports import TokenCounter
from amem.storage import queue
from amem.storage.rows import Excerpt, MessageRow, Summary, ThreadRow
from amem.storage.scoped import ScopeData, in_pages
from amem.summaries.background import summarizer_for
from amem.summaries.extractive import most_informative
from amem.summaries.strategies import PIECE_TOKENS, checked_strategy
from amem.tasks.task import Task
from amem.text import chunks
from amem.text.dates import spelled_day
from amem.text.quoting import entry, inert, one_line
from amem.text.tokens import clip, count_tokens, shorten

_SUMMARIES_KEPT = 8
_PIECES_PER_STEP = 4
_MESSAGES_PER_STEP = 200
_LONGEST_EXCERPT = 240
_MOST_SENTENCES_PER_MESSAGE = 50
_DIGEST_SHARE_BESIDE_SUMMARY = 3


def _who(message: Message) -> str:
    return one_line(shorten(message.name or message.role, 60))


def spoken(message: Message) -> str:
    """A message's text and tool calls."""
    calls = (f"[calls {call['name']} {json.dumps(call['args'], ensure_ascii=False)}]" for call in message.tool_calls)
    return " ".join(filter(None, [message.text, *calls]))


def extend_digest(thread: ThreadRow, evicted: Iterable[MessageRow], count: TokenCounter) -> None:
    for page in in_pages(evicted):
        lines = list(thread.excerpts)
        for row in page:
            message = row.as_message()
            if message.name not in TOOL_NAMES:
                lines += [
                    Excerpt(seq=row.seq, text=f"{_who(message)}: {one_line(shorten(sentence, _LONGEST_EXCERPT))}")
                    for sentence in chunks.sentences(message.text)[:_MOST_SENTENCES_PER_MESSAGE]
                ]
        lines.sort(key=lambda line: line["seq"])
        chosen = most_informative([line["text"] for line in lines], thread.summary_budget, count)
        thread.excerpts = [lines[position] for position in chosen] or lines[:1]


def evict(data: ScopeData, thread: ThreadRow, seqs: Sequence[int], count: TokenCounter, *, needs_llm: bool) -> None:
    if not (leaving := data.messages.find("seq", seq__in=seqs, place="window")):
        return
    data.messages.set({"place": "evicted"}, seq__in=[row.seq for row in leaving])
    extend_digest(thread, leaving, count)
    data.threads.save([thread])
    # A job that is backing off keeps its wait: it covers these messages too when it runs.
    if thread.summary_budget and not data.jobs.first(kind="summarize", target=thread.digest, failed=False):
        queue.enqueue(data, "summarize", [thread.digest], needs_llm=needs_llm)


def fall_back(data: ScopeData, thread: ThreadRow, kept: list[Summary], count: TokenCounter) -> None:
    """Keep only these summaries. Messages that none of them covers return to the digest, to be summarized again."""
    covered = kept[-1]["step"] if kept else 0
    lost_latest = bool(thread.summaries) and thread.summaries[-1]["step"] != covered
    thread.summaries = kept
    if lost_latest:
        data.messages.set({"place": "evicted"}, thread=thread.digest, place="summarized", summary_step__above=covered)
        thread.excerpts = []
        extend_digest(thread, data.messages.scan("seq", thread=thread.digest, place="evicted"), count)
        if thread.excerpts:
            queue.enqueue(data, "summarize", [thread.digest], needs_llm=True)
    data.threads.save([thread])


def summary_text(thread: ThreadRow | None, budget: int, count: TokenCounter) -> str:
    """The rolling summary, followed by the digest of what it does not cover yet."""
    if thread is None:
        return ""
    summary = inert(thread.summaries[-1]["text"]) if thread.summaries else ""
    room = max(budget - count(summary), budget // _DIGEST_SHARE_BESIDE_SUMMARY)
    lines = [excerpt["text"] for excerpt in thread.excerpts]
    if count(digest := "\n".join(lines)) > room:
        digest = "\n".join(lines[position] for position in most_informative(lines, room, count))
    if not summary:
        return clip(digest or "\n".join(lines), budget, count)
    return clip(
        "\n".join(filter(None, [clip(summary, budget - count(digest) - bool(digest), count), digest])), budget, count
    )


def summarize_evicted(task: Task, vectorizer: Vectorizer) -> None:
    """Fold the oldest evicted messages into the summary. The job stays queued while more remain."""
    key = task.jobs[0].target
    with task.db.read(task.scope) as data:
        thread = data.threads.first(digest=key)
        waiting = data.messages.find("seq", _MESSAGES_PER_STEP, thread=key, place="evicted") if task.model else []
    summary = ""
    covered: set[int] = set()
    if thread and thread.summary_budget and waiting:
        text, covered = _next_stretch(
            waiting, PIECE_TOKENS * (1 if thread.summarizer == "refine" else _PIECES_PER_STEP)
        )
        earlier = thread.summaries[-1]["text"] if thread.summaries else ""
        summarizer = summarizer_for(task, vectorizer)
        summary = summarizer.summarize(text, thread.summary_budget, checked_strategy(thread.summarizer), earlier)
    with task.commit() as data:
        if summary and (thread := data.threads.first(digest=key)):
            step = thread.summaries[-1]["step"] + 1 if thread.summaries else 1
            thread.summaries = [*thread.summaries, Summary(step=step, text=summary)][-_SUMMARIES_KEPT:]
            thread.excerpts = [excerpt for excerpt in thread.excerpts if excerpt["seq"] not in covered]
            data.messages.set({"place": "summarized", "summary_step": step}, seq__in=covered)
            data.threads.save([thread])
        task.finish(data, task.jobs)
        if summary and data.messages.first(thread=key, place="evicted"):
            queue.enqueue(data, "summarize", [key], needs_llm=True)


def _next_stretch(rows: Sequence[MessageRow], tokens: int) -> tuple[str, set[int]]:
    """As many messages as fit, and at least one, as text."""
    parts: list[str] = []
    covered, day = set(), None
    for row in rows:
        message = row.as_message()
        heading = "" if row.at.date() == day else f"{spelled_day(day := row.at.date())}:\n"
        said = "(looked something up in memory)" if message.name in TOOL_NAMES else spoken(message)
        part = f"{heading}{_who(message)}: {entry(said)}\n"
        if (tokens := tokens - count_tokens(part)) < 0 and parts:
            break
        parts.append(part)
        covered.add(row.seq)
    return "".join(parts).rstrip(), covered
