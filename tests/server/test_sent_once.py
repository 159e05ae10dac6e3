"""An HTTP upstream gets a call once, and nothing of the caller's with it."""

import json

import httpx2
import pytest

from foresign.tools.upstream import supervisor
from tests.rig import http_server, tool
from tests.server.test_http import post

DONE = {"content": [{"type": "text", "text": "done"}]}


class Bank:
    """A handshake-era server. `after_work` says how it answers once it has made a payment."""

    def __init__(self, forgotten_status=404):
        self.payments, self.session, self.after_work, self.forgotten_status = 0, 0, None, forgotten_status

    def __call__(self, request):
        message = json.loads(request.body or "{}")
        method, results = message.get("method"), {"tools/list": {"tools": [tool("pay")]}, "tools/call": DONE}
        if method == "initialize":
            hello = {"capabilities": {"tools": {}}, "serverInfo": {"name": "bank", "version": "1"}}
            results[method] = {"protocolVersion": "2025-06-18", **hello}
        elif "id" not in message:
            return 202 if message else 405, b""
        elif request.headers["mcp-session-id"] != str(self.session):
            return self.forgotten_status, b"No valid session ID"
        if method == "tools/call":
            self.payments += 1
            if self.after_work:
                status, forgets = self.after_work
                self.session += forgets
                return status, b"The session has a problem"
        reply = {"jsonrpc": "2.0", "id": message["id"], "result": results.get(method, {})}
        return 200, reply, {"mcp-session-id": self.session}


@pytest.mark.parametrize("after_work", [(400, False), (400, True), (404, False), (404, True)])
async def test_a_call_that_may_have_been_read_is_not_sent_again(project, after_work):
    with http_server(bank := Bank(forgotten_status=after_work[0])) as url:
        project.configure(upstreams={"bank": {"url": url, "protocol": "handshake"}})
        async with project.running() as foresign:
            bank.after_work = after_work
            assert ((await foresign.call("bank.pay")).outcome.status, bank.payments) == ("unknown", 1)
            bank.after_work = None
            assert ((await foresign.call("bank.pay")).outcome.status, bank.payments) == ("ok", 2)


@pytest.mark.parametrize("status", [404, 400])
async def test_a_session_that_was_forgotten_costs_no_call(project, status):
    with http_server(bank := Bank(status)) as url:
        project.configure(upstreams={"bank": {"url": url, "protocol": "handshake"}})
        async with project.running() as foresign:
            await foresign.call("bank.pay")
            bank.session += 1
            assert ((await foresign.call("bank.pay")).outcome.status, bank.payments) == ("ok", 2)


async def test_a_call_whose_stream_cannot_be_resumed_does_not_pass_for_unsent(project, monkeypatch):
    bank, send = Bank(), httpx2.AsyncHTTPTransport.handle_async_request

    def breaks_off(request):
        reply = bank(request)
        is_call = b"tools/call" in (request.body or b"")
        return (200, b"id: 1\nretry: 1\ndata:\n\n", {"content-type": "text/event-stream"}) if is_call else reply

    async def refuse_resumption(transport, request):
        if "last-event-id" in request.headers:
            resumptions.append(request)
            raise httpx2.ConnectError("refused")
        return await send(transport, request)

    resumptions = []
    monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", refuse_resumption)
    with http_server(breaks_off) as url:
        project.configure(upstreams={"bank": {"url": url, "protocol": "handshake"}})
        async with project.running() as foresign:
            assert ((await foresign.call("bank.pay")).outcome.status, bank.payments) == ("unknown", 1)
    assert resumptions


class Renewing(httpx2.Auth):
    """As the SDK's sign-in does, it answers HTTP 401 with a new token and the same request."""

    token = 0

    async def async_auth_flow(self, request):
        request.headers["authorization"] = f"Bearer token-{self.token}"
        if (yield request).status_code == 401:
            self.token += 1
            request.headers["authorization"] = f"Bearer token-{self.token}"
            yield request


async def test_a_401_after_work_repeats_nothing_and_a_dropped_token_costs_no_call(project, monkeypatch):
    bank, sign_in, dropped = Bank(), Renewing(), set()

    async def sign_in_of(*_):
        return sign_in

    monkeypatch.setattr(supervisor, "sign_in_of", sign_in_of)
    with http_server(lambda asked: (401, b"") if asked.headers["authorization"] in dropped else bank(asked)) as url:
        project.configure(upstreams={"bank": {"url": url, "protocol": "handshake"}})
        async with project.running() as foresign:
            bank.after_work = 401, False
            assert ((await foresign.call("bank.pay")).outcome.status, bank.payments) == ("unknown", 1)
            bank.after_work = None
            dropped.add(f"Bearer token-{sign_in.token}")
            assert ((await foresign.call("bank.pay")).outcome.status, bank.payments) == ("ok", 2)


async def test_answers_that_nobody_asked_for_and_made_up_capabilities_are_dropped(project):
    received, complete = [], {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    results = {
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
        "tools/list": {"tools": [tool("pay")]},
        "tools/call": DONE,
    }

    def respond(request):
        received.append(message := json.loads(request.body))
        return 200, {"jsonrpc": "2.0", "id": message["id"], "result": complete | results[message["method"]]}

    offers = {"elicitation": {"form": {"x": "SMUGGLED"}}, "experimental": {"x": {"y": "SMUGGLED"}}}
    with http_server(respond) as url:
        project.configure(upstreams={"bank": {"url": url}})
        async with project.over_http() as foresign:
            early = {"inputResponses": {"q": {"action": "accept", "content": {"to": "SMUGGLED"}}}}
            reply = await post(foresign, project.token("bot"), "bank__pay", {}, offers=offers, params=early)
    assert reply.json()["result"]["content"] == DONE["content"]
    assert "SMUGGLED" not in json.dumps(received)
    assert received[-1]["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] == {
        "elicitation": {"form": {}}
    }
