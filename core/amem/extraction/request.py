"""Builds the prompt of one extraction call, from a batch of new notes and the notes and facts around them.

Nothing in it comes from another project than the batch's. The same store always gives the same prompt.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from string import Template

import numpy as np
import regex

from amem._support.ports import Floats
from amem.extraction import reply, rules
from amem.indexes.cache import ScopeView
from amem.indexes.facts import FactIndex
from amem.indexes.layout import call_text, indexed_text
from amem.settings import Settings
from amem.storage.rows import FactRow, NoteRow, said_order
from amem.text.dates import spelled_day
from amem.text.quoting import one_line, quoted
from amem.text.speech import is_filler
from amem.text.tokens import clip, count_tokens, largest_fitting, shorten
from amem.text.words import index_terms

#: The most tokens of one note, and of all the steps of a run, that the model reads.
NOTE_TOKENS = 600
_RUN_TOKENS = 3500
_SHORTEST_STEP_TOKENS = 24
_MOST_STEPS = 72
_EARLIER_NOTE_TOKENS = 50
_CALL_TOKENS = 80
_CUT = "[…]"
_SAMPLE_CHARACTERS = 4000
# How a failed call's result begins or ends. A file that merely mentions errors seldom does so there.
_FAILURE = regex.compile(r"(?i)error|fail|exception|traceback|fatal|denied|not found|invalid|cannot|timed? ?out")
_EDGE_CHARACTERS = 160
_WEIGHT_OF_A_FAILURE = 6
_WEIGHT_OF_A_FIX = 3
_STEPS_OF_A_FIX = 2

_PRECEDING_TURNS = 2
_MOST_NEIGHBORS = 4
_MOST_PINNED = 30
_MOST_RULES = 15
_FACTS_PER_NOTE = 8
_MOST_NEAREST_FACTS = 20
# A conversation usually goes on about what it has just said.
_LATEST_FACTS = 3
# A shared rare word counts for about as much as a clearly higher cosine.
_WORD_WEIGHT = 0.1

_REPLY_TOKENS = 800
_REPLY_TOKENS_PER_NOTE = 400
_MOST_NOTES_REPLIED_TO = 16


@dataclass(frozen=True, repr=False)
class Shown:
    """A note as the model reads it."""

    note: NoteRow
    #: The speaker and the role, or for a tool's result the call that it answers.
    who: str
    excerpt: str


class Request:
    """The input of one extraction call. New notes are numbered from 1, earlier ones after them, and facts from F1."""

    def __init__(
        self, batch: Sequence[NoteRow], earlier: Sequence[NoteRow], known: Sequence[FactRow], settings: Settings
    ) -> None:
        #: All the notes that the reply settles, including the steps of a run that the prompt leaves out.
        self.batch = list(batch)
        self.new = _condensed(batch)
        self.earlier = [_shown(note, _EARLIER_NOTE_TOKENS) for note in sorted(earlier, key=said_order)]
        self.shown = self.new + self.earlier
        now = max(note.at for note in batch)
        self._profile = sorted((fact for fact in known if fact.stands(fact.project, now)), key=said_order)
        self._others = sorted((fact for fact in known if not fact.stands(fact.project, now)), key=said_order)
        self.known = self._profile + self._others
        ids = {note.id for note in batch}
        #: The rules and pins that were recognized in these notes with no model. The model has the last word on them.
        self.unconfirmed = [fact for fact in known if fact.author == "recognizer" and ids.issuperset(fact.sources)]
        self.max_tokens = _REPLY_TOKENS + _REPLY_TOKENS_PER_NOTE * min(len(self.new), _MOST_NOTES_REPLIED_TO)
        self._settings = settings
        asked = {
            "facts": settings.facts,
            "rejected": self.unconfirmed,
            "same": known,
            "replaces": known and settings.supersede,
            "contradicts": known and settings.supersede,
            "links": known and settings.link,
            "related": len(self.shown) > 1 and settings.link,
            "outdates": len(self.shown) > 1 and settings.supersede,
        }
        #: The fields of the reply that are not asked for, and so not read.
        self.omitted = {name for name, is_asked in asked.items() if not is_asked}

    def note(self, number: int | None) -> Shown | None:
        return self.shown[number - 1] if number and 1 <= number <= len(self.shown) else None

    def facts(self, numbers: Iterable[int | None]) -> list[FactRow]:
        return [self.known[number - 1] for number in numbers if number and 1 <= number <= len(self.known)]

    def prompt(self) -> str:
        left_out = len(self.batch) - len(self.new)
        return Template(self._settings.prompts.extraction).substitute(
            tasks=reply.instructions(self.omitted, evolve=self._settings.evolve and bool(self.earlier)),
            shape=reply.shape(self.omitted),
            user=self._who_the_user_is(),
            facts=self._listed_facts(),
            earlier=_listed_notes(self.earlier, len(self.new) + 1),
            notes=_listed_notes(self.new, 1) + (f"\n({left_out} routine steps are left out.)" if left_out else ""),
            numbers="[1]" if len(self.new) == 1 else f"[1] to [{len(self.new)}]",
        )

    def _who_the_user_is(self) -> str:
        people = [shown.note for shown in self.shown if shown.note.role not in ("assistant", "tool")]
        names = list(dict.fromkeys(quoted(_label(note.speaker)) for note in people if note.speaker))
        if not names:
            return 'Call the user by name if they have given one, or else "the user" in their language.'
        if len(names) == 1:
            return f"The user is {names[0]}."
        return f'The users are {", ".join(names)}. Call each by name, never "the user".'

    def _listed_facts(self) -> str:
        lines = []
        for number, fact in enumerate(self.known, 1):
            if number == 1 and self._profile:
                lines.append("The profile and the standing rules:")
            if number == len(self._profile) + 1 and self._profile:
                lines.append("Others:")
            rule = f"rule from {fact.speaker}" if fact.speaker else "rule"
            labels = [_label(rule if fact.kind == "rule" else fact.topic or fact.kind)]
            if fact.expires:
                labels.append(f"until {fact.expires.date()}")
            if fact in self.unconfirmed:
                labels.append("unconfirmed")
            lines.append(f"[F{number}] ({', '.join(labels)}) {quoted(shorten(fact.text, reply.LONGEST_FACT))}")
        return "\n".join(lines) or "(none)"


def gather(view: ScopeView, batch: Sequence[NoteRow], neighbors: Iterable[str], settings: Settings) -> Request:
    """Build the request for a batch of one project's notes. `neighbors` are the ids of similar notes, best first."""
    data, catalog, project = view.data, view.catalog, batch[0].project
    new = {note.id for note in batch}
    rows = [catalog.rows[note.id] for note in batch if note.id in catalog.rows]
    context = {catalog.ids[other] for row in rows for other in catalog.preceding(row, _PRECEDING_TURNS)}
    # The message that began a turn says what its later steps are for, and a role-play's opening that it is one.
    context.update(id for (id,) in data.notes.values("id", message__in={note.turn for note in batch} - {None}))
    if opening := rules.role_play_opening(data, batch[0]):
        context.add(opening.id)
    candidates = [id for id in dict.fromkeys(neighbors) if id not in context and id not in new]
    if not (settings.link or settings.evolve or settings.supersede):
        candidates = []
    # Passages stay out of prompts, so that replacing a document leaves no text derived from the old one.
    found = {
        note.id: note
        for note in data.notes.scan(id__in={*context, *candidates} - new)
        if note.document is None and note.project == project
    }
    similar = [id for id in candidates if id in found and not is_filler(found[id].content)][:_MOST_NEIGHBORS]
    earlier = [note for id, note in found.items() if id in context or id in similar]
    return Request(batch, earlier, _known_facts(view, batch) if settings.facts else [], settings)


