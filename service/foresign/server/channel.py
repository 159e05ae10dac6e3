"""The way back to an MCP client during one of its requests."""

import asyncio
from functools import cached_property
from typing import Any, get_args

import mcp_types as types
from mcp.server.connection import Connection
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata
from pydantic import RootModel, ValidationError

from foresign.errors import HandlerError
from foresign.model.call import Channel
from foresign.model.text import JsonObject
from foresign.model.trace import trace_in

Context = ServerRequestContext[Any, Any]

ANSWER_SECONDS = 600
LOG_LEVELS = get_args(types.LoggingLevel)


def connection_of(context: Context) -> Connection:
    return context.session._connection  # noqa: SLF001 - the SDK has no public way to a session's own state yet


class ClientChannel(Channel):
    """Before 2026-07-28, a question is a request from the server to the client."""

    def __init__(self, context: Context, client: object) -> None:
        self.context = context
        self.client = client
        self.wants_progress = bool(context.meta and "progress_token" in context.meta)
        self.log_level = connection_of(context).state.get("log_level", "debug")
        self.trace = trace_in(context.meta or {}, getattr(context.request, "headers", {}))
        self._sending = asyncio.Lock()

    @cached_property
    def offers(self) -> JsonObject:  # type: ignore[override]
        state, declared = connection_of(self.context).state, self.context.session.client_capabilities
        if "offers" not in state:
            state["offers"] = declared.model_dump(by_alias=True, mode="json", exclude_none=True) if declared else {}
        offers: JsonObject = state["offers"]
        return offers

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        async with self._sending:
            await self.context.session.report_progress(progress, total, message)

    async def log(self, params: JsonObject) -> None:
        if self.log_level in LOG_LEVELS and LOG_LEVELS.index(params["level"]) >= LOG_LEVELS.index(self.log_level):
            notification = types.LoggingMessageNotification.model_validate({"params": params})
            async with self._sending:
                await self.context.session.send_notification(notification, self.context.request_id)

    async def drain(self) -> None:
        """Notifications that are on their way must not be overtaken by the result."""
        if self._sending.locked():
            async with self._sending:
                pass

    async def ask(self, questions: dict[str, JsonObject]) -> dict[str, JsonObject]:
        return {key: await self._ask_one(question) for key, question in questions.items()}

    async def _ask_one(self, question: JsonObject) -> JsonObject:
        if (feature := question["method"].partition("/")[0]) not in self.offers:
            raise HandlerError(f"the caller's client does not offer {feature}")
        request: Any = types.Request[JsonObject | None, str](method=question["method"], params=question.get("params"))
        related = ServerMessageMetadata(related_request_id=self.context.request_id)
        try:
            return (
                await self.context.session.send_request(request, RootModel[JsonObject], ANSWER_SECONDS, related)
            ).root
        except (MCPError, ValidationError):
            raise HandlerError("the caller's client did not answer the question") from None
