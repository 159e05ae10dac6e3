"""The decision API over HTTP, with the same credentials and limits as MCP."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from foresign.app.services import Services
from foresign.errors import RequestError, StoreError
from foresign.model.principal import Principal
from foresign.model.text import JsonObject, is_large, to_json
from foresign.server.decisions import Decisions
from foresign.server.http.endpoint import LARGE_BODY, McpEndpoint
from foresign.server.listener import Refusal
from foresign.support.jsonrpc.requests import parse_body

CAUSES = {400: "malformed", 403: "forbidden", 404: "no_permit", 413: "limit"}
EVALUATION, EVALUATIONS = "/access/v1/evaluation", "/access/v1/evaluations"


class DecisionApi:
    def __init__(self, services: Services, endpoint: McpEndpoint) -> None:
        self._services = services
        self._endpoint = endpoint
        decisions = Decisions(services)
        handlers = {
            EVALUATION: decisions.evaluation,
            EVALUATIONS: decisions.evaluations,
            "/v1/outcomes": decisions.outcome,
            "/v1/questions": decisions.questions,
        }
        self.routes = [
            *(Route(path, partial(self._serve, handler), methods=["POST"]) for path, handler in handlers.items()),
            Route("/.well-known/authzen-configuration", self._describe),
        ]

    async def _describe(self, request: Request) -> Response:
        base = self._endpoint.base_url(request)
        endpoints = {"access_evaluation_endpoint": base + EVALUATION, "access_evaluations_endpoint": base + EVALUATIONS}
        return JSONResponse({"policy_decision_point": base, **endpoints})

    async def _serve(self, handler: Callable[[Principal, Any], Awaitable[JsonObject]], request: Request) -> Response:
        asker = await self._endpoint.admit(request.scope)
        answer = asker if isinstance(asker, Refusal) else await self._answer(handler, asker, request)
        response = answer.respond(self._services.incidents, request.scope) if isinstance(answer, Refusal) else answer
        if request_id := request.headers.get("x-request-id"):
            response.headers["x-request-id"] = request_id
        return response

    async def _answer(
        self, handler: Callable[[Principal, Any], Awaitable[JsonObject]], asker: Principal, request: Request
    ) -> Response | Refusal:
        try:
            answer = await handler(asker, await self._body(request, asker))
        except RequestError as error:
            return Refusal(error.status, CAUSES[error.status], error.message, asker.id)
        except StoreError:
            return Refusal(503, "unavailable", "the database cannot be reached", asker.id, {"Retry-After": "5"})
        text = await self._services.offloader.run(asker.id, partial(to_json, answer), large=is_large(answer))
        return Response(text, media_type="application/json")

    async def _body(self, request: Request, asker: Principal) -> Any:
        limits, received = self._services.config.limits, bytearray()
        if (
            request.headers.get("content-type", "application/json").partition(";")[0].strip().lower()
            != "application/json"
        ):
            raise RequestError(400, "the Content-Type must be application/json")
        try:
            async for chunk in request.stream():
                received += chunk
                if len(received) > limits.body_bytes:
                    raise RequestError(413, "the body is larger than the limit (limits.body_bytes)")
        except ClientDisconnect:
            raise RequestError(400, "the body was cut off") from None
        parsing = partial(
            parse_body, bytes(received), limits.argument_bytes, exactly=request.url.path != "/v1/outcomes"
        )
        return await self._services.offloader.run(asker.id, parsing, large=len(received) > LARGE_BODY)
