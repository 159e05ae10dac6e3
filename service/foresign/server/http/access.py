"""What MCP and the decision API both ask of a request: a credential, a bounded rate and a bounded JSON body."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from cachetools import TTLCache
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from foresign.app.services import Services
from foresign.errors import AuthenticationError, RequestError, StoreError
from foresign.model.principal import Principal
from foresign.server.identity.authenticator import Authenticator
from foresign.server.listener import Refusal

METADATA_PATH = "/.well-known/oauth-protected-resource"
LARGE_BODY = 64 * 1024


class Access:
    def __init__(self, services: Services, authenticator: Authenticator) -> None:
        self.routes = [Route(path, self._metadata) for path in (METADATA_PATH, f"{METADATA_PATH}/mcp")]
        self._config = services.config
        self._offloader = services.offloader
        self._authenticator = authenticator
        self._buckets: TTLCache[str, tuple[float, float]] = TTLCache(math.inf, ttl=60)  # by then a bucket is full

    async def admit(self, request: Request) -> Principal | Refusal:
        authorization, oidc = request.headers.get("authorization"), self._config.oidc
        try:
            principal = await self._authenticator.authenticate(authorization)
        except AuthenticationError as error:
            challenge = f'Bearer resource_metadata="{self.base_url(request)}{METADATA_PATH}/mcp"'
            challenge += f', scope="{" ".join(oidc.scopes)}"' if oidc and oidc.scopes else ""
            challenge += ', error="invalid_token"' if authorization else ""
            return Refusal(401, "authentication", error.message, error.principal, {"WWW-Authenticate": challenge})
        except StoreError:
            return Refusal(503, "unavailable", "tokens cannot be checked now", headers={"Retry-After": "5"})
        if wait := self._wait_for(principal.id):
            reason = "the rate is above the limit (limits.requests_per_minute)"
            return Refusal(429, "rate_limit", reason, principal.id, {"Retry-After": str(math.ceil(wait))})
        return principal

    async def read(self, request: Request, principal: Principal, parse: Callable[[bytes, int], Any]) -> Any:
        """Return what `parse` makes of the body. Raises `RequestError` or `ClientDisconnect`."""
        limits, body = self._config.limits, bytearray()
        media_type, _, _ = request.headers.get("content-type", "application/json").partition(";")
        if media_type.strip().lower() != "application/json":
            raise RequestError(400, "the Content-Type must be application/json")
        async for chunk in request.stream():
            body += chunk
            if len(body) > limits.body_bytes:
                raise RequestError(413, "the body is larger than the limit (limits.body_bytes)")
        parsing = partial(parse, bytes(body), limits.argument_bytes)
        return await self._offloader.run(principal.id, parsing, large=len(body) > LARGE_BODY)

    def base_url(self, request: Request) -> str:
        return self._config.http.base_url or str(request.base_url).rstrip("/")

    def _wait_for(self, principal: str) -> float:
        """A token bucket. Count a request and return 0, or return the seconds until one would be admitted."""
        now, capacity = time.monotonic(), self._config.limits.requests_per_minute
        tokens, updated = self._buckets.get(principal, (capacity, now))
        tokens = min(capacity, tokens + (now - updated) * capacity / 60)
        self._buckets[principal] = (tokens - 1 if tokens >= 1 else tokens), now
        return max(0, 1 - tokens) * 60 / capacity

    async def _metadata(self, request: Request) -> Response:
        """RFC 9728: where a client gets its token."""
        oidc = self._config.oidc
        issuers = {"authorization_servers": [oidc.issuer], "scopes_supported": oidc.scopes} if oidc else {}
        resource = {"resource": f"{self.base_url(request)}/mcp", "resource_name": "Foresign"}
        return JSONResponse({**resource, **issuers, "bearer_methods_supported": ["header"]})
