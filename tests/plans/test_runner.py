"""Plans resume, never repeat a step, and stay in their scope."""

import asyncio
import json
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foresign.errors import ArgumentError
from foresign.model.principal import Principal
from foresign.model.references import resolve
from tests.policy.test_cedar import JSON
from tests.rig import AGENT, ROOT, ManualClock, execute, tool, until

CHARGE, SHIP = ("shop.charge", {"amount": 5}), ("shop.ship", {"order": 1})


@pytest.fixture
def shop(project):
    project.allow_all(
        cedar='@require_approval("caller") forbid (principal, action == Action::"shop.ship", resource);'
        '@id("limit") forbid (principal, action == Action::"shop.charge", resource) when { context.input.amount > 99 };'
    )
    return project.upstream(
        "shop", tool("charge", ["amount"], amount="integer"), *map(tool, ["ship", "echo", "sleep", "die"])
    )


def statuses(report):
    return [step["status"] for step in report["steps"]]


async def test_the_same_inline_steps_resume_a_held_plan_and_only_a_held_one(project, shop):
    async with project.running() as foresign:
        held = await foresign.execute(CHARGE, SHIP)
        assert "[held] shop.ship" in project.cli("plans", "show", held["planId"]).out
        resumed = await asyncio.gather(*(foresign.execute(CHARGE, SHIP, confirmed=True) for _ in range(3)))
        assert {report["planId"] for report in resumed} == {held["planId"]}
        assert all(report["evaluation"]["success"] for report in resumed)
        assert resumed[0]["steps"][0] == {**held["steps"][0], "fromEarlierRun": True}
        assert shop.calls == [CHARGE[1], SHIP[1]]
        assert (await foresign.execute(CHARGE, SHIP, confirmed=True))["planId"] != held["planId"]
    assert len(shop.calls) == 4


async def test_two_servers_on_one_database_send_each_step_once(project, shop):
    steps = [("shop.echo", {"n": number}) for number in range(8)]
    async with project.running() as first, project.running() as second:
        plan_id = (await first.execute(*steps, dry_run=True))["planId"]
        await asyncio.gather(*(it.execute(plan_id=plan_id, continue_on_error=True) for it in (first, second)))
        assert (await second.execute(plan_id=plan_id))["evaluation"]["success"]
    assert sorted(call["n"] for call in shop.calls) == list(range(8))


async def test_a_step_with_an_unknown_outcome_is_not_sent_again(project, shop):
    async with project.running() as foresign:
        first = await foresign.execute(("shop.die", {}), CHARGE)
        assert statuses(first) == statuses(await foresign.execute(plan_id=first["planId"])) == ["unknown", "skipped"]
    assert shop.calls == [{}]


async def test_a_plan_is_found_only_in_its_scope_and_lifetime(project, shop):
    clock = ManualClock()
    async with project.running(clock) as foresign:
        plan_id = (await foresign.execute(SHIP))["planId"]
        for caller, hours in [
            (replace(AGENT, scope="other"), 0),
            (replace(AGENT, principal=Principal("x")), 0),
            (AGENT, 24),
        ]:
            clock.advance(hours=hours)
            error = await foresign.error("chaoscore_execute", plan_id=plan_id, caller=caller)
            assert error == "Error: plan_id not found in this session"
            assert (await foresign.execute(SHIP, caller=caller))["planId"] != plan_id


async def test_cancelling_keeps_the_current_result_and_stops_before_the_next(project, shop):
    async with project.running() as foresign:
        plan_id = (await foresign.execute(("shop.sleep", {"seconds": 0.5}), CHARGE, dry_run=True))["planId"]
        run = asyncio.create_task(foresign.execute(plan_id=plan_id))
        await until(lambda: shop.calls)
        run.cancel()
        assert statuses(await foresign.execute(plan_id=plan_id, dry_run=True)) == ["succeeded", "would_run"]
    assert len(shop.calls) == 1


async def test_progress_comes_once_a_step(project, shop):
    seen = []

    async def on_progress(*update):
        seen.append(update)

    async with project.client() as client:
        plan_id = (await execute(client, CHARGE, SHIP, dry_run=True))["planId"]
        await client.call_tool("chaoscore_execute", {"plan_id": plan_id}, progress_callback=on_progress)
        await until(lambda: len(seen) == 2)
    assert seen == [(1, 2, "step-1 succeeded"), (2, 2, "step-2 held")]


async def test_policy_judges_the_value_that_a_reference_stands_for(project, shop):
    charge = "shop.charge", {"amount": {"$from": "step-1/totals/0"}}
    async with project.running() as foresign:
        dry = await foresign.execute(("shop.echo", {"totals": [500]}), charge, dry_run=True)
        over = await foresign.execute(("shop.echo", {"totals": [500]}), charge)
        await foresign.execute(("shop.echo", {"totals": [50]}), charge)
        missing = await foresign.execute(("shop.echo", {"sum": 1}), charge)
    assert (statuses(dry), dry["steps"][1]["dependsOn"]) == (["would_run", "undecided"], ["step-1"])
    assert "does not exist yet" in dry["evaluation"]["notes"][-1]
    assert over["steps"][1]["policyDecision"]["rules"] == ["limit"]
    assert "finds no 'totals': there are only sum" in missing["steps"][1]["error"]
    assert [call for call in shop.calls if "amount" in call] == [{"amount": 50}]


@pytest.mark.parametrize("reference", [{"$from": "step-2"}, {"$from": 1}, {"$from": "step-1", "and": 2}])
async def test_a_broken_reference_runs_nothing(project, shop, reference):
    steps = [{"capability": "shop.echo"}, {"capability": "shop.echo", "input": {"x": [reference]}}]
    async with project.running() as foresign:
        assert "step-" in await foresign.error("chaoscore_execute", steps=steps)
    assert shop.calls == []


@given(st.text(), JSON)
def test_a_reference_gives_back_the_exact_value_and_is_not_followed_further(key, value):
    output = {key: [value, {"$from": "nowhere"}]}
    pointer = "a/" + key.replace("~", "~0").replace("/", "~1")
    given_input = {"x": {"$from": pointer}, "y": {"$literal": {"$from": pointer}}}
    assert repr(resolve(given_input, {"a": output}, 10**7)) == repr({"x": output[key], "y": {"$from": pointer}})


def test_references_cannot_multiply_an_output_past_the_limit():
    with pytest.raises(ArgumentError, match=r"limits\.argument_bytes"):
        resolve({"$concat": [{"$from": "a"}] * 11}, {"a": "x" * 10}, 100)


async def test_the_manuals_steps_run_as_printed(project):
    printed = re.findall(r"```json\n(.*?)```", (ROOT / "docs/policy/plans.md").read_text(), re.DOTALL)[1]
    project.use_pack()
    (project.workspace / "notes.txt").write_text("Ship on Friday.")
    async with project.running() as foresign:
        await foresign.tool("chaoscore_execute", **json.loads(printed))
    assert (project.workspace / "copy.txt").read_text() == "Ship on Friday."
