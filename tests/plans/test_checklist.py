import asyncio
import uuid
from dataclasses import replace

import pytest

from foresign.model.principal import Principal
from tests.rig import AGENT


def item(label, **fields):
    return {"label": label, "completionCriteria": f"{label} is done", **fields}


PLAN = {"title": "Release", "items": [item("Build"), item("Test"), item("Ship")]}


@pytest.fixture
async def foresign(project):
    project.use_pack()
    async with project.running() as foresign:
        yield foresign


async def advance(foresign, position, status, **fields):
    patch = {"status": status, **fields}
    return (await foresign.report("update_plan_item", target={"position": position}, patch=patch))["plan"]


async def test_a_checklist_from_start_to_finish(project, foresign):
    created = await foresign.report("create_plan", kind="release", **PLAN)
    await advance(foresign, 1, "waiting", waitReason="waiting_for_user")
    plan = await advance(foresign, 1, "completed", evidence="build 7\x1b[0m", outcome={"status": "partial"})
    assert "waitReason" not in plan["items"][0]
    await foresign.report("replace_plan_items", items=[item("Ship")])
    plan = (await foresign.report("add_plan_item", item=item("Mend", followUpOf={"id": "item-1"}), after=1))["plan"]
    assert [(it["id"], it["position"], it["label"]) for it in plan["items"]] == [
        ("item-1", 1, "Build"),
        ("item-5", 2, "Mend"),
        ("item-4", 3, "Ship"),
    ]
    await advance(foresign, 3, "skipped")
    await advance(foresign, 2, "completed")
    assert (await foresign.report("complete_plan"))["plan"]["status"] == "completed"
    assert await foresign.report("get_active_plan") == {"plan": None}
    assert "2 of 3 done, 1 skipped" in project.cli("plans", "list").out
    assert r"Evidence: build 7\x1b[0m" in project.cli("plans", "show", created["plan"]["id"]).out
    assert project.records("decision")[0]["capability"] == "checklist.create_plan"


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("create_plan", {"title": "t", "items": [{"label": "a"}]}, '"completionCriteria" is a required'),
        ("create_plan", {"title": "t", "items": [item("a", completionCriteria=" ")]}, "completionCriteria"),
        ("create_plan", {**PLAN, "rationale": "why"}, "'rationale' was unexpected"),
        ("create_plan", {**PLAN, "conversationId": "current"}, "conversationId"),
        ("create_plan", {**PLAN, "replaceExisting": True, "replacementReason": "r"}, "get_active_plan"),
        (
            "create_plan",
            {**PLAN, "replaceExisting": True, "supersedesPlanId": str(uuid.UUID(int=1))},
            "active plan's id",
        ),
        ("update_plan_item", {"target": 3, "patch": {"status": "in_progress"}}, "complete or skip item-2 first"),
        ("update_plan_item", {"target": "item-1", "patch": {"status": "pending"}}, "already completed"),
        ("update_plan_item", {"target": 2, "patch": {"status": "waiting"}}, "needs a waitReason"),
        ("update_plan_item", {"target": 2, "patch": {"followUpOf": 3}}, "comes before it"),
        ("update_plan_item", {"target": 9, "patch": {"label": "x"}}, "item-1, item-2, item-3"),
        ("add_plan_item", {"item": item("x", status="completed")}, "advance in order"),
        ("replace_plan_items", {"items": [item("x")] * 100}, "at most 100"),
        ("complete_plan", {}, "item-2 is pending"),
        ("complete_plan", {"conversationId": str(uuid.UUID(int=1))}, "no active plan"),
    ],
)
async def test_an_illegal_change_is_explained_and_changes_nothing(foresign, name, arguments, message):
    await foresign.report("create_plan", **PLAN)
    before = await advance(foresign, 1, "completed")
    assert message in await foresign.error(name, **arguments)
    assert (await foresign.report("get_active_plan"))["plan"] == before


@pytest.mark.each_database
async def test_one_plan_is_active_even_under_a_race(project, foresign):
    async with project.running() as other:
        results = await asyncio.gather(*(it.report("create_plan", **PLAN) for it in [foresign, other] * 5))
    assert sorted(result["reusedExisting"] for result in results) == [False] + [True] * 9
    assert len({result["plan"]["id"] for result in results}) == 1


async def test_replacement_needs_its_reason_and_keeps_the_old_plan(project, foresign):
    old = (await foresign.report("create_plan", **PLAN))["plan"]["id"]
    replacement = {**PLAN, "replaceExisting": True, "supersedesPlanId": old}
    assert "replacementReason" in await foresign.error("create_plan", **replacement)
    new = await foresign.report("create_plan", replacementReason="The user changed it", **replacement)
    kept = project.cli("plans", "show", old, "--json").json
    assert (kept["status"], kept["supersededBy"]) == ("cancelled", new["plan"]["id"])


async def test_a_checklist_outlives_the_server_and_belongs_to_its_principal(project):
    async with project.client() as client:
        plan = (await client.call_tool("create_plan", PLAN)).structured_content["plan"]
    async with project.running() as foresign:
        conversation = {"conversationId": plan["conversationId"].upper()}
        assert (await foresign.report("get_active_plan", **conversation))["plan"] == plan
        stranger = replace(AGENT, principal=Principal("stranger"))
        assert (await foresign.report("get_active_plan", caller=stranger, **conversation))["plan"] is None


async def test_each_family_can_be_hidden(project):
    project.configure(planning={"enabled": False}, checklist={"enabled": False})
    async with project.client() as client:
        assert {listed.name.partition("__")[0] for listed in (await client.list_tools()).tools} == {"workspace"}
        assert (await client.call_tool("create_plan", PLAN)).is_error
