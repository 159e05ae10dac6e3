"""The way back to an MCP client during one of its requests."""

from dataclasses import dataclass, field
from typing import Any, get_args

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.session import ServerSession
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata
from pydantic import RootModel, ValidationError

from foresign.errors import HandlerError
from foresign.model.call import Channel
from foresign.model.text import JsonObject, shorten, to_json
from foresign.model.trace import trace_in
from foresign.server.backlog import Backlog

Context = ServerRequestContext[Any, Any]

ANSWER_SECONDS = 600
LOG_LEVELS = get_args(types.LoggingLevel)


@dataclass(eq=False)
class Peer:
    """What lasts from one of a client's requests to the next. Since 2026-07-28, nothing does."""

    log_level: str | None = "debug"
    watched: set[str] = field(default_factory=set)
    offers: JsonObject | None = None
    session: ServerSession | None = None
    """For notifications that belong to no request. It is there once the client is initialised."""

    def offers_in(self, context: Context) -> JsonObject:
        if self.offers is None:
            declared = context.session.client_capabilities
            self.offers = declared.model_dump(by_alias=True, mode="json", exclude_none=True) if declared else {}
        return self.offers


class ClientChannel(Channel):
    """Before 2026-07-28, a question is a request from the server to the client."""

    def __init__(self, context: Context, peer: Peer, client: object) -> None:
        self.context = context
        self.client = client
        self.wants_progress = bool(context.meta and "progress_token" in context.meta)
        self.log_level = peer.log_level
        self.offers = peer.offers_in(context)
        self.trace = trace_in(context.meta or {}, getattr(context.request, "headers", {}))
        self._backlog = Backlog()

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        self._backlog.add(lambda: self.context.session.report_progress(progress, total, message), len(str(message)))

    async def log(self, params: JsonObject) -> None:
        if self.log_level in LOG_LEVELS and LOG_LEVELS.index(params["level"]) >= LOG_LEVELS.index(self.log_level):
            line = types.LoggingMessageNotification.model_validate({"params": params})
            self._backlog.add(
                lambda: self.context.session.send_notification(line, self.context.request_id), len(to_json(params))
            )

    async def drain(self) -> None:
        """Notifications that are on their way must not be overtaken by the result."""
        await self._backlog.drain()

    async def ask(self, questions: dict[str, JsonObject]) -> dict[str, JsonObject]:
        return {key: await self._ask_one(question) for key, question in questions.items()}

    def check_offered(self, question: JsonObject) -> None:
        feature, params = question["method"].partition("/")[0], question.get("params") or {}
        if (parts := self.offers.get(feature)) is None:
            raise HandlerError(f"the caller's client does not offer {feature}")
        if feature == "elicitation" and (mode := params.get("mode") or "form") not in (parts or ["form"]):
            raise HandlerError(f"the caller's client does not offer elicitation in the mode {shorten(str(mode))!r}")
        if feature == "sampling" and params.get("tools") and "tools" not in parts:
            raise HandlerError("the caller's client does not offer sampling with tools")

    async def _ask_one(self, question: JsonObject) -> JsonObject:
        self.check_offered(question)
        request: Any = types.Request[JsonObject | None, str](method=question["method"], params=question.get("params"))
        related = ServerMessageMetadata(related_request_id=self.context.request_id)
        try:
            return (
                await self.context.session.send_request(request, RootModel[JsonObject], ANSWER_SECONDS, related)
            ).root
        except (MCPError, ValidationError):
            raise HandlerError("the caller's client did not answer the question") from None
