"""What a reviewer is shown is true."""

import re

import pytest

from tests.console.visitor import person, visiting
from tests.gate.test_approvals import answer, hold, request
from tests.plans.test_checklist import advance, item
from tests.rig import cli, tool, until
from tests.store.test_log import run_sql


async def test_many_retries_hide_neither_the_votes_nor_the_run(project):
    hold(project, "approvers", quorum=2)
    payment = {"memo": "x" * 5000, "payee": "ACME Ltd"}
    async with project.over_http() as foresign, visiting(foresign.url, person(project, "rae", "auditors")) as rae:
        held = await request(foresign, payment)
        await answer(foresign, held.approval_id, "ann", "approvers")
        retries = [await request(foresign, payment) for _ in range(120)]
        await answer(foresign, held.approval_id, "bob", "approvers")
        await request(foresign, payment)
        await until(lambda: project.records("outcome"))
        page = (await rae.get(f"/console/records/{retries[50].record}")).text
    assert (page.count("vote: approve"), "outcome: ok" in page, "122 attempts" in page) == (2, True, True)
    assert "ACME Ltd" in project.cli("audit", "export", "--format", "html", "-o", "-").out


async def test_each_step_of_a_plan_has_its_true_state(project):
    project.allow_all(
        cedar='@id("no") forbid (principal, action == Action::"bank.close", resource);'
        '@id("ask") @require_approval forbid (principal, action == Action::"bank.pay", resource);'
    )
    project.upstream("bank", *map(tool, ("look", "close", "pay", "die")))
    look, close, pay, die = ((f"bank.{name}", {}) for name in ("look", "close", "pay", "die"))

    def states(report):
        plan = project.cli("plans", "show", report["planId"], "--json").json
        assert all(plan["calls"][it["id"]]["reason"] or it["status"] == "succeeded" for it in plan["items"])
        return plan["status"], *(it["status"] for it in plan["items"])

    async with project.running() as foresign:
        assert states(await foresign.execute(look, close, look)) == ("incomplete", "succeeded", "denied", "skipped")
        assert states(await foresign.execute(look, pay, dry_run=True)) == ("dry_run", "dry_run", "dry_run")
        held = await foresign.execute(close, pay, continue_on_error=True)
        assert states(held) == ("held", "denied", "held")
        await answer(foresign, project.records("decision")[-1]["approval"], "ann", "approvers", approves=False)
        assert states(held) == ("incomplete", "denied", "rejected")
        crashed = await foresign.execute(die)
    assert states(crashed) == ("incomplete", "unknown")


async def test_a_skipped_item_is_not_done(project):
    async with project.running() as foresign:
        await foresign.report("create_plan", title="Release", items=[item("Build"), item("Test")])
        await advance(foresign, 1, "skipped")
    assert "0 of 2 done, 1 skipped" in project.cli("plans", "list").out


@pytest.mark.parametrize(
    "change", ["body = replace(body, 'deny', 'allow')", "details = replace(details, 'such', 'more')"]
)
async def test_a_record_that_is_altered_after_the_check_carries_a_warning(project, change):
    async with project.over_http() as foresign, visiting(foresign.url, person(project, "rae", "auditors")) as rae:
        record = (await foresign.call("no.such")).ruling.record
        assert "The log verifies</b> as it was read" in (await rae.get("/console/activity")).text
        run_sql(project, f"UPDATE record SET {change} WHERE position = {record}")
        assert "This record was altered" in (await rae.get(f"/console/records/{record}")).text
        assert "does not verify" in (await rae.get("/console/activity")).text


async def test_only_what_an_erasure_covers_is_called_erased(project):
    async with project.over_http() as foresign, visiting(foresign.url, person(project, "rae", "auditors")) as rae:
        removed, erased = [(await foresign.call("no.such")).ruling.record for _ in range(2)]
        project.cli("audit", "erase", "--record", erased)
        assert "Erased: " in (await rae.get(f"/console/records/{erased}")).text
        assert "The log verifies</b>" in (await rae.get("/console/activity")).text
        run_sql(project, f"UPDATE record SET details = NULL WHERE position = {removed}")
        page = (await rae.get(f"/console/records/{removed}")).text
        assert ("Erased" in page, "Missing: " in page, "This record was altered" in page) == (False, True, True)
        assert "does not verify" in (await rae.get("/console/activity")).text


async def test_a_rules_errors_are_shown_and_an_earlier_packs_hits_are_kept_apart(either):
    def limit(most):
        either.allow_all(
            cedar=f'@id("cap") forbid (principal, action == Action::"bank.pay", resource)'
            f" when {{ context.input.amount > {most} }};",
            rego=f'\ndeny contains "cap" if {{\n\tto_number(input.arguments.amount) > {most}\n}}\n',
        )

    limit(1)
    either.upstream("bank", tool("pay"))
    async with either.over_http() as foresign, visiting(foresign.url, person(either, "rae", "auditors")) as rae:
        await request(foresign)
        limit(9)
        await until(lambda: len(either.records("policy")) == 2)
        await until(lambda: foresign.services.reloader.pack.digest == either.records("policy")[-1]["policy"])
        await request(foresign, {"amount": "lots"})
        row = re.search(r"<code>cap</code>.*?</tr>", (await rae.get("/console/policy")).text, re.DOTALL)[0]
    assert re.findall(r"(\d+ calls?|>1<)", row) == ["0 calls", "1 call", ">1<"]
    assert "its error denied" in row


async def test_the_reports_checkpoint_verifies_against_an_export_made_before_it_or_after(project):
    async with project.running() as foresign:
        await foresign.call("no.such")
    project.cli("audit", "export", "-o", earlier := project.root / "earlier.jsonl")
    page = project.cli("audit", "export", "--format", "html", "-o", "-").out
    (note := project.root / "note").write_text(re.search("<pre>(.*?)</pre>", page, re.DOTALL)[1])
    assert cli("audit", "verify", earlier, "--key", project.cli("audit", "key").out, "--since", note).code == 0
    assert project.verify("--since", note).code == 0
