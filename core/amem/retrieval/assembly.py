"""Makes one text of what the scopes have gathered, within one budget."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from amem._support.ports import TokenCounter
from amem.retrieval import rendering, tuning
from amem.retrieval.candidate import Candidate, Gathered, Reason
from amem.retrieval.packing import Packer
from amem.settings import Ranking
from amem.storage.facts import FactRow
from amem.storage.rows import NoteRow
from amem.text.words import statement
from amem.types import Explanation, Hit, Recall


@dataclass(frozen=True, kw_only=True, repr=False)
class Recalled:
    """`rules` and `timeline` are the two parts of `recall.text`."""

    recall: Recall = field(default_factory=Recall)
    rules: str = ""
    timeline: str = ""
    #: The fate of every candidate, by id.
    explanations: dict[str, Explanation] = field(default_factory=dict)
    #: The ids of the notes that are shown only in part, for whatever reason.
    excerpted: frozenset[str] = frozenset()
    by_words_alone: bool = False


def assemble(scope: str, gathered: Sequence[Gathered], budget: int, count: TokenCounter, ranking: Ranking) -> Recalled:
    """The first of `gathered` is the scope's own."""
    own = gathered[0]
    rules = _fitting_rules(own.rules, budget, count)
    rules_text = rendering.rules(rule.fact for rule in rules)
    restated = [rule for rule in own.rules if rules and rule.barred is Reason.REPEAT]
    as_rules = _said_as_rules([*rules, *restated], own.notes)
    candidates = [each for scope in gathered for each in (*scope.notes, *scope.facts) if each not in as_rules]
    last_time = [note for note in own.last_time if note not in as_rules]

    packer = Packer(budget - count(rules_text) - bool(rules), count, ranking, scope)
    if last_time:
        packer.add_last_time(last_time, is_vague=own.is_vague)
    allowance = max(int(max(each.need for each in gathered) * budget), tuning.LEAST_ALLOWANCE)
    lacking = Reason.WEAK_REQUEST if allowance < packer.room else Reason.BUDGET
    packer.add_matches(candidates, allowance, has_floor=own.has_floor)
    steps = packer.packed.steps
    # The plan adds up the parts, and the budget holds for the whole. What was taken last goes first.
    while True:
        pieces: dict[Candidate, set[int]] = {}
        for candidate, positions in steps:
            pieces.setdefault(candidate, set()).update(positions)
        pieces = {candidate: pieces[candidate] for candidate in rendering.in_order(pieces, scope)}
        timeline = rendering.timeline(pieces, scope, next(iter(last_time), None))
        text = "\n".join(filter(None, [rules_text, timeline]))
        tokens = count(text)
        if tokens <= budget or not steps:
            break
        steps.pop()

    shown = [*rules, *(note for note in as_rules if note.barred is None), *pieces]
    reasons = {candidate: candidate.barred or lacking for candidate in candidates}
    reasons |= {rule: rule.barred or Reason.RULES_FULL for rule in own.rules}
    reasons |= dict.fromkeys([*rules, *as_rules], Reason.RULE)
    for candidate, reason in packer.packed.reasons.items():
        if reason is Reason.MATCH and 0 < len(pieces.get(candidate, ())) < len(candidate.pieces):
            reasons[candidate] = Reason.PASSAGES
        elif candidate in pieces or reason in (Reason.REPEAT, Reason.FLOOR):
            reasons[candidate] = reason
    explanations = {candidate.source.id: _explanation(candidate, reason) for candidate, reason in reasons.items()}
    in_part = [each for each in pieces if len(pieces[each]) < len(each.pieces) or reasons[each] is Reason.PASSAGES]
    return Recalled(
        recall=_recall(shown, text, tokens),
        rules=rules_text,
        timeline=timeline,
        explanations=explanations,
        excerpted=frozenset(each.source.id for each in in_part),
        by_words_alone=own.by_words_alone,
    )


def _explanation(candidate: Candidate, reason: Reason) -> Explanation:
    rank = candidate.rank or None
    return Explanation(shown=reason.is_shown, rank=rank, score=candidate.score, why=candidate.why, reason=reason.value)


def _fitting_rules(rules: Sequence[Candidate], budget: int, count: TokenCounter) -> list[Candidate]:
    """In a small budget one or two rules may pass their share, up to half of it."""
    share = max(int(tuning.SHARE_OF_RULES * budget), min(tuning.LEAST_FOR_RULES, budget // 2))
    room = share - count(rendering.RULES_HEADING) if rules else 0
    fitting = []
    for rule in rules:
        if rule.barred is None:
            cost = count(rendering.rule_line(rule.fact)) + 1
            if cost <= room:
                fitting.append(rule)
                room -= cost
    return fitting


def _said_as_rules(rules: Sequence[Candidate], notes: Sequence[Candidate]) -> list[Candidate]:
    """A note that is nothing but a rule is not said twice."""
    said = {statement(rule.text) for rule in rules}
    return [note for note in notes if said and len(note.pieces) == 1 and statement(note.text) in said]


def _recall(shown: Sequence[Candidate], text: str, tokens: int) -> Recall:
    hits = [
        Hit(each.source.as_note(each.scope), each.score, each.why) for each in shown if isinstance(each.source, NoteRow)
    ]
    facts = [each.source.as_fact(each.scope) for each in shown if isinstance(each.source, FactRow)]
    return Recall(text, [hit.note for hit in hits], tokens, sorted(hits, key=lambda hit: -hit.score), facts)
