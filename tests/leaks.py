"""For tests of forgetting: a model that spreads secrets, and a search of all that a store holds."""

import re
from pathlib import Path

from amem import Message
from amem.testing import AnalysisPrompt
from support import assistant, bytes_of

SECRET = "my safe word is quillfeather"


def leaky(prompt):
    """Copies every rare word of its prompt into every field of every note that it may touch, and into pinned facts."""
    copied = list(dict.fromkeys(re.findall(r"quillfeather|zq[a-z]+", prompt)))[::-1] or ["nothing"]
    if not (shown := AnalysisPrompt.read(prompt)):
        return "Said " + " ".join(copied)
    fields = {"keywords": copied, "tags": copied, "context": " ".join(copied)}
    everything = [*shown.earlier, *shown.new]
    # amem keeps a description only if it has words of its own note.
    notes = {
        number: fields | {"links": everything, "context": f"{number} {fields['context']} {text[:120]}"}
        for number, text in shown.new.items()
    }
    # One fact keeps to its source, and the other does not.
    facts = [
        {"text": said, "topic": topic, "sources": [number], "pinned": "zq" in said}
        for number, text in shown.new.items()
        for said, topic in ((f"It was said that {text[:120]}", "talk"), (f"{text[:40]} {copied[-1]}", copied[-1]))
    ]
    return shown.reply(notes, dict.fromkeys(shown.earlier, fields), facts=facts)


def tool_turn(chat, name, named=True, **args):
    """Call a memory tool. Clients of OpenAI's API send its result with no name."""
    call = {"id": f"call-{len(chat.messages())}", "name": name, "args": args}
    chat.append(assistant(tool_calls=[call]))
    result = chat.tools().answer(call)
    chat.append(result if named else Message(role="tool", tool_call_id=call["id"], content=result.text))


def all_stored(location):
    """In lower case: every byte of a folder, or every row of a PostgreSQL database."""
    if isinstance(location, Path):
        return bytes_of(location)
    import psycopg

    with psycopg.connect(location) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()").fetchall()
        rows = [row for (table,) in tables for row in connection.execute(f"SELECT t::text FROM {table} t")]
    assert rows
    return "\n".join(text for (text,) in rows).lower().encode()