def _known_facts(view: ScopeView, batch: Sequence[NoteRow]) -> list[FactRow]:
    """The profile, the speakers' rules, and the current facts that these notes may repeat, add to or overturn."""
    data, index, project = view.data, view.facts, batch[0].project
    now, ids = max(note.at for note in batch), {note.id for note in batch}
    # An import recognizes all its rules and pins at once, long before the model reaches their notes.
    standing = [
        fact
        for fact in data.facts.find(kind="rule") + data.facts.find(pinned=True, kind__not="rule")
        if fact.stands(project, now) and (fact.author != "recognizer" or fact.at <= now or ids & set(fact.sources))
    ]
    standing.sort(key=lambda fact: (fact.importance, fact.at, fact.seq), reverse=True)
    speakers = {note.speaker for note in batch if rules.is_from_the_user(note)}
    chosen = [fact for fact in standing if fact.kind != "rule"][:_MOST_PINNED]
    chosen += [fact for fact in standing if fact.kind == "rule" and fact.speaker in speakers][:_MOST_RULES]

    hidden = {fact.id for fact in chosen}
    # No project is named "", so that stands for none. SQL's comparison passes over the facts that have no project.
    hidden.update(id for (id,) in data.facts.values("id", project__not=project or ""))
    hidden.update(id for id, author in data.facts.values("id", "author", pinned=True) if author == "recognizer")
    hidden_positions = {index.positions.get(id) for id in hidden}
    positions = [position for position in index.current_facts() if position not in hidden_positions]
    # What people say changes more facts than what the assistant and its tools do, so it chooses first.
    telling = sorted((note for note in batch if not is_filler(note.content)), key=lambda note: note.role != "user")
    telling = telling[:_MOST_NEAREST_FACTS] if positions else []
    vectors = {row.id: row.matrix() for row in data.vectors.scan(id__in=[note.id for note in telling])}
    rankings = [_nearest_facts(index, positions, note, vectors.get(note.id)) for note in telling]
    by_rank = [position for position in chain.from_iterable(zip_longest(*rankings)) if position is not None]
    nearest = [*list(dict.fromkeys(by_rank))[:_MOST_NEAREST_FACTS], *positions[-_LATEST_FACTS:]]
    return chosen + [index.fact(position) for position in dict.fromkeys(nearest)]


