"""A chat engine that remembers each user from one conversation to the next: python examples/llamaindex_chat.py"""

import tempfile

from llama_index.core.chat_engine import SimpleChatEngine
from llamaindex_stand_in import example_models

from amem_llamaindex import AMemMemory

llm, note_writer = example_models()

with tempfile.TemporaryDirectory() as folder:
    for user, session_id, text in [
        ("ada", "monday", "My cat is called Miso."),
        ("ada", "tuesday", "What is my cat called?"),
        ("bob", "tuesday", "What is my cat called?"),
    ]:
        memory = AMemMemory.open(folder, scope=user, session_id=session_id, llm=note_writer)
        engine = SimpleChatEngine.from_defaults(llm=llm, memory=memory, system_prompt="Reply in a few words.")
        print(f"{user}, {session_id}: {text}\n  {engine.chat(text)}")
    memory.memory.close()
