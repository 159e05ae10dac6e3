"""One request to the console, with what its handlers need."""

import asyncio
import hmac
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from jinja2 import Environment
from sqlalchemy import Connection
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from foresign.config import Config
from foresign.errors import AuthenticationError
from foresign.evidence.search import index
from foresign.server.console.sessions import Viewer
from foresign.store.pauses import in_force
from foresign.store.store import Store

T = TypeVar("T")

COOKIE = "foresign_session"
CATCH_UP_SECONDS = 3


@dataclass
class ConsoleRequest:
    request: Request
    config: Config
    store: Store
    templates: Environment
    secret: str
    """The cookie's value. Before sign-in it stands for nobody, and only binds the form to the browser."""
    section: str
    signed_in: Viewer | None = None
    form: Mapping[str, str] = field(default_factory=dict)

    @property
    def viewer(self) -> Viewer:
        if self.signed_in is None:
            raise AuthenticationError("nobody is signed in")
        return self.signed_in

    @property
    def csrf(self) -> str:
        return self.derive("csrf")

    def derive(self, purpose: str) -> str:
        """A value that only this browser's cookie yields."""
        return hmac.digest(self.secret.encode(), purpose.encode(errors="replace"), "sha256").hex()

    def query(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    async def search(self, query: Callable[[Connection], T]) -> tuple[T, int]:
        """The answer, and how many records the index still lacked, which the page must say."""
        reached, size = await self.store.read(index.standing)
        deadline = time.monotonic() + CATCH_UP_SECONDS
        while reached < size and time.monotonic() < deadline:
            reached, _ = await asyncio.to_thread(index.advance, self.store.log.database)
        return await self.store.read(query), max(0, size - reached)

    async def page(self, template: str, status: int = 200, **values: Any) -> Response:
        pauses = await self.store.read(in_force) if self.signed_in and status < 500 else {}
        shared = {"viewer": self.signed_in, "csrf": self.csrf, "section": self.section, "now": self.store.log.clock()}
        render = self.templates.get_template(f"{template}.html").render
        # Off the event loop, which also serves agents.
        return HTMLResponse(await asyncio.to_thread(render, **shared, pauses=pauses.values(), **values), status)

    async def problem(self, status: int, heading: str, problem: str) -> Response:
        return await self.page("problem", status, heading=heading, problem=problem)


def see(address: str) -> Response:
    return RedirectResponse(address, 303)
