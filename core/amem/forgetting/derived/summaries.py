"""A thread's rolling summaries and its extract. A summary falls back on an earlier one, and is written again."""

from amem.conversation import overflow
from amem.forgetting.withdrawal import Sources, Withdrawal
from amem.storage.scoped import ScopeData


def withdraw(data: ScopeData, withdrawal: Withdrawal) -> list[str]:
    messages = data.messages.find("seq", seq__in=sorted(withdrawal.sources.messages))
    threads = (
        data.threads.find(digest__in={row.thread for row in messages}) if withdrawal.is_edit else data.threads.find()
    )
    changed = []
    for thread in threads:
        own = [row for row in messages if row.thread == thread.digest]
        summaries = []
        for summary in thread.summaries:
            # Each summary retells the one before it, so its sources are all the messages up to its step.
            covered = [row.seq for row in own if 0 < row.summary_step <= summary["step"]]
            if not withdrawal.reaches(summary["text"], Sources(messages=covered)):
                summaries.append(summary)
        excerpts = [
            excerpt
            for excerpt in thread.excerpts
            if not withdrawal.reaches(excerpt["text"], Sources(messages=[excerpt["seq"]]))
        ]
        edited = [row for row in own if row.state == "evicted"]
        if edited or (excerpts, summaries) != (thread.excerpts, thread.summaries):
            thread.excerpts = excerpts
            overflow.extend_extract(data, thread, edited, withdrawal.count)
            overflow.fall_back(data, thread, summaries, withdrawal.count)
            changed.append(thread.name)
    return changed
