"""The SDK's server, with Foresign's handlers. Every transport serves this."""

from collections.abc import Callable
from typing import Any

import mcp_types as types
from mcp.server.lowlevel import Server

from foresign import __version__
from foresign.model.principal import Caller
from foresign.model.text import JsonObject
from foresign.server.channel import ClientChannel, Context
from foresign.server.services import Services
from foresign.server.tools import Tools

INSTRUCTIONS = (
    "Every call here is judged by the organisation's policy and logged before it runs."
    " A refusal says why and what to do next: follow it, and do not look for a way around it."
)
COMPLETE = {"resultType": "complete"}
# What a caller is shown depends on who it is and on a policy that can change.
UNCACHED = {**COMPLETE, "ttlMs": 0, "cacheScope": "private"}


def build_server(services: Services, caller_of: Callable[[Context], Caller]) -> Server[Any]:
    tools = Tools(services)

    async def list_tools(context: Context, _params: types.PaginatedRequestParams) -> JsonObject:
        return {**UNCACHED, "tools": await tools.definitions(caller_of(context))}

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> JsonObject:
        result = await tools.call(params.name, params.arguments or {}, caller_of(context), ClientChannel(context))
        return {**COMPLETE, **result}

    server: Server[Any] = Server("foresign", title="Foresign", version=__version__, instructions=INSTRUCTIONS)
    server.middleware.clear()  # the SDK's tracing, which nothing here collects
    server.add_request_handler("tools/list", types.PaginatedRequestParams, list_tools)
    server.add_request_handler("tools/call", types.CallToolRequestParams, call_tool)
    return server
