"""Applying the facts that the model proposes. It can add, and mark a fact as past; it can remove nothing."""

from collections.abc import Sequence
from dataclasses import replace

from amem.extraction import records, support
from amem.extraction.proposals import Proposal
from amem.extraction.rules import held_for_one_chat, is_from_the_user
from amem.settings import Settings
from amem.storage.facts import FactRow
from amem.storage.rows import NoteRow
from amem.storage.scoped import ScopeData
from amem.text.words import statement, terms


class Learner:
    """Applies one reply, within a transaction."""

    def __init__(
        self,
        data: ScopeData,
        settings: Settings,
        new: Sequence[NoteRow],
        earlier: Sequence[NoteRow],
        known: Sequence[FactRow],
    ) -> None:
        self._data = data
        self._settings = settings
        self._notes = sorted([*new, *earlier], key=lambda note: note.seq)
        # A note that is analyzed again has its facts already, and they may have been edited or replaced since.
        self._unread = {note.id for note in new if not note.read_for_facts}
        self._speakers = {note.speaker for note in self._notes if note.speaker and note.role != "tool"}
        self._speakers |= {fact.speaker for fact in known if fact.speaker}
        self._shown = [note.id for note in self._notes]
        self._facts = {fact.id: fact for fact in data.facts.find(id__in=[fact.id for fact in known])}
        #: Each fact that became past, with the one that took its place.
        self.replacements: list[tuple[FactRow, FactRow]] = []

    def learn(self, proposal: Proposal) -> None:
        # Forgetting a fact takes its sources, so it must not cite notes that have nothing to do with it.
        sources = support.bearing_on(proposal.text, proposal.sources, self._speakers)
        proposal = replace(proposal, sources=sources)
        if self._unread.isdisjoint(note.id for note in proposal.sources):
            return
        if proposal.action == "repeat" and proposal.target:
            proposal = replace(proposal, kind=proposal.target.kind)
        if proposal.kind == "rule":
            lasting = [note for note in proposal.sources if not held_for_one_chat(note, proposal.text)]
            if self._unread.isdisjoint(note.id for note in lasting) or _has_lost_its_user(proposal, lasting):
                return
            proposal = replace(proposal, sources=lasting)
        proposal = _with_its_true_kind(proposal)
        target = self._facts.get(proposal.target.id) if proposal.target else None
        if not support.is_supported(proposal.text, proposal.kind, self._evidence(proposal)):
            if proposal.action != "repeat":
                self._add(proposal, supported=False)
            return
        if target and proposal.action == "repeat":
            if target.kind != "rule" or proposal.sources[0].speaker == target.speaker:
                records.add_sources(self._data, target, proposal.sources)
            return
        if target and proposal.action == "extend" and _may_extend(target, proposal):
            fact = self._extend(target, proposal)
        else:
            proposal = self._citing_its_numbers(proposal)
            fact = self._recognized(proposal) or self._repeated(proposal) or self._add(proposal, supported=True)
        if target and target is not fact and target.superseded_by is None and fact.superseded_by is None:
            self._relate(fact, target, proposal)
        for other in proposal.links:
            if other.id in self._facts:
                self._link(fact, self._facts[other.id])

    def _evidence(self, proposal: Proposal) -> support.Evidence:
        cited = {note.id for note in proposal.sources}
        pairs = zip(self._notes, self._notes[1:], strict=False)
        before = [first for first, second in pairs if second.id in cited and first.thread == second.thread]
        built_on = [*proposal.links, proposal.target]
        if proposal.action == "repeat":  # or the fact would be its own evidence
            built_on = []
        return support.Evidence(
            sources=proposal.sources,
            before=before,
            known=[fact.text for fact in built_on if fact and (proposal.kind != "rule" or fact.kind == "rule")],
            speakers=self._speakers,
        )

    def _citing_its_numbers(self, proposal: Proposal) -> Proposal:
        """Models take an order's number from a known fact or the turn before, and cite neither."""
        if proposal.kind == "rule":
            return proposal
        built_on = {id for fact in (*proposal.links, proposal.target) if fact for id in fact.sources}
        others = [*self._evidence(proposal).before, *self._data.notes.find("-seq", id__in=built_on)]
        holders = support.holders_of_numbers(proposal.text, proposal.sources, others)
        return replace(proposal, sources=sorted([*proposal.sources, *holders], key=lambda note: note.seq))

    def _add(self, proposal: Proposal, *, supported: bool) -> FactRow:
        fact = records.draft(proposal.text, proposal.kind, "model", proposal.sources)
        first_new = next(note for note in proposal.sources if note.id in self._unread)
        who = support.subject(fact.text, self._speakers)
        if who not in self._speakers or fact.kind == "rule":
            who = first_new.speaker
        fact.speaker = who if who in self._speakers else None  # a tool's name is no speaker
        fact.at, fact.topic, fact.supported = first_new.at, proposal.topic, supported
        records.insert(self._data, [fact], self._shown)
        if supported:
            self._facts[fact.id] = fact
        return fact

    def _extend(self, fact: FactRow, proposal: Proposal) -> FactRow:
        fact.text = proposal.text
        fact.sources = list(dict.fromkeys([*fact.sources, *(note.id for note in proposal.sources)]))
        records.revise(self._data, fact, "evolved", self._settings.max_revisions, self._shown)
        return fact

    def _recognized(self, proposal: Proposal) -> FactRow | None:
        """The rule in the user's own words that this one only rephrases."""
        cited = {note.id for note in proposal.sources}
        target = proposal.target if proposal.action != "add" else None
        for rule in self._facts.values():
            if rule.author != "recognizer" or cited.isdisjoint(rule.sources) or (target and rule.id == target.id):
                continue
            wording, own_wording = set(terms(proposal.text)), set(terms(rule.text))
            kept_of_target = (wording - own_wording).intersection(terms(target.text if target else ""))
            is_alike = len(wording & own_wording) >= min(len(wording), len(own_wording)) / 2
            if proposal.kind == "rule" and is_alike and not kept_of_target - set(terms("always answer reply")):
                return rule
        return None

    def _repeated(self, proposal: Proposal) -> FactRow | None:
        for fact in self._data.facts.find(text=proposal.text, supported=True):
            self._facts.setdefault(fact.id, fact)
        for fact in self._facts.values():
            is_same = fact.kind in (proposal.kind, "rule") and statement(fact.text) == statement(proposal.text)
            is_anothers = fact.kind == "rule" and fact.speaker != proposal.sources[0].speaker
            if is_same and not is_anothers and fact.superseded_by is None:
                records.add_sources(self._data, fact, proposal.sources)
                return fact
        return None

    def _relate(self, fact: FactRow, target: FactRow, proposal: Proposal) -> None:
        if proposal.action not in ("replace", "contradict") or not self._may_overturn(fact, target):
            self._link(fact, target)
        elif proposal.action == "replace" and target.author != "caller":
            older, newer = (fact, target) if fact.at < target.at else (target, fact)
            records.supersede(self._data, older, newer, self._settings.max_revisions)
            self.replacements.append((older, newer))
        elif target.id not in fact.contradicts:
            for one, other in ((fact, target), (target, fact)):
                one.contradicts.append(other.id)
                records.revise(self._data, one, "contradicted", self._settings.max_revisions)

    def _may_overturn(self, fact: FactRow, target: FactRow) -> bool:
        if "rule" in (fact.kind, target.kind):
            return (fact.kind, fact.speaker) == (target.kind, target.speaker)
        if fact.kind == "outcome" and target.kind == "fact":  # the assistant cannot retire what a user said
            return False
        # Small models pick their targets at random.
        names = set(terms(" ".join([*self._speakers, "user"])))
        shared = set(terms(f"{fact.text} {fact.topic}")).intersection(terms(f"{target.text} {target.topic}"))
        return fact.topic == target.topic or bool(shared - names)

    def _link(self, first: FactRow, second: FactRow) -> None:
        has_room = max(len(first.links), len(second.links)) < self._settings.max_links
        if self._settings.link and has_room and first is not second and second.id not in first.links:
            first.links.append(second.id)
            second.links.append(first.id)
            self._data.facts.save([first, second], "links")


def _has_lost_its_user(proposal: Proposal, kept: Sequence[NoteRow]) -> bool:
    """Only the assistant's "Will do" is left, which would count against the model as an unsupported rule."""
    return any(map(is_from_the_user, proposal.sources)) and not any(map(is_from_the_user, kept))


def _with_its_true_kind(proposal: Proposal) -> Proposal:
    sources = proposal.sources
    if proposal.kind == "rule":
        own = [note for note in sources if is_from_the_user(note)]
        if not own:
            return proposal  # which its sources will not support
        own = [note for note in own if note.speaker == own[-1].speaker]
        is_lasting = (proposal.target is not None and proposal.target.kind == "rule") or support.may_be_lasting(own)
        return replace(proposal, sources=own, kind="rule" if is_lasting else "fact")
    if all(note.role in ("assistant", "tool") for note in sources):
        return replace(proposal, kind="outcome")
    return proposal


def _may_extend(fact: FactRow, proposal: Proposal) -> bool:
    is_the_models = fact.author == "model" and fact.kind == proposal.kind and fact.superseded_by is None
    is_anothers = fact.kind == "rule" and fact.speaker != proposal.sources[0].speaker
    return is_the_models and not is_anothers and support.keeps_the_details(fact.text, proposal.text)
