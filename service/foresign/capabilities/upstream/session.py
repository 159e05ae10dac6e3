"""Requests to a connected upstream, in whichever protocol era it speaks."""

from typing import Any

from mcp.client.session import ClientSession
from mcp.shared.dispatcher import CallOptions
from mcp_types import CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY, PROTOCOL_VERSION_META_KEY
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from foresign import __version__
from foresign.capabilities.upstream.transports import Wire
from foresign.errors import HandlerError
from foresign.model.text import JsonObject

CLIENT_INFO = {"name": "foresign", "version": __version__}
MAX_PAGES = 1000


class Session:
    """The SDK negotiates. Requests then go as plain JSON, so that nothing is reshaped on the way through."""

    def __init__(self, wire: Wire, negotiated: ClientSession, timeout: float) -> None:
        self.wire = wire
        self.version = negotiated.protocol_version or ""
        self.modern = self.version in MODERN_PROTOCOL_VERSIONS
        offers = negotiated.server_capabilities
        self.offers: JsonObject = offers.model_dump(by_alias=True, exclude_none=True) if offers else {}
        self.timeout = timeout

    async def request(self, method: str, params: JsonObject, options: CallOptions | None = None) -> JsonObject:
        if self.modern:
            envelope = {
                PROTOCOL_VERSION_META_KEY: self.version,
                CLIENT_INFO_META_KEY: CLIENT_INFO,
                CLIENT_CAPABILITIES_META_KEY: {},
            }
            params = {**params, "_meta": {**envelope, **params.get("_meta", {})}}
        return await self.wire.dispatcher.send_raw_request(method, params, {"timeout": self.timeout, **(options or {})})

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
