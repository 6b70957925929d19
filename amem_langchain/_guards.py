"""Keeps out of the memory what guardrail middleware refused or redacted, and notices that no model wrote.

A refused message stays in a graph's state and comes back with each later run. So it is recorded as withheld: the thread
recognizes it next time, and keeps none of its text.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables.config import ensure_config, merge_configs, var_child_runnable_config
from langgraph.constants import CONFIG_KEY_CHECKPOINTER

from amem import Thread
from amem_langchain._messages import GIVEN_ID, History

_RECALLED = re.compile(r"\s*<memory>\n.*?\n</memory>\s*", re.DOTALL)


class ModelWatch(BaseCallbackHandler):
    """A callback that records what, if anything, reaches the model. Later middleware may block or edit a prompt."""

    run_inline = True

    def __init__(self, prompt: Sequence[BaseMessage]) -> None:
        self._prompt = prompt
        self._has_seen_calls = False
        self._run_id: UUID | None = None
        self._given: Sequence[BaseMessage] = ()
        self._reply: BaseMessage | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        token = var_child_runnable_config.set(merge_configs(ensure_config(), {"callbacks": [self]}))
        try:
            yield
        finally:
            var_child_runnable_config.reset(token)

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], *, run_id: UUID, **_: Any
    ) -> None:
        self._has_seen_calls = True
        has_our_messages = {each.id for each in messages[0]} & ({each.id for each in self._prompt} - {None})
        if has_our_messages or self._is_the_agents(messages[0]):
            self._run_id, self._given, self._reply = run_id, with_last_id(self._prompt, messages[0]), None

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        generation = response.generations[0][0]
        if run_id == self._run_id and isinstance(generation, ChatGeneration):
            self._reply = generation.message

    def outcome(self, result: Sequence[BaseMessage]) -> tuple[Sequence[BaseMessage], bool]:
        """The messages that reached the model (none if a guard refused them), and whether `result` is its answer."""
        if not self._has_seen_calls and result and is_from_model(result[0]):  # a cache answered
            return self._prompt, True
        if self._reply is None:
            return self._given, False
        if self._is_the_agents(self._given) or any(message.id == self._reply.id for message in result):
            return self._given, bool(result)
        return (), False

    def _is_the_agents(self, messages: Sequence[BaseMessage]) -> bool:
        """Whether this is the agent's own prompt. A guard may send the same messages under other instructions."""
        first, ours = messages[0], self._prompt[0]
        return (
            ours.text in first.text
            if ours.type == "system" and ours.text
            else (first.type, first.id) == (ours.type, ours.id)
        )


def with_last_id(before: Sequence[BaseMessage], after: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    """`after`, with the last message's id restored from `before` if redacting middleware rebuilt it under a new id."""
    is_alike = before and after and after[-1].type == before[-1].type and after[-1].id != before[-1].id
    if (
        is_alike
        and before[-1].id not in {each.id for each in after}
        and after[-1].id not in {each.id for each in before}
    ):
        return [*after[:-1], after[-1].model_copy(update={"id": before[-1].id})]
    return after


def storable_content(said: BaseMessage, given: BaseMessage, recalled: str) -> str | list[Any]:
    """The content to store: that of `said`, or if middleware redacted it, the text of `given` without the recall."""
    if said.text.casefold() in given.text.casefold():
        return said.content
    return _RECALLED.sub("", given.text.replace(recalled, "")).strip()


def sent_back(history: History, answered: str | None) -> range:
    """The positions of a reply that middleware sent back to the model in this run, and of its reasons.

    `answered` is the id of the last message that the model has answered. Only a tool call makes a run go on by itself.
    """
    end = len(history.messages)
    start = next((n + 1 for n in reversed(range(end)) if history.originals[n].id == answered), end) if answered else end
    return range(0) if any(message.tool_calls for message in history.messages[start:]) else range(start, end)


def is_from_model(message: BaseMessage) -> bool:
    return bool(message.response_metadata) or (message.id or "").startswith("lc_run")


def withhold_missed(thread: Thread, history: History, *, stores_replies: bool) -> None:
    """Record as withheld the turns of a checkpoint that the adapter never saw, because a guard ended their runs.

    A conversation from before amem was added is kept, but for the turns that no model answered. With
    `stores_replies`, a reply that is missing from the thread belongs to a run that never ended, and is withheld too.
    """
    originals, messages, start = history.originals, history.messages, history.turn_start
    # A checkpoint keeps no sign of the run that brought an input without an id, so only the last counts as this run's.
    may_be_checkpoint = ensure_config()["configurable"].get(CONFIG_KEY_CHECKPOINTER, True) is not None
    earlier = history.asked[:-1] if may_be_checkpoint else []
    unsure = [n for n in earlier if n >= start and (originals[n].id or "").startswith(GIVEN_ID)]
    end = next((n for n in history.asked if n >= start and n not in unsure and not is_restored(originals[n])), start)
    spoken = (n for n in reversed(range(end)) if messages[n].role != "system" and not messages[n].transient)
    last = next(spoken, None)
    if last is None or not (last in unsure or is_restored(originals[last])) or thread.knows([str(messages[last].id)]):
        return
    ids = {n: str(messages[n].id) for n in sorted([last, *spoken]) if n in unsure or is_restored(originals[n])}
    known = thread.knows(list(ids.values()))
    last_known = max((n for n, id in ids.items() if id in known), default=-1)
    missed: list[int] = []
    for _, positions in groupby((n for n in ids if n > last_known), key=partial(bisect_right, history.asked)):
        turn = list(positions)
        if messages[turn[0]].role == "user":
            is_missed = bool(known) or not any(is_from_model(originals[n]) for n in turn)
        else:
            is_missed = bool(known) and stores_replies and not messages[last_known].is_final_reply
        missed += turn if is_missed else []
    if missed:
        thread.record(messages[:end], instead=dict.fromkeys(missed))


def is_restored(message: BaseMessage) -> bool:
    """Whether the message was read from a checkpoint, which sets every field. A run's input leaves `type` unset."""
    return "type" in message.model_fields_set
