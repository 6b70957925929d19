"""The summarizer as a background job uses it."""

from amem.extraction.strategies import Summarizer
from amem.extraction.task import Task
from amem.indexes.vectorizer import Vectorizer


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
