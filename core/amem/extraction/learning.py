"""Applies the model's reply to facts and notes, within a transaction.

The model can touch only what it was shown, and only within the batch's project. It can add, reword its own text and
mark something as past. It can remove nothing but a rule or pin that was recognized in the very notes that it read.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, time

from amem.extraction import grounding, records, rules, writing
from amem.extraction.graph import Graph
from amem.extraction.grounding import Grounds, content_words
from amem.extraction.reply import IMPORTANCE, Description, ProposedFact, Reply
from amem.extraction.request import Request
from amem.settings import Settings
from amem.storage.rows import FIELDS, FactRow, Importance, NoteRow, Source
from amem.storage.scoped import ScopeData
from amem.text.tokens import sentences
from amem.text.words import statement
from amem.types import Cause

# The weight of a link that the model chose. A link made by similarity has the two notes' cosine as its weight.
_CHOSEN_LINK_WEIGHT = 1.0
_SHARE_KEPT_BY_AN_EXTENSION = 0.6


class Learner:
    def __init__(self, data: ScopeData, request: Request, settings: Settings) -> None:
        self._data = data
        self._request = request
        self._settings = settings
        self._project = request.batch[0].project
        self._shown = [shown.note.id for shown in request.shown]
        # A note that is analyzed again has its facts already, and they may have been edited or replaced since.
        self._unread = {note.id for note in request.batch if not note.read_for_facts}
        self._facts = {fact.id: fact for fact in data.facts.find("seq", id__in=[fact.id for fact in request.known])}
        self._graph = Graph(data, self._shown)
        #: False if the model seems too small for the task.
        self.is_sound = False
        self._replacements: list[tuple[FactRow, FactRow]] = []
        #: The unconfirmed rules and pins that the model rejected or reworded.
        self._overruled: dict[str, FactRow] = {}
        #: How many of the reply's facts failed the check against their sources.
        self.held_back = 0
        #: The ids of the notes whose fields changed.
        self.rewritten: list[str] = []

    def learn(self, reply: Reply) -> None:
        checked = grounding.check(reply.facts, self._request)
        self.is_sound = checked.is_sound
        for fact, grounds in checked.facts:
            if not self._unread.isdisjoint(note.id for note in grounds.sources) or self._cites_unread(fact):
                self._learn_fact(fact, grounds)
        unconfirmed = {fact.id for fact in self._request.unconfirmed if self.is_sound}
        self._overruled |= {fact.id: fact for fact in self._own(reply.rejected) if fact.id in unconfirmed}
        records.remove(self._data, self._data.facts.find(id__in=self._overruled, author="recognizer"))
        self._retire_notes()
        described = grounding.credible_descriptions(reply.notes, self._request) if self.is_sound else []
        new = {note.id for note in self._request.batch}
        entries = [(note, entry) for note, entry in described if note.id in new or self._settings.evolve]
        for note, entry in entries:
            self._relate_note(note, entry)
        self._graph.save()
        for note, entry in entries:
            self._describe(note, entry, "analyzed" if note.id in new else "evolved")

    def _cites_unread(self, proposed: ProposedFact) -> bool:
        return any(shown and shown.note.id in self._unread for shown in map(self._request.note, proposed.sources))

    def _own(self, numbers: Sequence[int | None]) -> list[FactRow]:
        """The known facts with these numbers that are current and belong to the batch's project."""
        known = (self._facts.get(fact.id) for fact in self._request.facts(numbers))
        return [fact for fact in known if fact and fact.project == self._project and fact.superseded_by is None]

    def _learn_fact(self, proposed: ProposedFact, grounds: Grounds) -> None:
        fact = self._draft(proposed, grounds)
        if not fact.supported:
            self.held_back += 1
            records.insert(self._data, [fact], self._shown)
            return
        same = self._same(proposed, fact)
        if same is not None and same.project != self._project:
            return  # it is known outside the project, where it must not come to cite a note from inside
        if same is None:
            records.insert(self._data, [fact], self._shown)
            self._facts[fact.id] = fact
            self._overrule_recognized(proposed, fact)
        else:
            fact = self._merge(same, fact, grounds.sources)
        for other in self._own(proposed.replaces):
            self._overturn(fact, other, grounds, is_change=True)
        for other in self._own(proposed.contradicts):
            self._overturn(fact, other, grounds, is_change=False)
        for other in self._own([*proposed.links, proposed.same]):
            self._link(fact, other)

    def _draft(self, proposed: ProposedFact, grounds: Grounds) -> FactRow:
        quoted = grounds.quoted or grounds.sources[0]
        is_rule = proposed.kind == "rule"
        sources = [quoted] if is_rule else grounds.sources
        fact = records.draft(self._data.mask(proposed.text), proposed.kind, "model", sources)
        first_unread = next((note for note in sources if note.id in self._unread), quoted)
        fact.at = quoted.at if quoted.id in self._unread else first_unread.at
        fact.speaker, fact.topic, fact.supported = quoted.speaker, proposed.topic, grounds.quoted is not None
        if proposed.expires and self.is_sound:
            fact.expires = datetime.combine(proposed.expires, time.max, fact.at.tzinfo)
        if is_rule:
            fact.supported = grounds.is_first_hand and rules.may_make_a_rule(self._data, quoted)
        elif quoted.role in ("assistant", "tool"):
            fact.kind = "outcome"
            if quoted.role == "tool":
                fact.speaker = f"tool {quoted.call['name'] if quoted.call else quoted.speaker or ''}".strip()
        # A plan without an end would stay in the profile for ever.
        elif proposed.pin and grounds.is_first_hand and (proposed.pin != "plan" or proposed.expires):
            records.pin(fact, IMPORTANCE[proposed.pin])
        return fact

    def _same(self, proposed: ProposedFact, fact: FactRow) -> FactRow | None:
        """The current fact that this one says again, or that it only adds a detail to."""
        stored = self._data.facts.find("seq", text=fact.text, supported=True)
        for known in (*self._facts.values(), *stored):
            is_current = known.superseded_by is None and (
                known.expires == fact.expires or not known.has_expired(fact.at)
            )
            is_alike = statement(known.text) == statement(fact.text) and known.project in (None, self._project)
            if is_current and is_alike and (known.kind != "rule" or known.speaker == fact.speaker):
                return self._facts.setdefault(known.id, known)
        for known in self._own([proposed.same]):
            old, new = content_words(known.text), content_words(fact.text)
            is_alike = known.kind == fact.kind and (known.kind != "rule" or known.speaker == fact.speaker)
            # A safety constraint that is reworded must not lose a word, which could be an allergen.
            share = 1 if known.importance == Importance.SAFETY else _SHARE_KEPT_BY_AN_EXTENSION
            may_extend = known.author == "model" and self._settings.evolve and self.is_sound
            if is_alike and (new <= old or (may_extend and len(old & new) >= share * len(old))):
                return known
        return None

    def _merge(self, known: FactRow, fact: FactRow, sources: Sequence[NoteRow]) -> FactRow:
        sources = [note for note in sources if note.id in fact.sources]
        records.add_sources(self._data, known, sources)
        if known.author != "model":
            return known
        is_extended = not content_words(fact.text) <= content_words(known.text)
        # Only the user's own words may change what the profile says.
        if is_extended and known.pinned and not fact.pinned and not any(map(rules.is_from_the_user, sources)):
            return known
        if fact.pinned and known.importance != Importance.DECLINED:
            known.importance = max(known.importance, fact.importance) if known.pinned else fact.importance
            known.pinned = True
        if self.is_sound and (fact.expires or known.has_expired(fact.at)):
            known.expires = fact.expires
        if is_extended:
            known.text = fact.text
            records.revise(self._data, known, "evolved", self._settings.max_revisions, self._shown)
        else:
            self._data.facts.save([known], "pinned", "importance", "expires")
        return known

    def _overrule_recognized(self, proposed: ProposedFact, fact: FactRow) -> None:
        """Let the model's fact replace a rule or pin that was recognized, with no model, in the same words."""
        for known in self._request.unconfirmed:
            is_alike = known.id in self._facts and (fact.kind == "rule" or (known.kind != "rule" and fact.pinned))
            if is_alike and known.sources[0] in fact.sources and grounding.has_quote(known.text, proposed.quote):
                self._overruled[known.id] = known
                # What the rest of the reply says of the old wording holds for the new one.
                if successor := self._facts.get(self._facts[known.id].superseded_by or ""):
                    records.supersede(self._data, fact, successor, self._settings.max_revisions)
                self._facts[known.id] = fact

    def _overturn(self, fact: FactRow, other: FactRow, grounds: Grounds, *, is_change: bool) -> None:
        if other is fact or fact.superseded_by or not self._may_overturn(fact, other, grounds):
            self._link(fact, other)
        elif is_change and other.author != "caller":
            older, newer = (fact, other) if fact.at < other.at else (other, fact)
            records.supersede(self._data, older, newer, self._settings.max_revisions)
            self._replacements.append((older, newer))
        elif other.id not in fact.contradicts:
            for one, another in ((fact, other), (other, fact)):
                one.contradicts.append(another.id)
                records.revise(self._data, one, "contradicted", self._settings.max_revisions)

    def _may_overturn(self, fact: FactRow, other: FactRow, grounds: Grounds) -> bool:
        if not self.is_sound:
            return False
        if other.kind == "rule":
            return grounds.is_first_hand and fact.speaker == other.speaker
        if other.pinned and not grounds.is_first_hand:
            return False
        if other.pinned and other.importance == Importance.SAFETY:  # a slip in a number must not end an allergy
            said = content_words(" ".join(note.content for note in grounds.sources))
            return bool(said & content_words(other.text)) or fact.topic == other.topic != ""
        return not (fact.kind == "outcome" and other.kind == "fact")  # the assistant cannot retire what a user said

    def _link(self, first: FactRow, second: FactRow) -> None:
        has_room = max(len(first.links), len(second.links)) < self._settings.max_links
        if self._settings.link and has_room and first is not second and second.id not in first.links:
            first.links.append(second.id)
            second.links.append(first.id)
            self._data.facts.save([first, second], "links")

    def _retire_notes(self) -> None:
        """Mark as superseded each one-sentence note whose facts have all been replaced."""
        if not self._replacements:
            return
        cited = self._data.facts.values("sources", "superseded_by", supported=True)
        still_cited = {id for sources, successor in cited if successor is None for id in sources}
        for old, new in self._replacements:
            for note in self._data.notes.find("seq", id__in=set(old.sources) - still_cited):
                if len(sentences(note.content)) == 1 and note.at <= new.at:
                    self._graph.propose_replacement(note.id, new.sources[-1])

    def _relate_note(self, note: NoteRow, entry: Description) -> None:
        for other in filter(None, map(self._request.note, entry.related)):
            self._graph.link(note.id, other.note.id, _CHOSEN_LINK_WEIGHT, self._settings.max_links)
        if outdated := self._request.note(entry.outdates):
            self._graph.propose_replacement(note.id, outdated.note.id)

    def _describe(self, shown: NoteRow, entry: Description, cause: Cause) -> None:
        if (note := self._graph.get(shown.id)) is None:
            return
        written = {"keywords": entry.keywords, "tags": [tag.lower() for tag in entry.tags], "context": entry.context}
        changed = [
            name for name in FIELDS if name not in note.given and written[name] not in ([], "", getattr(note, name))
        ]
        if not changed:
            return
        before = replace(note)
        for name in changed:
            setattr(note, name, self._data.mask(written[name]))
        # A field that stays keeps the sources that it was written from.
        kept = (
            Source(fields=[f for f in old["fields"] if f not in changed], notes=old["notes"]) for old in note.sources
        )
        note.sources = [*(source for source in kept if source["fields"]), Source(fields=changed, notes=self._shown)]
        writing.record_revision(self._data, before, note, cause, self._settings.max_revisions)
        self._data.notes.save([note], *FIELDS, "sources", "revision")
        self.rewritten.append(note.id)
