"""The summarizer as a background job uses it."""

from amem.indexes.vectorizer import Vectorizer
from amem.summaries.strategies import Summarizer
from amem.tasks.task import Task


def summarizer_for(task: Task, vectorizer: Vectorizer) -> Summarizer:
    def ask(prompt: str, max_tokens: int) -> str:
        with task.model_call(prompt, max_tokens) as reply:
            return reply

    return Summarizer(
        ask=ask,
        embed=vectorizer.embed,
        count=task.count,
        prompts=task.settings.prompts,
        parallel=task.settings.concurrency,
    )
