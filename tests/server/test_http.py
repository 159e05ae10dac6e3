"""Who gets in over HTTP, and what is recorded of those who do not."""

import json
import time

import httpx2
import jwt
import pytest

from tests.identity_provider import IdentityProvider, identity_provider
from tests.rig import ManualClock, execute, tool

ENVELOPE = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}


async def post(foresign, token, name="chaoscore_inspect", arguments=None, offers=None, params=None, **headers):
    headers = {
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": "2026-07-28",
        "mcp-method": "tools/call",
        "mcp-name": name,
        **({"authorization": f"Bearer {token}"} if token else {}),
        **{key.replace("_", "-"): value for key, value in headers.items()},
    }
    meta = ENVELOPE | {"io.modelcontextprotocol/clientCapabilities": offers or {}}
    arguments = {"target": "session"} if arguments is None else arguments
    params = {"name": name, "arguments": arguments, "_meta": meta, **(params or {})}
    async with httpx2.AsyncClient(verify=False) as http:
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        return await http.post(f"{foresign.url}/mcp", json=request, headers=headers)


async def session_of(foresign, token, **headers):
    return (await post(foresign, token, **headers)).json()["result"]["structuredContent"]


async def test_a_denial_is_the_same_over_stdio_and_http(project):
    project.allow_all(cedar='@id("no") forbid (principal, action, resource) when { context.input has x };')
    project.upstream("up", tool("echo"))
    decisions = []
    async with project.over_http() as foresign:
        token = project.token("agent")
        for connection in (project.client(), foresign.client(token), foresign.client(token, mode="legacy")):
            async with connection as client:
                decisions.append((await client.call_tool("up__echo", {"x": 1})).meta["foresign/decision"])
                decisions.append((await execute(client, ("up.echo", {"x": 1})))["steps"][0]["policyDecision"])
    assert [(it["decision"], it["rules"]) for it in decisions] == [("deny", ["no"])] * 6


async def test_a_token_works_until_it_expires_or_is_revoked_and_each_change_is_logged(project):
    clock = ManualClock()
    short, revoked = project.token("short", "--group", "ops", "--expires", "1h"), project.token("revoked")
    async with project.over_http(clock) as foresign:
        assert (await session_of(foresign, short))["groups"] == ["ops"]
        assert (await post(foresign, revoked)).status_code == 200
        assert project.cli("token", "revoke", "revoked").code == 0
        clock.advance(hours=2)
        responses = [await post(foresign, token) for token in (short, revoked, "fsg_invented", None)]
        metadata = responses[-1].headers["www-authenticate"].split('"')[1]
        async with httpx2.AsyncClient() as http:
            assert (await http.get(metadata)).json()["resource"] == f"{foresign.url}/mcp"
    assert [response.status_code for response in responses] == [401] * 4
    assert [it["reason"] for it in project.records("refusal")] == [
        "the token is expired",
        "the token is revoked",
        "the token is not known",
        "there is no bearer token",
    ]
    assert project.cli("token", "expire", "short").code == 0
    assert [it["event"] for it in project.records("token")] == ["created", "created", "revoked", "expiry_set"]
    assert [it["state"] for it in project.cli("token", "list", "--json").json] == ["expired", "revoked"]
    assert short not in json.dumps(project.records())
    assert not any(short.encode() in file.read_bytes() for file in project.config.state_dir.iterdir())


@pytest.mark.parametrize(
    "arguments", [["oidc:ann"], ["os:root"], ["a b"], ["x", "--person", "--owner", "y"], ["taken"]]
)
def test_a_token_cannot_take_somebody_elses_name(project, arguments):
    project.token("taken")
    assert project.cli("token", "create", *arguments).code == 2


async def test_oidc(project):
    with identity_provider() as provider:
        project.configure(oidc={"issuer": provider.issuer, "audience": "foresign", "groups_claim": "realm.roles"})
        async with project.over_http() as foresign:
            session = await session_of(foresign, old := provider.token(realm={"roles": ["ops"]}))
            assert (session["principal"], session["groups"]) == ("oidc:ann", ["ops"])
            claims = {"iss": provider.issuer, "aud": "foresign", "sub": "ann", "exp": time.time() + 60}
            for token, reason in [
                (provider.token(aud="other"), "another audience"),
                (provider.token(iss="https://other.example"), "another issuer"),
                (provider.token(exp=time.time() - 60), "expired"),
                (provider.token(key=IdentityProvider().key), "signature is wrong"),
                (jwt.encode(claims, None, "none"), "public-key algorithm"),
                (jwt.encode(claims, "s" * 32, "HS256", {"kid": "1"}), "public-key algorithm"),
                (provider.token(_claim_names={"realm.roles": "src1"}), "groups"),
                ("a.b.c", "not valid"),
            ]:
                response = await post(foresign, token)
                assert (response.status_code, reason in response.text) == (401, True), response.text
            provider.rotate()
            assert (await post(foresign, provider.token())).status_code == 200
            assert (await post(foresign, old)).status_code == 401


async def test_host_origin_and_size_are_checked(project):
    project.configure(http={"public_url": "https://gate.example"}, limits={"body_bytes": 2000})
    token = project.token("ann")
    async with project.over_http() as foresign:
        for headers, status in [
            ({"host": "gate.example", "origin": "https://gate.example"}, 200),
            ({"origin": foresign.url}, 200),
            ({"host": "evil.example"}, 421),
            ({"origin": "https://evil.example"}, 403),
            ({"origin": "http://127.0.0.1:1"}, 403),
            ({"origin": "null"}, 403),
            ({"arguments": {"text": "x" * 2000}}, 413),
        ]:
            assert (await post(foresign, token, **headers)).status_code == status, headers
    assert [it["cause"] for it in project.records("refusal")] == ["forbidden"] * 4 + ["limit"]


async def test_a_flood_is_limited_per_principal_and_counted_rather_than_listed(project):
    project.configure(limits={"requests_per_minute": 2})
    ann, bob = project.token("ann"), project.token("bob")
    async with project.over_http() as foresign:
        statuses = [(await post(foresign, token)).status_code for token in [ann] * 22 + [bob] + ["wrong"] * 20]
    assert statuses == [200] * 2 + [429] * 20 + [200] + [401] * 20
    for cause in ("rate_limit", "authentication"):
        assert [it["count"] for it in project.records("refusal") if it["cause"] == cause] == [1, 1, 1, 1, 1, 15]


async def test_nothing_that_a_client_sends_picks_its_scope(project):
    ann, bob = project.token("ann"), project.token("bob")
    async with project.over_http() as foresign, foresign.client(ann, mode="legacy") as client:
        scope = (await client.call_tool("chaoscore_inspect", {"target": "session"})).structured_content["scope"]
        stolen = {"mcp_session_id": scope.removeprefix("session:")}
        assert (await session_of(foresign, ann, **stolen))["scope"] == "principal:ann"
        assert (await post(foresign, bob, **stolen, mcp_protocol_version="2025-11-25")).status_code == 404
