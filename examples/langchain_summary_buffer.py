"""Moving from ConversationSummaryBufferMemory: change the constructor, and bring the old history along.

With AMEM_LLM=openai:MODEL and langchain-openai installed, it uses that model.
The lines marked "memory" are all the wiring.
"""

import os
import tempfile
import warnings

from langchain.chat_models import init_chat_model
from langchain_classic.chains import ConversationChain
from langchain_classic.memory import ConversationSummaryBufferMemory
from langchain_core.language_models import FakeListChatModel

from amem_langchain import AMemMemory

warnings.filterwarnings("ignore", message=".*deprecated")  # the classic chains say so on every use

llm = init_chat_model(os.environ["AMEM_LLM"]) if os.environ.get("AMEM_LLM") else None
model = llm or FakeListChatModel(responses=["Noted."])

before = ConversationSummaryBufferMemory(llm=model, max_token_limit=300)
before.chat_memory.add_user_message("My locker code at the gym is 7194.")
before.chat_memory.add_ai_message("I'll remember that.")

with tempfile.TemporaryDirectory() as folder:
    after = AMemMemory(folder, scope="ada", llm=llm, max_token_limit=300, chat_memory=before.chat_memory)  # memory
    chain = ConversationChain(llm=model, memory=after)  # memory

    for week in range(1, 13):
        chain.invoke(f"In week {week} of my plan I swam {week * 150} meters and cycled {week * 4} kilometers.")
    result = chain.invoke("What is my locker code?")
    print(f"The model saw:\n{result['history']}\n\nIt answered: {result['response']}")
    after.memory.close()
