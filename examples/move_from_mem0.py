"""Move every user's memories from mem0 to amem: python examples/move_from_mem0.py"""

import json
import tempfile
from pathlib import Path

from amem import AgenticMemory

# With mem0 at hand, these are its answers to get_all(filters={"user_id": user}, top_k=10_000), one for each user.
# Without top_k it gives only 20 memories.
pages = [
    {
        "results": [
            {"id": "1", "memory": "Is allergic to peanuts", "user_id": "ada", "categories": ["health"]},
            {"id": "2", "memory": "Works at a bakery in Leeds", "user_id": "ada", "created_at": "2025-04-22T10:00Z"},
        ]
    },
    {"results": [{"id": "3", "memory": "Works as a night nurse", "user_id": "bo", "created_at": "2025-06-01T08:00Z"}]},
]

with tempfile.TemporaryDirectory() as folder, AgenticMemory(Path(folder, "memory")) as memory:
    export = Path(folder, "mem0.json")
    export.write_text(json.dumps(pages), encoding="utf-8")

    # Each memory becomes a fact in its user's scope, with no model call. Importing again adds only what is new.
    for user, imported in memory.import_file(export, split_by="user_id").items():
        print(f"{user}: {imported.facts} imported")
        # A pinned fact stands in every prompt, whether or not the message mentions its subject.
        for fact in list(memory.scope(user).facts()):
            if "health" in fact.tags:
                memory.scope(user).update(fact.id, pinned=True)

    # This takes the place of mem0's search(). The adapters do it for each turn, and store the turn too.
    print(memory.scope("ada").recall("Where do I work?").text)
