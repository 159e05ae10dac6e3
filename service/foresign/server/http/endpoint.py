"""/mcp: authenticate, limit, then hand over to the SDK's Streamable HTTP transport."""

import math

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic_core import from_json
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from foresign.errors import AuthenticationError, StoreError
from foresign.identity.authenticator import Authenticator
from foresign.model.principal import Caller, Principal
from foresign.server.channel import Context, connection_of
from foresign.server.http.calls import Calls
from foresign.server.http.rate import RateLimit
from foresign.server.protocol import ForesignServer
from foresign.server.services import Services
from foresign.web.listener import Refusal

METADATA_PATH = "/.well-known/oauth-protected-resource"
TRANSPORT_REFUSALS = {
    400: ("malformed", "the request is not valid MCP"),
    413: ("limit", "the body is larger than the limit (limits.body_bytes)"),
}


class McpEndpoint:
    def __init__(self, services: Services, authenticator: Authenticator) -> None:
        self._config = config = services.config
        self._incidents = services.incidents
        self._authenticator = authenticator
        self._rate = RateLimit(config.limits.requests_per_minute)
        self.server = ForesignServer(services, _caller_of)
        self.sessions = StreamableHTTPSessionManager(
            self.server, max_request_body_size=config.limits.body_bytes, session_idle_timeout=config.http.session_idle
        )

        self._calls = Calls(self.server, self.sessions)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        principal = await self._admit(scope)
        if isinstance(principal, Refusal):
            return await principal.respond(self._incidents, scope)(scope, receive, send)
        scope["foresign.principal"] = principal
        # By this the SDK ties a session to the principal that opened it.
        scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=principal.id, scopes=[]))

        request, length = Request(scope, receive), Headers(scope=scope).get("content-length", "")
        if scope["method"] == "POST" and length.isdecimal() and int(length) <= self._config.limits.body_bytes:
            try:
                body = await request.body()
            except ClientDisconnect:
                return None
            if await self._calls.handle(request, send, _parsed(body), principal.id):
                return None
            receive = _replaying(body, receive)

        async def watch(message: Message) -> None:
            if known := TRANSPORT_REFUSALS.get(message.get("status", 0)):
                self._incidents.report(*known, principal.id)
            await send(message)

        return await self.sessions.handle_request(scope, receive, watch)

    @property
    def routes(self) -> list[Route]:
        described = [Route(path, self.metadata) for path in (METADATA_PATH, f"{METADATA_PATH}/mcp")]
        return [Route("/mcp", self), Route("/mcp/", self), *described]

    async def metadata(self, request: Request) -> Response:
        """RFC 9728: where a client gets its token."""
        issuers = {"authorization_servers": [self._config.oidc.issuer]} if self._config.oidc else {}
        resource = {"resource": f"{self._base_url(request)}/mcp", "resource_name": "Foresign"}
        return JSONResponse({**resource, **issuers, "bearer_methods_supported": ["header"]})

    async def _admit(self, scope: Scope) -> Principal | Refusal:
        authorization = Headers(scope=scope).get("authorization")
        try:
            principal = await self._authenticator.authenticate(authorization)
        except AuthenticationError as error:
            challenge = f'Bearer resource_metadata="{self._base_url(Request(scope))}{METADATA_PATH}/mcp"'
            challenge += ', error="invalid_token"' if authorization else ""
            return Refusal(401, "authentication", error.message, error.principal, {"WWW-Authenticate": challenge})
        except StoreError:
            return Refusal(503, "unavailable", "tokens cannot be checked now", headers={"Retry-After": "5"})
        if wait := self._rate.wait_for(principal.id):
            reason = "the rate is above the limit (limits.requests_per_minute)"
            return Refusal(429, "rate_limit", reason, principal.id, {"Retry-After": str(math.ceil(wait))})
        return principal

    def _base_url(self, request: Request) -> str:
        return self._config.http.base_url or str(request.base_url).rstrip("/")


def _parsed(body: bytes) -> object:
    try:
        return from_json(body)
    except ValueError:
        return None


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again


def _caller_of(context: Context) -> Caller:
    """The session is the one that the transport issued. A session header that a client invents is never read."""
    principal: Principal = context.request.scope["foresign.principal"]  # type: ignore[union-attr]
    session = connection_of(context).session_id
    return Caller(principal, f"session:{session}" if session else f"principal:{principal.id}", "http")
