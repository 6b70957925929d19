"""The memory tools as a server of the Model Context Protocol, behind `amem mcp`."""
