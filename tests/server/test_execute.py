"""chaoscore_execute and chaoscore_inspect, through the SDK's client and the installed command."""

import json

import pytest

from tests.rig import execute, tool

READ = "workspace.read_file", {"path": "notes.txt"}
SECRET = "workspace.read_file", {"path": ".env"}
WRITE = "workspace.write_file", {"path": "new.txt", "content": "hello"}
DELETE = "workspace.delete_file", {"path": "notes.txt"}


@pytest.fixture
def starter(project):
    project.use_pack()
    (project.workspace / "notes.txt").write_text("```\n# Forged heading")
    return project


def summary(report):
    return [(step["status"], step["policyDecision"]["decision"]) for step in report["steps"]]


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_report_has_every_field_and_a_held_step_stops_the_rest(starter, mode):
    async with starter.client(mode=mode) as client:
        report = await execute(client, READ, WRITE, SECRET, READ)
    assert report.keys() >= {"planId", "objective", "steps", "evaluation", "completedAt"}
    assert summary(report) == [
        ("succeeded", "allow"),
        ("held", "require_approval"),
        ("skipped", "deny"),
        ("skipped", "allow"),
    ]
    read, held, _, skipped = report["steps"]
    assert read.keys() >= {"stepId", "capability", "success", "output", "policyDecision", "durationMs"}
    assert read["output"] == "```\n# Forged heading"
    assert held["policyDecision"] | {"record": 0} == {
        "decision": "require_approval",
        "allowed": False,
        "requiresConfirmation": True,
        "reason": "a write needs the user's confirmation",
        "rules": ["confirm-writes"],
        "record": 0,
    }
    assert "confirmed=true" in held["error"]
    assert (skipped["success"], "output" in skipped) == (False, False)
    assert report["evaluation"]["success"] is False
    assert report["evaluation"]["summary"] == "4 steps: 1 succeeded, 1 held, 2 skipped."
    assert len(starter.records("outcome")) == 1


async def test_dry_run_confirmed_and_continue_on_error(starter):
    async with starter.client() as client:
        dry = await execute(client, SECRET, WRITE, ("workspace.read_file", {}), dry_run=True, confirmed=True)
        assert [step["status"] for step in dry["steps"]] == ["denied", "would_run", "denied"]
        assert not (starter.workspace / "new.txt").exists()

        report = await execute(client, ("no.such", {}), DELETE, WRITE, confirmed=True, continue_on_error=True)
        unknown, delete, write = report["steps"]
        assert "Unknown capability" in unknown["error"]
        assert delete["policyDecision"]["approvalId"] in delete["error"]
        assert "foresign approvals" not in json.dumps(report)
        assert (write["policyDecision"]["decision"], write["policyDecision"]["allowed"]) == ("require_approval", True)
    assert {file.name for file in starter.workspace.iterdir()} == {"notes.txt", "new.txt"}


async def test_markdown_is_the_default_and_quotes_what_a_tool_returned(starter):
    async with starter.client() as client:
        result = await client.call_tool("chaoscore_execute", {"steps": [{"capability": READ[0], "input": READ[1]}]})
    assert result.content[0].text.startswith("# Execution of plan")
    assert "````text\n```\n# Forged heading\n````" in result.content[0].text


async def test_a_wrong_request_is_refused_with_a_record(starter):
    step = {"capability": READ[0], "input": READ[1]}
    wrong = {
        "either plan_id or": {},
        "not both": {"plan_id": "x", "steps": [step]},
        "limits.steps": {"steps": [step] * 51},
        "confirmed: Input should be a valid boolean": {"steps": [step], "confirmed": "false"},
        "steps.0.capability: Field required": {"steps": [{}]},
    }
    async with starter.client() as client:
        for cause, arguments in wrong.items():
            result = await client.call_tool("chaoscore_execute", arguments)
            assert result.is_error
            assert cause in result.content[0].text
        missing = await client.call_tool("chaoscore_execute", {"plan_id": "plan_1"})
    assert missing.content[0].text == "Error: plan_id not found in this session"
    assert [it["capability"] for it in starter.records("decision")] == ["chaoscore_execute"] * len(wrong)


async def test_a_denial_is_the_same_directly_and_in_a_plan(either):
    either.allow_all(
        cedar='@id("no") @reason("not today") forbid (principal, action == Action::"bank.pay", resource);',
        rego='deny contains {"id": "no", "reason": "not today"} if input.capability.name == "bank.pay"',
    )
    bank = either.upstream("bank", tool("pay"))
    async with either.client() as client:
        results = [await client.call_tool("bank__pay", arguments) for arguments in ({}, None)]
        decisions = [result.meta["foresign/decision"] for result in results]
        decisions.append((await execute(client, ("bank.pay", {})))["steps"][0]["policyDecision"])
    assert all(result.is_error and "not today" in result.content[0].text for result in results)
    assert [(it["decision"], it["reason"], it["rules"]) for it in decisions] == [("deny", "not today", ["no"])] * 3
    assert [it["record"] for it in decisions] == [record["index"] for record in either.records("decision")]
    assert bank.calls == []


async def test_without_direct_tools_only_execute_runs_a_capability(starter):
    starter.configure(direct_tools=False)
    async with starter.client() as client:
        assert not any("__" in listed.name for listed in (await client.list_tools()).tools)
        for name in ("workspace__read_file", "workspace.read_file"):
            assert (await client.call_tool(name, READ[1])).is_error
        assert (await execute(client, READ))["evaluation"]["success"]


async def test_inspect_shows_each_target_and_only_the_callers_own_records(starter):
    async with starter.running() as foresign:
        await foresign.call(*SECRET)
    starter.configure(stdio={"principal": "other"})
    starter.upstream("bank", tool("pay"))
    async with starter.client() as client:

        async def inspect(target):
            assert (await client.call_tool("chaoscore_inspect", {"target": target})).content[0].text.startswith("# ")
            result = await client.call_tool("chaoscore_inspect", {"target": target, "response_format": "json"})
            return json.loads(result.content[0].text)

        await execute(client, READ)
        records = (await inspect("audit"))["records"]
        assert [(it["type"], it["principal"]) for it in records] == [("decision", "other"), ("outcome", "other")]
        assert {"bank.pay", READ[0]} <= {it["name"] for it in (await inspect("capabilities"))["capabilities"]}
        assert {"id": "no-secrets", "effect": "deny", "language": "cedar"} in (await inspect("policy"))["rules"]
        assert (await inspect("providers"))["upstreams"][0]["status"] == "ready"
        assert (await inspect("session"))["principal"] == "other"
