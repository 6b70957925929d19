"""Reads one thread into a snapshot for the composer, and keeps what the next prompt of the turn needs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from amem._support.messages import Message
from amem.conversation import histories, sections, thinking
from amem.conversation.address import Address
from amem.conversation.composer import Composer
from amem.conversation.context import Context, Options, Snapshot
from amem.conversation.recalling import LatestRecalls
from amem.conversation.transcript import fingerprint
from amem.conversation.window import Item, Unbudgeted
from amem.retrieval.retriever import Retriever
from amem.storage.transcripts import Entry
from amem.types import Explanation, Recall


@dataclass(frozen=True, repr=False)
class Prompter:
    address: Address
    options: Options
    retriever: Retriever
    held_prompts: thinking.HeldPrompts
    latest_recalls: LatestRecalls
    has_model: bool

    def stored(self) -> Snapshot:
        """With the window that the transcript has."""
        with self.address.transcript.read(self.address.scope) as data:
            system, items = histories.stored(data, self.address.key, self.options.meter)
        return self._snapshot(system, items)

    def resent(self, history: Sequence[Message], entries: Sequence[Entry | None]) -> Snapshot:
        """With a window drawn from a framework's history, which was just recorded as `entries`."""
        address = self.address
        known = {position: entry for position, entry in enumerate(entries) if entry and address.is_stored}
        with address.store.read(address.scope) as data:
            if address.delegation or not address.is_stored:
                known |= histories.entries_in(data, address.parent, history)
            history = histories.corrected(data, history, known)
        forgotten = {position for position, entry in known.items() if entry.state == "forgotten"}
        everything, remaining = histories.resent(history, entries, forgotten, self.options.meter)
        snapshot = self._snapshot((message for message in history if message.role == "system"), remaining)
        return replace(snapshot, history=everything)

    def context(
        self,
        snapshot: Snapshot,
        history: Sequence[Message] | None,
        pending: Sequence[Message],
        unbudgeted: Sequence[Message],
    ) -> Context:
        """The prompt of `snapshot`, which was read from `history` if there is one, and of the unstored messages."""
        said = [item.message for item in snapshot.items] if history is None else history
        conversation = [*said, *pending, *unbudgeted]
        unstored = [Item(message, None, self.options.meter) for message in pending]
        unstored += [Unbudgeted(message, None, self.options.meter) for message in unbudgeted]
        snapshot.items += unstored
        if snapshot.history is not None:
            snapshot.history += unstored
        start = thinking.turn_start(conversation)
        earlier = 0 if history is None else start
        return self._prompt(snapshot, conversation[start:], earlier, is_capped=not unbudgeted)

    def beside(self, window: Sequence[Message], budget: int) -> Recall:
        """All of a prompt but the window, which another component keeps."""
        meter = self.options.meter
        items = [Item(message, None, meter) for message in window if message.role != "system"]
        composer = self._composer(self._snapshot((), items))
        text = composer.beside_window(budget)
        self.latest_recalls.keep(self.address.identity, composer.recall)
        parts = [section.recalled.recall for section in composer.recall.sections]
        return Recall(
            text=text,
            tokens=meter.count(text),
            notes=[note for part in parts for note in part.notes],
            hits=[hit for part in parts for hit in part.hits],
            facts=[fact for part in parts for fact in part.facts],
        )

    def explain(self, id: str) -> Explanation:
        return self._composer(self.stored()).explain(id)

    def page(self) -> None:
        """Evict what no longer fits, unless signed thinking holds the turn's prompt."""
        snapshot = self.stored()
        if not thinking.is_in_progress([item.message for item in snapshot.items]):
            self._composer(histories.without_thinking(snapshot)).page()

    def evict_window(self) -> None:
        snapshot = self.stored()
        self._composer(snapshot).evict([item.seq for item in snapshot.items if item.seq])

    def _prompt(self, snapshot: Snapshot, turn: list[Message], earlier: int, is_capped: bool) -> Context:
        """The prompt for `turn`. It is composed afresh, unless signed thinking ties it to the turn's last one."""
        options, identity = self.options, self.address.identity
        agent = (options.system, options.budget, options.recall_budget)
        held = self.held_prompts.get(identity, agent)
        context = None
        is_thinking = thinking.is_in_progress(turn)
        if is_thinking and held is not None:
            steps = held.steps_since(turn, earlier, snapshot.epochs)
            if steps is not None:
                context = thinking.extended(held.context, steps, options.meter, options.budget if is_capped else None)
        began_elsewhere = is_thinking and held is None  # in another process
        composer = self._composer(histories.without_thinking(snapshot, except_turn=began_elsewhere))
        context = composer.compose() if context is None else composer.add_to(context)
        self.latest_recalls.keep(identity, composer.recall)
        if turn and not turn[-1].is_final_reply:
            fingerprints = [fingerprint(message) for message in turn]
            self.held_prompts.keep(identity, agent, thinking.Held(context, fingerprints, earlier, snapshot.epochs))
        return context

    def _composer(self, snapshot: Snapshot) -> Composer:
        return Composer(
            self.address.transcript,
            self.retriever,
            self.address.scope,
            self.address.thread,
            self.options,
            snapshot,
            has_model=self.has_model,
            previous=self.latest_recalls.get(self.address.identity),
        )

    def _snapshot(self, system: Iterable[Message], items: list[Item]) -> Snapshot:
        address, options = self.address, self.options
        given = [Message(role="system", content=options.system, transient=True)] if options.system else []
        distinct = {fingerprint(message): message for message in (*given, *system)}
        blocks, epochs = {}, []
        for scope in (address.scope, *options.also):
            with address.store.read(scope) as data:
                blocks[scope] = data.current_blocks()
                epochs.append((data.scope.pk, data.scope.epoch))
        core_memory = sections.blocks(blocks.pop(address.scope), blocks)
        with address.transcript.read(address.scope) as data:
            thread = data.threads.first(digest=address.key)
            unsent = histories.just_before(data, address.key, items)
            meanwhile = histories.meanwhile(data, items)
        return Snapshot(
            list(distinct.values()),
            core_memory,
            thread,
            items,
            unsent=unsent,
            meanwhile=meanwhile,
            epochs=tuple(epochs),
        )
