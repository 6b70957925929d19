"""amem for LangChain and LangGraph."""
