"""OPA's REST API.

opa-python-client uploads modules. Questions go through aiohttp, as that library cannot use a Unix socket and drops
OPA's explanation of an error.
"""

from typing import Any

import aiohttp
from opa_client import AsyncOpaClient
from pydantic_core import from_json

from foresign.errors import EngineDownError, EngineError, RegoError
from foresign.model.text import JsonObject, shorten, to_json
from foresign.policy.rego.modules import GATE_PACKAGE


class OpaClient:
    def __init__(self, url: str, *, timeout: float, token: str | None = None, socket: str | None = None) -> None:
        self._root = f"{url.rstrip('/').removesuffix('/v1')}/v1"
        self._token, self._timeout = token, timeout
        self._session = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {token}"} if token else None,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
            json_serialize=to_json,
            # No limit, or a hundred slow questions would hold up the quick ones.
            connector=aiohttp.UnixConnector(socket, limit=0) if socket else aiohttp.TCPConnector(limit=0),
            # Without the threshold, aiohttp rounds longer time-outs up to a whole second.
            timeout=aiohttp.ClientTimeout(total=timeout, ceil_threshold=float("inf")),
        )

    async def answer(self, document: JsonObject) -> JsonObject | None:
        """Return the gate module's answer, or None if OPA does not have that module."""
        # By default a built-in that fails is merely undefined, which would switch a deny rule off.
        reply = await self.exchange("POST", f"data/{GATE_PACKAGE}/answer?strict-builtin-errors", {"input": document})
        return reply["result"] if isinstance(reply.get("result"), dict) else None

    async def answers(self, documents: list[JsonObject]) -> list[JsonObject]:
        reply = await self.exchange("POST", f"data/{GATE_PACKAGE}/answers?strict-builtin-errors", {"input": documents})
        answers: list[JsonObject] = reply.get("result", [])
        return answers

    async def put_module(self, policy_id: str, text: str) -> None:
        """Raises `RegoParseError` if OPA objects."""
        async with AsyncOpaClient(token=self._token, retries=0, timeout=self._timeout) as library:  # type: ignore[no-untyped-call]
            library.root_url = self._root
            await library.update_policy_from_string(text, policy_id, rego_compat=False)

    async def is_healthy(self) -> bool:
        try:
            return await self.exchange("GET", "../health") == {}
        except EngineError:
            return False

    async def exchange(self, method: str, path: str, body: JsonObject | None = None) -> JsonObject:
        if self._session.closed:
            raise EngineDownError("OPA has stopped, or the pack has been replaced")
        try:
            async with self._session.request(method, f"{self._root}/{path}", json=body) as response:
                reply: Any = from_json(await response.read())
        except TimeoutError:
            raise EngineDownError(f"OPA did not answer within {self._timeout:g} s (policy.timeout)") from None
        except aiohttp.ClientError as error:
            raise EngineDownError(f"OPA cannot be reached ({type(error).__name__})") from None
        except ValueError:
            reply = None
        if not isinstance(reply, dict):
            raise EngineError("OPA's reply is not a JSON object")
        if response.status != 200:
            causes = [str(error.get("message")) for error in reply.get("errors", ())] or [str(reply.get("message"))]
            failure = RegoError(f"OPA: {shorten('; '.join(causes), 400)}")
            places = (error.get("location") or {} for error in reply.get("errors", ()))
            failure.places = tuple((place["file"], place["row"]) for place in places if {"file", "row"} <= place.keys())
            raise failure
        return reply

    async def close(self) -> None:
        await self._session.close()
