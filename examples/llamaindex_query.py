"""A query engine over one user's notes: python examples/llamaindex_query.py"""

from llama_index.core.query_engine import RetrieverQueryEngine
from llamaindex_stand_in import example_models

from amem import AgenticMemory
from amem_llamaindex import AMemRetriever

llm, _ = example_models()

with AgenticMemory(":memory:") as memory:
    for text in ("My passport is in the blue drawer.", "The dentist moved to York.", "I am allergic to peanuts."):
        memory.scope("ada").add(text, role="user")
    engine = RetrieverQueryEngine.from_args(AMemRetriever(memory, scope="ada", k=1), llm=llm)
    print(engine.query("Where are my travel documents?"))
