"""Move langmem's memories to amem, and keep its tools: python examples/move_from_langmem.py"""

import tempfile
from itertools import count

from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langmem import create_manage_memory_tool, create_search_memory_tool

from amem import AgenticMemory
from amem_langchain import AMemStore

NAMESPACE = ("memories", "{user_id}")
PAGE = 100


def copy(old: BaseStore, new: BaseStore) -> None:
    """Items keep their namespaces and keys, so copying again makes no second item."""
    for offset in count(0, PAGE):
        items = old.search(NAMESPACE[:1], limit=PAGE, offset=offset)
        if not items:
            return
        for item in items:
            new.put(item.namespace, item.key, item.value)


# This stands in for the store that you have, such as a PostgresStore.
old = InMemoryStore()
remember = create_manage_memory_tool(NAMESPACE, store=old)
for user, content in [("ada", "Works at a bakery in Leeds"), ("bo", "Works as a night nurse")]:
    remember.invoke({"content": content}, {"configurable": {"user_id": user}})

with tempfile.TemporaryDirectory() as folder, AgenticMemory(folder) as memory:
    store = AMemStore(memory, scope_at=1)  # the label at position 1 of a namespace is the user
    copy(old, store)

    search = create_search_memory_tool(NAMESPACE, store=store)
    print("langmem finds for bo:", search.invoke({"query": "job"}, {"configurable": {"user_id": "bo"}}))
    # With AMemMiddleware(memory) on the agent, this reaches each prompt with no tool call.
    print(memory.scope("ada").recall("Where do I work?").text)
