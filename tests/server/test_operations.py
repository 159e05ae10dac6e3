"""Overload, draining, and signals."""

import asyncio
import json
import os
import signal
from unittest.mock import ANY

import httpx2
import pytest
from mcp.shared.exceptions import MCPError
from prometheus_client.parser import text_string_to_metric_families

from tests.gate.test_approvals import hold, request
from tests.rig import tool, until

pytestmark = pytest.mark.slow

TRACEPARENT = f"00-{'a' * 32}-{'b' * 16}-01"


async def test_a_slow_upstream_fills_only_its_own_share(project):
    project.configure(limits={"calls_per_server": 2, "calls_in_flight": 3})
    slow, other = project.upstream("slow", tool("sleep")), project.upstream("other", tool("sleep"))
    async with project.running() as foresign:
        waiting = [asyncio.create_task(foresign.call("slow.sleep", {"seconds": 60})) for _ in range(2)]
        await until(lambda: len(slow.calls) == 2)
        assert "limits.calls_per_server" in (await foresign.decision("slow.sleep")).reason
        assert (await foresign.call("other.sleep")).outcome
        waiting.append(asyncio.create_task(foresign.call("other.sleep", {"seconds": 60})))
        await until(lambda: len(other.calls) == 2)
        assert "limits.calls_in_flight" in (await foresign.decision("other.sleep")).reason
        for call in waiting:
            call.cancel()
        await asyncio.wait(waiting)
        assert (await foresign.call("slow.sleep")).outcome
    assert [it["cause"] for it in project.records("refusal")] == ["overload"] * 2


async def test_a_slow_policy_times_out_and_stalls_no_other_caller(either):
    either.configure(policy={"timeout": 1})
    slow_cedar = (
        'forbid (principal, action == Action::"up.go", resource) when { context.input.text like "*'
        + "a" * 2000
        + 'b*" };'
    )
    either.allow_all(
        cedar=slow_cedar * 20,
        rego="""deny if { input.capability.tool == "go"; count(input.arguments.text) > 9
            some a in numbers.range(1, 30000); some b in numbers.range(1, 30000); a + b < 0 }""",
    )
    either.upstream("up", tool("go"))
    async with either.running() as foresign:
        await foresign.services.registry.started()
        slow = asyncio.create_task(foresign.decision("up.go", {"text": "a" * 1_000_000}))
        for _ in range(3):
            assert (await foresign.call("up.go", {"text": "short"})).outcome
        assert not slow.done()
        assert "policy.timeout" in (await slow).reason


async def test_a_large_cedar_question_gets_the_same_answer(project):
    project.allow_all(
        cedar='@id("r") forbid (principal, action == Action::"up.go", resource) when { context.input.text like "*!" };'
    )
    project.upstream("up", tool("go"))
    async with project.running() as foresign:
        for text, rules in ("a" * 99_999 + "!", ("r",)), ("a" * 99_999, ("all",)), (["a" * 99_999], ()):
            assert (await foresign.decision("up.go", {"text": text})).rules == rules


async def test_an_upstream_that_hangs_is_started_afresh(project):
    upstream = project.upstream("up", tool("go"), timeout=0.5)
    async with project.running() as foresign:
        await foresign.call("up.go")
        os.kill(upstream.journal[0]["pid"], signal.SIGSTOP)

        async def answers():
            return (outcome := (await foresign.call("up.go")).outcome) and outcome.status == "ok"

        await until(answers)
    assert upstream.journal[-1]["pid"] != upstream.journal[0]["pid"]


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_sigterm_lets_a_call_finish_and_takes_no_new_one(project, mode):
    upstream, token = project.upstream("up", tool("sleep")), project.token("bot")
    async with project.replica() as replica, httpx2.AsyncClient(base_url=replica.url) as probe:
        async with replica.client(token, mode=mode) as client:
            await client.list_tools()  # or the SDK would list them after the reply, when the replica has gone
            under_way = asyncio.create_task(client.call_tool("up__sleep", {"seconds": 3}))
            await until(lambda: upstream.calls)
            replica.process.terminate()

            async def is_unready():
                return (await probe.get("/readyz")).status_code == 503

            await until(is_unready)
            with pytest.raises(MCPError, match="shutting down"):
                await client.call_tool("up__sleep", {})
            assert not (await under_way).is_error
        assert await asyncio.to_thread(replica.process.wait) == 0
    assert [it["status"] for it in project.records("outcome")] == ["ok"]


async def test_sigterm_drains_over_stdio_too(project):
    upstream = project.upstream("up", tool("sleep"))
    async with project.raw_client() as client:
        under_way = asyncio.create_task(client.call("up__sleep", {"seconds": 0.5}))
        await until(lambda: upstream.calls)
        client.process.terminate()
        assert (not (await under_way).get("isError"), await client.process.wait()) == (True, 0)


async def test_probes_and_metrics(project):
    hold(project, "finance")
    project.configure(upstreams={"gone": {"command": "/no/such/server"}}, http={"metrics": "open"})
    async with (
        project.over_http() as foresign,
        httpx2.AsyncClient(base_url=foresign.url, headers={"host": "10.1.2.3"}) as probe,
    ):
        await request(foresign)
        await foresign.call("an agent's.words")
        assert [(await probe.get(path)).status_code for path in ("/healthz", "/readyz", "/mcp")] == [200, 200, 421]
        assert (await probe.get("/metrics", headers={"host": "rebound.example"})).status_code == 421
        text = (await probe.get("/metrics")).text
    found = {
        (it.name, *sorted(it.labels.values())): it.value
        for family in text_string_to_metric_families(text)
        for it in family.samples
    }
    assert found["foresign_decisions_total", "", "bank", "require_approval"] == found["foresign_open_approvals",] == 1
    assert (found["foresign_upstream_up", "bank"], found["foresign_upstream_up", "gone"]) == (1, 0)
    assert (found["foresign_stage_seconds_count", "commit"], "words" in text) == (2, False)


async def test_metrics_name_no_server_to_a_stranger(project):
    async with project.over_http() as foresign, httpx2.AsyncClient(base_url=foresign.url) as probe:
        tokens = "none", project.token("scraper")
        assert [
            (await probe.get("/metrics", headers={"authorization": f"Bearer {it}"})).status_code for it in tokens
        ] == [401, 200]
        assert 'http.metrics = "open"' in (await probe.get("/metrics")).text


async def test_the_trace_reaches_the_upstream_and_the_record_and_the_call_id_reaches_the_log(project):
    upstream, token, errors = project.upstream("up", tool("go")), project.token("bot"), project.root / "stderr"
    with errors.open("w") as stderr:
        async with project.replica(stderr=stderr) as replica, replica.client(token) as client:
            await client.call_tool("up__go", {"a": "ARGUMENT"}, meta={"traceparent": TRACEPARENT, "baggage": "a=b"})
            await client.call_tool("up__go", {}, meta={"traceparent": "00-not\r\nvalid"})
            await until(lambda: errors.read_text().count('"decided"') == 2)
    first, second = project.records("decision")
    assert [entry["meta"] for entry in upstream.journal] == [
        {"traceparent": TRACEPARENT, "progressToken": ANY},
        {"progressToken": ANY},
    ]
    assert (first["details"]["trace"], "trace" in second["details"]) == (TRACEPARENT, False)
    assert first["call"] in [json.loads(line).get("call") for line in errors.read_text().splitlines()]
    assert "ARGUMENT" not in errors.read_text()
