"""The exports of other products: ChatGPT's and Claude's accounts, and mem0's memories."""
