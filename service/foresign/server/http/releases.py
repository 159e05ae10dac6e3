"""Publishing a release over HTTP. Any valid token may bring one, as it is the signatures that give it authority."""

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from foresign.app.services import Services
from foresign.errors import StoreError
from foresign.gate.releases import ReleaseFollower
from foresign.policy.release import MAX_RELEASE_BYTES, ReleaseError
from foresign.server.http.access import Access
from foresign.server.listener import Refusal


class ReleasesApi:
    def __init__(self, services: Services, access: Access) -> None:
        self._services = services
        self._access = access
        self.routes = [Route("/v1/releases", self._serve, methods=["POST"])]

    async def _serve(self, request: Request) -> Response:
        sender = await self._access.admit(request)
        answer = sender if isinstance(sender, Refusal) else await self._publish(request, sender.id)
        return answer.respond(self._services.incidents, request.scope) if isinstance(answer, Refusal) else answer

    async def _publish(self, request: Request, sender: str) -> Response | Refusal:
        if not isinstance(follower := self._services.reloader, ReleaseFollower):
            return Refusal(403, "forbidden", "this server takes no releases, as policy.release_keys is empty", sender)
        body = bytearray()
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_RELEASE_BYTES:
                    break
            return JSONResponse(await follower.publish(bytes(body), sender))
        except ClientDisconnect:
            return Refusal(400, "malformed", "the body was cut off", sender)
        except ReleaseError as error:
            return JSONResponse({"error": "refused", "error_description": str(error)}, 422)
        except StoreError:
            return Refusal(503, "unavailable", "the database cannot be reached", sender, {"Retry-After": "5"})
