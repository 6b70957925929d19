"""A conversation with its own paging rule, and no framework: small talk leaves first, turns with figures last."""

from collections.abc import Iterator, Sequence

from amem import AgenticMemory, Message, Turn


def keep_figures(queue: Sequence[Turn], budget: int) -> Iterator[Turn]:
    size = sum(turn.tokens for turn in queue)
    if size <= budget:
        return
    for turn in sorted(queue[:-1], key=lambda turn: any(map(str.isdigit, turn.text))):
        if size > 0.7 * budget:
            size -= turn.tokens
            yield turn


with AgenticMemory(":memory:") as memory:
    chat = memory.scope("ada").thread("t1", budget=250, policy=keep_figures)
    for text in ["The gate code is 7194.", *(f"Lovely {word} today." for word in ["sun", "wind", "rain"] * 12)]:
        chat.append([Message(role="user", content=text), Message(role="assistant", content="Indeed.")])
    for message in chat.context().window:
        print(f"{message.role}: {message.text}")
