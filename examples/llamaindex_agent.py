"""An agent with amem as one memory block among others, and the memory tools: python examples/llamaindex_agent.py"""

import asyncio
import tempfile

from llama_index.core.agent.workflow import ReActAgent
from llama_index.core.memory import Memory, StaticMemoryBlock
from llamaindex_stand_in import example_models

from amem_llamaindex import AMemBlock, memory_tools


async def main(folder: str) -> None:
    llm, note_writer = example_models()
    rules = StaticMemoryBlock(name="rules", static_content="You work for a travel agency.")
    block = AMemBlock.open(folder, scope="ada", llm=note_writer)
    # Without a system prompt, ReActAgent drops the system message that carries memory.
    agent = ReActAgent(llm=llm, tools=memory_tools(block.memory, scope="ada"), system_prompt="Be brief.")

    for session_id, texts in [("monday", ["I always want an aisle seat.", "Goodbye."]), ("friday", ["Which seat?"])]:
        # A block is given only the turns that overflow, so this window is tiny.
        memory = Memory.from_defaults(session_id, memory_blocks=[rules, block], chat_history_token_ratio=0.0005)
        for text in texts:
            print(f"{session_id}: {text}\n  {await agent.run(text, memory=memory)}")
    block.memory.close()


with tempfile.TemporaryDirectory() as temporary:
    asyncio.run(main(temporary))
