"""Requests to a connected upstream, in whichever protocol era it speaks."""

import asyncio
from contextlib import suppress
from typing import Any

import anyio
from mcp.client.oauth import OAuthError
from mcp.client.session import ClientSession
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import (
    CLIENT_CAPABILITIES_META_KEY,
    CLIENT_INFO_META_KEY,
    CONNECTION_CLOSED,
    LOG_LEVEL_META_KEY,
    PROTOCOL_VERSION_META_KEY,
    UNSUPPORTED_PROTOCOL_VERSION,
)
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from foresign import __version__
from foresign.config import UpstreamConfig
from foresign.errors import HandlerError, OutcomeUnknownError
from foresign.model.call import Channel
from foresign.model.text import JsonObject
from foresign.model.trace import trace_in
from foresign.tools.upstream.attempt import Attempt
from foresign.tools.upstream.http import StatusError
from foresign.tools.upstream.transports import Wire

CLIENT_INFO = {"name": "foresign", "version": __version__}
MAX_PAGES = 1000
MAX_ROUNDS = 20
PING_SECONDS = 2
NUDGE_SECONDS = 1
TASK_POLL_SECONDS = 1
# Only whether the caller has each of these goes upstream. Any other value would be data that no rule has seen.
PASSED_OFFERS = {"elicitation": ("form", "url"), "sampling": ("context", "tools"), "roots": ()}


async def negotiate(session: ClientSession, wire: Wire, *, is_program: bool) -> None:
    """Use 2026-07-28 if the upstream shows that it speaks it. Whatever else it says, try the handshake."""
    nudging = asyncio.create_task(_nudge(wire)) if is_program else None
    try:
        await session.discover()
        return
    except (MCPError, ValidationError, RuntimeError) as error:
        if isinstance(error, ConnectionClosedError) and not isinstance(error.__cause__, StatusError | None):
            raise  # a network's fault says nothing of the upstream
    finally:
        if nudging:
            nudging.cancel()
    try:
        await session.initialize()
    except MCPError as error:
        if error.code != UNSUPPORTED_PROTOCOL_VERSION:
            raise
        await session.discover()  # it was only slow to start, and has taken the first request after all


async def _nudge(wire: Wire) -> None:
    """Old Python servers die at a request that they do not know, but exit only when the next line arrives."""
    await asyncio.sleep(NUDGE_SECONDS)
    while not wire.ended.is_set():
        with suppress(MCPError):
            await wire.dispatcher.send_raw_request("ping", None, {"timeout": NUDGE_SECONDS, "cancel_on_abandon": False})
            return
        await asyncio.sleep(0.1)


