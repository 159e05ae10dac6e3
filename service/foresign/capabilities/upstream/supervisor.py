"""Keeping one upstream connected, and forwarding calls to it."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
import structlog
from mcp.client._probe import negotiate_auto
from mcp.client.session import ClientSession
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError
from mcp_types import Implementation, Tool
from pydantic import ValidationError

from foresign.capabilities.binding import Binding
from foresign.capabilities.registry import ServerState
from foresign.capabilities.upstream.session import CLIENT_INFO, Session
from foresign.capabilities.upstream.transports import connect, path_context
from foresign.config import Limits, UpstreamConfig
from foresign.errors import HandlerError, OutcomeUnknownError, ProtocolError, first_cause
from foresign.model.call import Call, Channel
from foresign.model.capability import Capability
from foresign.model.text import JsonObject, shorten

SHORTEST_PAUSE, LONGEST_PAUSE = 0.25, 30

logger = structlog.get_logger()


class Upstream:
    def __init__(self, state: ServerState, config: UpstreamConfig, limits: Limits) -> None:
        self._state = state
        self._config = config
        self._limits = limits
        self._session: Session | None = None

    async def supervise(self) -> None:
        """Runs until cancelled. No fault of the upstream's escapes it."""
        pause = SHORTEST_PAUSE
        while True:
            try:
                await self._serve_one_connection()
                pause = SHORTEST_PAUSE
            except Exception as error:
                self._state.settle(_why(first_cause(error)))
                pause = min(pause * 2, LONGEST_PAUSE)
            logger.warning("an upstream is down", upstream=self._state.name, cause=self._state.problem)
            await asyncio.sleep(SHORTEST_PAUSE)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._state.wanted.wait(), pause - SHORTEST_PAUSE)
            self._state.connecting()

    async def _serve_one_connection(self) -> None:
        async with (
            connect(self._config, self._limits.message_bytes) as wire,
            ClientSession(
                dispatcher=wire.dispatcher, client_info=Implementation.model_validate(CLIENT_INFO)
            ) as negotiated,
        ):
            with anyio.fail_after(self._config.start_timeout):
                await negotiate_auto(negotiated)
                session = Session(wire, negotiated, self._config.timeout)
                tools = await session.list_all("tools/list", "tools") if "tools" in session.offers else []
            self._session = session
            self._publish(tools)
            await wire.ended.wait()
            self._lose(session)

    def _lose(self, session: Session) -> None:
        if self._session is session:
            self._session = None
            self._state.problem = "it closed the connection"
            self._state.connecting()

    def _publish(self, tools: list[Any]) -> None:
        bindings: dict[str, Binding] = {}
        rejected = {}
        where = path_context(self._config)
        for definition in tools:
            name = shorten(str(definition.get("name") if isinstance(definition, dict) else None))
            try:
                Tool.model_validate(definition)
                capability = Capability(self._state.name, definition["name"], definition, paths=where)
                bindings[name] = Binding(capability, partial(self._forward, capability))
            except ValueError as error:
                rejected[name] = "its definition is malformed" if isinstance(error, ValidationError) else str(error)
                logger.warning("a tool is unusable", upstream=self._state.name, tool=name, cause=rejected[name])
        self._state.publish(bindings.values(), rejected)

    async def _forward(self, capability: Capability, call: Call, channel: Channel) -> JsonObject:
        session, name = self._session, self._state.name
        if session is None:
            raise HandlerError(f"the upstream {name} is not connected, so the call was not sent")
        options: CallOptions = {"on_progress": channel.progress} if channel.wants_progress else {}
        try:
            return await session.request("tools/call", {"name": capability.tool, "arguments": call.arguments}, options)
        except RequestTimeoutError:
            raise OutcomeUnknownError(f"the upstream {name} did not answer within {session.timeout:g} s") from None
        except ConnectionClosedError:
            self._lose(session)
            raise OutcomeUnknownError(f"the upstream {name} closed the connection during the call") from None
        except MCPError as error:
            raise ProtocolError(error.code, error.message, error.data) from None


def _why(error: BaseException) -> str:
    if isinstance(error, TimeoutError | RequestTimeoutError):
        return "it timed out while starting"
    if isinstance(error, ConnectionClosedError):
        return "it closed the connection while starting"
    return shorten(str(error).partition("\n")[0]) or type(error).__name__
