"""The HTTP transport: its sessions, its streams, and what it refuses."""

import asyncio
import json

import httpx2

from tests.rig import tool, until
from tests.server.test_http import post


class Session:
    def __init__(self, http, token):
        self.http = http
        self.headers = {"authorization": f"Bearer {token}", "accept": "application/json, text/event-stream"}

    async def open(self):
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
        self.headers["mcp-session-id"] = (await self.send("initialize", hello, id=0)).headers["mcp-session-id"]
        await self.send("notifications/initialized", {})
        await self.send("ping", {}, id=0)
        return self

    async def send(self, method, params, **envelope):
        message = {"jsonrpc": "2.0", **envelope, "method": method, "params": params}
        return await self.http.post("/mcp", json=message, headers=self.headers)

    async def sleep(self, seconds, request_id=1):
        return await self.send("tools/call", {"name": "up__sleep", "arguments": {"seconds": seconds}}, id=request_id)


async def test_a_session_keeps_its_calls_apart_and_to_its_owner(project):
    upstream = project.upstream("up", tool("sleep"))
    async with project.over_http() as foresign, httpx2.AsyncClient(base_url=foresign.url, timeout=60) as http:
        session = await Session(http, project.token("bot")).open()
        twins = await asyncio.gather(session.sleep(0.2), session.sleep(0))
        assert [json.loads(it.json()["result"]["content"][0]["text"]) for it in twins] == [
            {"seconds": 0.2},
            {"seconds": 0},
        ]

        cancelled, ended = (asyncio.create_task(session.sleep(60, request_id)) for request_id in (2, 3))
        await until(lambda: len(upstream.calls) == 4)
        stranger = Session(http, project.token("other"))
        stranger.headers["mcp-session-id"] = session.headers["mcp-session-id"]
        assert (await stranger.sleep(0)).status_code == 404
        assert (await stranger.send("notifications/cancelled", {"requestId": 3})).status_code == 404

        await session.send("notifications/cancelled", {"requestId": 2})
        assert ((await cancelled).text, ended.done()) == ("", False)
        await http.delete("/mcp", headers=session.headers)
        assert ((await ended).text, (await session.sleep(0)).status_code) == ("", 404)


async def test_a_call_keeps_its_session_from_idling_out(project):
    project.upstream("up", tool("sleep"))
    project.configure(http={"session_idle": 1.5})
    async with project.over_http() as foresign, httpx2.AsyncClient(base_url=foresign.url, timeout=60) as http:
        session = await Session(http, project.token("bot")).open()
        assert "result" in (await session.sleep(2)).json()
        await asyncio.sleep(2)
        assert (await session.sleep(0)).status_code == 404


async def test_without_a_session_hanging_up_cancels(project):
    upstream = project.upstream("up", tool("sleep"))
    async with project.over_http() as foresign:
        calling = asyncio.create_task(post(foresign, project.token("bot"), "up__sleep", {"seconds": 60}))
        await until(lambda: upstream.calls)
        calling.cancel()
        await until(lambda: "cancelled" in upstream.journal[-1])


async def test_a_request_that_is_not_mcp_is_refused_by_its_status_and_runs_nothing(project):
    upstream = project.upstream("up", tool("sleep"))
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "up__sleep"}}
    async with project.over_http() as foresign, httpx2.AsyncClient(base_url=foresign.url, timeout=60) as http:
        headers = (await Session(http, project.token("bot")).open()).headers
        sessionless = {name: value for name, value in headers.items() if name != "mcp-session-id"}
        for method, sent_headers, body, status in [
            ("POST", sessionless, call, 400),
            ("POST", headers, {**call, "id": None}, 400),
            ("POST", headers, {**call, "jsonrpc": "1.0"}, 400),
            ("POST", headers, [call], 400),
            ("POST", {**headers, "content-type": "text/plain"}, call, 400),
            ("POST", {**headers, "accept": "application/json"}, call, 406),
            ("PUT", headers, call, 405),
            ("GET", {**headers, "mcp-protocol-version": "2026-07-28"}, None, 405),
        ]:
            reply = await http.request(method, "/mcp", json=body, headers=sent_headers)
            assert (reply.status_code, reply.json()["error"]["code"]) == (status, -32600), (method, body)
        assert (await http.post("/mcp", content=json.dumps(call), headers=headers)).status_code == 400
    assert upstream.calls == []


async def test_a_session_has_one_stream_for_notifications_which_ends_with_it(project):
    async with project.over_http() as foresign, httpx2.AsyncClient(base_url=foresign.url, timeout=60) as http:
        headers = (await Session(http, project.token("bot")).open()).headers
        async with http.stream("GET", "/mcp", headers=headers) as stream:
            assert (await http.get("/mcp", headers=headers)).status_code == 409
            assert (await http.delete("/mcp", headers=headers)).status_code == 200
            assert (stream.status_code, b"data:" in await stream.aread()) == (200, False)
