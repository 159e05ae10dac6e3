"""An SDK server behind the gate, over each transport and in each era."""

import sys

import pytest
from mcp.shared.exceptions import MCPError

from tests.rig import ROOT, free_port, http_server, serving, until

pytestmark = pytest.mark.slow

FIXTURE = sys.executable, ROOT / "tests/servers/fixture.py"


async def accept(_context, _params):
    return {"action": "accept", "content": {"username": "ann", "email": "ann@example.com", "name": "Ann"}}


async def test_every_transport_and_era_carries_calls_and_questions(project):
    http, sse = free_port(), free_port()
    address = f"http://127.0.0.1:{http}/mcp"
    asks = {"new": "test_input_required_result_elicitation", "old": "test_elicitation", "sse": "test_elicitation"}
    project.configure(
        upstreams={
            "new": {"url": address},
            "old": {"url": address, "protocol": "handshake"},
            "sse": {"url": f"http://127.0.0.1:{sse}/sse"},
        }
    )
    async with (
        serving(http, *FIXTURE, "--http", http),
        serving(sse, *FIXTURE, "--sse", sse),
        project.over_http() as foresign,
    ):
        for mode in ("legacy", "auto"):
            async with foresign.client(project.token(mode), mode=mode, elicitation_callback=accept) as client:
                for upstream, asking in asks.items():
                    assert (await client.call_tool(f"{upstream}__test_image_content")).content[0].type == "image"
                    answered = await client.call_tool(
                        f"{upstream}__{asking}", {} if upstream == "new" else {"message": "Who?"}
                    )
                    assert not answered.is_error, (mode, upstream, answered)
    assert len(project.records("decision")) == 12


async def test_an_upstream_that_forgets_its_session_is_reconnected(project):
    port = free_port()
    project.configure(upstreams={"up": {"url": f"http://127.0.0.1:{port}/mcp", "protocol": "handshake"}})
    async with project.running() as foresign:
        assert "cannot be reached" in await foresign.error("up__test_simple_text")
        for _ in range(2):
            async with serving(port, *FIXTURE, "--http", port):
                assert not (await foresign.tool("up__test_simple_text")).get("isError")


async def test_an_upstream_is_sent_its_own_credentials_and_never_the_agents(project):
    seen = []

    def respond(request):
        seen.append(request.headers["authorization"])
        return 401, {}

    with http_server(respond) as url:
        project.configure(
            upstreams={"up": {"url": f"{url}/?key=hidden", "headers": {"Authorization": "Bearer its-own"}}}
        )
        async with project.over_http() as foresign, foresign.client(project.token("ann")) as client:
            assert "hidden" not in (await client.call_tool("up__anything")).content[0].text
            await until(lambda: seen)
    assert set(seen) == {"Bearer its-own"}


async def test_resources_and_prompts_pass_the_gate(either):
    either.allow_all(
        cedar="""@id("no") forbid (principal, action == Action::"up.resources/read", resource)
                 when { context.input.uri like "*binary" };
                 forbid (principal == Agent::"bob", action == Action::"up.prompts/get", resource);""",
        rego="""deny contains "no" if endswith(input.arguments.uri, "binary")
                deny contains "bob" if { input.principal.id == "bob"; input.capability.tool == "prompts/get" }""",
    )
    either.configure(upstreams={"up": {"command": FIXTURE[0], "args": [FIXTURE[1]]}})
    async with either.over_http() as foresign:
        await foresign.services.registry.servers["up"].first_attempt()
        async with (
            foresign.client(either.token("ann")) as ann,
            foresign.client(either.token("bob"), mode="legacy") as bob,
        ):
            assert "test://static-text" in [it.uri for it in (await ann.list_resources()).resources]
            assert "123" in (await ann.read_resource("test://template/123/data")).contents[0].text
            with pytest.raises(MCPError, match="Denied") as denied:
                await bob.read_resource("test://static-binary")
            assert denied.value.data["foresign/decision"]["rules"] == ["no"]
            assert (await ann.get_prompt("up__test_simple_prompt")).messages
            assert (await bob.list_prompts()).prompts == []
            with pytest.raises(MCPError, match="Denied"):
                await bob.get_prompt("up__test_simple_prompt")
    assert [it["capability"] for it in either.records("decision")] == ["up.resources/read"] * 2 + ["up.prompts/get"] * 2
