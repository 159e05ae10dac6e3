"""The way back to an MCP client during one of its requests."""

from typing import Any

from mcp.server.context import ServerRequestContext

from foresign.model.call import Channel

Context = ServerRequestContext[Any, Any]


class ClientChannel(Channel):
    def __init__(self, context: Context) -> None:
        self._context = context
        self.wants_progress = bool(context.meta and "progress_token" in context.meta)

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        await self._context.session.report_progress(progress, total, message)
