"""Scores what was recalled for one question."""

from collections.abc import Mapping

from amem.evaluation import scoring
from amem.evaluation.cases import Question
from amem.types import Recall

#: One question's figures, by the name of the measure.
Outcome = dict[str, float]

#: The measures that need no answer.
OF_RECALL = ("evidence_recall", "passage_recall", "coverage")


def passages_of(role: str) -> str:
    """The name of passage recall over one role's quotes."""
    return f"passage_recall:{role}"


def outcome(question: Question, recalled: Recall, keys: Mapping[str, str | None]) -> Outcome:
    """`keys` are those of the stored notes, by id."""
    figures: Outcome = {"recalled_tokens": recalled.tokens}
    if question.evidence:
        evidence = set(question.evidence)
        whole = scoring.standing_whole([note for note in recalled.notes if note.key in evidence], recalled.text)
        cited = {keys[id] for id in scoring.cited_sources(recalled.facts, recalled.text)}
        figures["evidence_recall"] = len(whole) / len(evidence)
        figures["coverage"] = len(evidence & (whole | cited)) / len(evidence)
    if question.quotes:
        figures["passage_recall"] = scoring.share_standing([quote.text for quote in question.quotes], recalled.text)
    for role in {quote.role for quote in question.quotes if quote.role}:
        passages = [quote.text for quote in question.quotes if quote.role == role]
        figures[passages_of(role)] = scoring.share_standing(passages, recalled.text)
    return figures
