"""One scope's `Toolbox` behind the official SDK. Its low-level server takes the tools' schemas as they are."""

import asyncio
import logging
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from amem._support.concurrency import to_thread
from amem.errors import AmemError
from amem.mcp import briefing
from amem.scope import Scope

# The clients' models have large contexts, and each further page costs a call.
_RESULT_TOKENS = 2000

logger = logging.getLogger("amem")


def _writes(*, destructive: bool, idempotent: bool) -> types.ToolAnnotations:
    return types.ToolAnnotations(
        read_only_hint=False, destructive_hint=destructive, idempotent_hint=idempotent, open_world_hint=False
    )


_READS = types.ToolAnnotations(read_only_hint=True, destructive_hint=False, idempotent_hint=True, open_world_hint=False)
_ANNOTATIONS = {
    "core_memory_append": _writes(destructive=False, idempotent=False),
    "core_memory_replace": _writes(destructive=True, idempotent=False),
    "conversation_search": _READS,
    "memory_insert": _writes(destructive=False, idempotent=True),
    "memory_search": _READS,
    "memory_open": _READS,
    "document_read": _READS,
    "memory_forget": _writes(destructive=True, idempotent=True),
}


def server_for(scope: Scope, *, forget: bool) -> Server[Any]:
    toolbox = scope.tools(forget=forget, result_tokens=_RESULT_TOKENS)
    tools = [
        types.Tool(
            name=spec.name,
            description=spec.description,
            input_schema=spec.parameters,
            annotations=_ANNOTATIONS[spec.name],
        )
        for spec in toolbox.specs
    ]

    def run(name: str, arguments: Mapping[str, Any]) -> types.CallToolResult:
        result = toolbox.run(name, arguments)
        if result.startswith("Error: "):
            return _result(result, is_error=True)
        if name == "memory_search" and arguments.get("page") in (None, 1, "1"):
            return _result(result, briefing.beside_search(scope, str(arguments["query"])))
        return _result(result)

    async def list_tools(context: object, request: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(context: object, request: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            return await to_thread(scope.id, run, request.name, request.arguments or {})
        except Exception as error:
            # Only amem's own messages are known to hold no stored text, and clients keep the log.
            reason = str(error) if isinstance(error, AmemError) else f"unexpected {type(error).__name__}"
            logger.error("a tool failed: %s", reason)
            return _result(f"Error: {reason}.", is_error=True)

    return Server(
        "amem",
        version=version("amem"),
        instructions=briefing.instructions(forget=forget),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def serve_stdio(scope: Scope, *, forget: bool) -> None:
    """Returns when the client closes the connection."""
    server = server_for(scope, forget=forget)

    async def serve() -> None:
        async with stdio_server() as (requests, responses):
            await server.run(requests, responses, server.create_initialization_options())

    asyncio.run(serve())


def _result(*texts: str, is_error: bool = False) -> types.CallToolResult:
    # A stored text may hold half of a surrogate pair, which the protocol's UTF-8 cannot carry.
    sendable = [text.encode(errors="replace").decode() for text in texts if text]
    return types.CallToolResult(content=[types.TextContent(type="text", text=t) for t in sendable], is_error=is_error)
