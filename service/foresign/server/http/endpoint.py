"""/mcp: authenticate, limit, then hand over to the SDK's Streamable HTTP transport."""

import json
import math
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from foresign.app.services import Services
from foresign.errors import AuthenticationError, StoreError
from foresign.model.arguments import Unfit
from foresign.model.principal import Caller, Principal
from foresign.model.text import JsonObject
from foresign.server.channel import Context, Peer
from foresign.server.http.batches import serve_batch
from foresign.server.http.calls import Calls
from foresign.server.http.rate import RateLimit
from foresign.server.http.sessions import SESSION_HEADER, Session, Sessions, as_user
from foresign.server.identity.authenticator import Authenticator
from foresign.server.listener import Refusal
from foresign.server.protocol import ForesignServer
from foresign.support.jsonrpc.lines import Unreadable
from foresign.support.jsonrpc.requests import BATCHING_VERSION, Batch, parse_request

METADATA_PATH = "/.well-known/oauth-protected-resource"
LARGE_BODY = 64 * 1024
TRANSPORT_REFUSALS = {
    400: ("malformed", "the request is not valid MCP"),
    413: ("limit", "the body is larger than the limit (limits.body_bytes)"),
}


@dataclass(frozen=True)
class _Known:
    """What is known of a request before the SDK sees it."""

    principal: Principal
    session: Session | None
    message: Any


def _known_of(context: Context) -> _Known:
    known: _Known = cast(Request, context.request).scope["foresign"]
    return known


class McpEndpoint:
    def __init__(self, services: Services, authenticator: Authenticator) -> None:
        self._config = config = services.config
        self._incidents = services.incidents
        self._authenticator = authenticator
        self._rate = RateLimit(config.limits.requests_per_minute)
        self._offloader = services.offloader
        self.server = ForesignServer(services, self)
        self.sdk = StreamableHTTPSessionManager(
            self.server, max_request_body_size=config.limits.body_bytes, session_idle_timeout=None
        )
        self.sessions = Sessions(self.server, self.sdk, config.http.session_idle)
        self._calls = Calls(self.server)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        principal = await self.admit(scope)
        if isinstance(principal, Refusal):
            return await principal.respond(self._incidents, scope)(scope, receive, send)
        request, message = Request(scope, receive), None
        # A session is one that the SDK issued to this principal. A header that a client invents is never read.
        is_handshake_era = request.headers.get(MCP_PROTOCOL_VERSION_HEADER) in (None, *HANDSHAKE_PROTOCOL_VERSIONS)
        session = self.sessions.of(request.headers.get(SESSION_HEADER), principal.id) if is_handshake_era else None
        with session.in_use() if session else nullcontext():
            if scope["method"] == "POST":
                try:
                    body, message = await self._read(request, principal)
                except ClientDisconnect:
                    return None
                if isinstance(message, Batch) and session and session.version == BATCHING_VERSION:
                    return await serve_batch(
                        message, lambda one, to: self({**scope}, _replaying(one, receive), to), send
                    )
                receive = _replaying(body, receive)
            scope["foresign"], scope["user"] = _Known(principal, session, message), as_user(principal.id)
            if await self._calls.handle(request, send, message, session):
                return None
            return await self.sdk.handle_request(scope, receive, partial(self._watching, scope, send))

    def caller_of(self, context: Context) -> Caller:
        principal, session = (known := _known_of(context)).principal, known.session
        return Caller(principal, f"session:{session.id}" if session else f"principal:{principal.id}", "http")

    def peer_of(self, context: Context) -> Peer:
        return session.peer if (session := _known_of(context).session) else Peer()

    def arguments_of(self, context: Context) -> JsonObject:
        match _known_of(context).message:
            case {"params": dict(params)}:
                return params.get("arguments") or {}
        return Unfit.arguments("the request cannot be read beyond doubt")

    async def _read(self, request: Request, principal: Principal) -> tuple[bytes, Any]:
        """Return a body for the SDK, and the message. It refuses a body that is too long or is not JSON."""
        limits, received = self._config.limits, bytearray()
        async for chunk in request.stream():
            received += chunk
            if len(received) > limits.body_bytes:
                return bytes(received), None
        parsing = partial(parse_request, body := bytes(received), limits.argument_bytes)
        message = await self._offloader.run(principal.id, parsing, large=len(body) > LARGE_BODY)
        match message:
            case Unreadable():
                return b"?", None
            case {"params": {"arguments": {"": Unfit()}} as params}:  # the SDK need not parse what the gate will refuse
                return json.dumps({**message, "params": {**params, "arguments": {}}}, default=str).encode(), message
        return body, message

    async def _watching(self, scope: Scope, send: Send, message: Message) -> None:
        """Learn from the SDK's reply what it has refused, and which sessions it has opened and ended."""
        if status := message.get("status"):
            known: _Known = scope["foresign"]
            if refusal := TRANSPORT_REFUSALS.get(status):
                self._incidents.report(*refusal, known.principal.id)
            if known.session and scope["method"] == "DELETE" and status == 200:
                self.sessions.forget(known.session)
            elif not known.session and status < 400 and (opened := Headers(raw=message["headers"]).get(SESSION_HEADER)):
                self.sessions.add(opened, known.principal.id)
        await send(message)

    @property
    def routes(self) -> list[Route]:
        described = [Route(path, self.metadata) for path in (METADATA_PATH, f"{METADATA_PATH}/mcp")]
        return [Route("/mcp", self), Route("/mcp/", self), *described]

    async def metadata(self, request: Request) -> Response:
        """RFC 9728: where a client gets its token."""
        issuers = (
            {"authorization_servers": [it.issuer], "scopes_supported": it.scopes} if (it := self._config.oidc) else {}
        )
        resource = {"resource": f"{self.base_url(request)}/mcp", "resource_name": "Foresign"}
        return JSONResponse({**resource, **issuers, "bearer_methods_supported": ["header"]})

    async def admit(self, scope: Scope) -> Principal | Refusal:
        authorization = Headers(scope=scope).get("authorization")
        try:
            principal = await self._authenticator.authenticate(authorization)
        except AuthenticationError as error:
            challenge = f'Bearer resource_metadata="{self.base_url(Request(scope))}{METADATA_PATH}/mcp"'
            challenge += f', scope="{" ".join(it.scopes)}"' if (it := self._config.oidc) and it.scopes else ""
            challenge += ', error="invalid_token"' if authorization else ""
            return Refusal(401, "authentication", error.message, error.principal, {"WWW-Authenticate": challenge})
        except StoreError:
            return Refusal(503, "unavailable", "tokens cannot be checked now", headers={"Retry-After": "5"})
        if wait := self._rate.wait_for(principal.id):
            reason = "the rate is above the limit (limits.requests_per_minute)"
            return Refusal(429, "rate_limit", reason, principal.id, {"Retry-After": str(math.ceil(wait))})
        return principal

    def base_url(self, request: Request) -> str:
        return self._config.http.base_url or str(request.base_url).rstrip("/")


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again
