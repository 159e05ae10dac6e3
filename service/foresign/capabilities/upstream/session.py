"""Requests to a connected upstream, in whichever protocol era it speaks."""

import asyncio
from typing import Any

from mcp.client.session import ClientSession
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions
from mcp_types import CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY, LOG_LEVEL_META_KEY, PROTOCOL_VERSION_META_KEY
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from foresign import __version__
from foresign.capabilities.upstream.transports import Wire
from foresign.config import UpstreamConfig
from foresign.errors import HandlerError, OutcomeUnknownError
from foresign.model.call import Channel
from foresign.model.text import JsonObject
from foresign.model.trace import trace_in

CLIENT_INFO = {"name": "foresign", "version": __version__}
MAX_PAGES = 1000
MAX_ROUNDS = 20


class Session:
    """The SDK negotiates. Requests then go as plain JSON, so that nothing is reshaped on the way through."""

    def __init__(self, wire: Wire, negotiated: ClientSession, config: UpstreamConfig) -> None:
        self.wire = wire
        self.version = negotiated.protocol_version or ""
        self.modern = self.version in MODERN_PROTOCOL_VERSIONS
        offers = negotiated.server_capabilities
        self.offers: JsonObject = offers.model_dump(by_alias=True, exclude_none=True) if offers else {}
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
        return await self.wire.dispatcher.send_raw_request(method, params, options)

    async def converse(self, method: str, params: JsonObject, channel: Channel, schema: JsonObject) -> JsonObject:
        """Make one call, relaying each round of questions. However many there are, it stays one governed call."""
        options: CallOptions = {"on_progress": channel.progress} if channel.wants_progress else {}
        meta: JsonObject = dict(channel.trace)
        if not self.modern:
            return await self.request(method, {**params, "_meta": meta} if meta else params, options)
        withheld = ("extensions", "tasks") if self._config.sampling else ("extensions", "tasks", "sampling")
        meta[CLIENT_CAPABILITIES_META_KEY] = {name: it for name, it in channel.offers.items() if name not in withheld}
        if channel.log_level:
            meta[LOG_LEVEL_META_KEY] = channel.log_level
        reply = {"inputResponses": channel.early_answers} if channel.early_answers else {}
        for _ in range(MAX_ROUNDS):
            result = await self.request(method, {**params, **reply, "_meta": meta}, options, schema)
            if result.get("resultType") != "input_required":
                return result
            reply = await self._answer(result, channel)
        raise OutcomeUnknownError(f"the upstream still had questions after the limit of {MAX_ROUNDS} rounds")

    async def list_all(self, method: str, key: str) -> list[Any]:
        items: list[Any] = []
        params: JsonObject = {}
        for _ in range(MAX_PAGES):
            page = await self.request(method, params)
            if not isinstance(page.get(key), list):
                raise HandlerError(f"its answer to {method} has no list of {key}")
            items += page[key]
            if not page.get("nextCursor"):
                return items
            params = {"cursor": page["nextCursor"]}
        raise HandlerError(f"its answer to {method} runs past the limit of {MAX_PAGES} pages")

    async def _answer(self, result: JsonObject, channel: Channel) -> JsonObject:
        reply = {"requestState": result["requestState"]} if result.get("requestState") is not None else {}
        if not (questions := result.get("inputRequests")):
            await asyncio.sleep(0.25)  # it has only asked to be called again
            return reply
        if not self._config.sampling and any(it.get("method") == "sampling/createMessage" for it in questions.values()):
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
