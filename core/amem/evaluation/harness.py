"""Puts every question to every system, and keeps each outcome."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from uuid import uuid4

from amem._support.messages import Message
from amem.errors import LLMError
from amem.evaluation import scoring, systems
from amem.evaluation.baselines import Baselines, Transcript
from amem.evaluation.datasets import Conversation, Question
from amem.evaluation.ledger import Ledger, Model, code_digest
from amem.evaluation.stores import SCOPE, Builder, Progress, Recipe, Store
from amem.evaluation.systems import Size, System
from amem.scope import Scope
from amem.storage.rows import FIELDS
from amem.text.tokens import count_tokens
from amem.thread import Thread
from amem.types import Note, Recall

#: One question's figures, by the name of the measure.
Outcome = dict[str, float]

#: The measures that need no answer.
OF_RECALL = ("evidence_recall", "passage_recall", "coverage")
_DAYS_AWAY = 3


@dataclass(frozen=True, kw_only=True)
class Plan:
    conversations: list[Conversation]
    sizes: list[Size]
    sweep: bool
    groups: Collection[str]
    llm: str | None
    embedder: str | None


@dataclass
class Row:
    system: System
    size: Size
    #: One for each question, in the same order in every row.
    outcomes: list[Outcome] = field(default_factory=list)
    #: The LLM calls and tokens that were spent before any question, on analysis or a summary.
    setup_calls: int = 0
    setup_tokens: int = 0
    unanalyzed_notes: int = 0
    #: Why the row has no answers, as when the whole transcript is too long for the model.
    failure: str | None = None


@dataclass(frozen=True)
class Results:
    plan: Plan
    embedder: str
    rows: list[Row]
    notes: int
    #: The number of facts that were given or that the LLM wrote, without the rules that amem recognizes by itself.
    facts: int


def run(plan: Plan, work: Path, progress: Progress, say: Callable[[str], None]) -> Results:
    chosen = systems.chosen(
        plan.groups,
        has_llm=bool(plan.llm),
        llm_analyzes=bool(plan.llm) and any(map(_needs_analysis, plan.conversations)),
        given_facts=any(each.facts for each in plan.conversations),
    )
    rows = {system: [Row(system, size) for size in system.sizes(plan.sizes, sweep=plan.sweep)] for system in chosen}
    measured = [system for system in chosen if system.measured and rows[system]]
    notes = facts = 0
    with closing(Ledger(work)) as ledger:
        model = None if plan.llm is None else Model(plan.llm, ledger)
        builder = Builder(work, plan.embedder, model, progress)
        for number, conversation in enumerate(plan.conversations, 1):
            heading = f"{conversation.name} ({number} of {len(plan.conversations)})"
            say(f"{heading}: storing its turns")
            trial = _Trial(conversation, builder, ledger, model, progress)
            notes += len(trial.store.notes)
            facts += len(conversation.facts) + sum(fact.by_model for fact in trial.store.facts)
            for system in measured:
                say(f"{heading}: measuring {system.name}")
                trial.measure(system, rows[system])
    all_rows = [row for of_system in rows.values() for row in of_system]
    return Results(plan, builder.vectorizer.name, all_rows, notes, facts)


def _needs_analysis(conversation: Conversation) -> bool:
    return bool(conversation.runs) or any(not item.keys() >= set(FIELDS) for item in conversation.items)


class _Trial:
    """Builds one conversation's stores, and measures each system on its questions."""

    def __init__(
        self, conversation: Conversation, builder: Builder, ledger: Ledger, model: Model | None, progress: Progress
    ) -> None:
        self._conversation, self._builder, self._ledger = conversation, builder, ledger
        self._model, self._progress = model, progress
        self.store = builder.build(conversation, Recipe())
        self._stores = {Recipe(): self.store}
        self._baselines = Baselines(Transcript(self.store.notes), builder.vectorizer, model)

    def measure(self, system: System, rows: list[Row]) -> None:
        if system.recipe not in self._stores:
            self._stores[system.recipe] = self._builder.build(self._conversation, system.recipe)
        store = self._stores[system.recipe]
        for row in rows:
            self._charge_setup(row, store)
        if system.group == "baselines":
            self._ask_all(rows, store, lambda asked, size: self._baselines.recall(system.name, asked.in_context, size))
            return
        with store.open(system.ranking) as memory:
            self._ask_all(rows, store, partial(self._recall, memory.scope(SCOPE), Transcript(store.notes)))

    def _recall(self, scope: Scope, transcript: Transcript, question: Question, size: Size) -> Recall:
        if size.k:
            hits = scope.search(question.in_context, size.k)
            return transcript.show(transcript.positions[hit.note.id] for hit in hits)
        budget = size.budget or 0
        if not self._conversation.runs:
            return scope.recall(question.text, budget)
        context = _new_thread(scope, transcript.notes, [*question.before, question.text], budget).context()
        text = context.preamble + context.recalled
        return Recall(text, context.notes, count_tokens(text), facts=context.facts)

    def _charge_setup(self, row: Row, store: Store) -> None:
        system = row.system
        if system.name == systems.SUMMARY:
            _, summary = self._baselines.summary_buffer(row.size.budget or 0) if self._model else (None, None)
            if summary:
                row.setup_calls += summary["calls"]
                row.setup_tokens += summary["tokens"]
        elif system.group != "baselines" or system.name in (systems.PAPER, systems.PAPER_UNLINKED):
            row.unanalyzed_notes += store.stats.failed
            if not system.recipe.random_model:
                row.setup_calls += store.stats.llm_calls
                row.setup_tokens += store.stats.llm_tokens

    def _ask_all(self, rows: list[Row], store: Store, recall: Callable[[Question, Size], Recall]) -> None:
        questions, model = self._conversation.questions, self._model
        setting = (code_digest("cli", "viewer"), store.digest, rows[0].system.name, model and model.identity)
        keys = {note.id: note.key for note in store.notes}
        with self._progress("Asking") as update:
            # With the sizes innermost, a question is embedded once for all of them.
            for done, question in enumerate(questions):
                update(done, len(questions))
                for row in rows:
                    key = (setting, asdict(row.size), asdict(question))
                    recalled = cache(partial(recall, question, row.size))
                    row.outcomes.append(self._outcome(row, key, question, recalled, keys))

    def _outcome(
        self, row: Row, key: object, question: Question, recall: Callable[[], Recall], keys: Mapping[str, str | None]
    ) -> Outcome:
        outcome = self._ledger.once(("recalled", key), lambda: _scored(question, recall(), keys))
        model, reference = self._model, question.answer
        if model is None or reference is None or row.failure:
            return outcome

        def answer() -> Outcome:
            written = model.answer(question.in_context, recall().text)
            return {
                "f1": scoring.f1(written["text"], reference),
                "bleu1": scoring.bleu1(written["text"], reference),
                "llm_tokens": written["tokens"],
                "llm_calls": written["calls"],
            }

        try:
            return outcome | self._ledger.once(("scores", key), answer)
        except LLMError as error:
            if error.permanent:
                raise
            row.failure = str(error)
            return outcome


def _new_thread(scope: Scope, held: Sequence[Note], turns: Sequence[str], budget: int) -> Thread:
    """A temporary thread of `turns`, alternately the user's and the assistant's, dated days after the last of `held`.

    It stores nothing, so no other question can recall it.
    """
    at = max(note.at for note in held) + timedelta(days=_DAYS_AWAY)
    thread = scope.thread(uuid4().hex, None, recall_budget=budget, tool_notes=True, store=False)
    roles = cycle(("user", "assistant"))
    thread.append([Message(role=role, content=text, at=at) for role, text in zip(roles, turns, strict=False)])
    return thread


def passages_of(role: str) -> str:
    """The name of passage recall over one role's quotes."""
    return f"passage_recall:{role}"


def _scored(question: Question, recalled: Recall, keys: Mapping[str, str | None]) -> Outcome:
    """Score what was recalled for one question. `keys` maps the id of each stored note to its turn key."""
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