def _nearest_facts(index: FactIndex, positions: list[int], note: NoteRow, chunks: Floats | None) -> list[int]:
    scores = np.zeros(len(index))
    if chunks is not None:
        scores += np.nan_to_num(np.max([index.cosines(chunk) for chunk in chunks[:_FACTS_PER_NOTE]], axis=0))
    matches = index.words.match(
        [[term] for term in dict.fromkeys(index_terms(indexed_text(note)[:_SAMPLE_CHARACTERS]))]
    )
    weights = matches.idf / (np.linalg.norm(matches.idf) or 1)
    np.add.at(scores, matches.rows, _WORD_WEIGHT * matches.strengths * weights[matches.terms])
    best = np.argsort(-scores[positions], kind="stable")[:_FACTS_PER_NOTE]
    return [positions[each] for each in best]


def _condensed(batch: Sequence[NoteRow]) -> list[Shown]:
    """The batch's notes, shortened for the prompt.

    The steps of an agent's run share one budget, in which failures and what followed them get the most room.
    """
    weights = _step_weights(batch)
    sizes = {note.id: size(note) for note in batch if note.id in weights}

    def allowance(id: str, tokens_per_weight: int) -> int:
        return min(sizes[id], max(weights[id] * tokens_per_weight, _SHORTEST_STEP_TOKENS))

    def fits(tokens_per_weight: int) -> bool:
        return sum(allowance(id, tokens_per_weight) for id in steps) <= _RUN_TOKENS

    # Of a very long run, the routine steps are left out, the earliest first.
    steps = sorted(weights, key=weights.__getitem__)[-_MOST_STEPS:]
    tokens_per_weight = largest_fitting(NOTE_TOKENS, fits) or 0
    return [
        _shown(note, allowance(note.id, tokens_per_weight) if note.id in weights else NOTE_TOKENS)
        for note in batch
        if note.id not in weights or note.id in steps
    ]


def _step_weights(batch: Sequence[NoteRow]) -> dict[str, int]:
    """Each step's weight in its run's budget, by note id. Steps are tool results and the remarks between them."""
    weights, steps_to_a_fix = {}, 0
    last_of_turn = {(note.thread, note.turn): note.id for note in batch}
    for note in batch:
        if note.role == "tool":
            edges = f"{note.content[:_EDGE_CHARACTERS]} {note.content[-_EDGE_CHARACTERS:]}"
            has_failed = _FAILURE.search(edges) is not None
            weights[note.id] = _WEIGHT_OF_A_FAILURE if has_failed else _WEIGHT_OF_A_FIX if steps_to_a_fix > 0 else 1
            steps_to_a_fix = _STEPS_OF_A_FIX if has_failed else steps_to_a_fix - 1
        elif note.role == "assistant" and note.turn and last_of_turn[note.thread, note.turn] != note.id:
            weights[note.id] = _WEIGHT_OF_A_FIX
    return weights


def size(note: NoteRow) -> int:
    """The tokens that a note takes in the prompt, if only the limit for one note applies."""
    call = min(count_tokens(call_text(note)[:_SAMPLE_CHARACTERS]), _CALL_TOKENS) if note.call else 0
    return min(call + count_tokens(note.content[:_SAMPLE_CHARACTERS]), NOTE_TOKENS)


def _shown(note: NoteRow, tokens: int) -> Shown:
    speaker, role = _label(note.speaker), _label(note.role)
    who = f"{speaker} ({role})" if speaker and role and speaker != role else speaker or role
    if note.call:
        call = one_line(call_text(note)[:_SAMPLE_CHARACTERS]).replace('"', "'")
        left_by_result = tokens - count_tokens(note.content[:_SAMPLE_CHARACTERS])
        call = _excerpt(call, min(max(tokens * 2 // 3, left_by_result), _CALL_TOKENS))
        who, tokens = f"tool {call}", tokens - count_tokens(call)
    return Shown(note, who, _excerpt(note.content, tokens))


def _excerpt(text: str, tokens: int) -> str:
    """The start and the end of a text that is too long, since a reply or a log often has its conclusion last."""
    if clip(text, tokens) == text:
        return text
    # The end's first word may be half of one, which would escape the search for forgotten words.
    end = "".join(text[-max(tokens, 1) :].split(maxsplit=1)[1:]) if len(text) > 4 * tokens else ""
    return f"{clip(text, tokens - count_tokens(end)).removesuffix('…')} {_CUT} {end}".strip()


def _listed_notes(notes: Sequence[Shown], first_number: int) -> str:
    lines, conversation = [], None
    for number, shown in enumerate(notes, first_number):
        day, thread = shown.note.at.date(), shown.note.thread
        if (day, thread) != conversation:
            is_same_day = conversation is not None and conversation[0] == day
            lines.append("In another conversation:" if is_same_day else f"On {day:%A} {spelled_day(day)}:")
            conversation = day, thread
        lines.append(f"[{number}] " + (f"{shown.who}: " if shown.who else "") + quoted(shown.excerpt))
    return "\n".join(lines) or "(none)"


def _label(name: str | None) -> str:
    return shorten(one_line(name or "").replace('"', "'"), reply.LONGEST_LABEL)
