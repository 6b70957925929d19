"""The calls and results of an agent's turn in progress, which it keeps outside its memory until the turn is over."""

from collections.abc import Sequence

from llama_index.core.llms import ChatMessage

from amem import Context, Message
from amem_llamaindex import _runs
from amem_llamaindex._messages import from_amem, to_amem, without_memory, without_signed_thinking
from amem_llamaindex._prompts import text_block

#: Starts the id of a message that the host puts in the prompt itself.
_HOSTS_OWN = "pending:"


def hosts_own(message: Message, name: object) -> Message:
    return message.model_copy(update={"id": f"{_HOSTS_OWN}{name}"})


def for_context(steps: Sequence[ChatMessage]) -> list[Message]:
    return [hosts_own(message, position) for position, message in enumerate(to_amem(steps))]


def window(context: Context, asked: Message | None) -> list[ChatMessage]:
    """The part of the window that the memory supplies. `asked` stands in for the stored message with its id."""
    additions = dict(context.additions)
    return [
        _with_addition(from_amem(asked if asked and message.id == asked.id else message), additions.get(position))
        for position, message in enumerate(context.window)
        if not (message.id or "").startswith(_HOSTS_OWN)
    ]


async def follow(steps: Sequence[ChatMessage], context: Context) -> None:
    """Give each result what it brought to mind, and drop signed thinking whose prompt could not be held."""
    additions = {context.window[position].id: text for position, text in context.additions}
    still_signed = {message.id for message in context.window if message.has_signed_thinking}
    followed = []
    for position, step in enumerate(steps):
        id = f"{_HOSTS_OWN}{position}"
        step = step.model_copy(update={"blocks": without_memory(step)})
        if id not in still_signed:
            step.blocks = without_signed_thinking(step)
        followed.append(_with_addition(step, additions.get(id)))
    await _runs.replace_steps(followed)


def _with_addition(result: ChatMessage, text: str | None) -> ChatMessage:
    return result.model_copy(update={"blocks": [*result.blocks, text_block(text)]}) if text else result