class Session:
    """The SDK negotiates. Requests then go as plain JSON, so that nothing is reshaped on the way through."""

    def __init__(self, wire: Wire, negotiated: ClientSession, config: UpstreamConfig) -> None:
        self.wire = wire
        self.version = negotiated.protocol_version or ""
        self.modern = self.version in MODERN_PROTOCOL_VERSIONS
        offers = negotiated.server_capabilities
        self.offers: JsonObject = offers.model_dump(by_alias=True, exclude_none=True) if offers else {}
        self.instructions = negotiated.instructions
        self.in_doubt = asyncio.Event()
        """Set when a call has timed out."""
        self._config = config

    async def request(
        self, method: str, params: JsonObject, options: CallOptions | None = None, schema: JsonObject | None = None
    ) -> JsonObject:
        options = {"timeout": self._config.timeout, **(options or {})}
        if self.modern:
            envelope = {PROTOCOL_VERSION_META_KEY: self.version, CLIENT_INFO_META_KEY: CLIENT_INFO}
            params = {**params, "_meta": {**envelope, CLIENT_CAPABILITIES_META_KEY: {}, **params.get("_meta", {})}}
        if self._config.url:
            options["headers"] = self._headers(method, params, schema)
        try:
            result = await self.wire.dispatcher.send_raw_request(method, params, options)
        except OAuthError as error:  # as the SDK reports every other request that it could not send
            raise ConnectionClosedError(CONNECTION_CLOSED, "the request has no token") from error
        return self.wire.session.as_sent(result)

    @property
    def may_have_lapsed(self) -> bool:
        """Whether it rests on a session or a token that the upstream can drop without a word."""
        return self.wire.session.exists or self.wire.session.has_sign_in

    async def ping(self, seconds: float) -> None:
        await self.request("server/discover" if self.modern else "ping", {}, {"timeout": seconds})

    async def is_forgotten(self) -> bool:
        """Found out with a ping, which is safe to send twice. So it also renews a token that is no longer taken."""
        suspicions = self.wire.session.suspicions
        try:
            await self.ping(PING_SECONDS)
        except MCPError as error:
            return isinstance(error, SessionNotFoundError) or self.wire.session.suspicions > suspicions
        return False

    async def converse(self, method: str, params: JsonObject, attempt: Attempt, schema: JsonObject) -> JsonObject:
        """Make one call, relaying each round of questions. However many there are, it stays one governed call."""
        options: Any = {"on_progress": attempt.progress, "timeout": None}  # the attempt keeps the time
        meta: JsonObject = dict(attempt.trace)
        if not self.modern:
            return await self.request(method, {**params, "_meta": meta} if meta else params, options)
        meta[CLIENT_CAPABILITIES_META_KEY] = {
            name: {part: {} for part in parts if part in offered}
            for name, parts in PASSED_OFFERS.items()
            if isinstance(offered := attempt.offers.get(name), dict) and (name != "sampling" or self._config.sampling)
        }
        if attempt.log_level:
            meta[LOG_LEVEL_META_KEY] = attempt.log_level
        reply: JsonObject = {}
        for _ in range(MAX_ROUNDS):
            result = await self.request(method, {**params, **reply, "_meta": meta}, options, schema)
            if result.get("resultType") != "input_required":
                return result
            attempt.was_taken = True
            reply = await self._answer(result, attempt)
        raise OutcomeUnknownError(f"the upstream still had questions after the limit of {MAX_ROUNDS} rounds")

    async def run_task(self, params: JsonObject, attempt: Attempt) -> JsonObject:
        """Wait for a tool that runs only as a task. A task that still works counts as progress."""
        started = await self.converse("tools/call", {**params, "task": {}}, attempt, {})
        if not isinstance(task := started.get("task"), dict):
            return started
        attempt.was_taken = True
        which, waited = {"taskId": task.get("taskId")}, 0
        try:
            while task.get("status") == "working":
                await attempt.progress(waited := waited + 1, None, task.get("statusMessage"))
                asked = task["pollInterval"] / 1000 if type(task.get("pollInterval")) is int else 0
                await asyncio.sleep(min(max(asked, TASK_POLL_SECONDS), self._config.timeout / 2))
                task = await self.request("tasks/get", which)
            return await self.converse("tasks/result", which, attempt, {})
        except (asyncio.CancelledError, ConnectionClosedError):
            with anyio.CancelScope(shield=True), suppress(MCPError):
                await self.request("tasks/cancel", which, {"timeout": PING_SECONDS})
            raise

    async def list_all(self, method: str, key: str) -> list[Any]:
        items: list[Any] = []
        cursor = None
        for _ in range(MAX_PAGES):
            try:
                page = await self.request(method, {} if cursor is None else {"cursor": cursor})
            except MCPError as error:
                if cursor != "" or type(error) is not MCPError:
                    raise
                return items
            if not isinstance(entries := page.get(key), list):
                raise HandlerError(f"its answer to {method} has no list of {key}")
            # An empty cursor is a cursor. But some servers end a list with one, and refuse it or start again.
            if cursor == "" and (not entries or entries[0] in items):
                return items
            items += entries
            if (cursor := page.get("nextCursor")) is None:
                return items
        raise HandlerError(f"its answer to {method} runs past the limit of {MAX_PAGES} pages")

    async def _answer(self, result: JsonObject, channel: Channel) -> JsonObject:
        reply = {"requestState": result["requestState"]} if result.get("requestState") is not None else {}
        if not (questions := result.get("inputRequests")):
            await asyncio.sleep(0.25)  # it has only asked to be called again
            return reply
        methods = (question.get("method") for question in questions.values())
        if not self._config.sampling and "sampling/createMessage" in methods:
            raise HandlerError("the upstream asked to use the caller's model, which its settings forbid")
        return {**reply, "inputResponses": await channel.ask(questions)}

    def _headers(self, method: str, params: JsonObject, schema: JsonObject | None) -> dict[str, str]:
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: self.version}
        headers |= trace_in(params.get("_meta", {}))
        if self.modern:
            headers[inbound.MCP_METHOD_HEADER] = method
            if key := inbound.NAME_BEARING_METHODS.get(method):
                headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(params[key])
            if method == "tools/call":
                headers |= inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), params["arguments"])
        return headers
