"""The handshake era's sessions. The SDK opens them, but does not see their tool calls, so they idle out here."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.connection import Connection
from mcp.server.runner import ServerRunner
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types import RequestId
from starlette.types import Message

from foresign.server.channel import Peer
from foresign.server.http.reply import Questions
from foresign.server.protocol import ForesignServer

SESSION_HEADER = "mcp-session-id"


def as_user(principal: str) -> AuthenticatedUser:
    """By this the SDK ties a session to the principal that opened it."""
    return AuthenticatedUser(AccessToken(token="", client_id=principal, scopes=[]))


def end(life: asyncio.Timeout) -> None:
    if not life.expired():
        life.reschedule(0)


@dataclass(eq=False)
class Session:
    id: str
    owner: str
    server: ForesignServer
    peer: Peer = field(default_factory=Peer)
    calls: list[tuple[RequestId, asyncio.Timeout]] = field(default_factory=list)
    questions: Questions = field(default_factory=dict)
    requests: int = 0
    last_used: float = field(default_factory=time.monotonic)
    _runner: ServerRunner[Any] | None = None

    @property
    def version(self) -> str | None:
        return self.peer.session.protocol_version if self.peer.session else None

    def runner(self) -> ServerRunner[Any] | None:
        """None until the client is initialised."""
        if self._runner is None and (opened := self.peer.session):
            connection = Connection.from_envelope(opened.protocol_version, None, opened.client_capabilities)
            self._runner = ServerRunner(self.server, connection, {})
        return self._runner

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1
            self.last_used = time.monotonic()


class Sessions:
    def __init__(self, server: ForesignServer, sdk: StreamableHTTPSessionManager, idle_seconds: float) -> None:
        self._server = server
        self._sdk = sdk
        self._idle_seconds = idle_seconds
        self._open: dict[str, Session] = {}

    def add(self, session_id: str, owner: str) -> None:
        self._open.setdefault(session_id, Session(session_id, owner, self._server))

    def of(self, session_id: str | None, owner: str) -> Session | None:
        return session if (session := self._open.get(session_id or "")) and session.owner == owner else None

    def forget(self, session: Session) -> None:
        self._open.pop(session.id, None)
        self._server.changes.peers.discard(session.peer)
        for _, life in session.calls:
            end(life)

    async def end_idle_ones(self) -> None:
        try:
            while True:
                await asyncio.sleep(min(60, self._idle_seconds / 10))
                for session in list(self._open.values()):
                    if not session.requests and time.monotonic() - session.last_used > self._idle_seconds:
                        self.forget(session)
                        await self._delete(session)
        finally:
            for session in list(self._open.values()):
                self.forget(session)

    async def _delete(self, session: Session) -> None:
        """As its client would."""

        async def receive() -> Message:
            return {"type": "http.request"}

        async def ignore(_message: Message) -> None:
            return

        request = {"type": "http", "method": "DELETE", "path": "/mcp", "query_string": b""}
        headers = [(SESSION_HEADER.encode(), session.id.encode())]
        await self._sdk.handle_request({**request, "headers": headers, "user": as_user(session.owner)}, receive, ignore)
