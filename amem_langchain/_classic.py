"""Memory for the chains and agents of langchain-classic."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Unpack
from uuid import uuid4

from langchain_core.chat_history import BaseChatMessageHistory
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, get_buffer_string
from pydantic import Field, PrivateAttr

from amem import AgenticMemory, InvalidInputError, MissingExtraError, Thread
from amem.adapters import DEFAULT_RECALL_BUDGET, Location
from amem_langchain._binding import Binding, ConversationOptions, as_id
from amem_langchain._messages import History, as_langchain, as_text, paragraphs
from amem_langchain._runs import Run

try:
    from langchain_classic.base_memory import BaseMemory
except ModuleNotFoundError as error:
    raise MissingExtraError.naming("langchain-classic", "AMemMemory") from error

_USUAL_KEYS = {"input_key": ("input", "question", "query"), "output_key": ("output", "answer", "result")}


class AMemMemory(BaseMemory):
    """Takes the place of `ConversationSummaryBufferMemory`, and adds recall across conversations.

    Args:
        location: Where the memory is, or an open `AgenticMemory`.
        scope: Whose memory. By default the value of `scope_key` in the chain's input.
        thread: The conversation to continue. By default `chat_memory`'s session id if it has one, or else a new one.
        max_token_limit: The tokens of the whole variable: profile, blocks, summary, recalled notes and recent messages.
        recall_budget: The most tokens of recalled notes.
        chat_memory: A message history, or a list of messages, to import. It is only read.
        options: As for `AMemMiddleware`.

    The other arguments are those of `ConversationSummaryBufferMemory`.
    """

    thread: str = Field(repr=False)
    max_token_limit: int
    memory_key: str
    input_key: str | None
    output_key: str | None
    return_messages: bool
    human_prefix: str
    ai_prefix: str
    summary_message_cls: type[BaseMessage]
    _binding: Binding = PrivateAttr()
    #: The thread of each scope served. Holding a thread keeps a temporary chat alive.
    _served: dict[str, Thread] = PrivateAttr(default_factory=dict)

    def __init__(
        self,
        location: Location,
        *,
        scope: str | None = None,
        scope_key: str | None = "user_id",
        thread: str | None = None,
        max_token_limit: int = 2000,
        recall_budget: int = DEFAULT_RECALL_BUDGET,
        memory_key: str = "history",
        input_key: str | None = None,
        output_key: str | None = None,
        return_messages: bool = False,
        human_prefix: str = "Human",
        ai_prefix: str = "AI",
        summary_message_cls: type[BaseMessage] = SystemMessage,
        chat_memory: BaseChatMessageHistory | Sequence[Any] | None = None,
        **options: Unpack[ConversationOptions],
    ) -> None:
        binding = Binding(
            location, scope, scope_key, {**options, "budget": max_token_limit, "recall_budget": recall_budget}
        )
        if thread is None:
            thread = str(getattr(chat_memory, "session_id", None) or uuid4())
        fields: dict[str, Any] = {
            "thread": binding.memory.scope("any").thread(as_id(thread)).id,
            "max_token_limit": max_token_limit,
            "memory_key": memory_key,
            "input_key": input_key,
            "output_key": output_key,
            "return_messages": return_messages,
            "human_prefix": human_prefix,
            "ai_prefix": ai_prefix,
            "summary_message_cls": summary_message_cls,
        }
        super().__init__(**fields)
        self._binding = binding
        if chat_memory is not None:
            messages = chat_memory.messages if isinstance(chat_memory, BaseChatMessageHistory) else chat_memory
            self._thread({}).record(History(messages, repeatable=True).messages)

    @property
    def memory(self) -> AgenticMemory:
        return self._binding.memory

    @property
    def memory_variables(self) -> list[str]:
        return [self.memory_key]

    @property
    def chat_memory(self) -> BaseChatMessageHistory:
        """The conversation's whole transcript, to read or add to."""
        return _Transcript(self._thread({}))

    @property
    def buffer(self) -> str | list[BaseMessage]:
        variable: str | list[BaseMessage] = self.load_memory_variables({})[self.memory_key]
        return variable

    @property
    def moving_summary_buffer(self) -> str:
        return self._thread({}).summary()

    def load_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Build the memory variable, and store nothing. With no input, it shows the profile and recalls no notes."""
        thread, offered = self._thread(inputs), self._offered(inputs)
        has_input = self.input_key in offered if self.input_key else offered
        if has_input:
            asked = History([_message(HumanMessage, offered, self.input_key, "input_key")]).messages[0]
            compose = partial(thread.context, unbudgeted=asked.model_copy(update={"role": "user"}))
            context = Run(self._binding, inputs=inputs).traced(asked.text, compose)
            window = context.window[:-1]  # the chain's own prompt has the input, whole
        else:
            context = thread.context(query="")
            window = context.window
        instructions = [message for message in context.messages if message.role == "system"]
        messages = [as_langchain(message) for message in (*instructions, *window) if not message.transient]
        remembered = paragraphs(context.preamble, context.recalled)
        if remembered:
            messages.insert(0, self.summary_message_cls(content=remembered))
        if self.return_messages:
            return {self.memory_key: messages}
        return {self.memory_key: get_buffer_string(messages, self.human_prefix, self.ai_prefix)}

    def save_context(self, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        asked = _message(HumanMessage, self._offered(inputs), self.input_key, "input_key")
        answered = _message(AIMessage, outputs, self.output_key, "output_key")
        # Fresh ids even for messages that have one: a chain may be given the same object twice.
        exchange = [message.model_copy(update={"id": None}) for message in (asked, answered)]
        _Transcript(self._thread(inputs)).add_messages(exchange)

    def clear(self) -> None:
        """Start the conversation over, for each user that this object has served. Notes stay."""
        for thread in list(self._served.values()) or [self._thread({})]:
            thread.reset()

    def _thread(self, inputs: Mapping[str, Any]) -> Thread:
        run = Run(self._binding, inputs=inputs)
        thread = self._served[run.scope_id] = run.thread(self.thread, budget=self.max_token_limit)
        return thread

    def _offered(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The chain's inputs without ids, `stop` and the loaded memory variable, which must never be stored."""
        binding = self._binding
        others = {self.memory_key, binding.scope_key, binding.project_key, binding.timezone_key, "stop"}
        return {key: value for key, value in inputs.items() if key not in others}


class _Transcript(BaseChatMessageHistory):
    def __init__(self, thread: Thread) -> None:
        self._thread = thread

    @property
    def messages(self) -> list[BaseMessage]:  # type: ignore[override]  # the base class asks for just this
        return [as_langchain(message) for message in self._thread.messages()]

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        # Without an id of its own, a repeated exchange would be taken for a replay.
        identified = [message.model_copy(update={"id": message.id or str(uuid4())}) for message in messages]
        self._thread.append(History(identified).messages, strict=False)

    def clear(self) -> None:
        self._thread.reset()


def _message(kind: type[BaseMessage], values: Mapping[str, Any], key: str | None, argument: str) -> BaseMessage:
    if key is None:
        candidates = values if len(values) == 1 else _USUAL_KEYS[argument]
        key = next((candidate for candidate in candidates if candidate in values), None)
    if key is None or key not in values:
        raise InvalidInputError(f"set {argument} to the one to remember among {sorted(values)}")
    value = values[key]
    if isinstance(value, BaseMessage):
        return value
    # Some providers answer in content blocks, and AgentExecutor passes them on as they are.
    if value and isinstance(value, list) and all(isinstance(block, dict) and "type" in block for block in value):
        return kind(content=value)
    return kind(content=as_text(value, f"the chain's {key!r}"))
