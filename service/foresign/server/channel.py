"""An MCP client, one of its requests, and the way back to it while that request is served."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self, get_args

import structlog
from mcp.server.connection import Connection
from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import InboundLadderRejection, classify_inbound_request
from mcp_types import LOG_LEVEL_META_KEY, LoggingLevel
from mcp_types.methods import validate_client_result
from pydantic import ValidationError

from foresign.errors import HandlerError
from foresign.model.call import Channel
from foresign.model.principal import Caller
from foresign.model.text import JsonObject, shorten, to_json
from foresign.model.trace import trace_in
from foresign.support.jsonrpc.messages import Inbound, Params

ANSWER_SECONDS = 600
LOG_LEVELS = get_args(LoggingLevel)
BACKLOG_BYTES = 4 * 1024 * 1024
ENTRY_BYTES = 256

logger = structlog.get_logger()


@dataclass(eq=False)
class Peer:
    """What lasts from one of a client's requests to the next."""

    connection: Connection
    log_level: str | None = "debug"
    watched: set[str] = field(default_factory=set)

    @classmethod
    def of_one_request(cls, message: JsonObject, headers: Mapping[str, str] | None = None) -> Self:
        """Since 2026-07-28 nothing lasts, and each request describes its client. Raises `MCPError` if it does not."""
        route = classify_inbound_request(message, headers=headers)
        if isinstance(route, InboundLadderRejection):
            raise MCPError(route.code, route.message, route.data)
        connection = Connection.from_envelope(route.protocol_version, route.client_info, route.client_capabilities)
        return cls(connection, message["params"]["_meta"].get(LOG_LEVEL_META_KEY))

    @property
    def version(self) -> str:
        return self.connection.protocol_version

    @cached_property
    def offers(self) -> JsonObject:
        declared = self.connection.client_capabilities
        return declared.model_dump(by_alias=True, mode="json", exclude_none=True) if declared else {}


@dataclass(slots=True)
class McpRequest:
    caller: Caller
    peer: Peer
    inbound: Inbound
    method: str
    params: Params

    @property
    def meta(self) -> JsonObject:
        return (self.params or {}).get("_meta") or {}


class ClientChannel(Channel):
    """Before 2026-07-28, a question is a request from the server to the client."""

    def __init__(self, request: McpRequest, client: object) -> None:
        self.request = request
        self.client = client
        self.wants_progress = request.inbound.progress_token is not None
        self.log_level = request.peer.log_level
        self.offers = request.peer.offers
        self.trace = trace_in(request.meta, request.inbound.transport.headers or {})
        self.backlog = Backlog()

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        self.backlog.add(lambda: self.request.inbound.progress(progress, total, message), len(str(message)))

    async def log(self, params: JsonObject) -> None:
        if self.log_level in LOG_LEVELS and LOG_LEVELS.index(params["level"]) >= LOG_LEVELS.index(self.log_level):
            self.backlog.add(lambda: self.request.inbound.notify("notifications/message", params), len(to_json(params)))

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
        method = question["method"]
        try:
            answer = await self.request.inbound.send_raw_request(
                method, question.get("params"), {"timeout": ANSWER_SECONDS}
            )
            with suppress(KeyError):  # the SDK has no model of this answer
                validate_client_result(method, self.request.peer.version, answer)
        except (MCPError, ValidationError):
            raise HandlerError("the caller's client did not answer the question") from None
        return answer


class Backlog:
    """Notifications for a client that may read them slowly, or not at all.

    They are sent in order. Past the limit the oldest are dropped, as an upstream that all callers share cannot wait.
    """

    def __init__(self) -> None:
        self._waiting: deque[tuple[Callable[[], Awaitable[None]], int]] = deque()
        self._bytes = 0
        self._dropped = 0
        self._sending: asyncio.Task[None] | None = None

    def add(self, send: Callable[[], Awaitable[None]], size: int) -> None:
        self._waiting.append((send, size + ENTRY_BYTES))
        self._bytes += size + ENTRY_BYTES
        while self._bytes > BACKLOG_BYTES and len(self._waiting) > 1:
            self._bytes -= self._waiting.popleft()[1]
            self._dropped += 1
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())

    async def drain(self) -> None:
        """Notifications that are on their way must not be overtaken by the result."""
        if self._sending:
            await asyncio.wait([self._sending])
        if self._dropped:
            logger.warning("a client was not reading, and missed some notifications", dropped=self._dropped)

    async def _send_all(self) -> None:
        while self._waiting:
            send, size = self._waiting.popleft()
            self._bytes -= size
            await send()
