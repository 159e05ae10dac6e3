"""Batches, and clients that run in a browser."""

import json

import httpx2
import pytest

from tests.rig import tool

pytestmark = pytest.mark.slow

BATCH = """[{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "up__a", "arguments": {"n": 1}}},
 {"jsonrpc": "2.0", "method": "notifications/roots/list_changed"}, {"jsonrpc": "2.0", "id": 2, "method": "ping"},
 {"jsonrpc": "2.0", "id": 3, "method": "tools/call",
  "params": {"name": "up__a", "arguments": {"n": 1.000000000000000001}}}
]""".replace("\n", "")


def errors_in(replies):
    return {it["id"]: it["result"].get("isError", False) for it in replies}


async def test_a_batch_is_judged_call_by_call_over_stdio(project):
    up = project.upstream("up", tool("a"))
    async with project.raw_client("2025-03-26") as client:
        client.write(BATCH)
        assert errors_in(await client.reply()) == {1: False, 2: False, 3: True}
    async with project.raw_client() as client:
        client.write(BATCH)
        assert (await client.reply())["error"]["code"] == -32600
    assert up.calls == [{"n": 1}]


async def test_a_page_from_an_allowed_origin_can_connect_and_send_a_batch(project):
    up, origin = project.upstream("up", tool("a")), "https://app.example"
    project.configure(http={"allowed_origins": [origin]})
    asking = {
        "origin": origin,
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization",
    }
    async with project.over_http() as foresign, httpx2.AsyncClient(base_url=foresign.url) as http:
        allowed = [
            (await http.options(it, headers=asking)).headers.get("access-control-allow-origin")
            for it in ("/mcp", "/console/")
        ]
        assert allowed == [origin, None]
        assert (await http.options("/mcp", headers={**asking, "origin": "https://other.example"})).status_code == 403
        http.headers = {
            "origin": origin,
            "authorization": f"Bearer {project.token('bot')}",
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
        }
        hello = {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
        opened = await http.post("/mcp", json={"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello})
        assert "Mcp-Session-Id" in opened.headers["access-control-expose-headers"]
        http.headers["mcp-session-id"] = opened.headers["mcp-session-id"]
        await http.post("/mcp", json={"jsonrpc": "2.0", "method": "notifications/initialized"})
        assert (await http.post("/mcp", json=[{"jsonrpc": "2.0", "method": "notifications/a"}])).status_code == 202
        events = (await http.post("/mcp", content=BATCH)).text.splitlines()
    assert errors_in(json.loads(it[5:]) for it in events if it.startswith("data:")) == {1: False, 2: False, 3: True}
    assert up.calls == [{"n": 1}]
