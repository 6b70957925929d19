"""A visitor chats as a guest and then signs in. The account remembers both."""

import tempfile

from amem import AgenticMemory, Message

with tempfile.TemporaryDirectory() as folder, AgenticMemory(folder) as memory:
    ada = memory.scope("ada")
    ada.blocks.set("user", "Lives in Leeds.")

    # Until the visitor signs in, the browser's session is the scope.
    guest = memory.scope("guest-17")
    guest.blocks.set("user", "Prefers delivery on Saturdays.")
    guest.thread("visit-1").append(
        [
            Message(role="user", content="I am looking for a desk lamp for under 40 pounds."),
            Message(role="assistant", content="The Finch desk lamp costs 35 pounds."),
        ]
    )

    # Call this in the sign-in handler. Calling it twice does no harm.
    merged = memory.merge("guest-17", into="ada")
    print(f"Moved {merged.messages} messages. Scopes: {list(memory.scopes())}")

    # The conversation goes on under the account. It has a new name only if the account had a thread of that name.
    thread = ada.thread(merged.threads.get("visit-1", "visit-1"))
    thread.append(Message(role="user", content="I have signed in, and I will take it."))
    print(f"The conversation has {len(thread.messages())} messages")
    print(ada.blocks.get("user").text)
    print(ada.recall("Which desk lamp did you suggest?").text)
